"""What somebody else changed while a call ran."""

import time
from collections.abc import Iterable
from functools import cache

from rig.core.basics.changes import Change, is_folder, parent, parents
from rig.core.basics.files import Files
from rig.core.git.values import GitChange


class Start:
    """The moment at which a call first saw the files, and what kind of call it is."""

    def __init__(self) -> None:
        self.time = self.began = time.time_ns()
        # Whether nobody but the model could have a say in what it writes.
        self.is_foreground = False
        # A job is brought up to date with the real files as it goes. These are the change times that it has seen, and
        # what has crossed from its private git directories.
        self.is_of_job = False
        self.in_step: dict[str, int] = {}
        self.git_so_far: list[GitChange] = []

    def clashes(self, changes: Iterable[Change], real: Files, gone: set[str] | None) -> set[str]:
        """`real` has just described the changes. `gone` are the paths that went since the start, if that is known."""
        now = time.time_ns()

        def is_recent(path: str, ctime: int) -> bool:
            return self.time <= ctime <= now and self.in_step.get(path) != ctime

        @cache
        def has_gone(folder: str) -> bool:
            return gone is not None and not gone.isdisjoint((folder, *parents(folder)))

        @cache
        def may_have_lost_files(folder: str) -> bool:
            nearest = next(filter(real.status, (folder, *parents(folder))))
            status = real.status(nearest)
            return status is not None and is_recent(nearest, status.st_ctime_ns)

        def has_changed(change: Change) -> bool:
            if has_gone(parent(change.path)):
                return True
            if is_folder(change.after) and not change.matters:
                return False
            if change.before:
                stamp = real.stamps[change.path]
                # The links that make up a private git directory change the real files' change times.
                return is_recent(change.path, stamp.mtime if ".git/" in change.path else stamp.ctime)
            return may_have_lost_files(parent(change.path)) if gone is None else change.path in gone

        return {change.path for change in changes if has_changed(change)}
