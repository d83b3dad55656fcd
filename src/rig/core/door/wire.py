"""One side of an HTTP/1.1 exchange on a socket, and the headers that go on to the next hop."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import h11

MAX_HEAD = 32 * 1024  # Checked between reads, so a head never exceeds MAX_HEAD + READ_SIZE.
READ_SIZE = 64 * 1024
BROKEN = (OSError, h11.ProtocolError)
UNREADABLE = "rig's proxy cannot read this request"

_HOP_BY_HOP = {b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"}


class TurnedDown(Exception):
    """The door answers by itself, with this status and these words."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message


class Peer:
    """One side of an HTTP exchange. One thread may receive while another sends."""

    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(role, MAX_HEAD)
        self._lock = threading.Lock()

    def receive(self, deadline: float | None = None) -> object:
        while True:
            with self._lock:
                if (event := self.http.next_event()) is not h11.NEED_DATA:
                    return event
            data = read(self.sock, deadline)
            with self._lock:
                self.http.receive_data(data)

    def body(self, deadline: float | None = None) -> Iterator[bytes]:
        while isinstance(event := self.receive(deadline), h11.Data):
            yield bytes(event.data)

    def send(self, *events: h11.Event) -> None:
        for event in events:
            with self._lock:
                data = self.http.send(event)
            self.sock.sendall(data or b"")

    def refuse(self, status: int, message: str) -> None:
        # The message is the reason phrase too, because clients drop the body of a failed CONNECT.
        self.end_with(status, message, "text/plain", f"{message}\n".encode())

    def end_with(self, status: int, reason: str, kind: str, body: bytes) -> None:
        headers = [("Content-Type", kind), ("Content-Length", str(len(body))), ("Connection", "close")]
        with suppress(*BROKEN):  # h11 objects to a second response, and to a body after HEAD.
            self.send(h11.Response(status_code=status, reason=reason, headers=headers), h11.Data(body))


def passed_on(head: h11.Request | h11.Response | h11.InformationalResponse) -> list[tuple[bytes, bytes]]:
    """The headers for the next hop. h11 frames the body anew, by the one framing header that is kept."""
    named = b",".join(value for name, value in head.headers if name == b"connection").lower().split(b",")
    dropped = _HOP_BY_HOP | ({name.strip() for name in named} - {b"content-length", b"transfer-encoding"})
    if b"transfer-encoding" in dict(head.headers):
        dropped.add(b"content-length")
    kept = [(n, v) for n, v in head.headers.raw_items() if n.lower() not in dropped]
    kept = [(n, v) for n, v in kept if not n.lower().startswith(b"proxy-")]
    return kept if isinstance(head, h11.InformationalResponse) else [*kept, (b"Connection", b"close")]


def read(sock: socket.socket, deadline: float | None) -> bytes:
    if deadline is None:
        return sock.recv(READ_SIZE)
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    sock.settimeout(left)
    try:
        return sock.recv(READ_SIZE)
    finally:
        sock.settimeout(None)


def shut(sock: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with suppress(OSError):
        sock.shutdown(how)
