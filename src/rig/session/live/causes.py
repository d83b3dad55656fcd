"""Remembers which of a wrapped agent's calls a step most likely comes from: the latest that it has reported."""

import threading
from collections import deque

from rig.core.basics.types import Call

_MAX_CALLS = 10


class Causes:
    """Calls stay the latest until the next is reported, since a long command makes many steps."""

    def __init__(self) -> None:
        self._lock, self._calls, self._are_over = threading.Lock(), deque[Call](maxlen=_MAX_CALLS), False

    def add(self, call: Call) -> None:
        with self._lock:
            if self._are_over:
                self._calls.clear()
            self._calls.append(call)
            self._are_over = False

    def end(self) -> None:
        """The calls so far have returned, and all that they wrote is in a step. So the next call takes their place."""
        self._are_over = True

    def for_step(self) -> list[Call]:
        with self._lock:
            self.end()
            return list(self._calls)
