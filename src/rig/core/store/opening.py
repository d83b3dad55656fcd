"""Opens a work tree's store, with what earlier rigs left: older state, or a landing cut off before a move."""

import contextlib
import os
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.core.basics.repository import Repository
from rig.core.basics.state import open_state, state_of, state_root
from rig.core.basics.types import Limits, Tell
from rig.core.store.database import FILE_NAME, Database
from rig.core.store.store import Store


def open_store(repository: Repository, limits: Limits, tell: Tell) -> Store:
    if not (state_of(repository.top) / FILE_NAME).exists():
        _follow_move(repository, tell)
    state = open_state(repository.top, repository.trees)
    store = Store(repository, state, limits, tell)
    try:
        with store.lock():
            place = [(os.fsencode(repository.top), str(repository.top.stat().st_ino))]
            is_new_here = store.database.run("SELECT top, inode FROM work_tree") != place
            own = (state_of(folder) / "ledger.sqlite" for folder in (repository.top, repository.workspace))
            if any(state.parent.glob("*/ledger.sqlite") if is_new_here else map(Path.exists, own)):
                from rig.core.store.upgrade import upgrade  # Late, because it is needed once.

                upgrade(store, repository, state, tell)
            if is_new_here:
                store.database.run_for_each("UPDATE work_tree SET top = ?, inode = ?", place)
    except BaseException:
        store.close()
        raise
    return store


def open_if_stored(repository: Repository, tell: Tell) -> Store | None:
    """For a command that only looks, and so should leave no state behind where there was none."""
    has_state = (state_of(repository.top) / FILE_NAME).exists() or any(state_root().glob("*/ledger.sqlite"))
    return open_store(repository, Limits(), tell) if has_state else None


def _follow_move(repository: Repository, tell: Tell) -> None:
    """A project that moves starts afresh, unless rig was cut off in it. Then its state follows it, and recovers it."""
    for file in state_root().glob(f"*/{FILE_NAME}"):
        with contextlib.suppress(RigError, OSError):
            with contextlib.closing(Database(file.parent)) as database:
                unfinished = database.run("SELECT 1 FROM change_sets WHERE state IN ('landing', 'undoing', 'redoing')")
                [(top, inode)] = database.run("SELECT top, inode FROM work_tree")
            if not unfinished or not top or os.path.lexists(top):
                continue
            was = os.fsdecode(top)
            if inode == str(repository.top.stat().st_ino):
                file.parent.rename(state_of(repository.top))
                tell(f"This project was moved from {was} after rig was interrupted there. Its files are now put right.")
                return
            tell(
                f"Warning: rig was interrupted while it changed {was}, and that folder has gone. If this is the same "
                "project, its files may be half-way: move it back, and run `rig review` there to put them right."
            )
