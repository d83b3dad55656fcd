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

from rig.core.door.logins import Route, without
from rig.core.door.onward import Reach
from rig.core.door.wire import BROKEN, Peer, TurnedDown, shut

REQUEST_SECONDS, HANDSHAKE_SECONDS = 120.0, 30.0
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b")
_NO_CHANCE = 20
_NOT_PASSED_BACK = re.compile(
    rb"connection|keep-alive|transfer-encoding|content-length|set-cookie|alt-svc|accept-ranges"
)


def serve(connection: socket.socket, tls: ssl.SSLContext | None, answer: Callable[[Peer, h11.Request], None]) -> None:
    """The client takes the connection for one to the host itself. It lasts until an answer closes it."""
    with ExitStack() as stack:
        client = Peer(stack.enter_context(_secured(connection, tls, None)) if tls else connection, h11.SERVER)
        try:
            while isinstance(request := client.receive(time.monotonic() + REQUEST_SECONDS), h11.Request):
                answer(client, request)
                if client.http.our_state is not h11.DONE or not isinstance(client.receive(), h11.EndOfMessage):
                    return
                client.http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            client.refuse(error.error_status_hint, "rig's proxy cannot read this request")


def headers_of(request: h11.Request) -> dict[str, str]:
    """A repeated header is joined, so that the door and the host cannot each read another."""
    headers: dict[str, str] = {}
    for name, value in ((name.decode(), value.decode("latin-1")) for name, value in request.headers):
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def ask(
    client: Peer,
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    reach: Reach,
    tls: Callable[[], ssl.SSLContext],
    stack: ExitStack,
) -> tuple[Peer, h11.Response]:
    """A local model may think for a long time, so the wait has no limit. It ends when the client gives up."""
    # A packed reply could hold a login unseen.
    ours = {"host": route.address.partition("//")[2], "accept-encoding": "identity", "connection": "close"}
    ours |= {"content-length": str(len(body))} if body or method == "POST" else {}
    try:
        sock, through = reach(route.scheme, route.host, route.port, stack)
        stack.enter_context(_shut_when_left(client.sock, sock))
        if route.scheme == "https":
            sock = stack.enter_context(_secured(sock, tls(), route.host))
        sent = lines({**ours, **headers, **ours})
        if through:
            target, sent = route.address + target, sent + through.headers()
        server = Peer(sock, h11.CLIENT)
        server.send(h11.Request(method=method, target=target, headers=sent))
        with suppress(OSError):  # A server that stopped reading may still have answered.
            server.send(h11.Data(body))
            server.send(h11.EndOfMessage())
        while isinstance(response := server.receive(), h11.InformationalResponse):
            pass
        if isinstance(response, h11.Response):
            return server, response
        raise ConnectionAbortedError
    except ssl.SSLCertVerificationError as error:
        cause = f"{error.verify_message}. For a private authority, name its certificate in SSL_CERT_FILE"
    except (*BROKEN, UnicodeError) as error:  # Its text may quote a header.
        cause = f"the exchange failed ({type(error).__name__})"
    raise TurnedDown(502, cause)


def pass_back(client: Peer, server: Peer, response: h11.Response, logins: Sequence[str], *, is_model: bool) -> None:
    """If the host repeats one of the `logins`, the client does not see it."""
    if any(name == b"content-encoding" and value != b"identity" for name, value in response.headers):
        raise TurnedDown(502, "the endpoint packed its reply, though rig asked it not to")
    keys = [login.encode() for login in logins]
    headers = [(name, b"".join(without(keys, [value]))) for name, value in response.headers]
    headers = [(name, value) for name, value in headers if not _NOT_PASSED_BACK.fullmatch(name)]
    if is_model:
        headers = [(name, value) for name, value in headers if name != b"location"]
    # An installer makes hundreds of requests, and a new TLS connection for each would be most of its time.
    if is_model or not isinstance(client.sock, ssl.SSLSocket):
        headers.append((b"connection", b"close"))
    client.send(h11.Response(status_code=response.status_code, headers=headers))
    # If the reply is cut off, the last chunk is missing, which the client can see.
    body = pieces(server, None)
    first = next(body, b"") if not is_model else b""
    if first.startswith(_ARCHIVES):  # A change would break it, and a package may well hold a short password by chance.
        keys = [key for key in keys if len(key) >= _NO_CHANCE]
    for piece in without(keys, itertools.chain([first], body)):
        client.send(h11.Data(piece))
    client.send(h11.EndOfMessage())


def _secured(sock: socket.socket, context: ssl.SSLContext, server: str | None) -> ssl.SSLSocket:
    """On a copy of the socket, so that the proxy can still shut the original down."""
    with sock.dup() as copy:
        copy.settimeout(HANDSHAKE_SECONDS)
        secured = context.wrap_socket(copy, server_side=server is None, server_hostname=server)
    secured.settimeout(None)
    return secured


def lines(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def pieces(peer: Peer, deadline: float | None) -> Iterator[bytes]:
    while isinstance(event := peer.receive(deadline), h11.Data):
        yield bytes(event.data)


def has_left(client: socket.socket, milliseconds: int | None, or_until: socket.socket | None = None) -> bool:
    waiter = select.poll()
    waiter.register(client, select.POLLRDHUP)
    if or_until:
        waiter.register(or_until, select.POLLHUP)
    return bool(waiter.poll(milliseconds))


@contextmanager
def _shut_when_left(client: socket.socket, server: socket.socket) -> Iterator[None]:
    def watch() -> None:
        has_left(client, None, or_until=server)
        shut(server)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        shut(server)
        watcher.join()
