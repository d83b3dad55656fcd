"""Decides when a wrapped agent's step ends: at its next model request or call, or when its writes have been quiet."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Collection

QUIET_SECONDS, _LONGEST_SECONDS = 0.25, 0.6
# An install or a checkout is worth waiting for, as one step. It is known by how many paths it has changed.
_MANY, _LONGEST_OF_MANY = 200, 15


class Pace:
    """`descriptors` can be read when the view has news."""

    def __init__(self, descriptors: Collection[int]) -> None:
        self._descriptors, self.bell = list(descriptors), os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._lock, self._askers = threading.Lock(), list[threading.Event]()
        self._heard: list[threading.Event] = []
        self._first = self._last = 0.0
        self._count = 0
        # Whether the view's news may be neither in the kernel nor noted here: during a look, and before the first.
        self.is_looking = True

    def end_step(self, seconds: float) -> None:
        """For another thread. It returns once the next command cannot add to this step, or after `seconds`."""
        with self._lock:
            if self.bell < 0:
                return
            has_news = not self._descriptors or select.select(self._descriptors, [], [], 0)[0]
            if not (has_news or self.is_looking or self._first):
                return
            self._askers.append(asker := threading.Event())
            os.eventfd_write(self.bell, 1)
        asker.wait(seconds)

    def before_looking(self) -> None:
        with self._lock:
            self._heard, self._askers, self.is_looking = self._heard + self._askers, [], True
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self.bell)

    def saw(self, changed: int, *, has_work: bool) -> None:
        now = time.monotonic()
        if not has_work:
            self._first = self._count = 0
        elif changed or not self._first:
            self._first, self._last, self._count = self._first or now, now, self._count + changed
        self.is_looking = False

    def age(self) -> float:
        return time.monotonic() - self._first if self._first else 0

    def is_due(self) -> bool:
        if not self._first:
            return False
        longest = _LONGEST_OF_MANY if self._count > _MANY else _LONGEST_SECONDS
        return bool(self._heard) or time.monotonic() - self._last >= QUIET_SECONDS or self.age() >= longest

    def step_taken(self) -> None:
        self._first = self._count = 0
        self.release()

    def release(self) -> None:
        while self._heard:
            self._heard.pop().set()

    def close(self) -> None:
        self.before_looking()
        self.release()
        with self._lock:
            os.close(self.bell)
            self.bell = -1
