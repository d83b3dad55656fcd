"""The morning: what `rig review` says and does about drafts."""

import os

import pexpect
import pytest
from support import repository, run, sh, snapshot, write

from rig import Gate

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def project(workspace):
    files = {"a.py": LINES, "gone.txt": "old\n", "run": "x\n", ".github/workflows/ci.yml": "on: push\n"}
    repository(workspace, files | {"package.json": "{}", ".gitignore": "node_modules\n"})
    return workspace


def work(project, name, *commands):
    with Gate(project, draft=name) as gate:
        return [run(gate, command) for command in commands]


@pytest.mark.more
def test_the_list_says_how_each_draft_went_and_whether_it_would_land(rig, project):
    work(project, "clean", "echo new > new.py", "make test")
    work(project, "ci", "echo more >> .github/workflows/ci.yml", "sudo true")
    work(project, "clash", "sed -i 1s/.*/theirs/ a.py")
    sh(project, "sed -i 1s/.*/mine/ a.py")
    clean, ci, clash, _ = rig("review").stdout.decode().split("\n\n")
    assert "make test" in clean
    assert "the gate has no question" in clean
    assert "refused: sudo true" in ci
    assert "(path.protected)" in ci
    assert "needs your yes" in ci
    assert "would not land cleanly. a.py" in clash


@pytest.mark.more
def test_show_leads_with_what_needs_a_yes_and_ends_with_what_a_tool_made(rig, project):
    installs = "mkdir -p node_modules/x; for i in $(seq 20); do echo $i > node_modules/x/$i.js; done"
    work(project, "d", f"echo more >> a.py; echo all: > Makefile; echo more >> .github/workflows/ci.yml; {installs}")
    rows = rig("review", "show", "d", "--stat").stdout.decode().split("\n\n")[1].splitlines()
    assert [row.split()[1] for row in rows] == [".github/workflows/ci.yml", "Makefile", "a.py", "node_modules/"]
    assert rows[2].endswith("+1 -0")
    shown = rig("review", "show", "d", "a.py").stdout.decode()
    assert [line for line in shown.splitlines() if line.startswith("diff ")] == ["diff a/a.py b/a.py"]


@pytest.mark.more
def test_git_applies_the_patch_to_give_what_landing_gives(rig, project, tmp_path):
    commands = (
        r"printf 'no newline' >> a.py; rm gone.txt; chmod +x run; ln -s a.py link; : > empty",
        r"printf 'a\r\n\377\n' > $'caf\303\251 \"q\"\t'; head -c 3000 /dev/urandom > data.bin; printf '\0' >> data.bin",
    )
    work(project, "d", *commands)
    (tmp_path / "patch").write_bytes(rig("review", "show", "d", "--patch").stdout)
    sh(tmp_path, "git clone -q project copy && cd copy && git apply ../patch")
    rig("review", "land", "d")
    assert (project / "data.bin").exists()
    assert snapshot(tmp_path / "copy", skip={".git"}) == snapshot(project, skip={".git"})


@pytest.mark.more
def test_allowed_lands_nothing_that_needs_a_yes(rig, project):
    work(project, "d", "echo more >> a.py; echo more >> .github/workflows/ci.yml")
    before = snapshot(project)
    assert b"ci.yml" in rig("review", "land", "d", "--allowed", code=3).stderr
    assert snapshot(project) == before
    rig("review", "land", "d", "a.py", "--allowed")
    assert sh(project, "git status --short") == " M a.py\n"
    rig("review", "drop", "d", ".github")
    rig("review", "land", "d", "--allowed")
    assert sh(project, "git status --short") == " M a.py\n"
    assert rig("review").stdout == b"Nothing is held for review.\n"


def test_allowed_does_not_land_a_held_change_set(rig, project):
    with Gate(project) as gate:
        held = run(gate, "echo more >> .github/workflows/ci.yml").held
    rig("review", "land", held, "--allowed", code=3)
    assert sh(project, "git status --short") == ""


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-x", "a b", "x.lock", "n" * 65])
def test_a_bad_name_is_refused(rig, project, name):
    assert b"cannot name a draft" in rig("exec", f"--draft={name}", "--", "touch", "made", code=2).stderr
    assert not (project / "made").exists()


def test_a_missing_draft_or_a_policy_with_no_sandbox_is_refused(rig, project):
    assert b"no draft has that name" in rig("review", "land", "nothing", code=1).stderr
    assert b"guarded" in rig("exec", "--policy", "classic", "--draft", "d", "--", "touch", "made", code=2).stderr
    assert not (project / "made").exists()


@pytest.mark.more
def test_each_walks_through_all_that_waits(terminal, project):
    write(project, {"notes": "mine\n"})
    for name in ("first", "second", "third"):
        work(project, name, f"printf 'text\\033[2J\\n' > {name}")
    with Gate(project) as gate:
        run(gate, "rm notes")
    child, shown = terminal("review", "each"), ""
    for key in ("s", "l", "d", "y", "k", "l"):
        child.expect("(q quit|n keep it): ")
        shown += child.before
        child.sendline(key)
    child.expect(pexpect.EOF)
    assert "+text\\x1b[2J" in shown
    assert "\x1b" not in shown
    assert {"first", "second", "third", "notes"} & set(os.listdir(project)) == {"first"}
    assert [path.name for path in project.parent.glob("home/.local/state/rig/*/drafts/[a-z]*")] == ["third"]


def test_a_long_diff_goes_to_the_pager(terminal, project, tmp_path, monkeypatch):
    work(project, "d", "seq 100 > numbers")
    write(tmp_path, {"pager": f"#!/bin/sh\ncat > {tmp_path}/paged\n"})
    (tmp_path / "pager").chmod(0o755)
    monkeypatch.setenv("PAGER", str(tmp_path / "pager"))
    terminal("review", "show", "d").expect(pexpect.EOF)
    assert "+100\n" in (tmp_path / "paged").read_text()


def test_diff_shows_one_conversation(rig, project):
    for name in ("one", "two"):
        with Gate(project, conversation=f"talk-{name}") as gate:
            run(gate, f"echo x > {name}")
    assert rig("diff", "--names", "--conversation", "one").stdout == b"A one\n"
    assert rig("diff", "--names", "--conversation", "last").stdout == b"A two\n"
    rig("diff", "--conversation", "three", code=1)


def test_a_moved_file_gets_one_line_unless_it_will_be_run(rig, project):
    work(project, "d", "mv a.py b.py; mv gone.txt conftest.py")
    shown = rig("review", "show", "d").stdout.decode()
    assert "moved a.py -> b.py\n" in shown
    assert "line 7" not in shown
    assert "+old\n" in shown
