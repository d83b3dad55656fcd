"""Git's own locks: files whose names end in `.lock`."""

import contextlib
import os
import time

from rig.core.basics.changes import child
from rig.core.basics.errors import GitIsBusy
from rig.core.basics.files import Files
from rig.core.git.values import GitChange

PATIENCE_SECONDS = 5
NEW_INDEX = "rig-index"
# rig's lock is a link to this, so that it is known for rig's from the moment that it exists.
_MARK = "held-by-rig"
# Git takes the locks on refs no later than this after a transition has begun.
_LATEST_NANOSECONDS = 60 * 10**9


def take(real: Files, folder: str) -> None:
    path, deadline = child(folder, "index.lock"), time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            above, name = real.at(path, write=True)
            return os.symlink(_MARK, name, dir_fd=above)
        except FileExistsError:
            if time.monotonic() > deadline:
                raise GitIsBusy([path]) from None
            time.sleep(0.02)


def release(real: Files, folder: str) -> None:
    """Only if it is rig's."""
    path = child(folder, "index.lock")
    if (entry := real.describe(path)) and entry.content == _MARK:
        _remove(real, path)
    for name in (NEW_INDEX, f"{NEW_INDEX}.lock"):
        _remove(real, child(folder, name))


def _on_refs(change: GitChange) -> list[str]:
    names = [*change.refs(), "refs/stash", "HEAD", "packed-refs", "reftable/tables.list"] if change.moves else []
    return [f"{folder}/{name}.lock" for folder in {change.place.folder, change.place.common} for name in names]


def wait_for_refs(real: Files, change: GitChange) -> None:
    """Git takes these itself. To wait for them first keeps it from failing half-way."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while taken := list(filter(real.status, _on_refs(change))):
        if time.monotonic() > deadline:
            raise GitIsBusy(taken)
        time.sleep(0.02)


def clear_away(real: Files, change: GitChange, began: int) -> None:
    """Remove the locks that a transition which began at that time left behind when it was cut off."""
    release(real, change.place.folder)
    for path in (*_on_refs(change), child(change.place.common, "packed-refs.new")):
        if (status := real.status(path)) and began <= status.st_ctime_ns <= began + _LATEST_NANOSECONDS:
            time.sleep(max(0, status.st_ctime_ns / 1e9 + 1 - time.time()))  # A git that lives soon lets go.
            if (later := real.status(path)) and later.st_ctime_ns == status.st_ctime_ns:
                _remove(real, path)


def _remove(real: Files, path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        above, name = real.at(path, write=True)
        os.unlink(name, dir_fd=above)
