"""Finds the journals that a command line names."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from rig.cli.common import stored_state
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root


def find_journals(names: Sequence[str], everywhere: bool = False) -> list[Path]:
    """A name is a file, or the end of a conversation's id. With none, it is all of the current work tree's."""
    folders = list(state_root().glob("*")) if everywhere else _own_state()
    own = sorted((path for folder in folders for path in folder.glob("journal/*.jsonl")), key=lambda path: path.name)
    found = []
    for name in names:
        matches = [Path(name)] if Path(name).is_file() else [path for path in own if name and path.stem.endswith(name)]
        if not matches:
            raise UsageError(f"{name!r} is neither a file nor a conversation of this folder. `rig log` lists them.")
        found += matches
    return found or own


def _own_state() -> list[Path]:
    folder = Path.cwd().resolve()
    with contextlib.suppress(RigError):  # A journal can be read even where no gate can open.
        if any(state_root().glob("*/ledger.sqlite")):
            with stored_state():
                pass  # That has brought in the journals which an older rig kept for each subfolder.
        return list({state_of(Repository(folder).top), state_of(folder)})
    return [state_of(folder)]
