"""Tells whether there is anything to convert. It changes no store."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from rig.core.basics.errors import RigError
from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.store import lock
from rig.core.store.database import FILE_NAME, VERSION

# Version 1's database, and the folder in which versions 2 and 3 kept large content.
OLD_LEDGER, OLD_BLOBS = "ledger.sqlite", "blobs"
# A table that exists only while some change sets still hold git's files as bytes. It has their old records.
WAITING = "unconverted"
UNFINISHED = "SELECT count(*) FROM change_sets WHERE state IN ('landing', 'undoing', 'redoing')"
HAS_WAITING = f"SELECT count(*) FROM sqlite_master WHERE name = '{WAITING}'"


class GitCannotRun(RigError):
    """The conversion has to wait until git can run in the sandbox."""


def look_into(state: Path, statement: str) -> list[Any]:
    """The rows, from a store of any version. If it cannot be read there are none: whoever opens it will say why."""
    address = f"{(state / FILE_NAME).as_uri()}?mode=rw"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=60)) as connection:
            return connection.execute(statement).fetchall()
    except sqlite3.Error:
        return []


def is_outdated(state: Path) -> bool:
    rows = look_into(state, f"SELECT user_version, ({HAS_WAITING}) FROM pragma_user_version")
    return any(0 < version < VERSION or has_waiting for version, has_waiting in rows)


def may_have_version_1(repository: Repository) -> bool:
    """Other folders' state is looked for only until this tree's store has been opened once."""
    if any((state_of(folder) / OLD_LEDGER).exists() for folder in {repository.top, repository.workspace}):
        return True
    was_opened = look_into(state_of(repository.top), "SELECT 1 FROM work_tree WHERE top IS NOT NULL")
    return not was_opened and any(state_root().glob(f"*/{OLD_LEDGER}"))


def outdated_last_user(repository: Repository) -> Path | None:
    """Whoever takes the lock opens the store of the work tree that had it last."""
    try:
        with lock.file_for(repository).open("rb") as file:
            last = lock.last_user(file.fileno())
    except OSError:
        return None
    return last if last and last != repository.top and last.is_dir() and is_outdated(state_of(last)) else None


def has_work(repository: Repository) -> bool:
    """Another rig may be converting. It leaves a sign of the next step before it removes the last one's."""
    state = state_of(repository.top)
    if may_have_version_1(repository) or is_outdated(state) or (state / OLD_BLOBS).exists():
        return True
    return state_root().is_dir() and outdated_last_user(repository) is not None
