"""Lets rig add permissions for a moment to a file or folder that its owner cannot read or enter.

The old mode is noted on disk first, so that the next rig can put it back if this one is killed.
"""

import contextlib
import fcntl
import json
import os
import stat
from pathlib import Path

from rig.core.basics.state import locked, new_id, private_folder, state_root

# A chmod moves a file's ctime, which must not look like a change made outside. This maps a file's status
# after rig's own chmod to the ctime that it had before.
_CTIMES: dict[tuple[int, ...], int] = {}


def _key(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_mode


def quiet_status(name: str, folder: int) -> os.stat_result:
    """Like `lstat`, but gives the ctime from before any `quiet_chmod`."""
    status = os.lstat(name, dir_fd=folder)
    if not _CTIMES or _key(status) not in _CTIMES:
        return status
    fields = {field: getattr(status, field) for field in ("st_atime_ns", "st_mtime_ns", "st_blocks", "st_rdev")}
    return os.stat_result(tuple(status), fields | {"st_ctime_ns": _CTIMES[_key(status)]})


def quiet_chmod(name: str, mode: int, folder: int) -> None:
    earlier = quiet_status(name, folder).st_ctime_ns
    os.chmod(name, mode, dir_fd=folder)
    _CTIMES[_key(os.lstat(name, dir_fd=folder))] = earlier


class Notes:
    """A file that lists the modes to put back. Its writer holds a lock on it, so an unlocked one was left behind."""

    def __init__(self) -> None:
        while True:
            self._path = private_folder(state_root() / "modes") / f"v1-{new_id()}-{os.getpid()}"
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            # Before the lock was taken, another rig may have removed the file as left behind. If so, try again.
            if os.fstat(self._descriptor).st_nlink:
                return
            os.close(self._descriptor)

    def add(self, path: str, status: os.stat_result, gained: int) -> None:
        """Call this before the chmod. `gained` holds the permission bits that it will add."""
        os.write(self._descriptor, json.dumps([path, status.st_ino, status.st_mode, gained]).encode() + b"\n")

    def close(self, *, settled: bool) -> None:
        """`settled` says that every mode is back. Otherwise the file stays, for `restore_modes`."""
        try:
            if settled:
                self._path.unlink()
        finally:
            os.close(self._descriptor)


def restore_modes(root: Path) -> None:
    """Act on the notes that dead processes left under the state folder `root`."""
    folder = root / "modes"
    if not os.path.isdir(folder):
        return
    for notes in folder.glob("v1-*"):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), locked(notes, wait=False):
            for line in reversed(notes.read_bytes().splitlines()):
                with contextlib.suppress(OSError, ValueError, TypeError):
                    path, inode, mode, gained = json.loads(line)
                    status = os.lstat(path)
                    # A file that was replaced since, or given another mode, is left as it is.
                    if status.st_ino == inode and status.st_mode == mode | gained:
                        os.chmod(path, stat.S_IMODE(mode))
            notes.unlink()
