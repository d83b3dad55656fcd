"""Remembers which of a wrapped agent's calls a step most likely comes from: the latest that it has reported."""

import threading
from collections import deque

from rig.core.basics.types import Call
from rig.session.live.pacing import Pace

_MAX_CALLS = 10


class Causes:
    """Calls stay the latest until the next is reported, since a long command makes many steps."""

    def __init__(self, pace: Pace) -> None:
        self._pace, self._lock = pace, threading.Lock()
        self._calls, self._are_over = deque[Call](maxlen=_MAX_CALLS), False

    def asks_model(self) -> None:
        """The calls so far have returned. If they have left no work, they are the cause of no later step."""
        self._pace.asks_model()
        self._are_over = self._are_over or not self._pace.age()

    def add(self, call: Call) -> None:
        with self._lock:
            if self._are_over:
                self._calls.clear()
            self._calls.append(call)
            self._are_over = False

    def for_step(self) -> list[Call]:
        with self._lock:
            self._are_over = True
            return list(self._calls)
