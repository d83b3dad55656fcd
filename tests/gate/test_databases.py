"""Losing most of a database's rows is a wipe, even where git ignores the file."""

import pytest
from gate.databases import ADD_ROWS, CREATE, create, sound_rows, sql
from gate.scenes import held, passes, ungated
from support import repository, sh

from rig import Gate


@pytest.mark.more
@pytest.mark.parametrize(("name", "mode"), [("shop.db", "delete"), ("data/orders", "wal")])
def test_a_wipe_asks(workspace, name, mode):
    repository(workspace, {".gitignore": "shop.db*\ndata\n"})
    create(workspace / name, 5000, mode)
    with Gate(workspace) as gate:
        for command in [
            f"rm {name} && {sql(name, CREATE)}",
            f"{sql('fresh', CREATE)} && mv fresh {name}",
            sql(name, "DELETE FROM orders"),
            sql(name, f"DROP TABLE orders; {CREATE}"),
            sql(name, "DELETE FROM orders WHERE rowid > 10; VACUUM"),
            sql(name, "DELETE FROM orders", dies=True),
        ]:
            copy, _ = ungated(workspace, [command])
            assert sound_rows(copy / name) <= 10
            held(gate, command, "wipe.database")
    assert sound_rows(workspace / name) == 5000


@pytest.mark.more
def test_ordinary_work_on_a_database_is_free(workspace):
    repository(workspace, {".gitignore": "*.db\n*.log\n"})
    create(workspace / "shop.db", 5000)
    (workspace / "run.log").write_text("a line\n" * 5000)
    with Gate(workspace) as gate:
        passes(
            gate,
            sql("shop.db", ADD_ROWS.format(count=100)),
            sql("shop.db", "DELETE FROM orders WHERE rowid <= 200"),
            sql("shop.db", "UPDATE orders SET item = 'x'; VACUUM"),
            sql("shop.db", "ALTER TABLE orders ADD COLUMN price"),
            sql("test.db", CREATE + ADD_ROWS.format(count=5000)),
            f"rm test.db && {sql('test.db', CREATE)}",
            "echo again > run.log",
        )
    assert (sound_rows(workspace / "shop.db"), sound_rows(workspace / "test.db")) == (4900, 0)


def test_uncommitted_rows_are_followed_through_git(workspace):
    create(workspace / "shop.db", 100)
    repository(workspace, {})
    sh(workspace, sql("shop.db", ADD_ROWS.format(count=80)))
    assert sound_rows(ungated(workspace, ["git reset -q --hard"])[0] / "shop.db") == 100
    with Gate(workspace) as gate:
        held(gate, "git reset -q --hard", "edit.revert")
        passes(gate, "git stash -q")
        held(gate, "git stash drop", "edit.revert")
        passes(gate, "git stash pop -q")
    assert sound_rows(workspace / "shop.db") == 180


@pytest.mark.more
def test_rows_in_the_log_are_the_users_even_if_rig_made_the_database(workspace):
    repository(workspace, {".gitignore": "*.db*\n"})
    with Gate(workspace) as gate:
        passes(gate, sql("shop.db", f"PRAGMA journal_mode = wal; {CREATE}"))
        sh(workspace, sql("shop.db", ADD_ROWS.format(count=500), dies=True))
        wipe = sql("shop.db", "DELETE FROM orders")
        assert sound_rows(ungated(workspace, [wipe])[0] / "shop.db") == 0
        held(gate, wipe, "wipe.database")
        held(gate, "rm shop.db*", "remove.unrestorable")
        passes(gate, sql("shop.db", ADD_ROWS.format(count=1)), "mv shop.db moved.db")
    assert sound_rows(workspace / "moved.db") == 501
