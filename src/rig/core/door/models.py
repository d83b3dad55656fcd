"""The door's part for a wrapped agent's model endpoints. It runs outside the sandbox, and alone has the logins.

It ends TLS, reads one whole request, and sends it on only if the endpoint lists it and the screen passes it. No
redirect is followed or shown. If the endpoint repeats a login, the agent does not see it.
"""

import json
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

import h11

from rig.core.door import authorities
from rig.core.door.addresses import split_authority
from rig.core.door.bodies import MAX_BODY, Headers, NotSent
from rig.core.door.exchange import REQUEST_SECONDS, Door, DoorExchange
from rig.core.door.logins import Route, real_keys, route_for
from rig.core.door.screening import Admit
from rig.core.door.wire import UNREADABLE, Peer, TurnedDown

MAX_AT_ONCE = 64

# Takes what admits a host, and a request's target, headers and body. Returns the body to send, or raises `TurnedDown`.
Screen = Callable[[Admit, str, Headers, bytes], bytes]


class ModelDoor(Door):
    """`variables` name the user's proxy and authorities. `read_again` gives the logins as they are now, by stand-in."""

    def __init__(
        self, routes: Sequence[Route], variables: Mapping[str, str], read_again: Callable[[Route], dict[str, str]]
    ) -> None:
        self._routes, self.variables, self._read_again = routes, variables, read_again
        self.screen: Screen | None = None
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
        self.beside: Door | None = None

    @cached_property
    def _as_client(self) -> ssl.SSLContext:
        trusted = authorities.trusted_certificates(self.variables)
        return authorities.client_context(trusted, self.variables.get("SSL_CERT_DIR"))

    def routes(self) -> Sequence[Route]:
        return self._routes

    def answer(self, exchange: DoorExchange) -> None:
        path, _, query = exchange.target.partition("?")
        try:
            route = self._route_of(exchange.method, path, exchange.headers, self.has(*exchange.place))
            exchange.target = route.target(path, query)
            with self._slots:  # Each may hold a large body.
                self._pass_on(exchange, route)
        except (TurnedDown, h11.RemoteProtocolError) as error:
            refusal = error if isinstance(error, TurnedDown) else NotSent(UNREADABLE)
            as_clients_show = {"type": "error", "error": {"type": "rig", "message": refusal.message}}
            exchange.client.end_with(refusal.status, "", "application/json", json.dumps(as_clients_show).encode())

    def _route_of(self, method: str, path: str, headers: Headers, here: list[Route]) -> Route:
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

    def _pass_on(self, exchange: DoorExchange, route: Route) -> None:
        method, headers = exchange.method, exchange.headers
        if not self.screen:
            raise NotSent("rig did not send this request: it does not know the project's secrets yet")
        body = self.screen(self.admit, exchange.target, headers, _body(exchange.client))
        if method == "POST":
            self.before_request()
        for may_renew in (True, False):
            sent = route.swapped(headers)
            with ExitStack() as stack:
                try:
                    response = exchange.ask(route, sent, body, lambda: self._as_client, stack)
                except TurnedDown as failure:
                    cause = failure.message
                    if not exchange.client_has_left():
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
                exchange.pass_back(response, self._logins, is_model=True)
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
    for piece in client.body(time.monotonic() + REQUEST_SECONDS):
        body += piece
        if len(body) > MAX_BODY:
            raise TurnedDown(413, f"rig passes on model requests of up to {MAX_BODY >> 20} MB")
    return bytes(body)
