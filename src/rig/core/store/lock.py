"""One rig at a time looks at or changes a repository's files. All of its work trees share the lock."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.repository import Repository
from rig.core.basics.state import private_folder, state_root
from rig.core.basics.types import Tell

_PATIENCE_SECONDS = 1


def file_for(repository: Repository) -> Path:
    return private_folder(state_root() / "locks") / hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:16]


@contextlib.contextmanager
def holding(file: Path, tell: Tell) -> Iterator[int]:
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not _take_within(descriptor, _PATIENCE_SECONDS):
            tell(f"Now waiting for another rig in this repository to finish its step.{_about_holder(descriptor)}")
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


def _about_holder(descriptor: int) -> str:
    """proc_locks(5) gives the process that holds each lock, and then the device and inode of the file."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/locks").read_text().splitlines():
            *_, process, file, _, _ = line.split()
            if "->" not in line and file.endswith(f":{os.fstat(descriptor).st_ino}"):
                is_stopped = "\nState:\tT" in Path(f"/proc/{process}/status").read_text()
                advice = f", which is suspended: resume it with `fg` or `kill -CONT {process}`" if is_stopped else ""
                return f" It is process {process}{advice}."
    return ""
