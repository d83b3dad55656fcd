"""Opens a work tree's store, also after the project has moved."""

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.core.basics.repository import Repository
from rig.core.basics.state import open_state, state_of, state_root
from rig.core.basics.types import Limits, Tell
from rig.core.store.database import FILE_NAME, look_into
from rig.core.store.store import Store

# From linux/fs.h.
_GET_GENERATION = 0x80087601

# Converts whatever an earlier rig has stored about a work tree. It takes that tree's state folder.
Convert = Callable[[Repository, Path, Limits, Tell], None]


def open_store(repository: Repository, limits: Limits, tell: Tell, convert: Convert) -> Store:
    if not (state_of(repository.top) / FILE_NAME).exists():
        _follow_move(repository, tell)
    state = open_state(repository.top, repository.trees)
    convert(repository, state, limits, tell)
    store = Store(repository, state, limits, tell)
    try:
        with store.lock():
            place = [(os.fsencode(repository.top), _identity(repository.top))]
            if store.database.run("SELECT top, inode FROM work_tree") != place:
                store.database.run_for_each("UPDATE work_tree SET top = ?, inode = ?", place)
    except BaseException:
        store.close()
        raise
    return store


def _identity(folder: Path) -> str:
    """A new folder often gets the inode of one that was removed. Most file systems then give it another generation."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        inode = os.fstat(descriptor).st_ino
        return f"{inode} {fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8)).hex()}"
    except OSError:
        return str(inode)
    finally:
        os.close(descriptor)


def _follow_move(repository: Repository, tell: Tell) -> None:
    """The state follows a folder that is surely the same, and one that was left half-way. Otherwise rig says where."""
    identity = _identity(repository.top)
    for file in state_root().glob(f"*/{FILE_NAME}"):
        with contextlib.suppress(RigError, OSError):
            unfinished = "SELECT count(*) FROM change_sets WHERE state IN ('landing', 'undoing', 'redoing')"
            held = "SELECT count(*) FROM change_sets WHERE state = 'held'"
            top, known, is_unfinished, is_held = look_into(
                file, f"SELECT top, inode, ({unfinished}), ({held}) FROM work_tree"
            )
            if not top or os.path.lexists(top):
                continue
            was, may_be_same = os.fsdecode(top), known in (identity, identity.split()[0])
            if may_be_same and (is_unfinished or " " in known):
                file.parent.rename(state_of(repository.top))
                more = " after rig was interrupted there. Its files are now put right" if is_unfinished else ""
                tell(f"This project was moved from {was}{more}. Its drafts and its undo have come along.")
                return
            if is_unfinished:
                tell(
                    f"Warning: rig was interrupted while it changed {was}, and that folder has gone. If this is the same "
                    "project, its files may be half-way: move it back, and run `rig review` there to put them right."
                )
            elif (may_be_same or os.path.basename(was) == repository.top.name) and (
                is_held or any(file.parent.glob("drafts/*/draft.json"))
            ):
                tell(
                    f"Work waits for {was}, which has gone. If this is that project, move it back and run `rig review`. It is in {file.parent}"
                )
