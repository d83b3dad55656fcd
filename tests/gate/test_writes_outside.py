"""What a command writes outside the project is named once, with a place where it is kept. Scratch stays quiet."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from cli.launch import rig_in
from support import repository, run, sh, wait_for, write
from wrap.scene import RIG

from rig import Gate

MODULE = "d=~/.local/lib/python3.11/site-packages; mkdir -p $d; echo work > $d/mine.py"
SCRATCH = (
    "echo x > /tmp/a; mkdir -p /tmp/d/e; echo x | tee /tmp/d/e/f /var/tmp/g $(mktemp); git clone -q . /tmp/copy; "
    "for d in .cache/pip .npm .config/go .local/state/x go/pkg .tool; do mkdir -p ~/$d; echo x > ~/$d/f; done; "
    "echo x > ~/.cache/named"
)


def kept(text):
    return {written: Path(place) for written, place in re.findall(r"(\S+)\s+is\s+kept\s+in\s+(\S+)", text)}


@pytest.fixture(params=["home", "home/code", "tmp/deep", "tmp"])
def project(request, home, tmp_path):
    if request.param == "tmp":
        folder = Path(tempfile.mkdtemp(dir="/tmp"))
        request.addfinalizer(lambda: shutil.rmtree(folder))
    else:
        folder = tmp_path / request.param / "app"
    repository(folder, {"a": "a\n"})
    return folder


def test_a_write_beside_the_project_is_named_once(project):
    if not project.is_relative_to("/tmp"):
        pytest.skip("the tests' folder is not in /tmp")
    with Gate(project) as gate:
        assert run(gate, SCRATCH).note == ""
        result = run(gate, "mkdir -p ../rig-lib; echo work > ../rig-lib/new.txt")
        assert kept(result.note)[f"{project.parent}/rig-lib/new.txt"].read_text() == "work\n"
        assert run(gate, "echo more >> ../rig-lib/new.txt").note == ""
    assert not (project.parent / "rig-lib").exists()


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (MODULE, "~/.local/lib/python3.11/site-packages/mine.py"),
        ("echo alias >> ~/.bashrc", "~/.bashrc"),
        ("mkdir -p ~/.config/app; echo x > $HOME/.config/app/settings", "~/.config/app/settings"),
        ("cd; echo x > notes.txt", "~/notes.txt"),
        ("git worktree add -q /tmp/rig-w", "/tmp/rig-w"),
        ("w=$(mktemp -d /tmp/XXXXXX); mv $w /tmp/rig-x; git worktree add -q /tmp/rig-x/w", "/tmp/rig-x/w"),
    ],
)
def test_what_is_meant_to_last_is_named(workspace, command, named):
    repository(workspace, {"a": "a\n"})
    with Gate(workspace) as gate:
        found = kept(run(gate, command).note)
    assert list(found) == [os.path.expanduser(named)] and all(map(os.path.exists, found.values()))


def test_what_rig_puts_there_itself_is_not_named(workspace, home):
    write(home, {"Downloads/shot.png": "picture", "sdk/real/a.h": ""})
    (home / "sdk/link").symlink_to("real")
    write(home, {".config/rig/policy.toml": "version = 1\n[paths]\nreadable = ['~/Downloads/shot.png', '~/sdk/link']"})
    with Gate(workspace) as gate:
        assert run(gate, "cat ~/Downloads/shot.png ~/sdk/link/a.h").output == "picture"


@pytest.mark.more
def test_it_outlasts_a_draft_as_it_last_was(workspace, home):
    repository(workspace, {"a": "a\n"})
    write(home, {"real/private": "canary"})
    with Gate(workspace, draft="night") as gate:
        [place] = kept(run(gate, "git worktree add -q /tmp/rig-w").note).values()
        assert run(gate, f"cd /tmp/rig-w; rm a; echo later > b; ln -s {home}/real link").note == ""
        assert not kept(run(gate, f"ln -s {home}/real ~/.local; ln -s {home}/real ~/.config").note)
    with Gate(workspace, draft="night") as gate:
        run(gate, "mv /tmp/rig-w/b /tmp/rig-w/c")
    rig_in(workspace, "review", "drop", "night")
    assert sorted(os.listdir(place)) == [".git", "c", "link"] and (place / "c").read_text() == "later\n"
    assert (home / "real/private").stat().st_nlink == 1


@pytest.mark.more
def test_a_wrapped_run_names_it_at_its_end(workspace, home):
    repository(workspace, {"a": "a\n"})

    def wrap(script):
        argv = [*RIG, "wrap", "--", "bash", "-c", script]
        return subprocess.run(argv, cwd=workspace, input="", capture_output=True, text=True).stderr

    assert not kept(wrap(SCRATCH))
    found = kept(wrap(f"{MODULE}; mkdir ../lib; echo work > ../lib/new.txt; git worktree add -q /tmp/rig-w"))
    assert len(found) == 3 and sh(found.pop("/tmp/rig-w"), "cat a") == "a\n"
    assert [place.read_text() for place in found.values()] == ["work\n"] * 2


@pytest.mark.more
@pytest.mark.parametrize("end", ["land", "drop"])
def test_what_no_call_has_seen_outlasts_a_draft_and_the_review_names_it(workspace, home, end):
    repository(workspace, {"a": "a\n"})
    late = "git worktree add -q /tmp/rig-w; echo work | tee /tmp/rig-w/b ~/notes; touch /tmp/done"
    with Gate(workspace, draft="night") as gate:
        run(gate, SCRATCH)
        assert "outside" not in rig_in(workspace, "review").stdout
        assert not kept(run(gate, f"(until [ -e /tmp/go ]; do sleep 0.02; done; {late}) > /dev/null 2>&1 &").note)
        [tmp] = home.glob(".local/state/rig/*/drafts/night/private/tmp")
        (tmp / "go").touch()
        wait_for((tmp / "done").exists)
    if end == "land":
        assert kept(rig_in(workspace, "review", "show", "night").stdout)
    [place] = kept(rig_in(workspace, "review", end, "night").stdout).values()
    assert not tmp.exists() and sh(place, "cat tmp/rig-w/b home-*/notes; ls tmp") == "work\nwork\nrig-w\n"


@pytest.mark.parametrize("pointer", [r"/tmp/a\0b/.git", f"/tmp/{'a' * 300}/.git"], ids=["NUL", "too long"])
def test_a_broken_work_tree_hides_no_other(workspace, pointer):
    repository(workspace, {"a": "a\n"})
    broken = f"mkdir .git/worktrees/x; printf '{pointer}' > .git/worktrees/x/gitdir"
    with Gate(workspace, draft="night") as gate:
        result = run(gate, f"git worktree add -q /tmp/rig-w; {broken}")
    assert result.exit_code == 0 and list(kept(result.note)) == ["/tmp/rig-w"]


@pytest.mark.more
def test_a_link_that_is_handed_to_a_running_agent_is_not_named(workspace, home):
    repository(workspace, {"a": "a\n"})
    write(home, {"real/shot.png": "picture\n"})
    (home / "shot.png").symlink_to("real/shot.png")
    script = "echo ready; ln -s $PWD/a ~/own; timeout 60 sh -c 'until cat ~/shot.png; do sleep 0.02; done' 2> /dev/null"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*RIG, "wrap", "--", "sh", "-c", script], cwd=workspace, text=True, **pipes) as agent:
        agent.stdout.readline()
        rig_in(workspace, "allow", "readable", "~/shot.png")
        assert agent.stdout.readline() == "picture\n"
        assert list(kept(agent.communicate()[1])) == [f"{home}/own"]


@pytest.mark.more
def test_one_agents_home_does_not_replace_what_is_kept_of_anothers(workspace, home):
    repository(workspace, {"a": "a\n"})
    places = []
    for shell in ("bash", "sh"):
        done = rig_in(workspace, "wrap", "--", shell, "-c", f"mkdir ~/out; echo work > ~/out/by-{shell}")
        places += kept(done.stderr).values()
    assert [place.read_text() for place in places] == ["work\n"] * 2
