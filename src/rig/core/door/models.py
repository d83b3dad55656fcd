"""The door's part for a wrapped agent's model endpoints. It runs outside the sandbox, and alone has the logins.

It ends TLS, reads one whole request, and sends it on only if the endpoint lists it and the screen passes it. No
redirect is followed or shown. If the endpoint repeats a login, the agent does not see it.
"""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

import h11

from rig.core.door import authorities, exchange
from rig.core.door.addresses import split_authority
from rig.core.door.logins import Route, real_keys, route_for
from rig.core.door.onward import Reach
from rig.core.door.reading import LoginDoor
from rig.core.door.screening import Admit
from rig.core.door.wire import BROKEN, Peer, TurnedDown

MAX_REQUEST, MAX_AT_ONCE = 64 << 20, 64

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
        # What serves the other hosts that have a login.
        self.beside: LoginDoor | None = None
        hosts = {route.host for route in routes if route.scheme == "https"}
        self._as_server: ssl.SSLContext | None
        self.authority, self._as_server = authorities.throwaway(hosts) if hosts else ("", None)

    @cached_property
    def _as_client(self) -> ssl.SSLContext:
        trusted = authorities.trusted_certificates(self.variables)
        return authorities.client_context(trusted, self.variables.get("SSL_CERT_DIR"))

    def has(self, host: str, port: int) -> bool:
        return any(route.is_at(host, port) for route in self.routes)

    def serve(self, connection: socket.socket, host: str, port: int, reach: Reach) -> None:
        is_tls = any(route.scheme == "https" for route in self.routes if route.is_at(host, port))

        def answer(client: Peer, request: h11.Request) -> None:
            self.answer(client, request, request.target.decode(), host, port, reach)

        exchange.serve(connection, self._as_server if is_tls else None, answer)

    def answer(self, client: Peer, request: h11.Request, target: str, host: str, port: int, reach: Reach) -> None:
        headers = exchange.headers_of(request)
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
        body = self._screen(self.admit, target, exchange.lines(headers), _body(client))
        if method == "POST":
            self.before_request()
        for may_renew in (True, False):
            sent = route.swapped(headers)
            with ExitStack() as stack:
                try:
                    server, response = exchange.ask(
                        client, route, method, target, sent, body, reach, lambda: self._as_client, stack
                    )
                except TurnedDown as failure:
                    cause = failure.message
                    if not exchange.has_left(client.sock, 0):
                        self.problems[route.url] = f"The model endpoint {route.address} could not be reached: {cause}."
                    raise TurnedDown(502, f"rig cannot reach {route.address}: {cause}") from None
                if response.status_code in (401, 403) and may_renew:  # A token that was revoked may get 403.
                    self._renew(route)
                    if route.swapped(headers) != sent:
                        continue
                if response.status_code == 401:
                    advice = "If it is a subscription's, start the agent once without rig, which renews it."
                    self.problems[route.url] = f"{route.address} did not accept the login. {advice}"
                elif response.status_code < 300 and method == "POST":
                    self.problems.pop(route.url, None)
                exchange.pass_back(client, server, response, self._logins, is_model=True)
                return

    def _renew(self, route: Route) -> None:
        with self._lock:
            renewed = self._read_again(route)
            for login in set(real_keys(renewed.values())) - set(self._logins):
                self.on_renewed(login)
            self._logins = real_keys([*self._logins, *renewed.values()])
            route.keys.update(renewed)


def _body(client: Peer) -> bytes:
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))
    body = bytearray()
    for piece in exchange.pieces(client, time.monotonic() + exchange.REQUEST_SECONDS):
        body += piece
        if len(body) > MAX_REQUEST:
            raise TurnedDown(413, f"rig passes on model requests of up to {MAX_REQUEST >> 20} MB")
    return bytes(body)


def _decline(client: Peer, declined: TurnedDown) -> None:
    """In the form that model clients show."""
    body = json.dumps({"type": "error", "error": {"type": "rig", "message": declined.message}}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Connection", "close")]
    with suppress(*BROKEN):  # h11 objects to a second response, and to a body after HEAD.
        client.send(h11.Response(status_code=declined.status, headers=headers))
        client.send(h11.Data(body))
