"""Reads a server's response within limits of time and size.

A socket's own time-out starts again with every byte, so a server could trickle for ever, in its headers too. Here
only the caller says what counts as progress.
"""

import io
import socket
import time
from collections.abc import Iterator
from typing import Any

from rig.core.errors import RigError

MAX_LINE = 8 << 20
# A streamed token takes about 250 bytes.
MAX_BODY = 128 << 20
# Some servers send an empty event for each token of a call that they are still parsing.
MAX_IDLE_LINES = 200_000
# However steadily a reply comes, it has this many time-outs in all.
PATIENCE = 10


class NotHttp(Exception):
    """What came is no HTTP response."""


class Response:
    """Every fault in reading the body is a TimeoutError, a ConnectionError or a RigError."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        import http.client  # Late: see transport.py.

        self._faults = (OSError, ValueError, OverflowError, http.client.HTTPException)
        self._wire, self._idle_lines = _Wire(connection, timeout), 0
        self._http = http.client.HTTPResponse(self._wire)  # type: ignore[arg-type]
        try:
            self._http.begin()
        except http.client.HTTPException as error:
            raise error if isinstance(error, OSError) else NotHttp from None
        self.status, self.headers = self._http.status, self._http.headers

    def progressed(self) -> None:
        self._wire.extend()
        self._idle_lines = 0

    def lines(self) -> Iterator[bytes]:
        while line := self._line(MAX_LINE):
            self._idle_lines += 1
            if len(line) >= MAX_LINE or self._idle_lines > MAX_IDLE_LINES:
                raise too_long()
            yield line

    def read(self, limit: int) -> bytes:
        """The body's first `limit` bytes."""
        data = bytearray()
        while len(data) < limit and (line := self._line(limit - len(data))):
            data += line
        return bytes(data)

    def _line(self, limit: int) -> bytes:
        try:
            return self._http.readline(limit)
        except TimeoutError:
            raise
        except self._faults:
            raise ConnectionError from None


class _Wire(io.RawIOBase):
    """As much of a socket as http.client reads from."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        self._connection, self._timeout, self._size = connection, timeout, 0
        self._end = time.monotonic() + PATIENCE * timeout
        self.extend()

    def extend(self) -> None:
        self._deadline = min(time.monotonic() + self._timeout, self._end)

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        self._size += (size := self._connection.recv_into(buffer))
        if self._size > MAX_BODY:
            raise too_long()
        return size


def too_long() -> RigError:
    return RigError("the server's reply is too long to be one. Cap it with --reply-tokens, or check the server.")
