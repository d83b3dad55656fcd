"""Text that the user has only in git's index stays theirs, wherever a command takes it."""

import pytest
from gate.scenes import passes, stops_last
from support import repository, sh

from rig import Gate

STAGED, REVERTED = "edit.staged", "edit.revert"


@pytest.fixture
def project(workspace):
    repository(workspace, {"a": "a\n"})
    sh(workspace, "seq -f 'line %g of mine' 40 >> a; git add a; git show HEAD:a > a")
    return workspace


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        (["git show :a > t; git add t", "git reset -q; rm t"], STAGED),
        (["git commit -qm w; git commit -qam x; git reset -q --hard HEAD~2"], STAGED),
        (["git commit -qm w", "git reset -q --hard HEAD~1"], REVERTED),
        (["git commit -qm w", "git commit -q --amend -m x", "git reset -q HEAD~1"], REVERTED),
    ],
    ids=["second name", "two commits", "committed", "amended"],
)
def test_losing_it_asks(project, steps, rule):
    stops_last(project, steps, rule, "! git grep --cached mine && ! grep mine a && ! git log --all -p | grep mine")


def test_what_rig_staged_is_free_though_a_committed_file_has_the_same_text(project):
    sh(project, "git commit -qm mine; git restore a")
    with Gate(project) as gate:
        passes(gate, "cp a t; git add t", "rm t", "git reset -q")
    assert sh(project, "git status --short") == ""
