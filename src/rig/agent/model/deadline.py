"""Ends an exchange that takes too long.

A socket's own time-out starts again with every byte, so a server could trickle for ever, in its headers too. Here
only the caller says what counts as progress.
"""

import threading
import time
from collections.abc import Callable
from typing import Self

# However steadily a reply comes, it has this many time-outs in all.
PATIENCE = 10
_AGAIN_SECONDS = 0.05


class Deadline:
    """A thread of its own calls `hang_up` when the time is over. The request stays in the thread that gets Ctrl-C."""

    def __init__(self, seconds: float, hang_up: Callable[[], None]) -> None:
        self._seconds, self._hang_up = seconds, hang_up
        self._last = time.monotonic() + PATIENCE * seconds
        self._is_over = threading.Event()
        self.has_passed = False
        self.extend()

    def extend(self) -> None:
        self._next = min(time.monotonic() + self._seconds, self._last)

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def _watch(self) -> None:
        # It goes on hanging up, because the time may be over before there is a connection.
        while not self._is_over.wait(max(self._next - time.monotonic(), _AGAIN_SECONDS)):
            if self.has_passed or time.monotonic() >= self._next:
                self.has_passed = True
                self._hang_up()
