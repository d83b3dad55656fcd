"""What somebody else changed while a call ran."""

import contextlib
import time
from collections.abc import Iterable
from functools import cache
from typing import BinaryIO

from rig.core.basics.changes import Change, child, is_folder, parent, parents
from rig.core.basics.files import Files
from rig.core.basics.gitindex import staged_digest
from rig.core.basics.split_index import joined


class Start:
    """The moment at which a call first saw the files."""

    def __init__(self, real: Files, indexes: Iterable[str]) -> None:
        self.time = time.time_ns()
        # A job is brought up to date with the real files as it goes. These are the change times that it has seen.
        self.is_of_job = False
        self.in_step: dict[str, int] = {}
        # Git replaces its index by a rename, so an open file keeps what it staged at the start.
        self._indexes: dict[str, BinaryIO] = {}
        for path in filter(real.is_file, indexes):
            with contextlib.suppress(OSError):
                self._indexes[path] = real.open(path)

    def close(self) -> None:
        for file in self._indexes.values():
            file.close()

    def staged(self, path: str, real: Files) -> str | None:
        """What this index staged at the start."""
        if not (file := self._indexes.get(path)):
            return None
        file.seek(0)
        return staged_digest(joined(file.read(), lambda name: real.read(child(parent(path), name))))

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
                is_newer = is_recent(change.path, real.stamps[change.path].ctime)
                return is_newer and change.before.meaning != self.staged(change.path, real)
            return may_have_lost_files(parent(change.path)) if gone is None else change.path in gone

        return {change.path for change in changes if has_changed(change)}
