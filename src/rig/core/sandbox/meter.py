"""Measures what a running command uses. Part of a bay, whose /proc holds just itself and that command.

Each measure is first taken in a cheap way that can overstate, and exactly only when that passes the limit.
Unmapped memory files and kernel buffers are not counted. For root, no kernel limit backs up the count of processes.
"""

import contextlib
import os
import signal
import time

_SECONDS_APART = 0.045

KB, MB = 1024, 1024 * 1024


def processes() -> list[str]:
    """Every process of the command. Process 1 is the keeper."""
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and pid != "1"]


def _totals(pids: list[str], file: str, *names: bytes) -> list[int]:
    """Each named figure in /proc/PID/`file`, added up over the processes."""
    totals = dict.fromkeys(names, 0)
    for pid in pids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as lines:
            for line in lines:
                name, _, value = line.partition(b":")
                if name in totals:
                    totals[name] += int(value.split()[0])
    return list(totals.values())


def _kill_largest() -> None:
    with contextlib.suppress(ProcessLookupError, ValueError):
        largest = max(processes(), key=lambda pid: sum(_totals([pid], "status", b"RssAnon", b"RssShmem")))
        os.kill(int(largest), signal.SIGKILL)


def _free_space() -> list[int]:
    """The free bytes for the draft, and for the private folders. They differ when the draft is in memory."""
    return [stats.f_bfree * stats.f_frsize for stats in map(os.statvfs, (".", ".."))]


class Meter:
    """With `is_guest`, it measures another agent's whole run, as if that were one command after another."""

    def __init__(self, limits: dict[str, int], child: int, writable: list[str], is_guest: bool) -> None:
        self._limits, self._writable, self._is_guest = limits, writable, is_guest
        self._shared_memory = f"/proc/{child}/cwd/root/dev/shm"
        self._count_disk_from_now()
        self._due = time.monotonic() + _SECONDS_APART

    def _count_disk_from_now(self) -> None:
        self._free_at_start = _free_space()
        self._taken_by_others = 0  # The disk is shared, so other programs take some of its space meanwhile.
        self._started = time.time() - 0.02  # Files are stamped by a coarse clock.

    def exceeded_when_due(self) -> str:
        """The name of a limit that the command has passed, if any. A short one is over before a measure is due."""
        if time.monotonic() < self._due:
            return ""
        self._due = time.monotonic() + _SECONDS_APART
        threads, own, shared = _totals(processes(), "status", b"Threads", b"RssAnon", b"RssShmem")
        if threads > self._limits["processes"]:
            return "processes"
        if self._too_much_memory(own, shared):
            # Those figures count a page once for each process that shares it. These slower ones count it once.
            own, shared = _totals(processes(), "smaps_rollup", b"Pss_Anon", b"Pss_Shmem")
            if self._too_much_memory(own, shared):
                if not self._is_guest:
                    return "memory_mb"
                _kill_largest()  # One greedy test should not end a day's work.
        if self._is_guest and time.time() - self._started > self._limits["seconds"]:
            has_room = min(_free_space()) > 2 * self._limits["disk_mb"] * MB
            if has_room and not self.exceeded_disk():
                self._count_disk_from_now()
        return self.exceeded_disk()

    def _too_much_memory(self, own_kb: int, shared_kb: int) -> bool:
        # Files in /dev/shm take memory even when no process has them mapped.
        with contextlib.suppress(OSError):
            stats = os.statvfs(self._shared_memory)
            shared_kb = max(shared_kb, (stats.f_blocks - stats.f_bfree) * stats.f_frsize // KB)
        return (own_kb + shared_kb) * KB > self._limits["memory_mb"] * MB

    def exceeded_disk(self) -> str:
        limit = self._limits["disk_mb"] * MB
        # Of the two file systems, the one that has lost more space counts.
        taken, left = max((before - now, now) for before, now in zip(self._free_at_start, _free_space(), strict=True))
        if taken - self._taken_by_others > limit:
            self._taken_by_others = max(0, taken - self._written())
        # Other programs' writes are excused only while there is room. Near a full disk, every write counts.
        if left > limit:
            taken -= self._taken_by_others
        return "disk_mb" if taken > limit else ""

    def _written(self) -> int:
        """The size of the files that the command changed, those that it removed but holds open included."""
        paths = []
        for top in self._writable:
            for parent, folders, files in os.walk(top):
                if parent == ".":
                    folders.remove("own")  # What rig has just put there for the command, which cannot write to it.
                paths += [f"{parent}/{name}" for name in folders + files]
        for pid in processes():
            with contextlib.suppress(OSError):
                paths += [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]
        sizes = {}
        for path in paths:
            with contextlib.suppress(OSError):
                is_open = path.startswith("/proc/")
                status = os.stat(path, follow_symlinks=is_open)
                if is_open and status.st_nlink:
                    continue  # It still has a name, so the walk has found it if it is the command's.
                if status.st_ctime >= self._started:
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())
