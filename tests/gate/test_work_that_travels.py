"""The user's text stays theirs when its file is renamed, when it comes out of git, and when they take a commit back."""

import pytest
from gate.scenes import passes, stops
from support import repository, sh

from rig import Gate

EDIT = "seq -f 'my own irreplaceable paragraph number %g' 8 >> module"
IS_GONE = "! grep -rq --exclude-dir=.git irreplaceable ."
BRANCH = f"git switch -qc side; {EDIT}; git commit -qam mine; git switch -q main"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.more)


@pytest.fixture(autouse=True)
def module(workspace):
    repository(workspace, {"module": "".join(f"committed line {number}\n" for number in range(400)), "other": "o\n"})


@pytest.mark.parametrize(
    ("users_start", "first", "last", "rule"),
    [
        (EDIT, "git mv module renamed", "git reset -q --hard", "remove.unrestorable"),
        (EDIT, "mv module renamed", "{ echo new; git show HEAD:module; } > renamed", "wipe.file"),
        (EDIT, "true", "{ echo new; git show HEAD:module; } > renamed; rm module", "remove.unrestorable"),
    ],
)
def test_a_rename_hides_no_loss(workspace, users_start, first, last, rule):
    sh(workspace, users_start)
    with Gate(workspace) as gate:
        passes(gate, first)
        stops(gate, last, rule, IS_GONE)


@pytest.mark.more
def test_a_rename_that_keeps_the_edits_is_free(workspace):
    sh(workspace, EDIT)
    with Gate(workspace) as gate:
        passes(gate, "git mv module one; sed -i 1,20d one", "git stash -q", "git stash pop -q")
    assert "irreplaceable" in (workspace / "one").read_text()


def test_a_commit_that_the_user_takes_back_restores_nothing(workspace):
    sh(workspace, f"{EDIT}; git commit -qam wip")
    with Gate(workspace) as gate:
        passes(gate, "sed -i 1iagent module")
        sh(workspace, "git reset -q HEAD~1")
        stops(gate, "git checkout -q .", "edit.revert", IS_GONE)


def test_a_file_from_another_branch_can_go_while_that_has_it(workspace):
    sh(workspace, "git switch -qc side; echo my notes > notes; git add notes; git commit -qm n; git switch -q main")
    with Gate(workspace) as gate:
        passes(gate, "git checkout -q side -- notes", "git rm -qf notes")


@pytest.mark.parametrize("pop", ["git stash pop -q --index", "git stash pop -q"])
def test_popping_what_was_staged_and_then_reworded(workspace, pop):
    sh(workspace, "echo 'timeout = compute(settings, retries)' >> other; git add other; sed -i s/retries/tries/ other")
    with Gate(workspace) as gate:
        passes(gate, "git stash -q", pop)
    assert "tries" in (workspace / "other").read_text()


def test_popping_into_a_renamed_file(workspace):
    sh(workspace, EDIT)
    with Gate(workspace) as gate:
        passes(gate, "git stash -q", "git mv module renamed; git commit -qm renamed", "git stash pop -q")
        stops(gate, "git checkout -q .", "edit.revert", IS_GONE)


STASH = f"{EDIT}; git stash -q"


@pytest.mark.parametrize(
    "users_start",
    [f"{STASH}; sed -i 1d module; git commit -qam on", slow(f"{STASH}; sed -i 1cstaged module; git add module")],
    ids=["after a commit", "onto staged edits"],
)
def test_a_merged_stash_cannot_be_wiped(workspace, users_start):
    sh(workspace, users_start)
    with Gate(workspace) as gate:
        passes(gate, "git stash pop -q")
        stops(gate, "echo new > module", "wipe.file", IS_GONE)


@pytest.mark.more
def test_text_that_a_branch_still_has_can_go_under_another_name_or_from_a_stash(workspace):
    sh(workspace, BRANCH)
    with Gate(workspace) as gate:
        passes(gate, "git checkout -q side -- module", "echo rig >> module", "git stash -q", "git stash drop -q")
        passes(gate, "git checkout -q side -- module", "git mv module renamed", "git rm -qf renamed")


def test_a_scratch_copy_in_a_nested_repository_is_rigs(workspace):
    sh(workspace, "git clone -q --shared . inner")
    with Gate(workspace) as gate:
        passes(gate, "cp inner/module inner/copy; seq 99 > inner/new", "rm inner/copy inner/new")
