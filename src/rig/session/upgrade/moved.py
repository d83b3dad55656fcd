"""Finds the state of a project that has moved."""

import contextlib
import fcntl
import os
from pathlib import Path

from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.basics.types import Tell
from rig.core.store.database import FILE_NAME
from rig.core.store.store import Store
from rig.session.upgrade.looking import UNFINISHED, look_into

# From linux/fs.h.
_GET_GENERATION = 0x80087601
_HELD = "SELECT count(*) FROM change_sets WHERE state = 'held'"


def follow_move(repository: Repository, tell: Tell) -> None:
    """The state follows a folder that is surely the same, and one that was left half-way. Otherwise rig says where."""
    identity = identity_of(repository.top)
    for state in (file.parent for file in state_root().glob(f"*/{FILE_NAME}")):
        rows = look_into(state, f"SELECT top, inode, ({UNFINISHED}), ({_HELD}) FROM work_tree")
        if not rows:
            continue
        top, known, is_unfinished, is_held = rows[0]
        if not top or os.path.lexists(top):
            continue
        was, may_be_same = os.fsdecode(top), known in (identity, identity.split()[0])
        has_work = is_held or any(state.glob("drafts/*/draft.json"))
        if may_be_same and (is_unfinished or " " in known):
            with contextlib.suppress(OSError):
                state.rename(state_of(repository.top))
                more = " after rig was interrupted there. Its files are now put right" if is_unfinished else ""
                tell(f"This project was moved from {was}{more}. Its drafts and its undo have come along.")
                return
        elif is_unfinished:
            tell(
                f"Warning: rig was interrupted while it changed {was}, and that folder has gone. If this is the same "
                "project, its files may be half-way: move it back, and run `rig review` there to put them right."
            )
        elif has_work and (may_be_same or os.path.basename(was) == repository.top.name):
            tell(
                f"Work waits for {was}, which has gone. If this is that project, move it back and run `rig review`. "
                f"It is in {state}"
            )


def note_place(store: Store, top: Path) -> None:
    """Note where the work tree is, so that it can be known after a move."""
    place = [(os.fsencode(top), identity_of(top))]
    if store.database.run("SELECT top, inode FROM work_tree") != place:
        store.database.run_for_each("UPDATE work_tree SET top = ?, inode = ?", place)


def identity_of(folder: Path) -> str:
    """A new folder often gets the inode of one that was removed. Most file systems then give it another generation."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        inode = os.fstat(descriptor).st_ino
        return f"{inode} {fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8)).hex()}"
    except OSError:
        return str(inode)
    finally:
        os.close(descriptor)
