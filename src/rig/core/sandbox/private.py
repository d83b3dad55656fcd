"""The sandbox's own home, /tmp and caches. They last from call to call, until together they pass the disk limit."""

import os
from pathlib import Path

from rig.core.basics.state import folder_size, private_folder, remove_tree


class PrivateFolders:
    def __init__(self, state: Path, limit_mb: int) -> None:
        self.path, self._limit_mb = state / "private", limit_mb
        # Set when they were emptied, and cleared by whoever passes that on.
        self.news = ""
        self._written = 0
        self.empty_if_full()
        private_folder(self.path)

    def mark(self) -> int | None:
        """Changes when any rig empties them."""
        return self.path.stat().st_ctime_ns if self.path.exists() else None

    def free_space(self) -> int:
        stats = os.statvfs(self.path.parent)
        return stats.f_bfree * stats.f_frsize

    def count(self, free_before: int) -> None:
        """Measuring them is slow, so it waits until the disk has lost a quarter of the limit."""
        self._written += max(0, free_before - self.free_space())
        if self._written > self._limit_mb << 18:
            self.empty_if_full()

    def empty_if_full(self) -> None:
        self._written = 0
        if folder_size(self.path) > self._limit_mb << 20:
            self.empty(f"together they passed the limit disk_mb = {self._limit_mb}")

    def empty(self, why: str) -> None:
        remove_tree(self.path)
        self.news = f"The sandbox's own home and /tmp were emptied, because {why}. The workspace is not affected."
