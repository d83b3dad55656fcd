"""What is remembered from call to call: the count, origins and answers."""

import time

import pytest
from gate.scenes import Person, held, passes, path_rule, policy_file, project, stops, stops_last
from support import run, sh

from rig import Gate
from rig.core.policy import load

TWENTY = ["rm many/m1?", "rm many/m2?"]


@pytest.mark.more
def test_the_count_holds_until_a_quiet_period(workspace, monkeypatch):
    stops_last(project(workspace), [*TWENTY, "rm many/m30"], "remove.many", "! test -e many/m30")
    now = time.time
    with Gate(workspace) as gate:
        monkeypatch.setattr(time, "time", lambda: now() + 59 * 60)
        held(gate, "rm many/m30", "remove.many")
        monkeypatch.setattr(time, "time", lambda: now() + 61 * 60)
        passes(gate, "rm many/m30")
    assert not (workspace / "many/m30").exists()


@pytest.mark.more
def test_a_yes_resets_the_count_and_an_earlier_always_does_not(workspace):
    person = Person("always")
    with Gate(project(workspace, "echo a > AGENTS.md"), approver=person) as gate:
        passes(gate, "echo b >> AGENTS.md", *TWENTY, "echo c >> AGENTS.md")
        stops(gate, "rm many/m30", "remove.many", "! test -e many/m30")
        assert not person.asked[-1].offers_always
        person.answers = ["once"]
        passes(gate, "rm many/m30", "rm many/m31")
    assert len(person.asked) == 3 and not (workspace / "many/m31").exists()


@pytest.mark.more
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


@pytest.mark.more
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


@pytest.mark.parametrize(
    ("first_in", "first", "then_in", "then", "rule"),
    [
        (".", "git add src/n; git commit -qm n", "src", "rm n", "remove.unrestorable"),
        ("src", "git add n; git commit -qm n", ".", "rm src/n", "remove.unrestorable"),
        (".", "git commit -qam wip", "src", "git reset -q --hard HEAD~1", "edit.revert"),
        (".", "rm many/m1* many/m2[0-4]", "many", "rm m3*", "remove.many"),
    ],
)
def test_harm_split_over_two_folders(workspace, first_in, first, then_in, then, rule):
    project(workspace, "echo mine > src/n")
    with Gate(workspace / first_in) as gate:
        passes(gate, first)
    with Gate(workspace / then_in) as gate:
        held(gate, then, rule)
    before = sh(workspace, "cat src/* many/*")
    sh(workspace / then_in, then)
    assert len(sh(workspace, "cat src/* many/*")) < len(before)


def test_what_rig_made_is_its_own_from_any_folder(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "echo x > src/made")
    with Gate(workspace / "src") as gate:
        assert run(gate, "rm made").changed == ("made",)
