"""What is remembered from call to call: the count, origins and answers."""

import time

import pytest
from gate.scenes import Person, held, passes, path_rule, policy_file, project, stops, stops_last
from support import run, sh

from rig import Call, Gate
from rig.core.policy import load
from rig.core.sandbox.reader import Reader

TWENTY = ["rm many/m1?", "rm many/m2?"]


def test_the_count_holds_until_a_quiet_period(workspace, monkeypatch):
    stops_last(project(workspace), [*TWENTY, "rm many/m30"], "remove.many", "! test -e many/m30")
    now = time.time
    with Gate(workspace) as gate:
        monkeypatch.setattr(time, "time", lambda: now() + 59 * 60)
        held(gate, "rm many/m30", "remove.many")
        monkeypatch.setattr(time, "time", lambda: now() + 61 * 60)
        passes(gate, "rm many/m30")
    assert not (workspace / "many/m30").exists()


def test_a_yes_resets_the_count_and_an_earlier_always_does_not(workspace):
    person = Person("always")
    with Gate(project(workspace, "echo a > AGENTS.md"), approver=person) as gate:
        passes(gate, "echo b >> AGENTS.md", *TWENTY, "echo c >> AGENTS.md")
        stops(gate, "rm many/m30", "remove.many", "! test -e many/m30")
        assert not person.asked[-1].offers_always
        person.answers = ["once"]
        passes(gate, "rm many/m30", "rm many/m31")
    assert len(person.asked) == 3 and not (workspace / "many/m31").exists()


def test_always_covers_only_what_was_seen(workspace):
    project(workspace, "echo a > AGENTS.md; for i in 4 5 6 7 8 9; do echo $i > build/o$i; done")
    person = Person("always", "always", "always")
    with Gate(workspace, approver=person) as gate:
        passes(gate, "echo b >> AGENTS.md", "rm build/o[12]", "rm build/o[345]", "echo c >> AGENTS.md")
        for command, harm in [
            ("rm AGENTS.md", "! test -e AGENTS.md"),
            (": > AGENTS.md", "! test -s AGENTS.md"),
            ("ln -sf notes AGENTS.md", "test -L AGENTS.md"),
        ]:
            stops(gate, command, "path.protected", harm)
        stops(gate, "rm build/o[678]", "remove.unrestorable", "! test -e build/o6")
        person.answers = ["always"]
        passes(gate, "rm -r build")
        sh(workspace, "mkdir build; seq 3 | split -l1 - build/")
        passes(gate, "rm -r build")
    assert not (workspace / "build").exists()


def test_no_answer_to_a_system_rule_is_remembered(workspace, monkeypatch):
    monkeypatch.setattr(load, "SYSTEM_POLICY", policy_file(workspace, path_rule("ask", "notes")))
    with Gate(project(workspace), approver=Person("always")) as gate:
        passes(gate, "echo 1 >> notes")
        stops(gate, "echo 2 >> notes", "own.ask", "grep 2 notes")


def test_origins_follow_the_user(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "mkdir new; echo a > a; echo b > b; echo c > new/c; echo rig >> src/f3")
        sh(workspace, "echo user | tee -a a src/f3; git add new; git commit -qm new")
        stops(gate, "rm a", "remove.unrestorable", "! test -e a")
        stops(gate, "rm src/f3", "remove.unrestorable", "! test -e src/f3")
        passes(gate, "rm many/m1? many/m2?")
        stops(gate, "rm -r new", "remove.many", "! test -e new")
        sh(workspace, "git add notes; git commit -qm notes")
        stops(gate, "rm notes", "remove.many", "! test -e notes")
        passes(gate, "rm b")
    assert not (workspace / "b").exists()


@pytest.mark.parametrize("more", ["", "git gc -q"])
def test_plain_calls_start_no_git(workspace, monkeypatch, more):
    project(workspace, f"echo A=b > .env; {more}")
    launches, launch = [], Reader.run
    with Gate(workspace) as gate:
        passes(gate, "echo 0 >> src/f2")  # The first edit lists the baseline.
        monkeypatch.setattr(Reader, "run", lambda *args, **more: launches.append(args[1]) or launch(*args, **more))
        passes(gate, "true", "git status", "echo n > new", "echo 1 >> src/f1", "echo 2 >> src/f2", "rm new")
        assert gate.submit(Call("write_file", {"path": "src/f3", "content": "3"})).changed == ("src/f3",)
        passes(gate, "git add src/f2", "git commit -qm plain")
        assert launches == []
        assert run(gate, "git tag v1").landed and launches
