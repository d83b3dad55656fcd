"""State that the first release wrote, which is version 1, opens whole."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pexpect
import pytest
from fake_model import FakeModel, call
from gate.scenes import stops_last
from store.in_process import attempt, rig
from store.releases import Released, shell
from support import repository, rules, run, sh, snapshot, wait_for, write

from rig import Call, Gate

RELEASE = "1a9e097"
# Runs the released command, and kills it when it has put two files in place.
KILL_HALF_WAY = """
import os, signal, rig.cli, rig.workspace.apply as apply
place, placed = apply._place, []
def place_then_die(*arguments):
    placed.append(place(*arguments))
    if len(placed) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
apply._place = place_then_die
rig.cli.main()
"""
OVERWRITE_FOUR = "for name in a b c notes; do echo overwritten > $name; done"


class Scene(NamedTuple):
    """A project whose files are all in `sub`, so that the same work can be done from either folder."""

    top: Path
    sub: Path
    made_in: Path
    opened_in: Path

    def in_sub(self, command):
        return f"cd {shlex.quote(str(self.sub))} && {command}"

    def shown(self, name):
        """How the new rig names a file of `sub`."""
        return os.path.relpath(self.sub / name, self.opened_in)


def files(top):
    return snapshot(top, skip=[".git"])


def use_model(monkeypatch, model):
    monkeypatch.setenv("RIG_BASE_URL", model.url)
    monkeypatch.setenv("RIG_MODEL", "scripted")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return Released(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture
def project(workspace):
    committed = {f"sub/{name}": f"committed {name}\n" for name in ("a", "b", "c", "AGENTS.md")}
    committed |= {f"sub/many/m{number}": f"{number}\n" for number in range(10, 40)}
    repository(workspace, committed)
    write(workspace, {"sub/notes": "my notes\n", "sub/plan": "my plan\n"})
    return workspace


@pytest.fixture(
    params=[
        "sub to top",
        *(pytest.param(way, marks=pytest.mark.more) for way in ("top to top", "sub to sub", "top to sub")),
    ]
)
def scene(request, project):
    folders = {"top": project, "sub": project / "sub"}
    made_in, opened_in = request.param.split(" to ")
    return Scene(project, project / "sub", folders[made_in], folders[opened_in])


@pytest.mark.more
def test_landed_change_sets_can_be_seen_undone_and_redone(released, scene):
    (scene.sub / "large").write_text("".join(f"line {number}\n" for number in range(200_000)))
    original, first_commit = files(scene.top), sh(scene.top, "git rev-parse HEAD")
    commands = [
        "echo rewritten > notes; echo short > large; rm b; chmod +x c; ln -s a link; mkdir new; seq 400000 > new/big",
        "echo second >> a; git commit -qm second a",
        "echo third >> notes",
    ]
    released.land(scene.made_in, *map(scene.in_sub, commands))
    landed, second_commit = files(scene.top), sh(scene.top, "git rev-parse HEAD")

    names = rig(scene.opened_in, "diff", "--names").splitlines()
    expected = {"notes": "M", "large": "M", "a": "M", "c": "M", "b": "D", "link": "A", "new/big": "A"}
    assert {f"{letter} {scene.shown(name)}" for name, letter in expected.items()} <= set(names)
    assert {"-my notes", "+rewritten", "+third", "-committed b"} <= set(rig(scene.opened_in, "diff").splitlines())

    assert "echo third" in rig(scene.opened_in, "undo")
    assert (scene.sub / "notes").read_text() == "rewritten\n"
    rig(scene.opened_in, "undo", "--all")
    assert (files(scene.top), sh(scene.top, "git rev-parse HEAD")) == (original, first_commit)
    assert "Nothing to undo" in rig(scene.made_in, "undo")

    rig(scene.opened_in, "redo")
    rig(scene.opened_in, "redo")
    assert (files(scene.top), sh(scene.top, "git rev-parse HEAD")) == (landed, second_commit)
    sh(scene.top, "git fsck --strict")


@pytest.mark.more
def test_change_sets_from_several_folders_are_undone_in_the_order_they_landed(released, project):
    sub = project / "sub"
    released.land(sub, "echo first > notes")
    released.land(project, "echo second > sub/notes")
    released.land(sub, "echo third > notes")
    for text in ("second\n", "first\n", "my notes\n"):
        rig(project, "undo")
        assert (sub / "notes").read_text() == text


def test_a_held_change_set_can_be_shown_and_landed(released, scene):
    original = files(scene.top)
    (result,) = released.submit(scene.made_in, [shell(scene.in_sub("rm notes; echo held > a; seq 400000 > big"))])
    assert result["held"] and files(scene.top) == original

    assert "remove.unrestorable" in rig(scene.opened_in, "review")
    shown = rig(scene.opened_in, "review", "show", result["held"]).splitlines()
    assert {f"D {scene.shown('notes')}", "-my notes", "+held"} <= set(shown)
    assert files(scene.top) == original

    rig(scene.opened_in, "review", "land", result["held"])
    assert not (scene.sub / "notes").exists()
    assert (scene.sub / "a").read_text() == "held\n"
    assert (scene.sub / "big").read_text() == sh(scene.top, "seq 400000")
    rig(scene.opened_in, "undo")
    assert files(scene.top) == original


@pytest.mark.more
def test_answers_of_always_still_hold(released, scene, home):
    own_rule = '[[command]]\nid = "own.seq"\ndecision = "ask"\nreason = "a test"\nmatch = ["seq"]\n'
    write(home, {".config/rig/policy.toml": f"version = 1\n{own_rule}"})

    def put_files_back():
        texts = {name: f"my {name}\n" for name in ("notes", "plan", "out/1", "out/2", "out/3")}
        write(scene.sub, texts | {".env": "TOKEN=not-a-real-one\n"})
        (scene.sub / "moved").unlink(missing_ok=True)

    def calls_by_rule(folder, server):
        return [
            ("own.seq", shell("seq 3")),
            ("host.unknown", shell(f"curl -fsS --noproxy '' {server.url}/page")),
            ("path.secret", Call("read_file", {"path": os.path.relpath(scene.sub / ".env", folder)})),
            ("path.protected", shell(scene.in_sub("echo more >> AGENTS.md"))),
            ("remove.unrestorable", shell(scene.in_sub("rm notes"))),
            ("remove.unrestorable", shell(scene.in_sub("rm -r out"))),
            ("", shell(scene.in_sub("mv plan moved"))),
        ]

    with FakeModel([], pages={"/v1/page": "the page"}) as server:
        put_files_back()
        calls = [each for _, each in calls_by_rule(scene.made_in, server)]
        assert not any(result["refused"] for result in released.submit(scene.made_in, calls, "always"))

        put_files_back()
        with Gate(scene.opened_in) as gate:
            for rule, each in calls_by_rule(scene.opened_in, server):
                result = gate.submit(each)
                assert (rules(result), result.exit_code) == (set(), 0), f"{rule}: {result.output}"
        assert len(server.gets) == 2
        assert sh(scene.sub, "grep -c more AGENTS.md; ls -d notes out plan moved 2> /dev/null || true") == "2\nmoved\n"

        # The control: it was the answers that let these calls through.
        put_files_back()
        rig(scene.opened_in, "policy", "--forget")
        with Gate(scene.opened_in) as gate:
            for rule, each in calls_by_rule(scene.opened_in, server):
                # A move needed an answer in the released version, and needs none now.
                assert rule in rules(gate.submit(each)) or not rule


def test_an_answer_about_a_subfolders_file_does_not_cover_its_namesake_at_the_top(released, project):
    write(project, {"notes": "other notes\n"})
    (result,) = released.submit(project / "sub", [shell("rm notes")], "always")
    assert result["landed"]
    with Gate(project) as gate:
        assert rules(run(gate, "rm notes")) == {"remove.unrestorable"}
    assert (project / "notes").read_text() == "other notes\n"


@pytest.mark.more
def test_origins_and_the_baseline_are_remembered(released, scene):
    commands = ["echo made > made; echo more >> a; echo more >> notes", "git add plan; git commit -qm plan"]
    released.land(scene.made_in, *map(scene.in_sub, commands))
    with Gate(scene.opened_in) as gate:
        # Neither an edit nor a commit of rig's makes the user's only copy rig's to remove.
        for name in ("notes", "plan"):
            assert rules(run(gate, scene.in_sub(f"rm {name}"))) == {"remove.unrestorable"}
            assert (scene.sub / name).exists()
        # With no memory of them, these would look like an untracked file and uncommitted edits of the user's.
        for name in ("made", "a"):
            assert not run(gate, scene.in_sub(f"rm {name}")).refused
            assert not (scene.sub / name).exists()
        # The commit is rig's own, so rig may take it back.
        assert not run(gate, "git reset -q --soft HEAD~").refused
    assert sh(scene.top, "git log --format=%s") == "first\n"


@pytest.mark.more
def test_the_count_of_removals_goes_on(released, scene):
    released.land(scene.made_in, scene.in_sub("rm many/m1?"), scene.in_sub("rm many/m2?"))
    with Gate(scene.opened_in) as gate:
        assert rules(run(gate, scene.in_sub("rm many/m30"))) == {"remove.many"}
        assert (scene.sub / "many/m30").exists()
        # An undo takes its ten files off the count, and no more.
        rig(scene.opened_in, "undo")
        assert run(gate, scene.in_sub("rm many/m3?")).landed
        assert rules(run(gate, scene.in_sub("rm many/m20"))) == {"remove.many"}


def test_journals_are_whole(released, scene):
    released.submit(scene.made_in, [shell(scene.in_sub("echo journalled > a")), shell(scene.in_sub("rm notes"))])
    (head,) = re.findall(r"head ([0-9a-f]+)", released.rig(scene.made_in, "log", "--verify"))
    assert "whole up to the given head" in rig(scene.opened_in, "log", "--verify", "--head", head)
    timeline = rig(scene.opened_in, "log")
    assert "echo journalled" in timeline and "remove.unrestorable" in timeline


@pytest.mark.more
def test_a_conversation_goes_on_with_its_notes(released, scene, monkeypatch):
    replies = [call("update_progress", notes="half way there"), call("run", command="echo the first result")]
    with FakeModel(replies) as model:
        use_model(monkeypatch, model)
        released.rig(scene.made_in, "run", "--max-turns", "2", "the old task", code=4)
        assert sh(scene.opened_in, f"{shlex.quote(sys.executable)} -m rig run --resume") == "Done.\n"
    assert len(model.requests) == 3
    messages = model.requests[-1]["messages"]
    assert any("the old task" in message["content"] for message in messages if message["role"] == "user")
    assert any("the first result" in message["content"] for message in messages if message["role"] == "tool")
    with Gate(scene.top) as gate:
        assert [path.read_text() for path in gate.state.glob("notes/*")] == ["half way there"]


@pytest.mark.more
def test_a_resume_prefers_the_conversation_that_began_in_its_folder(released, project, monkeypatch):
    tasks = {project / "sub": "the task in sub", project: "the task at the top"}
    with FakeModel([]) as model:
        use_model(monkeypatch, model)
        for folder, task in tasks.items():
            released.rig(folder, "run", task)
        for folder, task in tasks.items():
            sh(folder, f"{shlex.quote(sys.executable)} -m rig run --resume 'go on'")
            assert task in json.dumps(model.requests[-1]["messages"])


def test_what_was_typed_at_the_prompt_can_be_called_back(released, scene, monkeypatch):
    def open_prompt(folder, environment):
        terminal = pexpect.spawn(sys.executable, ["-m", "rig"], cwd=folder, env=environment, timeout=60)
        terminal.expect_exact("\x1b[?2004h")  # The prompt switches bracketed paste on when it is ready for keys.
        return terminal

    def up_arrow_shows_it(terminal):
        terminal.send("\x1b[A")
        return terminal.expect_exact(["typed-before-the-upgrade", pexpect.TIMEOUT], timeout=0.2) == 0

    monkeypatch.setenv("TERM", "xterm")
    with FakeModel([]) as model:
        use_model(monkeypatch, model)
        with open_prompt(scene.made_in, released.environment()) as terminal:
            terminal.send("typed-before-the-upgrade\r")
            terminal.expect_exact("Done.")
        with open_prompt(scene.opened_in, os.environ) as terminal:
            # The history loads in the background, so the first key may come too early.
            wait_for(lambda: up_arrow_shows_it(terminal), seconds=20)


def test_a_landing_that_was_killed_is_taken_back_and_held(released, scene):
    original = files(scene.top)
    released.killed(scene.made_in, KILL_HALF_WAY, "exec", "--", scene.in_sub(OVERWRITE_FOUR))
    assert sh(scene.sub, "grep -l overwritten a b c notes").split() == ["a", "b"]

    assert rig(scene.opened_in, "diff", "--names") == ""
    assert files(scene.top) == original

    held = rig(scene.opened_in, "review").split()[0]
    rig(scene.opened_in, "review", "land", held)
    assert sh(scene.sub, "cat a b c notes") == "overwritten\n" * 4


@pytest.mark.more
def test_an_undo_that_was_killed_is_finished_and_nothing_more(released, scene):
    original = files(scene.top)
    released.land(scene.made_in, scene.in_sub("echo earlier > plan"), scene.in_sub(OVERWRITE_FOUR))
    released.killed(scene.made_in, KILL_HALF_WAY, "undo")
    assert sh(scene.sub, "grep -l overwritten a b c notes").split() == ["c", "notes"]

    finished = attempt(scene.opened_in, "undo")
    assert finished.code == 0 and "interrupted" in finished.stdout + finished.stderr
    assert sh(scene.sub, "cat c notes plan") == "committed c\nmy notes\nearlier\n"
    rig(scene.opened_in, "undo")
    assert files(scene.top) == original


@pytest.mark.more
def test_a_damaged_record_costs_that_change_set_alone(released, scene, home):
    commands = [f"echo overwritten > {name}" for name in ("notes", "a", "plan")]
    _, damaged, _ = released.land(scene.made_in, *map(scene.in_sub, commands))
    (record,) = home.glob(f".local/state/rig/*/sets/{damaged}/landed.json")
    record.write_bytes(record.read_bytes()[:100])

    finished = attempt(scene.opened_in, "diff", "--names")
    assert finished.code == 0, finished.stderr
    assert finished.stdout.splitlines() == [f"M {scene.shown('notes')}", f"M {scene.shown('plan')}"]
    assert damaged in finished.stderr
    rig(scene.opened_in, "undo", "--all")
    assert sh(scene.sub, "cat notes a plan") == "my notes\noverwritten\nmy plan\n"


@pytest.mark.more
def test_a_stash_of_the_users_edits_stays_theirs(released, workspace):
    repository(workspace, {"a": "a\n"})
    write(workspace, {"a": "a\nwords that only the user has\n"})
    released.land(workspace, "git stash -q")
    with Gate(workspace) as gate:
        assert run(gate, "git stash drop").refused
        assert "only the user" in sh(workspace, "git stash show -p")
        assert not run(gate, "git stash pop").refused
    assert "only the user" in (workspace / "a").read_text()
    assert sh(workspace, "git stash -q; git stash drop -q; git stash list; cat a") == "a\n"


def test_a_file_that_was_moved_before_the_upgrade_is_no_evidence(released, workspace):
    repository(workspace, {".gitignore": "build\n"})
    write(workspace, {"build/signed": "the user's", "notes": "the user's too"})
    released.submit(workspace, [shell("mv notes build/CACHEDIR.TAG")], "once")
    assert (workspace / "build/CACHEDIR.TAG").exists()
    stops_last(workspace, ["rm build/signed"], "remove.unrestorable", "! test -e build/signed")
