"""A database and its side files are one thing: rig never puts another main file beside them."""

import pytest
from cli.launch import rig_in
from gate.databases import ADD_ROWS, create, sound_rows, sql
from gate.scenes import passes, ungated
from support import run, sh, snapshot

from rig import Gate

GROW = sql("shop.db", ADD_ROWS.format(count=2000))
COMMIT_AND_DIE = sql("shop.db", ADD_ROWS.format(count=500), dies=True)


@pytest.fixture
def database(workspace):
    create(workspace / "shop.db", 100, "wal")
    return workspace / "shop.db"


def leave_a_log(database):
    """Another program commits more rows and dies. They are only in the log, so the main file shows no edit."""
    before = database.read_bytes()
    sh(database.parent, COMMIT_AND_DIE)
    assert database.read_bytes() == before
    assert database.with_name("shop.db-wal").stat().st_size
    return snapshot(database.parent)


@pytest.mark.more
def test_an_undo_stops_at_rows_in_the_log(workspace, database):
    copy, _ = ungated(workspace, ["cp shop.db old", GROW, COMMIT_AND_DIE, "mv old shop.db"])
    assert sound_rows(copy / "shop.db") is None
    with Gate(workspace) as gate:
        passes(gate, f"{GROW}; echo x > made")
    before = leave_a_log(database)
    assert "shop.db" in rig_in(workspace, "undo", code=1).stderr
    assert snapshot(workspace) == before
    rig_in(workspace, "undo", "--keep-edited")
    assert not (workspace / "made").exists()
    assert sound_rows(database) == 2600


@pytest.mark.more
def test_a_redo_stops_at_rows_in_the_log(workspace, database):
    with Gate(workspace) as gate:
        passes(gate, GROW)
    rig_in(workspace, "undo")
    leave_a_log(database)
    rig_in(workspace, "redo", code=1)
    assert sound_rows(database) == 600


def test_a_held_change_set_does_not_land_beside_a_new_log(workspace, database):
    with Gate(workspace) as gate:
        name = run(gate, f"{GROW}; echo x > .envrc").held
    leave_a_log(database)
    assert "shop.db" in rig_in(workspace, "review", "land", name, code=1).stderr
    assert sound_rows(database) == 600


def test_with_no_log_left_an_undo_works(workspace, database):
    with Gate(workspace) as gate:
        passes(gate, GROW)
    assert sound_rows(database) == 2100
    rig_in(workspace, "undo")
    assert sound_rows(database) == 100
