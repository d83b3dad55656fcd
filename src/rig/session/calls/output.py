"""Collects a command's output in bounded memory."""

import threading


class Output:
    """Keeps the start and the end of a stream, and counts what lies between."""

    def __init__(self, limit: int = 1 << 20) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        cut = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{cut} bytes left out]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Unread:
    """What a job has written since it was last looked at. Any thread may add to it."""

    def __init__(self) -> None:
        self._output, self._lock = Output(), threading.Lock()

    def add(self, stream: int, data: bytes) -> None:
        with self._lock:
            self._output.add(data)

    def take(self) -> str:
        with self._lock:
            output, self._output = self._output, Output()
        return output.text()
