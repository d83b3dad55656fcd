"""Waits until what was written is really on the disk, so that a power cut cannot take it back."""

import os
from pathlib import Path

# The benchmark switches this off, to measure the cost of waiting apart from the rest.
WAITS_FOR_DISK = True


def sync_file(descriptor: int) -> None:
    """Sync one file's content, or one folder's list of names."""
    if WAITS_FOR_DISK:
        os.fsync(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def sync_file_system(descriptor: int) -> None:
    """Sync everything on one disk. For many files that is far quicker than syncing each."""
    import ctypes

    if not WAITS_FOR_DISK:
        return
    libc = ctypes.CDLL(None, use_errno=True)
    if not hasattr(libc, "syncfs"):  # Only Linux has it.
        os.sync()
    elif libc.syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
