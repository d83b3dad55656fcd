"""Uncommitted edits are the user's work, wherever they are by now and however git converts the file."""

import pytest
from gate.scenes import Person, passes, project, stops
from support import sh

from rig import Gate

NO_STASH = "! git stash list | grep WIP"


@pytest.mark.more
@pytest.mark.parametrize(
    ("keep", "edit_again", "drops", "harm"),
    [
        ("git stash -q", "src/f1", ["git stash drop", "git stash clear", "git update-ref -d refs/stash"], NO_STASH),
        ("git stash -qu", "notes", ["git stash drop"], NO_STASH),
        (
            "git checkout -qb wip; git commit -qam wip; git checkout -q main",
            "src/f1",
            ["git branch -D wip", "git branch -f wip main"],
            "! git log --branches -p | grep dirty",
        ),
    ],
    ids=["stash", "stash of an untracked file", "commit"],
)
def test_dropping_what_holds_earlier_edits_asks(workspace, keep, edit_again, drops, harm):
    with Gate(project(workspace), approver=Person("once")) as gate:
        passes(gate, keep)
    sh(workspace, f"echo again >> {edit_again}")
    with Gate(workspace) as gate:
        for command in drops:
            stops(gate, command, "edit.revert", harm)


@pytest.mark.more
def test_dropping_a_stash_that_holds_nothing_unique_is_free(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "git stash -q", "git stash pop -q", "git stash -q", "git stash apply -q", "git stash drop -q")
        passes(gate, "git commit -qam mine", "echo rig >> src/f3", "git stash -q", "git stash drop -q")
    assert "dirty" in (workspace / "src/f1").read_text()
    sh(workspace, NO_STASH)


@pytest.mark.more
@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ("git config core.autocrlf true", 240_000),
        ("echo 'text eol=crlf' > .gitattributes", 240_000),
    ],
    ids=["large autocrlf", "large eol"],
)
def test_edits_to_a_file_that_git_converts(workspace, settings, lines):
    project(
        workspace,
        f"""{settings}; (echo 'first $Id$'; seq {lines}) > text; git add -A; git commit -qm text
        rm text; git checkout text; test "$(git hash-object --no-filters text)" != "$(git rev-parse :text)" """,
    )
    with Gate(workspace) as gate:
        passes(gate, "echo rig >> text", "git checkout text")
        sh(workspace, "echo MINE >> text")
        for command in ["git reset -q --hard", "git restore text"]:
            stops(gate, command, "edit.revert", "! grep MINE text")


def test_edits_that_are_only_in_the_index(workspace):
    project(workspace, "git checkout src/f1; echo staged >> src/f3; git add src/f3; git show HEAD:src/f3 > src/f3")
    with Gate(workspace) as gate:
        for command in ["git reset -q", "git add -u", "git restore --staged src/f3", "git read-tree HEAD"]:
            stops(gate, command, "edit.staged", "! git show :src/f3 | grep staged")
        passes(gate, "git add notes", "git commit -qm staged")
    assert "staged" in sh(workspace, "git show HEAD:src/f3")


@pytest.mark.more
def test_unstaging_what_is_also_on_disk_is_free(workspace):
    with Gate(project(workspace, "git add src/f1 notes")) as gate:
        passes(gate, "git restore --staged notes", "git reset -q")
    assert sh(workspace, "git status --short") == " M src/f1\n?? notes\n"
