"""The door's part for a wrapped agent's model endpoints. It runs outside the sandbox, and alone has the logins.

It ends TLS, reads one whole request, and sends it on only if the endpoint lists it and the screen passes it. No
redirect is followed or shown. If the endpoint repeats a login, the agent does not see it.
"""

import json
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import h11

from rig.core.door import authorities
from rig.core.door.addresses import split_authority
from rig.core.door.logins import Route, real_keys, route_for, without
from rig.core.door.onward import Reached
from rig.core.door.screening import Admit
from rig.core.door.wire import BROKEN, Peer, TurnedDown, shut

MAX_REQUEST, MAX_AT_ONCE = 64 << 20, 64
REQUEST_SECONDS, HANDSHAKE_SECONDS = 120.0, 30.0
_NOT_PASSED_BACK = re.compile(rb"connection|keep-alive|transfer-encoding|content-length|set-cookie|location|alt-svc")

Reach = Callable[[str, str, int, ExitStack], Reached]
# Takes what admits a host, and a request's target, headers and body. Returns the body to send, or raises `TurnedDown`.
Screen = Callable[[Admit, str, list[tuple[bytes, bytes]], bytes], bytes]


class ModelDoor:
    """`variables` name the user's proxy and authorities. `read_again` gives the logins as they are now, by stand-in."""

    def __init__(
        self,
        routes: Sequence[Route],
        variables: Mapping[str, str],
        read_again: Callable[[Route], dict[str, str]],
        screen: Screen,
    ) -> None:
        self.routes, self.variables, self._read_again = routes, variables, read_again
        self._screen = screen
        # The proxy's own question to the policy, once there is a proxy.
        self.admit: Admit = lambda host, port: "no"
        self.before_request: Callable[[], None] = lambda: None
        # It is told of each kind of request that no endpoint lists, and of each login that was renewed.
        self.on_unlisted: Callable[[str], None] = lambda request: None
        self.on_renewed: Callable[[str], None] = lambda login: None
        # For the user, once the run is over.
        self.problems: dict[str, str] = {}
        self._logins = real_keys(key for route in routes for key in route.credentials)
        self._unlisted, self._lock, self._slots = set[str](), threading.Lock(), threading.Semaphore(MAX_AT_ONCE)
        self._trusted = authorities.trusted_certificates(variables)
        hosts = {route.host for route in routes if route.scheme == "https"}
        self._as_server: ssl.SSLContext | None
        self._authority, self._as_server = authorities.throwaway(hosts) if hosts else ("", None)

    def write_authorities(self, folder: Path) -> dict[str, str]:
        return authorities.write_for_sandbox(folder, self._trusted, self._authority)

    @cached_property
    def _as_client(self) -> ssl.SSLContext:
        return authorities.client_context(self._trusted, self.variables.get("SSL_CERT_DIR"))

    def has(self, host: str, port: int) -> bool:
        return any(route.is_at(host, port) for route in self.routes)

    def serve(self, connection: socket.socket, host: str, port: int, reach: Reach) -> None:
        """The client takes the connection for one to the endpoint itself."""
        with ExitStack() as stack:
            if self._as_server and any(route.scheme == "https" for route in self.routes if route.is_at(host, port)):
                connection = stack.enter_context(_secured(connection, self._as_server, None))
            client = Peer(connection, h11.SERVER)
            try:
                request = client.receive(time.monotonic() + REQUEST_SECONDS)
            except h11.RemoteProtocolError as error:
                client.refuse(error.error_status_hint, "rig's proxy cannot read this request")
                return
            if isinstance(request, h11.Request):
                self.answer(client, request, request.target.decode(), host, port, reach)

    def answer(self, client: Peer, request: h11.Request, target: str, host: str, port: int, reach: Reach) -> None:
        # A repeated header is joined, so that the screen and the endpoint cannot each read another.
        headers: dict[str, str] = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in request.headers):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        method, (path, _, query) = request.method.decode(), target.partition("?")
        try:
            route = self._route_of(method, path, headers, host, port)
            with self._slots:  # Each may hold a large body.
                self._pass_on(client, route, method, route.target(path, query), headers, reach)
        except TurnedDown as declined:
            _decline(client, declined)
        except h11.RemoteProtocolError:
            _decline(client, TurnedDown(400, "rig's proxy cannot read this request"))

    def _route_of(self, method: str, path: str, headers: Mapping[str, str], host: str, port: int) -> Route:
        here = [route for route in self.routes if route.is_at(host, port)]
        try:
            named = split_authority(headers.get("host", ""), 443 if here[0].scheme == "https" else 80)
        except ValueError:
            named = "", 0
        if not here[0].is_at(*named):
            raise TurnedDown(421, "the Host header names another host than the connection does")
        if "upgrade" in headers:
            raise TurnedDown(426, "rig passes no WebSocket on to a model endpoint. Send the request over HTTP")
        if route := route_for(here, method, path, headers):
            return route
        if (what := f"{method[:20]} {path[:200]}") not in self._unlisted and len(self._unlisted) < 100:
            self._unlisted.add(what)
            self.on_unlisted(what)
        raise TurnedDown(404, "rig passes only model requests on to the endpoint, and this is not one")

    def _pass_on(
        self, client: Peer, route: Route, method: str, target: str, headers: dict[str, str], reach: Reach
    ) -> None:
        body = self._screen(self.admit, target, _lines(headers), _body(client))
        if method == "POST":
            self.before_request()
        for may_renew in (True, False):
            sent = route.swapped(headers)
            with ExitStack() as stack:
                server, response = self._ask(client, route, method, target, sent, body, reach, stack)
                if response.status_code in (401, 403) and may_renew:  # A token that was revoked may get 403.
                    self._renew(route)
                    if route.swapped(headers) != sent:
                        continue
                if response.status_code == 401:
                    advice = "If it is a subscription's, start the agent once without rig, which renews it."
                    self.problems[route.url] = f"{route.address} did not accept the login. {advice}"
                elif response.status_code < 300 and method == "POST":
                    self.problems.pop(route.url, None)
                self._pass_back(client, server, response)
                return

    def _ask(
        self,
        client: Peer,
        route: Route,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
        reach: Reach,
        stack: ExitStack,
    ) -> tuple[Peer, h11.Response]:
        """A local model may think for a long time, so the wait has no limit. It ends when the agent gives up."""
        # A packed reply could hold a login unseen.
        ours = {"host": route.address.partition("//")[2], "accept-encoding": "identity", "connection": "close"}
        ours |= {"content-length": str(len(body))} if body or method == "POST" else {}
        try:
            sock, through = reach(route.scheme, route.host, route.port, stack)
            stack.enter_context(_shut_when_left(client.sock, sock))
            if route.scheme == "https":
                sock = stack.enter_context(_secured(sock, self._as_client, route.host))
            lines = _lines({**ours, **headers, **ours})
            if through:
                target, lines = route.address + target, lines + through.headers()
            server = Peer(sock, h11.CLIENT)
            server.send(h11.Request(method=method, target=target, headers=lines))
            with suppress(OSError):  # A server that stopped reading may still have answered.
                server.send(h11.Data(body))
                server.send(h11.EndOfMessage())
            while isinstance(response := server.receive(), h11.InformationalResponse):
                pass
            if isinstance(response, h11.Response):
                return server, response
            raise ConnectionAbortedError
        except TurnedDown as declined:
            cause = declined.message
        except ssl.SSLCertVerificationError as error:
            cause = f"{error.verify_message}. For a private authority, name its certificate in SSL_CERT_FILE"
        except (*BROKEN, UnicodeError) as error:  # Its text may quote a header.
            cause = f"the exchange failed ({type(error).__name__})"
        if not _has_left(client.sock, 0):
            self.problems[route.url] = f"The model endpoint {route.address} could not be reached: {cause}."
        raise TurnedDown(502, f"rig cannot reach {route.address}: {cause}")

    def _renew(self, route: Route) -> None:
        with self._lock:
            renewed = self._read_again(route)
            for login in set(real_keys(renewed.values())) - set(self._logins):
                self.on_renewed(login)
            self._logins = real_keys([*self._logins, *renewed.values()])
            route.keys.update(renewed)

    def _pass_back(self, client: Peer, server: Peer, response: h11.Response) -> None:
        if any(name == b"content-encoding" and value != b"identity" for name, value in response.headers):
            raise TurnedDown(502, "the endpoint packed its reply, though rig asked it not to")
        logins = [login.encode() for login in self._logins]
        headers = [(name, b"".join(without(logins, [value]))) for name, value in response.headers]
        headers = [(name, value) for name, value in headers if not _NOT_PASSED_BACK.fullmatch(name)]
        client.send(h11.Response(status_code=response.status_code, headers=[*headers, (b"connection", b"close")]))
        # If the reply is cut off, the last chunk is missing, which the agent can see.
        for piece in without(logins, _pieces(server, None)):
            client.send(h11.Data(piece))
        client.send(h11.EndOfMessage())


def _secured(sock: socket.socket, context: ssl.SSLContext, server: str | None) -> ssl.SSLSocket:
    """On a copy of the socket, so that the proxy can still shut the original down."""
    with sock.dup() as copy:
        copy.settimeout(HANDSHAKE_SECONDS)
        secured = context.wrap_socket(copy, server_side=server is None, server_hostname=server)
    secured.settimeout(None)
    return secured


def _lines(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def _pieces(peer: Peer, deadline: float | None) -> Iterator[bytes]:
    while isinstance(event := peer.receive(deadline), h11.Data):
        yield bytes(event.data)


def _body(client: Peer) -> bytes:
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))
    body = bytearray()
    for piece in _pieces(client, time.monotonic() + REQUEST_SECONDS):
        body += piece
        if len(body) > MAX_REQUEST:
            raise TurnedDown(413, f"rig passes on model requests of up to {MAX_REQUEST >> 20} MB")
    return bytes(body)


def _has_left(client: socket.socket, milliseconds: int | None, or_until: socket.socket | None = None) -> bool:
    waiter = select.poll()
    waiter.register(client, select.POLLRDHUP)
    if or_until:
        waiter.register(or_until, select.POLLHUP)
    return bool(waiter.poll(milliseconds))


@contextmanager
def _shut_when_left(client: socket.socket, server: socket.socket) -> Iterator[None]:
    def watch() -> None:
        _has_left(client, None, or_until=server)
        shut(server)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        shut(server)
        watcher.join()


def _decline(client: Peer, declined: TurnedDown) -> None:
    """In the form that model clients show."""
    body = json.dumps({"type": "error", "error": {"type": "rig", "message": declined.message}}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Connection", "close")]
    with suppress(*BROKEN):  # h11 objects to a second response, and to a body after HEAD.
        client.send(h11.Response(status_code=declined.status, headers=headers))
        client.send(h11.Data(body))
