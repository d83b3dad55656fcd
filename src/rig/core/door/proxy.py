"""The sandbox's one way out: an HTTP proxy and TCP forwarder that runs outside it.

`Proxy._way_to` asks `decide` first, and `_reach` then resolves once and connects to an address that it checked. A
connection is for one host, so nothing rides on a yes to another. What passes through a tunnel is not
inspected. A wrapped agent's model endpoint never gets a tunnel: the `ModelDoor` reads each request to it. Nor
does an admitted host for which the user has a login, which the `LoginDoor` serves.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from select import POLLOUT, poll
from typing import TYPE_CHECKING, Any

import h11

from rig.core.door.addresses import REMOTES, host_header, is_public, normal_host, split_authority, split_url
from rig.core.door.connections import Access
from rig.core.door.onward import ChosenProxy, Reach, Reached, proxy_for
from rig.core.door.web_traffic import is_http, is_web, read_start
from rig.core.door.wire import BROKEN, READ_SIZE, UNREADABLE, Peer, TurnedDown, passed_on, read, shut

if TYPE_CHECKING:
    from rig.core.door.exchange import Door
    from rig.core.door.models import ModelDoor

MAX_CONNECTIONS = 256
MAX_BLOCKED = 100
HEAD_SECONDS = 30.0
CONNECT_SECONDS = 10.0  # For each address.
LINGER_SECONDS = 2.0
GREETING_SECONDS = 0.3

_ESTABLISHED = h11.Response(status_code=200, reason="Connection established", headers=[])


class Proxy:
    """Serves one command. `decide` may block, and is called from several threads at once."""

    def __init__(
        self,
        decide: Callable[[str, int], Access],
        models: "ModelDoor | None" = None,
        remotes: Callable[[socket.socket], None] | None = None,
        logins: "Door | None" = None,
    ) -> None:
        self.used = False  # Whether it has tried to connect to any host.
        self.blocked: list[tuple[str, int, str]] = []  # The host, port and reason of each private address refused.
        self._decide, self._models, self._remotes = decide, models, remotes
        self._logins = models.beside if models else logins
        if models:
            models.admit = decide
        self._variables = models.variables if models else os.environ
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._closed = False

    def serve(self, connection: socket.socket, target: tuple[str, int] | None = None) -> None:
        """Take over a connection and return at once. Past the cap, it is closed unanswered."""
        self._start(connection, partial(self._run, connection, target))

    def join(
        self, connection: socket.socket, connect: Callable[[], socket.socket], turned_away: Callable[[], None]
    ) -> None:
        """Pass a web client on the user's machine on to a server in the sandbox, which never hears of any other."""

        def work(stack: ExitStack) -> None:
            if is_web(start := read_start(connection, HEAD_SECONDS)):
                _tunnel(connection, stack.enter_context(self._own(connect())), start)
            elif start:
                turned_away()

        self._start(connection, work)

    def _start(self, connection: socket.socket, work: Callable[[ExitStack], None]) -> None:
        def run() -> None:
            with suppress(*BROKEN, ValueError, RuntimeError), ExitStack() as stack:
                stack.callback(self._slots.release)
                stack.enter_context(self._own(connection)).setblocking(True)
                work(stack)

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
                shut(sock)  # Wakes its thread, which alone closes it: a descriptor is never reused early.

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

    def _run(self, connection: socket.socket, target: tuple[str, int] | None, stack: ExitStack) -> None:
        client = Peer(connection, h11.SERVER)
        try:
            if target:
                self._carry(client, normal_host(target[0]), target[1], stack)
            else:
                self._answer(client, stack)
        except TurnedDown as refusal:
            # A client that took a mirror for the server is told why only if it could read that.
            if target and not (refusal.status == 403 and is_http(read_start(connection, GREETING_SECONDS))):
                return
            client.refuse(refusal.status, refusal.message)
        except h11.RemoteProtocolError as error:
            client.refuse(error.error_status_hint, UNREADABLE)
        # Closing with input unread would reset the connection, and could lose the answer.
        shut(connection, socket.SHUT_WR)
        deadline = time.monotonic() + LINGER_SECONDS
        while read(connection, deadline):
            pass

    def _answer(self, client: Peer, stack: ExitStack) -> None:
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
            raise TurnedDown(400, "rig's proxy needs a plain http:// URL, or CONNECT host:port") from None
        if request.method != b"CONNECT":
            self._forward(client, request, host, port, path, stack)
        elif self._remotes and host == REMOTES:
            client.send(_ESTABLISHED)
            self._remotes(client.sock)
        else:
            self._carry(client, host, port, stack, _ESTABLISHED)

    def _carry(self, client: Peer, host: str, port: int, stack: ExitStack, *greeting: h11.Event) -> None:
        """From here on, the client takes the connection for one to the host."""
        (door, reach), early = self._way_to(host, port), client.http.trailing_data[0]
        if not door:
            server, _ = reach("https", host, port, stack)
            client.send(*greeting)
            _tunnel(client.sock, server, early)
        elif early:
            raise TurnedDown(400, "rig's proxy needs a client that waits for the answer to CONNECT")
        else:
            client.send(*greeting)
            door.serve(client.sock, (host, port), reach)

    def _forward(self, client: Peer, request: h11.Request, host: str, port: int, path: str, stack: ExitStack) -> None:
        door, reach = self._way_to(host, port)
        if door:
            from rig.core.door.exchange import DoorExchange  # Late, because `ssl` is slow to import.

            door.answer(DoorExchange(client, request, path, (host, port), reach))
            return
        upstream, through = reach("http", host, port, stack)
        server, name = Peer(upstream, h11.CLIENT), host_header(host, port)
        headers = [(b"Host", name.encode()), *passed_on(request), *(through.headers() if through else ())]
        target = f"http://{name}{path}" if through else path
        server.send(h11.Request(method=request.method, target=target, headers=headers))
        _exchange(client, server)

    def _way_to(self, host: str, port: int) -> tuple["Door | None", Reach]:
        self._check_open()
        if self._models and self._models.has(host, port):
            return self._models, partial(self._reach, access="any")  # The user's own settings name it.
        try:
            access = self._decide(host, port)
        except BaseException:
            access = "no"
        if access not in ("public", "any"):
            raise TurnedDown(403, f"rig's policy does not admit {host} (port {port})")
        door = self._logins if self._logins and self._logins.has(host, port) else None
        return door, partial(self._reach, access=access)

    def _reach(self, scheme: str, host: str, port: int, stack: ExitStack, access: Access) -> Reached:
        self._check_open()
        through = proxy_for(scheme, host, port, self._variables)
        # Behind a proxy, a public name may not resolve here. One that does must still have a public address.
        found = [] if through and access == "any" else _resolve(host, port)
        private = [address[0] for *_, address in found if access != "any" and not is_public(str(address[0]))]
        if private:
            why = f"{private[0]} is not a public address"
            with self._lock:
                if (host, port, why) not in self.blocked and len(self.blocked) < MAX_BLOCKED:
                    self.blocked.append((host, port, why))
            raise TurnedDown(403, f"rig's policy does not admit {host} (port {port}): its address is not public")
        if through:
            return self._reach_through(through, scheme, host, port, stack)
        if not found:
            raise TurnedDown(502, f"rig's proxy cannot resolve {host}")
        return self._connect(found, f"{host} (port {port})", stack), None

    def _reach_through(self, through: ChosenProxy, scheme: str, host: str, port: int, stack: ExitStack) -> Reached:
        name = f"the proxy in {through.variable}"
        try:
            sock = self._connect(_resolve(*through.address()), name, stack)
        except ValueError:
            raise TurnedDown(
                502, f"rig cannot use {name}. Write it as http://HOST:PORT or socks5://HOST:PORT"
            ) from None
        if scheme == "http" and not through.is_socks:
            return sock, through
        with suppress(OSError, OverflowError):
            sock.settimeout(HEAD_SECONDS)
            if through.open_tunnel(sock, host, port):
                sock.settimeout(None)
                return sock, None
        raise TurnedDown(502, f"{name} did not connect to {host} (port {port}). Check it, or add the host to NO_PROXY")

    def _connect(self, found: Sequence[tuple[Any, ...]], name: str, stack: ExitStack) -> socket.socket:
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
        raise TurnedDown(502, f"rig's proxy cannot connect to {name}")


def _resolve(host: str, port: int) -> Sequence[tuple[Any, ...]]:
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return []


def _exchange(client: Peer, server: Peer) -> None:
    """Pass both bodies at once: a server may say "continue", or answer, before it has the request's."""

    def upload() -> None:
        try:
            while isinstance(event := client.receive(), h11.Data):
                with suppress(*BROKEN):  # A server that stopped reading may still have answered.
                    server.send(event)
            with suppress(*BROKEN):
                server.send(h11.EndOfMessage())  # Without trailers, which could carry a Host.
        except BROKEN:
            shut(server.sock)

    uploader = threading.Thread(target=upload, daemon=True)
    uploader.start()
    try:
        while isinstance(event := server.receive(), h11.InformationalResponse | h11.Response):
            if isinstance(event, h11.Response) or client.http.their_http_version != b"1.0":
                headers = passed_on(event)
                client.send(type(event)(status_code=event.status_code, reason=event.reason, headers=headers))
        while isinstance(event, h11.Data):
            client.send(event)
            event = server.receive()
        client.send(h11.EndOfMessage())
    except BROKEN:
        client.refuse(502, "rig's proxy could not complete the exchange")
    finally:
        shut(server.sock)
        shut(client.sock, socket.SHUT_WR)
        uploader.join(LINGER_SECONDS)
        if uploader.is_alive():
            shut(client.sock)
            uploader.join()


def _tunnel(client: socket.socket, server: socket.socket, early: bytes) -> None:
    def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(READ_SIZE):
                sink.sendall(data)
        shut(sink, socket.SHUT_WR)  # The other direction carries on.

    server.sendall(early)
    uploader = threading.Thread(target=copy, args=(client, server), daemon=True)
    uploader.start()
    copy(server, client)
    uploader.join()
