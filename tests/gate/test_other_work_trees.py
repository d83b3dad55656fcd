"""A repository's other work trees keep what they have checked out and staged."""

import pytest
from gate.scenes import held, passes, project, stops
from store.in_process import rig
from support import sh

from rig import Gate

RULE = "git.work-tree"
AHEAD = "$(git commit-tree -m ahead -p HEAD HEAD:)"


@pytest.fixture
def linked(workspace):
    project(workspace, "echo staged only > docs/d1; git add docs; git show HEAD:docs/d1 > docs/d1")
    sh(workspace, "git worktree add -q ../linked -b side")
    return workspace.with_name("linked")


@pytest.mark.more
@pytest.mark.parametrize(
    "command",
    ["{git} read-tree HEAD", "{git} symbolic-ref HEAD refs/heads/feat", f"git update-ref refs/heads/main {AHEAD}"],
    ids=["index", "HEAD", "branch"],
)
def test_from_a_linked_work_tree(workspace, linked, command):
    command = command.format(git=f"git --git-dir={workspace}/.git")
    state = "git ls-files --stage; git symbolic-ref HEAD; git rev-parse HEAD"
    before = sh(workspace, state)
    with Gate(linked) as gate:
        assert "project/.git" in held(gate, command, RULE).output
        passes(gate, "git commit -q --allow-empty -m own; git gc -q")
    assert sh(workspace, state) == before
    sh(linked, command)
    assert sh(workspace, state) != before


def test_from_the_main_work_tree(workspace, linked):
    has_moved = "git log side | grep ahead"
    with Gate(workspace) as gate:
        stops(gate, f"git update-ref refs/heads/side {AHEAD}", RULE, has_moved)


def test_gc_keeps_an_idle_work_tree_that_it_cannot_see(workspace, linked):
    sh(workspace, "touch -d '4 months ago' .git/worktrees/linked/*")
    with Gate(workspace) as gate:
        passes(gate, "git gc -q")
    sh(linked, "git status")


@pytest.mark.more
def test_a_new_work_tree_does_not_make_the_users_commits_rigs(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "git worktree add -q inner -b side")
        assert "new commit" not in rig(workspace, "diff")
        passes(gate, "cd inner; git commit -q --allow-empty -m own")
        stops(gate, "git branch -D feat", "git.history", "! git rev-parse --verify feat")


@pytest.mark.more
def test_another_repository_outside_the_workspace(workspace):
    project(workspace, "git clone -q . vendor")
    with Gate(workspace / "src") as gate:
        for command in ["git init -q ../docs", "git -C ../vendor commit -q --allow-empty -m agent"]:
            held(gate, command, "path.outside")
        passes(gate, "git -C ../vendor status", "git commit -qam own")
    assert "agent" not in sh(workspace, "git -C vendor log") and not (workspace / "docs/.git").exists()
    sh(workspace / "src", f"git init -q ../docs; test -d ../docs/.git; {command}; git -C ../vendor log | grep agent")


def test_a_branch_that_another_work_tree_is_rebasing(workspace, linked):
    sh(linked, "git -c sequence.editor='sed -i s/^pick/edit/' rebase -qi HEAD~1")
    with Gate(workspace) as gate:
        stops(gate, f"git update-ref refs/heads/side {AHEAD}", RULE, "git log side | grep ahead")


@pytest.mark.more
def test_the_users_protected_edit_in_a_work_tree_inside_the_project(workspace):
    project(workspace, "git worktree add -q inner -b side; echo mine > inner/CLAUDE.md")
    with Gate(workspace) as gate:
        passes(gate, "cd inner; git add CLAUDE.md; git commit -qm notes")
        plant = "cd inner; echo planted > CLAUDE.md; git commit -qam x; git checkout -q HEAD~1 -- CLAUDE.md"
        held(gate, plant, "path.protected")
    sh(workspace, f"! git grep planted side && {{ {plant}; }} && git grep planted side")
