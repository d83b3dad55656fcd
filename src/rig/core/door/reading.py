"""The door's part for hosts that commands may read with the user's login: package indexes, and `rig allow login`.

Such a host never gets a tunnel. Only GET and HEAD pass, with no body, and only for the listed paths. The login goes to
the origin that was stored with it. A redirect is the client's to follow, and the client has no login.
"""

import fnmatch
import os
import re
import socket
import ssl
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from urllib.parse import unquote

from rig.core.basics.errors import RigError
from rig.core.door import authorities
from rig.core.door.exchange import Door, DoorExchange
from rig.core.door.login_places import Login, decoded, encoded, forms_of
from rig.core.door.logins import RENEWS_OR_REVOKES, Route
from rig.core.door.port_claims import claim_endpoint, is_this_machine
from rig.core.door.wire import TurnedDown

# After one decoding. With any of these, a server might act on another path than the one that was checked.
_UNCLEAR_PATH = re.compile(r"/\.\.|[%\\;?#\x00-\x1f]|^(?!/)")
_CARRIES_KEYS = re.compile(r"auth|token|key|secret|password")
_OTHER_METHOD = re.compile(r"(?i)[?&;]([._ +]+method|[^?&;=]*method.?override)=")


class LoginDoor(Door):
    """`allowed` gives the logins that are allowed now, and `trusted` the certificates of the user's authorities."""

    def __init__(self, allowed: Callable[[], Sequence[Login]], trusted: Callable[[], Collection[str]]) -> None:
        self._allowed, self._trusted = allowed, trusted
        self._client_for = cache(authorities.client_context)

    def routes(self) -> list[Route]:
        return [Route(login.origin) for login in self._allowed()]

    def answer(self, exchange: DoorExchange) -> None:
        host, target, headers = exchange.place[0], exchange.target, exchange.headers
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        if exchange.method not in ("GET", "HEAD") or has_body or _OTHER_METHOD.search(unquote(target)):
            raise TurnedDown(403, f"rig lets commands only read from {host}, because it has the user's login")
        here = [login for login in self._allowed() if login.is_at(*exchange.place)]
        scheme = "https:" if isinstance(exchange.client.sock, ssl.SSLSocket) else "http:"
        if not (listing := logins_for([each for each in here if each.origin.startswith(scheme)] or here, target)):
            raise TurnedDown(403, f"rig does not pass this path on to {host}, because it has the user's login")
        route = Route(listing[0].origin)
        values = {login: login.read() for login in listing if login.origin == route.url}
        sent, hidden = _with_logins(route.swapped(headers), values)
        _claim_port(route)
        with ExitStack() as stack:
            response = exchange.ask(route, sent, b"", self._as_client, stack)
            if response.status_code in (401, 403) and listing[0].places and not values[listing[0]]:
                raise TurnedDown(401, "the user's login is no longer where rig found it. `rig allow` looks again")
            exchange.pass_back(response, hidden, is_model=False)

    def _as_client(self) -> ssl.SSLContext:
        return self._client_for(tuple(self._trusted()), os.environ.get("SSL_CERT_DIR"))


def logins_for(logins: Sequence[Login], target: str) -> list[Login]:
    """Those that list the path. The one with the longest pattern is first, and one with a login wins a tie."""
    path = unquote(target.partition("?")[0])
    if _UNCLEAR_PATH.search(path):
        return []
    if RENEWS_OR_REVOKES.search(path.rstrip("/")):  # In an index, "revoke" alone is a package's name.
        logins = [each for each in logins if not each.variable and not re.search(r"(?i)/o?auth2?/", path)]

    def fit(login: Login) -> int:
        return max((len(each) for each in login.paths if fnmatch.fnmatchcase(path, each)), default=0)

    return sorted(filter(fit, logins), key=lambda login: (fit(login), bool(login.places)), reverse=True)


def _with_logins(headers: dict[str, str], values: Mapping[Login, str]) -> tuple[dict[str, str], list[str]]:
    """The headers to send, and each form of a login that a reply must not show."""
    sent, (first, value) = dict(headers), next(iter(values.items()))
    if first.sent_as and value:
        # npm and Yarn may keep a user and a password already encoded.
        value = encoded(value) if first.sent_as == "Basic" and ":" in value else value
        sent["authorization"] = value if first.sent_as == "plain" else f"{first.sent_as} {value}"
    for login, value in values.items():
        for name in filter(_CARRIES_KEYS.search, headers if login.variable and value else ()):
            scheme, space, given = headers[name].rpartition(" ")
            if given == login.stand_in:
                sent[name] = scheme + space + value
            elif login.stand_in in (pair := decoded(given).split(":", 1)):
                sent[name] = "Basic " + encoded(":".join(value if each == login.stand_in else each for each in pair))
    keys = [value.rpartition(" ")[2] for name, value in sent.items() if value != headers.get(name)]
    return sent, forms_of([*keys, *values.values()])


def _claim_port(route: Route) -> None:
    """While a server on this machine is down, a command could have its own published on that port."""
    try:
        claim_endpoint(route.url, has_key=True)
        with suppress(OSError):
            if any(is_this_machine(str(each[4][0])) for each in socket.getaddrinfo(route.host, route.port)):
                claim_endpoint(f"//localhost:{route.port}", has_key=True)
    except RigError:
        raise TurnedDown(502, "a sandbox listens on this host's port, and would get the user's login") from None
