"""Collects a command's output in bounded memory."""

import threading

from rig.core.basics.types import Sink

_HALF = 1 << 19


class Output:
    """Keeps the start and the end of a stream, and counts what lies between. Any thread may add to it."""

    def __init__(self) -> None:
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._size += len(data)
            room = _HALF - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-_HALF]

    def sink(self, onward: Sink | None = None) -> Sink:
        def take(stream: int, data: bytes) -> None:
            self.add(data)
            if onward:
                onward(stream, data)

        return take

    def text(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{cut} bytes left out]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def take(self) -> str:
        """The text so far, after which it starts afresh."""
        with self._lock:
            text, self._head, self._tail, self._size = self.text(), bytearray(), bytearray(), 0
        return text
