"""The one SQLite file of a work tree, and its tables. A transaction is on the disk when it ends."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rig.core.basics import disk
from rig.core.basics.errors import DiskFull, RigError
from rig.core.basics.state import has_room, is_disk_full, locked

VERSION = 4
FILE_NAME = "store.sqlite"


def _counted(table: str, size: str) -> str:
    """Triggers that keep `used_bytes` up to date."""
    return "".join(
        f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN "
        f"UPDATE work_tree SET used_bytes = used_bytes {sign} ifnull({size.format(row)}, 0); END;"
        for event, sign, row in (("INSERT", "+", "new"), ("DELETE", "-", "old"))
    )


# Paths are bytes, because a file's name need not be valid UTF-8.
TABLES = f"""
CREATE TABLE work_tree (
    top BLOB, inode TEXT,                               -- Where it is, so that it can be known after a move.
    upgraded_at REAL DEFAULT 0, used_bytes INTEGER DEFAULT 0,
    forgotten INTEGER DEFAULT 0                         -- How many landed change sets can no longer be undone.
);
INSERT INTO work_tree DEFAULT VALUES;
CREATE TABLE written (key BLOB PRIMARY KEY, by TEXT, over TEXT) WITHOUT ROWID;
CREATE TABLE commits (repository BLOB, id TEXT, PRIMARY KEY (repository, id)) WITHOUT ROWID;
CREATE TABLE notes (key BLOB PRIMARY KEY, text BLOB) WITHOUT ROWID;
CREATE TABLE grants (rule TEXT, scope BLOB, reason BLOB, PRIMARY KEY (rule, scope)) WITHOUT ROWID;

CREATE TABLE change_sets (
    turn INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, time REAL,
    size INTEGER, is_rebuildable INTEGER,               -- Of its record, and whether it only changes tools' output.
    began INTEGER DEFAULT 0,                            -- When its last transition did, in nanoseconds.
    undo_number INTEGER DEFAULT 0,                      -- The same for all that one undo took back.
    is_unreported INTEGER DEFAULT 0                     -- Its undo has begun, and nobody has been told of the end.
);
CREATE INDEX change_sets_by_state ON change_sets (state, is_unreported);
CREATE INDEX change_sets_by_time ON change_sets (time);
CREATE TABLE records (change_set TEXT PRIMARY KEY, json TEXT);
CREATE TABLE planned (change_set TEXT PRIMARY KEY, json TEXT);  -- What takes a record's place when a transition ends.

CREATE TABLE blobs (id TEXT UNIQUE, size INTEGER, content BLOB, rest_is_in BLOB);  -- A large one has parts.
CREATE TABLE parts (blob TEXT, number INTEGER, block BLOB, PRIMARY KEY (blob, number)) WITHOUT ROWID;
CREATE INDEX parts_by_block ON parts (block);
CREATE TABLE blocks (id BLOB UNIQUE, content BLOB);
CREATE TABLE uses (change_set TEXT, blob TEXT, rank INTEGER, PRIMARY KEY (change_set, blob)) WITHOUT ROWID;
CREATE INDEX uses_by_blob ON uses (blob);
CREATE TRIGGER parts_go AFTER DELETE ON blobs WHEN old.content IS NULL BEGIN DELETE FROM parts WHERE blob = old.id; END;
CREATE TRIGGER blocks_go AFTER DELETE ON parts WHEN NOT EXISTS (SELECT 1 FROM parts WHERE block = old.block)
    BEGIN DELETE FROM blocks WHERE id = old.block; END;
{_counted("blobs", "length({}.content)")} {_counted("blocks", "length({}.content)")}
{_counted("records", "length({}.json)")}
PRAGMA user_version = {VERSION};
"""
# SQLite limits how many values one statement can take.
_BATCH = 500


class Database:
    def __init__(self, state: Path, oldest: int = VERSION) -> None:
        self._path = path = state / FILE_NAME
        self._in_use = threading.Lock()  # A job's thread looks up grants.
        with self._explained(), locked(state / "store.lock"):
            path.touch(0o600)
            self._connection = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level=None)
            self._connection.execute("PRAGMA cache_size = -32000")
            self._connection.execute("PRAGMA journal_size_limit = 1048576")
            self.run(f"PRAGMA synchronous = {'FULL' if disk.WAITS_FOR_DISK else 'OFF'}")
            version = self.value("PRAGMA user_version")
            if not version:
                if (state / "store.version").exists():
                    raise ValueError("it is empty, though it has been used")
                settings = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
                self._connection.executescript(f"{settings}; BEGIN IMMEDIATE; {TABLES} COMMIT;")
                (state / "store.version").touch(0o600)
                for folder in (state, *state.parents[:4]):  # rig may have made all of these just now.
                    with contextlib.suppress(PermissionError):
                        disk.sync_path(folder)
        if 0 < version < oldest:
            self.close()
            raise RigError(f"{path} was written by an earlier rig. Run `rig review` in its project to convert it.")
        if version > VERSION:
            raise RigError(f"{path} was written by a newer rig. Upgrade rig.")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            # SQLite gives a full disk several names. It must not be taken for damage, whose remedy loses undo.
            folder, is_named = self._path.parent, getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
            if is_named or is_disk_full(error) or (folder.exists() and not has_room(folder)):
                raise DiskFull(folder) from error
            raise RigError(
                f"cannot use {self._path}: {error}. If the file is damaged, move {folder}/store.* away, and only "
                "those. That loses undo and the held change sets. Drafts and kept/ stay."
            ) from error

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._in_use, self._explained():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self.run(statement, *values)]

    def value(self, statement: str, *values: object) -> Any:
        return next(iter(self.column(statement, *values)), None)

    def run_for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._in_use, self._explained():
            self._connection.executemany(statement, rows)

    def look_up(self, statement: str, keys: Iterable[object]) -> Iterator[Any]:
        """The rows of a statement that ends in `IN`, for any number of keys."""
        keys = list(keys)
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            yield from self.run(f"{statement} ({','.join('?' for _ in batch)})", *batch)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """One that begins inside another is part of that one."""
        if self._connection.in_transaction:
            yield
            return
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    def give_back_space(self) -> None:
        with self._in_use, self._explained():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._connection.close()
