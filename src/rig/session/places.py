"""Folders in a work tree's state that only the session uses."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.state import locked


def conversations_of(state: Path, folder: str) -> Path:
    """Where the conversations are that began in this folder of the work tree."""
    if folder == ".":
        return state / "conversations"
    return state / "conversations" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def live_scratch_folders(state: Path) -> Iterator[Path]:
    """Those of the rigs that are running now."""
    for folder in sorted((state / "scratch").glob("*-*")):
        try:
            with locked(folder / "lock", wait=False):
                continue
        except BlockingIOError:
            yield folder
        except FileNotFoundError:
            continue
