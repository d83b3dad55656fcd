"""Turns the tables of versions 2 and 3 into today's, in place and in one transaction.

In place, because an earlier rig that still has the file open must fail, and not go on writing to a file that has gone.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.changes import Entry
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.state import scratch_folder
from rig.core.basics.types import Limits, Tell
from rig.core.store.blobs import BLOCK, Blobs, Rank
from rig.core.store.catalogue import Catalogue
from rig.core.store.database import TABLES, VERSION, Database
from rig.core.store.ledger import Ledger
from rig.core.store.retention import Retention
from rig.session.upgrade import old_records
from rig.session.upgrade.looking import OLD_BLOBS
from rig.session.upgrade.origins import OldOrigin, Recollection

_OF_WORK_TREE = "top, inode, upgraded_at"
_OF_CHANGE_SET = "turn, time, undo_number, is_unreported"
# Content is kept on behalf of a change set. This name stands in until the old uses are copied.
_NOBODY = ""


def convert_tables(repository: Repository, state: Path, limits: Limits, tell: Tell) -> None:
    with contextlib.closing(Database(state, oldest=1)) as database:
        if database.value("PRAGMA user_version") == VERSION:
            return
        with database.transaction():
            old_tables = _set_aside(database)
            for statement in _statements(TABLES):
                database.run(statement)
            copying = _Copying(database, repository, state, limits, tell)
            copying.content()
            copying.ledger()
            copying.change_sets()
            for table in old_tables:
                database.run(f"DROP TABLE {table}")


def _set_aside(database: Database) -> list[str]:
    """Returns the tables' new names."""
    named = "SELECT type, name FROM sqlite_master WHERE type IN ('trigger', 'index') AND sql IS NOT NULL"
    for kind, name in database.run(named):
        database.run(f"DROP {kind} {name}")
    tables = database.column("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    for table in tables:
        database.run(f"ALTER TABLE {table} RENAME TO old_{table}")
    return [f"old_{table}" for table in tables]


def _statements(script: str) -> Iterator[str]:
    """To run a whole script at once would end the transaction."""
    statement = ""
    for piece in script.split(";")[:-1]:
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


class _Copying:
    def __init__(self, database: Database, repository: Repository, state: Path, limits: Limits, tell: Tell) -> None:
        self._database, self._state, self._tell = database, state, tell
        self._common = repository.relative(repository.common)
        self._blobs = Blobs(database, repository.top)
        self._catalogue = Catalogue(database, self._blobs, tell)
        self._retention = Retention(database, self._blobs, self._catalogue, state, limits, tell)
        self._known = Recollection()

    def content(self) -> None:
        run = self._database.run
        run("INSERT INTO blobs SELECT *, NULL FROM old_blobs WHERE content IS NOT NULL AND size <= ?", BLOCK)
        large = run("SELECT id, size, content IS NULL FROM old_blobs WHERE id NOT IN (SELECT id FROM blobs)")
        with scratch_folder(self._state) as scratch:
            for blob, size, is_file in large:
                if not is_file:
                    (scratch / blob).write_bytes(
                        self._database.value("SELECT content FROM old_blobs WHERE id = ?", blob)
                    )
                self._keep_file(self._state / OLD_BLOBS if is_file else scratch, Entry("file", 0, blob, size))
        run("DELETE FROM blocks WHERE id NOT IN (SELECT block FROM parts)")
        run("DELETE FROM uses")
        uses = "SELECT change_set, blob, CASE WHEN is_needed THEN ? ELSE ? END FROM old_uses"
        run(f"INSERT INTO uses {uses} WHERE blob IN (SELECT id FROM blobs)", int(Rank.NEEDED), int(Rank.SHOWN))

    def _keep_file(self, folder: Path, entry: Entry) -> None:
        with Files(folder) as files:
            if not self._blobs.keep(_NOBODY, files, {entry.content: entry}, Rank.NEEDED):
                return
            remains = [(entry.content, files.blocks(entry.content))] if files.is_file(entry.content) else []
            saved = self._retention.save("damaged", remains)
        where = f" What is left of it is in {saved}" if saved else ""
        self._tell(f"Warning: rig's copy of a file, {folder / entry.content}, is damaged or missing.{where}")

    def ledger(self) -> None:
        run = self._database.run
        run(f"UPDATE work_tree SET ({_OF_WORK_TREE}) = (SELECT {_OF_WORK_TREE} FROM old_work_tree)")
        run("INSERT INTO grants SELECT * FROM old_grants")
        self._known.add_commits({commit: bool(may_drop) for commit, may_drop in run("SELECT * FROM old_commits")})
        rows = run("SELECT path, owner, content, versions, placed_by_rig FROM old_origins")
        for path, owner, content, versions, is_placed in rows:
            origin = OldOrigin(owner, os.fsdecode(content), tuple(versions.split()), bool(is_placed))
            self._known.add_origins({os.fsdecode(path): origin})

    def change_sets(self) -> None:
        database = self._database
        for set_id, state in database.run("SELECT id, state FROM old_change_sets ORDER BY turn"):
            text = database.value("SELECT json FROM old_records WHERE change_set = ?", set_id) or ""
            plan = database.value("SELECT json FROM old_planned WHERE change_set = ?", set_id)
            try:
                old, planned = old_records.decode(text), old_records.decode(plan) if plan else None
            except ValueError:
                self._leave_out(set_id, text, has_landed=state == "landed")
                continue
            old_records.add(database, self._catalogue, self._known, old, state, planned)
            its_row = f"SELECT {_OF_CHANGE_SET} FROM old_change_sets WHERE id = ?1"
            database.run(f"UPDATE change_sets SET ({_OF_CHANGE_SET}) = ({its_row}) WHERE id = ?1", set_id)
        self._known.write_down(Ledger(database), self._common)

    def _leave_out(self, set_id: str, record: str, *, has_landed: bool) -> None:
        texts = [(blob, self._blobs.blocks(blob)) for blob in self._blobs.needed_by(set_id)]
        kept = self._retention.save(set_id, [*texts, ("record.json", [record.encode()])])
        self._blobs.release(set_id)
        self._database.run("UPDATE work_tree SET forgotten = forgotten + ?", has_landed)
        self._tell(f"Warning: the record of the change set {set_id} is damaged, so it is left out. See {kept}")
