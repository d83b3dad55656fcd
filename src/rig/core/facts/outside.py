"""What somebody else changed while a call ran."""

import time
from collections.abc import Callable, Iterable
from functools import cache

from rig.core.basics.changes import Change, is_folder, parent, parents
from rig.core.basics.files import Files
from rig.core.facts.records import Facts


class Start:
    """The moment at which a call first saw the files, and what kind of call it is."""

    def __init__(self) -> None:
        self.time = self.began = time.time_ns()
        # Whether nobody but the model could have a say in what it writes.
        self.is_foreground = False
        # For a step of a view that lasts: whether its run was cut off, whether the view has yet to see a real path's
        # last change, and whether the step is only a program writing its output.
        self.is_cut_off = False
        self.is_behind: Callable[[str], bool] = lambda path: False
        self.is_routine: Callable[[Facts], bool] = lambda facts: False

    def clashes(self, changes: Iterable[Change], real: Files, gone: set[str] | None) -> set[str]:
        """`real` has just described the changes. `gone` are the paths that went since the start, if that is known."""
        now = time.time_ns()

        @cache
        def has_gone(folder: str) -> bool:
            return gone is not None and not gone.isdisjoint((folder, *parents(folder)))

        @cache
        def may_have_lost_files(folder: str) -> bool:
            nearest = next(filter(real.status, (folder, *parents(folder))))
            status = real.status(nearest)
            return status is not None and self.time <= status.st_ctime_ns <= now

        def has_changed(change: Change) -> bool:
            if has_gone(parent(change.path)):
                return True
            if is_folder(change.after) and not change.matters:
                return False
            if self.is_behind(change.path):
                return True
            if change.before:
                stamp = real.stamps[change.path]
                # The links that make up a private git directory change the real files' change times.
                return self.time <= (stamp.mtime if ".git/" in change.path else stamp.ctime) <= now
            return may_have_lost_files(parent(change.path)) if gone is None else change.path in gone

        return {change.path for change in changes if has_changed(change)}
