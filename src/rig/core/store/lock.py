"""One rig at a time looks at or changes a repository's files. All of its work trees share the lock.

Without git, a folder and one inside it are two projects, which share no lock and no count of removals.
"""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.errors import LockTaken
from rig.core.basics.repository import Repository
from rig.core.basics.state import private_folder, state_root
from rig.core.basics.types import Tell

_PATIENCE_SECONDS = 1


def file_for(repository: Repository) -> Path:
    return private_folder(state_root() / "locks") / hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:16]


@contextlib.contextmanager
def holding(file: Path, tell: Tell, words_for_waiting: Callable[[int], str], *, waits: bool = True) -> Iterator[int]:
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not _take_within(descriptor, _PATIENCE_SECONDS):
            if not waits:
                raise LockTaken("another rig is at work in this repository")
            tell(words_for_waiting(descriptor))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def last_user(descriptor: int) -> Path | None:
    """The work tree that had the lock last, and may have left a transition unfinished."""
    fields = os.pread(descriptor, 8192, 0).split(b"\0")
    return Path(os.fsdecode(fields[1])) if len(fields) > 2 else None


def set_last_user(descriptor: int, state: Path, top: Path) -> None:
    os.pwrite(descriptor, os.fsencode(f"{state.name}\0{top}\0"), 0)
    disk.sync_file(descriptor)


def _take_within(descriptor: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.005)
    return False
