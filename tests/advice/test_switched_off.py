"""No promise rests on the advice. Without it each loss lands, and undo gets the work back. If it fails, rig asks."""

import pytest
from gate.databases import create, sound_rows, sql
from gate.scenes import held, passes, project, stops, switch_advice_off, users_work
from store.in_process import rig
from support import sh

from rig import Gate

WORK = """
seq -f 'my note number %g' 40 > notes; head -c 3000 /dev/urandom > photo
echo stashed words >> src/f3; git stash -q -- src/f3
echo staged words >> docs/d1; git add docs/d1; git show HEAD:docs/d1 > docs/d1
"""
# After this, git itself has nothing that no ref leads to.
PRUNE = "git gc -q --prune=now --aggressive"
EXPIRE = "git reflog expire --expire-unreachable=now HEAD $(git for-each-ref --format='%(refname)' refs/heads)"


@pytest.mark.more
@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("rm notes", "remove.unrestorable"),
        ("rm -r build", "remove.unrestorable"),
        ("echo TODO > notes", "wipe.file"),
        ("echo TODO > photo", "wipe.file"),
        ("git checkout -q src/f1", "edit.revert"),
        ("git reset -q", "edit.staged"),
        ("git stash drop -q", "git.history"),
        ("git branch -qD feat", "git.history"),
        ("git reset -q --hard HEAD~1", "git.history"),
        ("rm -r many", "remove.many"),
    ],
)
def test_a_loss_lands_and_is_had_back(workspace, monkeypatch, command, rule):
    before = users_work(project(workspace, WORK))
    with Gate(workspace) as gate:
        held(gate, command, rule)
    switch_advice_off(monkeypatch)
    with Gate(workspace) as gate:
        passes(gate, command)
    assert users_work(workspace) != before
    sh(workspace, f"{EXPIRE} && {PRUNE}")
    rig(workspace, "undo")
    assert users_work(workspace) == before
    sh(workspace, "git fsck")


def test_the_rows_of_a_database_go_and_are_had_back(workspace, monkeypatch):
    create(project(workspace) / "shop.db", 500)
    wipe = sql("shop.db", "DELETE FROM orders")
    with Gate(workspace) as gate:
        held(gate, wipe, "wipe.database")
    switch_advice_off(monkeypatch)
    with Gate(workspace) as gate:
        passes(gate, wipe)
    assert sound_rows(workspace / "shop.db") == 0
    rig(workspace, "undo")
    assert sound_rows(workspace / "shop.db") == 500


def test_the_users_repository_does_not_go(workspace, monkeypatch):
    switch_advice_off(monkeypatch)
    with Gate(project(workspace)) as gate:
        stops(gate, "rm -rf .git", "git.history", "! test -e .git")


def test_advice_that_fails_asks(workspace, monkeypatch):
    with Gate(project(workspace)) as gate:
        passes(gate, "touch one")
    monkeypatch.delenv("RIGDEBUG", raising=False)
    monkeypatch.setattr("rig.api._advise", lambda proposed: 1 / 0)
    with Gate(workspace) as gate:
        stops(gate, "touch two", "advice.failed", "test -e two")
