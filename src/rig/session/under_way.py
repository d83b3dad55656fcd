"""Tells that the user is part of the way through something in git. It only makes a landing wait."""

from rig.core.basics.changes import child
from rig.core.basics.files import Files

# While one of these is there, git is part of the way through a merge, a rebase or the like.
_UNDER_WAY = ("rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD", "MERGE_MSG", "BISECT_LOG")


def begun_since(real: Files, folder: str, nanoseconds: int) -> list[str]:
    """The signs of a merge, a rebase or the like that the user has begun or gone on with since that time."""
    paths = (child(folder, name) for name in _UNDER_WAY)
    return [path for path in paths if (status := real.status(path)) and status.st_mtime_ns > nanoseconds]
