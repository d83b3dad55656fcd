"""The sandbox's one way out: an HTTP proxy and TCP forwarder that runs outside it.

`Proxy._open` is the only code that resolves or connects. It asks `decide` first, resolves once,
and connects to an address that it checked. A connection carries one request or one tunnel, so
nothing rides on an earlier yes. What passes through a tunnel is not inspected.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from select import POLLOUT, poll
from typing import Literal

import h11

from rig.core.door.addresses import host_header, is_public, normal_host, split_authority, split_url
from rig.core.door.web_traffic import is_http, is_web, read_start

Access = Literal["no", "public", "any"]  # "any": the host is named exactly, so it may be private.

MAX_CONNECTIONS = 256
MAX_BLOCKED = 100
MAX_HEAD = 32 * 1024  # Checked between reads, so a head never exceeds MAX_HEAD + READ_SIZE.
READ_SIZE = 64 * 1024
HEAD_SECONDS = 30.0
CONNECT_SECONDS = 10.0  # For each address.
LINGER_SECONDS = 2.0
GREETING_SECONDS = 0.3

_HOP_BY_HOP = {b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"}
_BROKEN = (OSError, h11.ProtocolError)


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message


class _Peer:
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
            data = _read(self.sock, deadline)
            with self._lock:
                self.http.receive_data(data)

    def send(self, event: h11.Event) -> None:
        with self._lock:
            data = self.http.send(event)
        self.sock.sendall(data or b"")

    def refuse(self, status: int, message: str) -> None:
        # The message is the reason phrase too, because clients drop the body of a failed CONNECT.
        body = f"{message}\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        with suppress(*_BROKEN):  # h11 objects to a second response, and to a body after HEAD.
            self.send(h11.Response(status_code=status, reason=message, headers=headers))
            self.send(h11.Data(body))


class Proxy:
    """Serves one command. `decide` may block, and is called from several threads at once."""

    def __init__(self, decide: Callable[[str, int], Access]) -> None:
        self.used = False  # Whether it has tried to connect to any host.
        self.blocked: list[tuple[str, int, str]] = []  # The host, port and reason of each private address refused.
        self._decide = decide
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._closed = False

    def serve(self, connection: socket.socket, target: tuple[str, int] | None = None) -> None:
        """Take over a connection and return at once. Past the cap, it is closed unanswered."""
        self._start(connection, lambda: self._run(connection, target))

    def join(
        self, connection: socket.socket, connect: Callable[[], socket.socket], turned_away: Callable[[], None]
    ) -> None:
        """Pass a web client on the user's machine on to a server in the sandbox, which never hears of any other."""

        def run() -> None:
            with suppress(OSError, RuntimeError), ExitStack() as stack:
                stack.callback(self._slots.release)
                stack.enter_context(self._own(connection)).setblocking(True)
                if is_web(start := read_start(connection, HEAD_SECONDS)):
                    server = stack.enter_context(self._own(connect()))
                    server.sendall(start)
                    _tunnel(connection, server)
                elif start:
                    turned_away()

        self._start(connection, run)

    def _start(self, connection: socket.socket, run: Callable[[], None]) -> None:
        if self._slots.acquire(blocking=False):
            try:
                threading.Thread(target=run, daemon=True).start()
                return
            except RuntimeError:  # The system has no thread to give.
                self._slots.release()
        connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for sock in self._sockets:
                _shut(sock)  # Wakes its thread, which alone closes it: a descriptor is never reused early.

    def _check_open(self) -> None:
        if self._closed:
            raise ConnectionAbortedError

    @contextmanager
    def _own(self, sock: socket.socket) -> Iterator[socket.socket]:
        """Closes the socket when the block ends. Until then, `close` can shut it down."""
        try:
            with self._lock:
                self._check_open()
                self._sockets.add(sock)
            with suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield sock
        finally:
            with self._lock:
                self._sockets.discard(sock)
                sock.close()

    def _run(self, connection: socket.socket, target: tuple[str, int] | None) -> None:
        with suppress(*_BROKEN, _Refusal, ValueError, RuntimeError), ExitStack() as stack:
            stack.callback(self._slots.release)
            stack.enter_context(self._own(connection)).setblocking(True)
            client = _Peer(connection, h11.SERVER)
            try:
                if target:
                    _tunnel(connection, self._open(normal_host(target[0]), target[1], stack))
                    return
                self._answer(client, stack)
            except _Refusal as refusal:
                # A client that took a mirror for the server is told why only if it could read that.
                if target and not (refusal.status == 403 and is_http(read_start(connection, GREETING_SECONDS))):
                    return
                client.refuse(refusal.status, refusal.message)
            except h11.RemoteProtocolError as error:
                client.refuse(error.error_status_hint, "rig's proxy cannot read this request")
            # Closing with input unread would reset the connection, and could lose the answer.
            _shut(connection, socket.SHUT_WR)
            deadline = time.monotonic() + LINGER_SECONDS
            while _read(connection, deadline):
                pass

    def _answer(self, client: _Peer, stack: ExitStack) -> None:
        deadline = time.monotonic() + HEAD_SECONDS
        request = client.receive(deadline)
        if not isinstance(request, h11.Request):
            return
        try:
            if request.method == b"CONNECT":
                host, port = split_authority(request.target.decode())
                if not isinstance(client.receive(deadline), h11.EndOfMessage):
                    raise ValueError("CONNECT has no body")
            else:
                host, port, path = split_url(request.target.decode())
        except ValueError:
            raise _Refusal(400, "rig's proxy needs a plain http:// URL, or CONNECT host:port") from None
        upstream = self._open(host, port, stack)
        if request.method == b"CONNECT":
            client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
            upstream.sendall(client.http.trailing_data[0])
            _tunnel(client.sock, upstream)
        else:
            server = _Peer(upstream, h11.CLIENT)
            headers = [(b"Host", host_header(host, port).encode()), *_passed_on(request)]
            server.send(h11.Request(method=request.method, target=path, headers=headers))
            _exchange(client, server)

    def _open(self, host: str, port: int, stack: ExitStack) -> socket.socket:
        self._check_open()
        try:
            access = self._decide(host, port)
        except BaseException:
            access = "no"
        refused = f"rig's policy does not admit {host} (port {port})"
        if access not in ("public", "any"):
            raise _Refusal(403, refused)
        self._check_open()
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError:
            raise _Refusal(502, f"rig's proxy cannot resolve {host}") from None
        private = []
        if access != "any":
            private = [address[0] for *_, address in found if not is_public(str(address[0]))]
        if private:
            why = f"{private[0]} is not a public address"
            with self._lock:
                if (host, port, why) not in self.blocked and len(self.blocked) < MAX_BLOCKED:
                    self.blocked.append((host, port, why))
            raise _Refusal(403, f"{refused}: its address is not public")
        for family, *_, address in found:
            with suppress(OSError), ExitStack() as attempt:
                sock = attempt.enter_context(self._own(socket.socket(family)))
                sock.setblocking(False)
                with self._lock:  # So that a connect starts before close(), which aborts it, or never.
                    self._check_open()
                    self.used = True
                    sock.connect_ex(address)
                waiter = poll()
                waiter.register(sock, POLLOUT)
                waiter.poll(CONNECT_SECONDS * 1000)
                sock.getpeername()  # Raises unless connected.
                sock.setblocking(True)
                stack.push(attempt.pop_all())
                return sock
        raise _Refusal(502, f"rig's proxy cannot connect to {host} (port {port})")


def _passed_on(head: h11.Request | h11.Response | h11.InformationalResponse) -> list[tuple[bytes, bytes]]:
    """The headers for the next hop. h11 frames the body anew, by the one framing header that is kept."""
    named = b",".join(value for name, value in head.headers if name == b"connection").lower().split(b",")
    dropped = _HOP_BY_HOP | ({name.strip() for name in named} - {b"content-length", b"transfer-encoding"})
    if b"transfer-encoding" in dict(head.headers):
        dropped.add(b"content-length")
    kept = [(n, v) for n, v in head.headers.raw_items() if n.lower() not in dropped]
    kept = [(n, v) for n, v in kept if not n.lower().startswith(b"proxy-")]
    return kept if isinstance(head, h11.InformationalResponse) else [*kept, (b"Connection", b"close")]


def _exchange(client: _Peer, server: _Peer) -> None:
    """Pass both bodies at once: a server may say "continue", or answer, before it has the request's."""

    def upload() -> None:
        try:
            while isinstance(event := client.receive(), h11.Data):
                with suppress(*_BROKEN):  # A server that stopped reading may still have answered.
                    server.send(event)
            with suppress(*_BROKEN):
                server.send(h11.EndOfMessage())  # Without trailers, which could carry a Host.
        except _BROKEN:
            _shut(server.sock)

    uploader = threading.Thread(target=upload, daemon=True)
    uploader.start()
    try:
        while isinstance(event := server.receive(), h11.InformationalResponse | h11.Response):
            if isinstance(event, h11.Response) or client.http.their_http_version != b"1.0":
                headers = _passed_on(event)
                client.send(type(event)(status_code=event.status_code, reason=event.reason, headers=headers))
        while isinstance(event, h11.Data):
            client.send(event)
            event = server.receive()
        client.send(h11.EndOfMessage())
    except _BROKEN:
        client.refuse(502, "rig's proxy could not complete the exchange")
    finally:
        _shut(server.sock)
        _shut(client.sock, socket.SHUT_WR)
        uploader.join(LINGER_SECONDS)
        if uploader.is_alive():
            _shut(client.sock)
            uploader.join()


def _tunnel(client: socket.socket, server: socket.socket) -> None:
    def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(READ_SIZE):
                sink.sendall(data)
        _shut(sink, socket.SHUT_WR)  # The other direction carries on.

    uploader = threading.Thread(target=copy, args=(client, server), daemon=True)
    uploader.start()
    copy(server, client)
    uploader.join()


def _read(sock: socket.socket, deadline: float | None) -> bytes:
    if deadline is None:
        return sock.recv(READ_SIZE)
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    sock.settimeout(left)
    data = sock.recv(READ_SIZE)
    sock.settimeout(None)
    return data


def _shut(sock: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with suppress(OSError):
        sock.shutdown(how)
