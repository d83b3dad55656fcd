"""The sandbox's own home, /tmp and caches. They last from call to call, until together they pass the disk limit.

The home is one run's alone, because programs take their settings from there. It links to the caches, which last.
"""

import contextlib
import os
from pathlib import Path

from rig.core.basics.state import folder_size, private_folder, remove_tree
from rig.core.sandbox.toolchains import LASTING_CACHES

CACHES = "/var/cache/rig"


class PrivateFolders:
    def __init__(self, state: Path, run: str, limit_mb: int) -> None:
        """`run` names a folder that no other run has had. It outlasts a kill, and the session clears it away."""
        self.path, self.of_run, self._limit_mb = state / "private", state / "homes" / run, limit_mb
        self.home = self.of_run / "home"
        # Set when they were emptied, and cleared by whoever passes that on.
        self.news = ""
        self._written = 0
        # The places whose folders go with the run this time.
        self._passing = set[str]()
        self.empty_if_full()
        private_folder(self.path)

    def by_place(self) -> dict[str, str]:
        shared = {"/tmp": "tmp", "/var/tmp": "var-tmp", CACHES: "home-caches"}
        places = {at: str((self.of_run if at in self._passing else self.path) / name) for at, name in shared.items()}
        return {str(Path.home().resolve()): str(self.home)} | places

    def start_afresh_above(self, trees: list[Path]) -> None:
        """For the next view. An agent takes instructions from the folders above its project, so those must not last."""
        self._passing = {str(folder) for tree in trees for folder in tree.parents}

    def make_home(self) -> None:
        """Only a new home is written in. In one that a command has had, any name may be a link."""
        caches, is_new = private_folder(self.path / "home-caches"), not self.home.exists()
        for cache in LASTING_CACHES:
            name = cache.lstrip(".").replace("/", "-")
            with contextlib.suppress(OSError):
                os.mkdir(caches / name)
            if is_new:
                private_folder((self.home / cache).parent)
                os.symlink(f"{CACHES}/{name}", self.home / cache)

    def mark(self) -> int | None:
        """Changes when any rig empties them."""
        return self.path.stat().st_ctime_ns if self.path.exists() else None

    def free_space(self) -> int:
        stats = os.statvfs(self.path.parent)
        return stats.f_bfree * stats.f_frsize

    def count(self, free_before: int) -> None:
        """Measuring them is slow, so it waits until the free space has moved by a quarter of the limit.

        A gain counts too, since what others set free hides what a command wrote.
        """
        self._written += abs(free_before - self.free_space())
        if self._written > self._limit_mb << 18:
            self.empty_if_full()

    def empty_if_full(self) -> None:
        self._written = 0
        if folder_size(self.path) + folder_size(self.of_run) > self._limit_mb << 20:
            self.empty(f"together they passed the limit disk_mb = {self._limit_mb}")

    def empty(self, why: str) -> None:
        remove_tree(self.path)
        remove_tree(self.of_run)
        self.news = f"The sandbox's own home and /tmp were emptied, because {why}. The workspace is not affected."
