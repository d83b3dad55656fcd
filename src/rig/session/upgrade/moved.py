"""Finds the state of a project that has moved."""

import contextlib
import os

from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.basics.types import Tell
from rig.core.store.database import FILE_NAME
from rig.core.store.opening import identity_of
from rig.session.upgrade.looking import UNFINISHED, look_into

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
