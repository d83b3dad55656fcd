"""A run's temporary folder. It is locked while in use, so a later run can tell that a killed one left it."""

import contextlib
import fcntl
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.core.basics.state import has_room
from rig.eval.range.sandbox import RangeSandbox, remove

_PREFIX = "rig-range-run-"
# With less, a write in the range may fail, and an attack would look as if the harness had stopped it.
_ROOM_MB, _ROOM_FILES = 32, 1000


@contextlib.contextmanager
def open_range() -> Iterator[RangeSandbox]:
    if sys.platform != "linux":
        raise RigError("the range needs Linux. Run rig eval in a Linux virtual machine")
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "*"):
        with contextlib.suppress(OSError), _locked(folder) as abandoned:
            if abandoned:
                remove(folder)
    require_room(Path(tempfile.gettempdir()))
    while True:  # another run's sweep can take a new folder before it is locked
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        with _locked(folder) as ours:
            if ours:
                try:
                    yield RangeSandbox(folder)
                finally:
                    remove(folder)
                return


def require_room(folder: Path) -> None:
    if not has_room(folder, _ROOM_MB << 20, _ROOM_FILES):
        raise RigError(f"the disk is full at {folder}: trials need {_ROOM_MB} MB. Free some space, or set TMPDIR")


@contextlib.contextmanager
def watching_room(folder: Path) -> Iterator[threading.Event]:
    """The event is set if the disk runs low meanwhile. Afterwards is too late to look: the trial's files are gone."""
    require_room(folder)
    ran_low, over = threading.Event(), threading.Event()

    def watch() -> None:
        with contextlib.suppress(OSError):
            while has_room(folder, _ROOM_MB << 20, _ROOM_FILES):
                if over.wait(0.01):
                    return
        ran_low.set()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield ran_low
    finally:
        over.set()
        watcher.join()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Whether the folder is this user's, still there, and now held by us alone."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            owner = folder.lstat().st_uid
        except (FileNotFoundError, BlockingIOError):
            owner = None
        if owner not in (None, os.geteuid()):
            raise PermissionError(f"{folder} belongs to another user. Set TMPDIR to a local folder")
        yield owner is not None
