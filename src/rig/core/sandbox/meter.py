"""Measures what a running command uses. Part of the keeper, whose /proc holds just itself and that command.

Each measure is first taken in a cheap way that can overstate, and exactly only when that passes the limit.
"""

import contextlib
import os
import time


def _processes() -> list[str]:
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and pid != "1"]


def _totals(file: str, *names: bytes) -> list[int]:
    """Each named figure in /proc/PID/`file`, added up over the command's processes."""
    totals = dict.fromkeys(names, 0)
    for pid in _processes():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as lines:
            for name, _, value in (line.partition(b":") for line in lines):
                if name in totals:
                    totals[name] += int(value.split()[0])
    return list(totals.values())


def _free_space() -> list[int]:
    """Of the draft, and of the private folders. They differ when the draft is in memory."""
    return [stats.f_bfree * stats.f_frsize for stats in map(os.statvfs, (".", ".."))]


class Meter:
    def __init__(self, limits: dict[str, int], child: int, writable: list[str]) -> None:
        self._limits, self._writable = limits, writable
        self._shared_memory = f"/proc/{child}/cwd/root/dev/shm"
        self._free, self._by_others = _free_space(), 0
        self._started = time.time() - 0.02  # Files are stamped by a coarse clock.

    def exceeded(self) -> str:
        """The name of a limit that the command has passed, if any."""
        threads, own, shared = _totals("status", b"Threads", b"RssAnon", b"RssShmem")
        if threads > self._limits["processes"]:
            return "processes"
        # A page that several processes share counts once.
        if self._too_much_memory(own, shared) and self._too_much_memory(
            *_totals("smaps_rollup", b"Pss_Anon", b"Pss_Shmem")
        ):
            return "memory_mb"
        return self.exceeded_disk()

    def _too_much_memory(self, own_kb: int, shared_kb: int) -> bool:
        with contextlib.suppress(OSError):
            stats = os.statvfs(self._shared_memory)
            shared_kb = max(shared_kb, (stats.f_blocks - stats.f_bfree) * stats.f_frsize >> 10)
        return own_kb + shared_kb > self._limits["memory_mb"] << 10

    def exceeded_disk(self) -> str:
        limit = self._limits["disk_mb"] << 20
        taken, left = max((before - now, now) for before, now in zip(self._free, _free_space(), strict=True))
        if taken - self._by_others > limit:
            self._by_others = max(0, taken - self._written())
        # Near a full disk, it no longer matters whose writes they are.
        return "disk_mb" if taken - (self._by_others if left > limit else 0) > limit else ""

    def _written(self) -> int:
        """The size of the files that the command changed, those that it removed but holds open included."""
        paths = [f"{at}/{name}" for top in self._writable for at, more, files in os.walk(top) for name in more + files]
        for pid in _processes():
            with contextlib.suppress(OSError):
                paths += [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]
        sizes = {}
        for path in paths:
            with contextlib.suppress(OSError):
                is_open = path.startswith("/proc/")
                status = os.stat(path, follow_symlinks=is_open)
                if status.st_ctime >= self._started and not (is_open and status.st_nlink):
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())
