"""A repository's work trees share one file of allowances. A linked one may still have its own, from an earlier rig."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository, git_folders, text_of
from rig.core.basics.state import locked, open_state, private_folder, state_of
from rig.core.basics.types import Tell
from rig.core.policy.allowances import FILE_NAME, Allowances, read_allowances, write_allowances
from rig.core.policy.load import holder_of_allowances
from rig.core.store import database
from rig.session.upgrade.moved import follow_move


def where_allowed(top: Path) -> str:
    holder = holder_of_allowances(top)
    return f"{holder} and its linked work trees" if _linked(top) else str(top)


def lock_on_allowances(repository: Repository, tell: Tell) -> contextlib.AbstractContextManager[int]:
    holder = holder_of_allowances(repository.top)
    # If the project has moved, its state has to follow before a new folder is in the way.
    for top in {holder, repository.top}:
        with contextlib.suppress(UsageError):
            if not (state_of(top) / database.FILE_NAME).exists() and (moved := Repository(top)).top == top:
                follow_move(moved, tell)
    open_state(repository.top, repository.trees)
    return locked(private_folder(state_of(holder)) / "allowed.lock")


def share_own_allowances(top: Path, tell: Tell) -> None:
    """Only those of the work tree that the user has started rig in, since a command can add a work tree."""
    own = state_of(top) / FILE_NAME
    if not own.exists() or (holder := holder_of_allowances(top)) == top:
        return
    shared = state_of(holder) / FILE_NAME
    try:
        with lock_on_allowances(Repository(top), tell):
            both = _joined(*(msgspec.to_builtins(read_allowances(file)) for file in (shared, own)))
            write_allowances(shared, msgspec.convert(both, Allowances))
            own.unlink(missing_ok=True)
    except (RigError, OSError) as error:
        tell(f"Warning: what you allowed in this work tree does not apply: {error}")
    else:
        tell(f"What you allowed in this work tree now holds in every work tree of {holder}. `rig policy` lists it.")


def _linked(top: Path) -> list[Path]:
    """The linked work trees of the same repository."""
    holder, pointers = holder_of_allowances(top), git_folders(top).common.glob("worktrees/*/gitdir")
    named = {(pointer.parent / text_of(pointer)).resolve().parent for pointer in pointers} - {holder}
    return [each for each in named if holder_of_allowances(each) == holder]


def sharing_with(top: Path) -> list[Path]:
    """The other work trees in which the same allowances hold."""
    return sorted(each for each in {holder_of_allowances(top), *_linked(top)} - {top} if (each / ".git").exists())


def unshared_files(top: Path) -> list[Path]:
    """The allowances that linked work trees have yet to share."""
    return [file for each in _linked(top) if (file := state_of(each) / FILE_NAME).exists()]


def forget_allowances(top: Path) -> bool:
    """Returns whether there were any. This reads none, so that it also clears a damaged file."""
    files = [file for file in (state_of(holder_of_allowances(top)) / FILE_NAME, *unshared_files(top)) if file.exists()]
    for file in files:
        file.unlink(missing_ok=True)
    return bool(files)


def take_back_everywhere(top: Path, before: Allowances, after: Allowances) -> None:
    """Otherwise it would come back when such a work tree shares its own."""
    was, now, nothing = map(msgspec.structs.asdict, (before, after, Allowances()))
    for file in unshared_files(top):
        with contextlib.suppress(RigError):  # A damaged one allows nothing.
            own = msgspec.structs.asdict(read_allowances(file))
            for kind, value in own.items():
                if isinstance(value, tuple):
                    own[kind] = tuple(each for each in value if each in now[kind] or each not in was[kind])
                elif was[kind] and not now[kind]:
                    own[kind] = nothing[kind]
            write_allowances(file, Allowances(**own))


def _joined(shared: Any, own: Any) -> Any:
    """Where only one can hold, the shared one does."""
    if isinstance(shared, dict) and isinstance(own, dict):
        return {key: _joined(shared.get(key), own.get(key)) for key in shared | own}
    if isinstance(shared, tuple | list) and isinstance(own, tuple | list):
        return [*shared, *(each for each in own if each not in shared)]
    return shared if shared or own is None else own
