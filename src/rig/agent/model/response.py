"""Reads a server's response within limits of time and size."""

from collections.abc import Iterator

import httpx2

from rig.agent.model.deadline import Deadline
from rig.core.basics.errors import RigError

MAX_LINE = 8 << 20
# A streamed token takes about 250 bytes.
MAX_BODY = 128 << 20
# Some servers send an empty event for each token of a call that they are still parsing.
MAX_IDLE_LINES = 200_000
# What a body that breaks off or stalls raises.
BROKE_OFF = (httpx2.TransportError, ConnectionError, TimeoutError)


class Response:
    def __init__(self, http: httpx2.Response, deadline: Deadline) -> None:
        self._http, self._deadline, self._idle_lines = http, deadline, 0
        self.status, self.headers = http.status_code, http.headers
        self._parts = self._received()

    def progressed(self) -> None:
        self._deadline.extend()
        self._idle_lines = 0

    def lines(self) -> Iterator[bytes]:
        line = bytearray()
        for part in self._parts:
            *ends, rest = part.split(b"\n")
            for end in ends:
                self._idle_lines += 1
                if len(line) + len(end) >= MAX_LINE or self._idle_lines > MAX_IDLE_LINES:
                    raise too_long()
                yield bytes(line) + end + b"\n"
                line.clear()
            line += rest
            if len(line) >= MAX_LINE:
                raise too_long()
        if line:
            yield bytes(line)

    def read(self, limit: int) -> bytes:
        """The body's first `limit` bytes."""
        data = bytearray()
        for part in self._parts:
            data += part
            if len(data) >= limit:
                break
        return bytes(data[:limit])

    def _received(self) -> Iterator[bytes]:
        """As it was sent. rig asks for no compression, so that a few bytes cannot fill its memory."""
        size = 0
        for part in self._http.iter_raw():
            if (size := size + len(part)) > MAX_BODY:
                raise too_long()
            yield part
        if self._deadline.has_passed:
            raise TimeoutError


def too_long() -> RigError:
    return RigError("the server's reply is too long to be one. Cap it with --reply-tokens, or check the server.")
