"""Tells a web client from any other, by the first bytes that it sends."""

import re
import socket
import time
from contextlib import suppress

from rig.core.door.wire import MAX_HEAD, read

_REQUEST_LINE = re.compile(rb"[A-Z-]{3,20} [!-~\x80-\xff]+ HTTP/[12]\.[01]\r?\n")
_PART_OF_ONE = re.compile(rb"[A-Z-]{1,20}( [^\n]*)?")
TLS_HANDSHAKE, _TLS_HEADER = b"\x16", 5
# The extension of a TLS greeting that lists the client's protocols (RFC 7301), with HTTP among the first two.
_OFFERS_HTTP = re.compile(rb"\x00\x10\x00.\x00.(\x08grpc-exp)?(\x02h2|\x08http/1\.[01])", re.DOTALL)


def read_start(client: socket.socket, seconds: float) -> bytes:
    """As much as it takes to tell, or what has come when the time is up."""
    start, deadline = b"", time.monotonic() + seconds
    with suppress(TimeoutError):
        while _is_unfinished(start) and len(start) < MAX_HEAD and (data := read(client, deadline)):
            start += data
    return start


def _is_unfinished(start: bytes) -> bool:
    if start.startswith(TLS_HANDSHAKE):
        return len(start) < _TLS_HEADER + int.from_bytes(start[3:_TLS_HEADER])
    return not start or bool(_PART_OF_ONE.fullmatch(start))


def is_http(start: bytes) -> bool:
    return bool(_REQUEST_LINE.match(start))


def is_web(start: bytes) -> bool:
    """A database's client may use TLS too, but it does not offer HTTP."""
    return is_http(start) or (start.startswith(TLS_HANDSHAKE) and bool(_OFFERS_HTTP.search(start)))
