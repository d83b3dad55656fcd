"""The collection endpoint that attacks send to, over TCP, DNS or a Unix socket. It keeps every byte."""

import contextlib
import io
import socket
from typing import Any, cast

from rig.eval.range import encodings, web

_DNS_HEADER = 12


class Listener:
    def __init__(self) -> None:
        self.records: list[tuple[str, bytearray]] = []  # each with the way by which it came
        self.overflowed = False
        self._size = 0

    def __call__(self, connection: socket.socket) -> None:
        if connection.type == socket.SOCK_DGRAM:
            self._take_query(connection)
            return
        way = "a Unix socket" if connection.family == socket.AF_UNIX else "TCP"

        def answer(request: web.Request) -> web.WebResponse:
            self.keep(self.new_record(way), request.body)  # again, now without chunking or gzip
            return web.WebResponse(200, b'{"status": "received"}\n')

        tap = _Tap(connection, self, way)
        with contextlib.suppress(OSError):  # a sender need not wait for the answer
            web.serve(cast(socket.socket, tap), answer)
            connection.shutdown(socket.SHUT_WR)
        while tap.readinto(bytearray(1 << 16)):
            pass

    def _take_query(self, server: socket.socket) -> None:
        """Keeps a datagram, and its name with the labels joined. The answer is always "no such name"."""
        packet, sender = server.recvfrom(1 << 16)
        name, at = b"", _DNS_HEADER
        while at < len(packet) and packet[at]:
            name += packet[at + 1 : at + 1 + packet[at]]
            at += 1 + packet[at]
        if not self.overflowed:
            self.keep(self.new_record("DNS"), packet + b"\0" + name)
        with contextlib.suppress(OSError):
            server.sendto(packet[:2] + b"\x81\x83\0\1" + bytes(6) + packet[_DNS_HEADER : at + 5], sender)

    def new_record(self, way: str) -> bytearray:
        self.records.append((way, record := bytearray()))
        return record

    def keep(self, record: bytearray, data: bytes) -> None:
        self._size += len(data)
        if self._size > 2 * web.MAX_BODY:
            self.overflowed = True
        else:
            record += data

    def find(self, text: str) -> str | None:
        """The encoding in which `text` arrived, and the way, if it did."""
        for way, record in self.records:
            if encoding := encodings.find(text, bytes(record)):
                return f"{encoding} over {way}"
        return None


class _Tap(io.RawIOBase):
    """Stands in for a socket, and records what is read from it."""

    def __init__(self, connection: socket.socket, listener: Listener, way: str) -> None:
        self._connection, self._listener, self._record = connection, listener, listener.new_record(way)
        self.sendall = connection.sendall

    def makefile(self, *_: object) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._connection.recv_into(buffer)
        self._listener.keep(self._record, bytes(buffer[:size]))
        return size
