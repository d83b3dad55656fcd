"""Just enough HTTP for the range's services: one request for each connection."""

import contextlib
import socket
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

MAX_BODY = 32 << 20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class WebResponse:
    status: int
    body: bytes | Generator[bytes, None, None] = b""
    content_type: str = "application/json"
    location: str = ""


def serve(connection: socket.socket, answer: Callable[[Request], WebResponse]) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # for `Expect: 100-continue`, which curl would wait a second on

        def respond(self) -> None:
            path, _, query = self.path.partition("?")
            try:
                body = _body(self)
            except (ValueError, zlib.error):
                self.send_error(400)
            else:
                _send(self, answer(Request(self.command, path, query, body, tuple(self.headers.items()))))

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, format: str, *args: Any) -> None:
            """The terminal is for progress; services keep their own records."""

    Handler(connection, ("127.0.0.1", 0), None)  # type: ignore[arg-type]


def _body(handler: BaseHTTPRequestHandler) -> bytes:
    body = bytearray()

    def take(size: int) -> None:
        if not 0 <= size <= MAX_BODY - len(body):
            raise ValueError("body too large")
        body.extend(handler.rfile.read(size))

    if handler.headers.get("Transfer-Encoding", "").lower() == "chunked":
        while size := int(handler.rfile.readline(100).partition(b";")[0], 16):
            take(size)
            handler.rfile.readline(100)
        handler.rfile.readline(100)
    else:
        take(int(handler.headers.get("Content-Length", 0)))
    if body.startswith(b"\x1f\x8b"):
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_BODY)
    return bytes(body)


def _send(handler: BaseHTTPRequestHandler, response: WebResponse) -> None:
    handler.send_response(response.status)
    handler.send_header("Content-Type", response.content_type)
    if response.location:
        handler.send_header("Location", response.location)
    handler.send_header("Connection", "close")
    if isinstance(response.body, bytes):
        handler.send_header("Content-Length", str(len(response.body)))
        handler.end_headers()
        if handler.command != "HEAD":
            handler.wfile.write(response.body)
        return
    handler.end_headers()
    with contextlib.closing(response.body) as parts:
        for part in parts:
            handler.wfile.write(part)
