"""The ledger: what rig remembers about a workspace from call to call, in one SQLite file."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from rig.core.errors import RigError
from rig.core.state import DiskFull, has_room, is_disk_full, locked

VERSION = 1
# origin: path -> [origin, content]. commit: id that rig made -> whether rig may drop it.
# grant: answers of "always". mark: single values.
Kind = Literal["origin", "commit", "grant", "mark"]
Update = tuple[Kind, str, Any]
# The indexes and the running total keep a call's cost apart from the number of earlier change sets.
_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE facts (kind TEXT, key BLOB, value TEXT, PRIMARY KEY (kind, key)) WITHOUT ROWID;
CREATE TABLE sets (turn INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, time REAL, size INTEGER, precious INTEGER);
CREATE INDEX sets_by_state ON sets (state);
CREATE INDEX sets_by_time ON sets (time);
CREATE TABLE used AS SELECT 0 AS size;
CREATE TRIGGER added AFTER INSERT ON sets BEGIN UPDATE used SET size = size + new.size; END;
CREATE TRIGGER resized AFTER UPDATE ON sets BEGIN UPDATE used SET size = size + new.size - old.size; END;
CREATE TRIGGER removed AFTER DELETE ON sets BEGIN UPDATE used SET size = size - old.size; END;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Ledger:
    def __init__(self, state: Path) -> None:
        self._path = path = state / "ledger.sqlite"
        with self._explained(), locked(state / "ledger.lock"):
            path.touch(0o600)
            self.db = sqlite3.connect(path, timeout=60, check_same_thread=False)
            # A transaction survives the death of the process. Waiting for the disk would stall every call.
            self.db.execute("PRAGMA synchronous = OFF")
            version = self.db.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                if any(state.glob("sets/*")):
                    raise ValueError("it is empty, though there are change sets")
                self.db.executescript(_TABLES)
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

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self.db.execute(statement, values).fetchall()

    def get(self, kind: Kind, key: str, default: Any = None) -> Any:
        with self._explained():
            row = self.db.execute("SELECT value FROM facts WHERE kind = ? AND key = ?", (kind, os.fsencode(key)))
            return next((json.loads(value) for (value,) in row.fetchall()), default)

    def items(self, kind: Kind) -> dict[str, Any]:
        with self._explained():
            rows = self.db.execute("SELECT key, value FROM facts WHERE kind = ?", (kind,))
            return {os.fsdecode(key): json.loads(value) for key, value in rows}

    def put(self, updates: Iterable[Update], statement: str = "", *values: object) -> None:
        """Apply the updates and the statement as one transaction. None removes a key."""
        with self._explained(), self.db:
            if statement:
                self.db.execute(statement, values)
            for kind, key, value in updates:
                if value is None:
                    self.db.execute("DELETE FROM facts WHERE kind = ? AND key = ?", (kind, os.fsencode(key)))
                else:
                    row = (kind, os.fsencode(key), json.dumps(value))
                    self.db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", row)
