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

VERSION = 3
FILE_NAME = "store.sqlite"
# Paths are bytes, because a file's name need not be valid UTF-8.
_TABLES = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;

CREATE TABLE work_tree (
    top BLOB, inode TEXT,                               -- Where it is, so that it can be known after a move.
    head_mark BLOB, baseline TEXT DEFAULT '',           -- Where rig left HEAD, and the user's last commit.
    removals INTEGER DEFAULT 0, removed_at REAL DEFAULT 0, count_began_with TEXT DEFAULT '',
    upgraded_at REAL DEFAULT 0, used_bytes INTEGER DEFAULT 0
);
INSERT INTO work_tree DEFAULT VALUES;
CREATE TABLE origins (
    path BLOB PRIMARY KEY, owner TEXT, content BLOB, versions TEXT, placed_by_rig INTEGER, started_from TEXT
) WITHOUT ROWID;
CREATE TABLE commits (id TEXT PRIMARY KEY, may_drop INTEGER) WITHOUT ROWID;
CREATE TABLE shelved (blob TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE staged (blob TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE grants (rule TEXT, scope BLOB, reason BLOB, PRIMARY KEY (rule, scope)) WITHOUT ROWID;

CREATE TABLE change_sets (
    turn INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, time REAL, holds_only_copy INTEGER,
    undo_number INTEGER DEFAULT 0,                      -- The same for all that one undo took back.
    is_unreported INTEGER DEFAULT 0                     -- Its undo has begun, and nobody has been told of the end.
);
CREATE INDEX change_sets_by_state ON change_sets (state, is_unreported);
CREATE INDEX change_sets_by_time ON change_sets (time);
CREATE TABLE records (change_set TEXT PRIMARY KEY, json TEXT);
CREATE TABLE planned (change_set TEXT PRIMARY KEY, json TEXT);  -- What takes a record's place when a transition ends.

CREATE TABLE blobs (id TEXT UNIQUE, size INTEGER, content BLOB);  -- Large content is in a file, and NULL here.
CREATE INDEX large_blobs ON blobs (id) WHERE content IS NULL;
CREATE TABLE uses (blob TEXT, change_set TEXT, is_needed INTEGER, PRIMARY KEY (blob, change_set)) WITHOUT ROWID;

CREATE TRIGGER blob_added AFTER INSERT ON blobs BEGIN UPDATE work_tree SET used_bytes = used_bytes + new.size; END;
CREATE TRIGGER blob_removed AFTER DELETE ON blobs BEGIN UPDATE work_tree SET used_bytes = used_bytes - old.size; END;
CREATE TRIGGER record_added AFTER INSERT ON records
    BEGIN UPDATE work_tree SET used_bytes = used_bytes + length(new.json); END;
CREATE TRIGGER record_removed AFTER DELETE ON records
    BEGIN UPDATE work_tree SET used_bytes = used_bytes - length(old.json); END;

PRAGMA user_version = {VERSION};
COMMIT;
"""
_FROM_VERSION_2 = """
BEGIN IMMEDIATE;
ALTER TABLE origins ADD COLUMN started_from TEXT DEFAULT '';
PRAGMA user_version = 3;
COMMIT;
"""
# SQLite limits how many values one statement can take.
_BATCH = 500


class Database:
    def __init__(self, state: Path) -> None:
        self._path = path = state / FILE_NAME
        self._in_use = threading.Lock()  # A job's thread looks up grants.
        with self._explained(), locked(state / "store.lock"):
            path.touch(0o600)
            self._connection = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level=None)
            self._connection.execute("PRAGMA cache_size = -32000")
            self.run(f"PRAGMA synchronous = {'FULL' if disk.WAITS_FOR_DISK else 'OFF'}")
            version = self.value("PRAGMA user_version")
            if not version:
                if (state / "store.version").exists():
                    raise ValueError("it is empty, though it has been used")
                self._connection.executescript(_TABLES)
                (state / "store.version").touch(0o600)
                for folder in (state, *state.parents[:4]):  # rig may have made all of these just now.
                    with contextlib.suppress(PermissionError):
                        disk.sync_path(folder)
            elif version == 2:
                self._connection.executescript(_FROM_VERSION_2)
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
                f"cannot use {self._path}: {error}. "
                "If the file is damaged, move its folder away to start afresh, without undo."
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
