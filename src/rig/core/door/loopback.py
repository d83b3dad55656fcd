"""Joins the sandbox's loopback to the machine's, in both directions.

Each port that listens on the machine's loopback is mirrored inside. A connection to a mirror goes to the proxy, and so
gets a verdict like any other host. Each port that a job listens on can be published outside, for the user's browser,
unless the user's programs may expect something else there.
"""

import contextlib
import ipaddress
import socket
import struct
import threading
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from rig.core.basics.types import PortFate
from rig.core.door.port_claims import claim_for_publishing, published_ports

# From sock_diag(7).
_SOCK_DIAG, _BY_FAMILY, _DUMP, _LISTENING, _LAST_MESSAGES = 4, 20, 0x301, 1 << 10, (2, 3)
_MAX_PORTS, _FIRST_UNPRIVILEGED = 200, 1024
_LOCALHOST = ("127.0.0.1", "::1")
# Makes a socket in the sandbox's network namespace, from a family, a type and a protocol.
SocketMaker = Callable[[int, int, int], socket.socket]


class Address(NamedTuple):
    host: str
    port: int

    @property
    def family(self) -> int:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET


class Loopback:
    def __init__(self, socket_inside: SocketMaker) -> None:
        self._socket_inside, self._lock = socket_inside, threading.Lock()
        self.mirrors: dict[Address, socket.socket] = {}
        self.published: dict[Address, socket.socket] = {}
        self._claims: dict[int, socket.socket] = {}
        # The ports inside that are rig's own.
        self.proxy_ports: set[int] = set()
        # The model endpoints. They are mirrored even while they are down, so that the door can say so.
        self.endpoints: set[Address] = set()
        # Whether a port that another rig has published is mirrored, as the user's own are.
        self.mirrors_other_rigs: Callable[[Address], bool] = lambda address: True
        self.secret_ports: Callable[[], Collection[int]] = tuple
        # It hears of a port before any connection to it is served, and again at each refresh.
        self.record: Callable[[int, PortFate], None] = lambda port, fate: None
        self._diagnostics_inside: socket.socket | None = None

    def refresh(self, *, publish: bool) -> None:
        with self._lock, contextlib.suppress(OSError):
            with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as diagnostics:
                outside = _listening(diagnostics) - self.published.keys()
            self._mirror(outside)
            inside: set[Address] = set()
            if publish:
                if not self._diagnostics_inside:
                    self._diagnostics_inside = self._socket_inside(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)
                inside = {a for a in _listening(self._diagnostics_inside) - self.mirrors.keys() if self._may_publish(a)}
            self._publish(inside, taken={address.port for address in outside if address.host in _LOCALHOST})

    def _mirror(self, outside: set[Address]) -> None:
        new = {each for each in outside - self.mirrors.keys() if not self.mirrors_other_rigs(each)}
        of_other_rigs = published_ports() - self._claims.keys() if new else set()
        wanted = outside - {each for each in new if each.port in of_other_rigs}
        _match(self.mirrors, wanted | self.endpoints, self._socket_inside)

    def _publish(self, addresses: set[Address], taken: set[int]) -> None:
        """A port that is `taken` at either of localhost's addresses is left alone at both: a browser may try either."""
        ports = sorted({address.port for address in addresses})[:_MAX_PORTS]
        secret = self.secret_ports() if ports else ()
        fates = {
            port: "secret" if port in secret else "taken" if port in taken else self._claim(port) for port in ports
        }
        wanted: set[Address] = set()
        try:
            for port, fate in fates.items():
                self.record(port, fate)
            wanted = {each for each in addresses if fates.get(each.port) == "published"}
        finally:
            _match(self.published, wanted, socket.socket)
            for port in self._claims.keys() - {address.port for address in self.published}:
                self._claims.pop(port).close()

    def _claim(self, port: int) -> PortFate:
        if port not in self._claims and (claim := claim_for_publishing(port)):
            self._claims[port] = claim
        return "published" if port in self._claims else "endpoint"

    def _may_publish(self, address: Address) -> bool:
        is_plain = address.host in _LOCALHOST and address.port >= _FIRST_UNPRIVILEGED
        return is_plain and address.port not in self.proxy_ports

    def listeners(self) -> tuple[dict[socket.socket, Address], dict[socket.socket, Address]]:
        """The mirrors and the published ports."""
        with self._lock:
            return {s: a for a, s in self.mirrors.items()}, {s: a for a, s in self.published.items()}

    def connect_inside(self, address: Address) -> socket.socket:
        connection = self._socket_inside(address.family, socket.SOCK_STREAM, 0)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        with self._lock:
            _match(self.mirrors, set(), self._socket_inside)
            self._publish(set(), set())
            if self._diagnostics_inside:
                self._diagnostics_inside.close()


def listen(address: Address, make: SocketMaker) -> socket.socket:
    listener = make(address.family, socket.SOCK_STREAM, 0)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(128)
        listener.setblocking(False)
    except OSError:
        listener.close()
        raise
    return listener


def _match(listeners: dict[Address, socket.socket], wanted: set[Address], make: SocketMaker) -> None:
    for address in listeners.keys() - wanted:
        with listeners.pop(address) as listener:
            # Else it would listen on while another thread polls it, and be taken for a server of that side's own.
            listener.shutdown(socket.SHUT_RDWR)
    for address in sorted(wanted - listeners.keys(), key=lambda address: address.port):
        if len(listeners) < _MAX_PORTS:
            with contextlib.suppress(OSError):  # Both sides use this port, and each keeps its own.
                listeners[address] = listen(address, make)


def _listening(diagnostics: socket.socket) -> set[Address]:
    """The loopback addresses at which a TCP server listens, in the socket's network namespace."""
    found = set()
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        for message in _dump(diagnostics, family):
            port, host = int.from_bytes(message[4:6]), ipaddress.ip_address(message[8 : 8 + size])
            host = getattr(host, "ipv4_mapped", None) or host
            if host.is_loopback:
                found.add(Address(str(host), port))
            elif host.is_unspecified:
                found.add(Address("127.0.0.1", port))
                if family == socket.AF_INET6:
                    found.add(Address("::1", port))
    return found


def _dump(diagnostics: socket.socket, family: int) -> Iterator[bytes]:
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, _LISTENING)
    diagnostics.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
    while True:
        data = diagnostics.recv(1 << 16)
        while data:
            length, kind = struct.unpack_from("=IH", data)
            if kind in _LAST_MESSAGES:
                return
            yield data[16:length]
            data = data[(length + 3) & ~3 :]
