"""Chooses the user's own proxy for a host, and asks it for a tunnel."""

import base64
import contextlib
import ipaddress
import socket
from collections.abc import Callable, Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from rig.core.door.port_claims import is_this_machine

_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
PROXY_VARIABLES = (*_NAMES, *map(str.upper, _NAMES))


class ChosenProxy(Struct, frozen=True):
    variable: str
    # It may hold a password, so messages name the variable instead.
    url: str

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def is_socks(self) -> bool:
        return self.url.lower().startswith("socks5")

    def address(self) -> tuple[str, int]:
        """Raises ValueError unless the door can speak to it."""
        if not self.parts.hostname or self.parts.scheme not in ("http", "socks5", "socks5h"):
            raise ValueError
        return self.parts.hostname, self.parts.port or (1080 if self.is_socks else 80)

    def _login(self) -> tuple[bytes, bytes]:
        return unquote(self.parts.username or "").encode(), unquote(self.parts.password or "").encode()

    def headers(self) -> list[tuple[bytes, bytes]]:
        basic = b"Basic " + base64.b64encode(b":".join(self._login()))
        return [(b"Proxy-Authorization", basic)] if self.parts.username else []

    def open_tunnel(self, sock: socket.socket, host: str, port: int) -> bool:
        """Whether the proxy at the other end has connected it to the host. Nothing beyond its answer is read."""
        if self.is_socks:
            return self._open_by_socks(sock, host, port)
        target = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
        lines = [b"CONNECT %b HTTP/1.1" % target, b"Host: " + target, *map(b": ".join, self.headers())]
        sock.sendall(b"\r\n".join(lines) + b"\r\n\r\n")
        answer = b""
        while not answer.endswith((b"\r\n\r\n", b"\n\n")) and len(answer) < 1 << 15:
            answer += _take(sock, 1)
        return answer.partition(b" ")[2].startswith(b"2")

    def _open_by_socks(self, sock: socket.socket, host: str, port: int) -> bool:
        """RFC 1928, with the login of RFC 1929."""
        user, password = self._login()
        sock.sendall(b"\5\2\0\2" if user else b"\5\1\0")
        if _take(sock, 2) == b"\5\2":
            sock.sendall(b"\1%c%b%c%b" % (len(user), user, len(password), password))
            _take(sock, 2)
        sock.sendall(b"\5\1\0\3%c%b%b" % (len(host), host.encode(), port.to_bytes(2)))
        _, failure, _, kind = _take(sock, 4)
        _take(sock, ({1: 4, 4: 16}.get(kind) or _take(sock, 1)[0]) + 2)
        return not failure


# A connection. With a proxy beside it, it ends at that proxy, which takes a plain HTTP request by its whole URL.
Reached = tuple[socket.socket, ChosenProxy | None]
# Makes one, from a scheme, a host and a port. It lasts as the stack does.
Reach = Callable[[str, str, int, contextlib.ExitStack], Reached]


def _take(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise ConnectionAbortedError
        data += more
    return data


def proxy_for(scheme: str, host: str, port: int, variables: Mapping[str, str]) -> ChosenProxy | None:
    def spelled(kind: str) -> str:
        """The variable in lower case wins, as with curl."""
        return f"{kind}_proxy" if f"{kind}_proxy" in variables else f"{kind.upper()}_PROXY"

    if is_this_machine(host):  # To a proxy, such an address would mean the proxy's own machine.
        return None
    if any(_covers(entry, host, port) for entry in variables.get(spelled("no"), "").lower().replace(",", " ").split()):
        return None
    for variable in map(spelled, (scheme, "all")):
        if url := variables.get(variable, "").strip():
            return ChosenProxy(variable, url if "://" in url else f"http://{url}")
    return None


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a range of addresses, or a host or domain that may have a port."""
    name = entry.removesuffix(f":{port}").strip("[]").lstrip("*.")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    return entry == "*" or host == name or host.endswith(f".{name}")
