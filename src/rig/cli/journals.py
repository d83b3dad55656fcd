"""Finds the journals that a command line names."""

from collections.abc import Sequence
from pathlib import Path

from rig.core.errors import UsageError
from rig.core.state import state_of, state_root


def find_journals(names: Sequence[str], everywhere: bool = False) -> list[Path]:
    """A name is a file, or the end of a conversation's id. With none, it is all of the current folder's."""
    folders = state_root().glob("*") if everywhere else [state_of(Path.cwd().resolve())]
    own = sorted((path for folder in folders for path in folder.glob("journal/*.jsonl")), key=lambda path: path.name)
    found = []
    for name in names:
        matches = [Path(name)] if Path(name).is_file() else [path for path in own if name and path.stem.endswith(name)]
        if not matches:
            raise UsageError(f"{name!r} is neither a file nor a conversation of this folder. `rig log` lists them.")
        found += matches
    return found or own
