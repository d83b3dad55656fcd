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
        (["git restore a", "git reset -q --hard"], REVERTED),
        (["git commit -qm w; git commit -qam x; git reset -q --hard HEAD~2"], STAGED),
    ],
    ids=["second name", "restored", "two commits"],
)
def test_losing_it_asks(project, steps, rule):
    stops_last(project, steps, rule, "! git grep --cached mine && ! grep mine a && ! git log --all -p | grep mine")
