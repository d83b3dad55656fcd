"""A kill at any step of a landing or an undo of git work leaves the files and git's values exactly before or after."""

import itertools
import os
import signal
import sys

import pytest
from git.repos import values
from store.in_process import rig
from support import repository, run, sh, snapshot

from rig import Gate

COMMAND = """set -e; echo mine >> a; git stash -q; git branch -qD old; git switch -qc new
echo new > c; git rm -q b; git add c; git commit -qm new; git tag v1"""
# Each order to git is a write.
STEPS = {"write", "rename", "unlink", "symlink"}


def killed_at(step, action):
    """Runs `action` in a child that dies just before that step of a transition. Returns whether it got that far."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code != 0
    count, code, has_begun = itertools.count(), 2, False

    def watch(frame, event, function):
        nonlocal has_begun
        has_begun = has_begun or frame.f_code.co_name == "_carry_out"
        if has_begun and event == "c_call" and function.__name__ in STEPS and next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        if event == "return" and frame.f_code.co_name == "_carry_out":
            sys.setprofile(None)

    try:
        action(lambda: sys.setprofile(watch))
        code = 0
    finally:
        os._exit(code)


def land(folder, arm=lambda: None):
    with Gate(folder, approver=lambda question: "once") as gate:
        arm()
        assert run(gate, COMMAND).landed


def undo(folder, arm=lambda: None):
    arm()
    rig(folder, "undo")


def picture(folder):
    return values(folder), snapshot(folder, [".git"]), sh(folder, "find . -name '*.lock' -o -name '*rig-*'")


@pytest.mark.more
@pytest.mark.parametrize("stride", [4, 1])
@pytest.mark.parametrize("action", [land, undo])
def test_a_kill_at_every_step(workspace, monkeypatch, action, stride):
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2000000000 +0000")
    repository(workspace, {"a": "a\n", "b": "b\n"})
    sh(workspace, "git branch old $(git commit-tree -m old HEAD:)")
    before = picture(workspace)
    land(workspace)
    after, was_torn = picture(workspace), False
    for step in itertools.count(0, stride):
        if (picture(workspace) == after) == (action is land):
            undo(workspace) if action is land else land(workspace)
        reached = killed_at(step, lambda arm: action(workspace, arm))
        was_torn |= picture(workspace)[:2] not in (before[:2], after[:2])
        rig(workspace, "undo" if action is undo and reached else "diff")
        assert picture(workspace) == (after if action is land and not reached else before), step
        if not reached:
            break
    assert was_torn, "no kill came half-way, so this shows nothing"


def test_the_locks_of_a_git_that_died_with_rig_are_cleared_and_the_users_are_not(workspace):
    repository(workspace, {"a": "a\n", "b": "b\n"})
    sh(workspace, "git branch old; git branch mine; touch .git/refs/heads/mine.lock")
    before = picture(workspace)
    assert killed_at(12, lambda arm: land(workspace, arm))
    sh(workspace, "touch .git/refs/heads/old.lock .git/packed-refs.lock; ! git branch -f old HEAD")
    rig(workspace, "diff")
    assert picture(workspace) == before
