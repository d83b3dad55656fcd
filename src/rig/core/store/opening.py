"""Opens a work tree's store, and notes where that tree is."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from rig.core.basics.repository import Repository
from rig.core.basics.state import open_state
from rig.core.basics.types import Limits, Tell
from rig.core.store.store import Store

# From linux/fs.h.
_GET_GENERATION = 0x80087601

# Takes over what an earlier rig stored about a work tree, or what was stored before that tree moved.
Convert = Callable[[Repository, Limits, Tell], None]


def open_store(repository: Repository, limits: Limits, tell: Tell, convert: Convert) -> Store:
    convert(repository, limits, tell)
    store = Store(repository, open_state(repository.top, repository.trees), limits, tell)
    try:
        with store.lock():
            place = [(os.fsencode(repository.top), identity_of(repository.top))]
            if store.database.run("SELECT top, inode FROM work_tree") != place:
                store.database.run_for_each("UPDATE work_tree SET top = ?, inode = ?", place)
    except BaseException:
        store.close()
        raise
    return store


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
