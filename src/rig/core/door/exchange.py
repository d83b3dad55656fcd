"""One request that the door reads, to put a login in: receive it, ask the host, and pass the reply back."""

import itertools
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import h11

from rig.core.door import authorities
from rig.core.door.logins import Route, without
from rig.core.door.onward import Reach
from rig.core.door.web_traffic import TLS_HANDSHAKE
from rig.core.door.wire import BROKEN, UNREADABLE, Peer, TurnedDown, shut

REQUEST_SECONDS, HANDSHAKE_SECONDS = 120.0, 30.0
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b")
_NO_CHANCE = 20
_NOT_PASSED_BACK = re.compile(
    rb"connection|keep-alive|transfer-encoding|content-length|set-cookie|alt-svc|accept-ranges"
)


class DoorExchange:
    """`target` is the request's path and query, and `place` the host and port that its connection is for."""

    def __init__(self, client: Peer, request: h11.Request, target: str, place: tuple[str, int], reach: Reach) -> None:
        self.client, self.method, self.target, self.place = client, request.method.decode(), target, place
        self._reach = reach
        # A repeated header is joined, so that the door and the host cannot each read another.
        self.headers: dict[str, str] = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in request.headers):
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value

    def ask(
        self, route: Route, headers: Mapping[str, str], body: bytes, tls: Callable[[], ssl.SSLContext], stack: ExitStack
    ) -> h11.Response:
        """A local model may think for a long time, so the wait has no limit. It ends when the client gives up."""
        # A packed reply could hold a login unseen.
        ours = {"host": route.address.partition("//")[2], "accept-encoding": "identity", "connection": "close"}
        ours |= {"content-length": str(len(body))} if body or self.method == "POST" else {}
        try:
            sock, through = self._reach(route.scheme, route.host, route.port, stack)
            stack.enter_context(self._shut_when_left(sock))
            if route.scheme == "https":
                sock = stack.enter_context(_secured(sock, tls(), route.host))
            sent = [(name.encode(), value.encode("latin-1")) for name, value in {**ours, **headers, **ours}.items()]
            target, sent = (route.address + self.target, sent + through.headers()) if through else (self.target, sent)
            self._server = server = Peer(sock, h11.CLIENT)
            server.send(h11.Request(method=self.method, target=target, headers=sent))
            with suppress(OSError):  # A server that stopped reading may still have answered.
                server.send(h11.Data(body), h11.EndOfMessage())
            while isinstance(response := server.receive(), h11.InformationalResponse):
                pass
            if isinstance(response, h11.Response):
                return response
            raise ConnectionAbortedError
        except ssl.SSLCertVerificationError as error:
            cause = f"{error.verify_message}. For a private authority, name its certificate in SSL_CERT_FILE"
        except (*BROKEN, UnicodeError) as error:  # Its text may quote a header.
            cause = f"the exchange failed ({type(error).__name__})"
        raise TurnedDown(502, cause)

    def pass_back(self, response: h11.Response, logins: Sequence[str], *, is_model: bool) -> None:
        """If the host repeats one of the `logins`, the client does not see it."""
        if any(name == b"content-encoding" and value != b"identity" for name, value in response.headers):
            raise TurnedDown(502, "the endpoint packed its reply, though rig asked it not to")
        keys = [login.encode() for login in logins]
        headers = [
            (name, b"".join(without(keys, [value])))
            for name, value in response.headers
            if not _NOT_PASSED_BACK.fullmatch(name) and not (is_model and name == b"location")
        ]
        # An installer makes hundreds of requests, and a new TLS connection for each would be most of its time.
        if is_model or not isinstance(self.client.sock, ssl.SSLSocket):
            headers.append((b"connection", b"close"))
        self.client.send(h11.Response(status_code=response.status_code, headers=headers))
        # If the reply is cut off, the last chunk is missing, which the client can see.
        body = self._server.body()
        first = b"" if is_model else next(body, b"")
        # A change would break an archive, and a package may well hold a short password by chance.
        if first.startswith(_ARCHIVES):
            keys = [key for key in keys if len(key) >= _NO_CHANCE]
        for piece in without(keys, itertools.chain([first], body)):
            self.client.send(h11.Data(piece))
        self.client.send(h11.EndOfMessage())

    def client_has_left(self, milliseconds: int | None = 0, or_until: socket.socket | None = None) -> bool:
        waiter = select.poll()
        waiter.register(self.client.sock, select.POLLRDHUP)
        if or_until:
            waiter.register(or_until, select.POLLHUP)
        return bool(waiter.poll(milliseconds))

    @contextmanager
    def _shut_when_left(self, server: socket.socket) -> Iterator[None]:
        def watch() -> None:
            self.client_has_left(None, or_until=server)
            shut(server)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            shut(server)
            watcher.join()


class Door:
    """Serves the hosts that have a login. None of them gets a tunnel."""

    def routes(self) -> Sequence[Route]:
        raise NotImplementedError

    def answer(self, exchange: DoorExchange) -> None:
        """May raise `TurnedDown`."""
        raise NotImplementedError

    def has(self, host: str, port: int) -> list[Route]:
        return [route for route in self.routes() if route.is_at(host, port)]

    def serve(self, connection: socket.socket, place: tuple[str, int], reach: Reach) -> None:
        """The client takes the connection for one to the host itself. It lasts until an answer closes it."""
        connection.settimeout(REQUEST_SECONDS)
        with ExitStack() as stack:
            secure = [route.host for route in self.has(*place) if route.scheme == "https"]
            if secure and connection.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                connection = stack.enter_context(_secured(connection, authorities.for_host(secure[0])[1], None))
            client = Peer(connection, h11.SERVER)
            try:
                while isinstance(request := client.receive(time.monotonic() + REQUEST_SECONDS), h11.Request):
                    self.answer(DoorExchange(client, request, request.target.decode(), place, reach))
                    if client.http.our_state is not h11.DONE or not isinstance(client.receive(), h11.EndOfMessage):
                        return
                    client.http.start_next_cycle()
            except TurnedDown as refusal:
                client.refuse(refusal.status, refusal.message)
            except h11.RemoteProtocolError as error:
                client.refuse(error.error_status_hint, UNREADABLE)


def _secured(sock: socket.socket, context: ssl.SSLContext, server: str | None) -> ssl.SSLSocket:
    """On a copy of the socket, so that the proxy can still shut the original down."""
    with sock.dup() as copy:
        copy.settimeout(HANDSHAKE_SECONDS)
        secured = context.wrap_socket(copy, server_side=server is None, server_hostname=server)
    secured.settimeout(None)
    return secured
