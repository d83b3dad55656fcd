"""Carries a wrapped agent's model requests to their endpoint. It runs outside the sandbox, and alone has the keys.

A real key takes the place of its stand-in only in a header that carries keys, and only in a request that the profile
lists for that endpoint. Any other key is left out, since it would put the request in a stranger's account.
No redirect is followed. If the endpoint repeats a key, the agent does not see it.
"""

import contextlib
import fnmatch
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import h11

from rig.core.basics.credentials import MARK
from rig.core.basics.plain_settings import is_secret_name
from rig.core.door.port_claims import is_this_machine
from rig.core.guest.endpoints import Route
from rig.core.guest.scrub import real_keys

if TYPE_CHECKING:
    import httpx2

MAX_REQUEST, _MAX_CONNECTIONS = 64 << 20, 64
_CONNECT_SECONDS = 30
# No dots in a row and no escapes, so that the path which is checked is the one that the endpoint will act on.
_TARGET = re.compile(r"/(?P<label>[\w-]+)(?P<path>(?:/[\w:@-]+(?:\.[\w:@-]+)*)*)/?(?:\?(?P<query>[!-~]*))?", re.ASCII)
_NOT_PASSED_ON = re.compile(
    rb"connection|host|keep-alive|te|trailer|transfer-encoding|upgrade|expect|content-length|accept-encoding|proxy-.*"
    rb"|x-(http-)?method(-override)?|x-original-ur[il]|x-rewrite-url|(x-)?forwarded.*"
)
_NOT_PASSED_BACK = re.compile(rb"connection|keep-alive|transfer-encoding|content-(length|encoding)|set-cookie|location")


class _Declined(Exception):
    def __init__(self, status: int, why: str) -> None:
        self.status, self.why = status, why


class ModelRelay:
    """`record` is told of each kind of request that it declines. `problems` are for the user, once the run is over."""

    def __init__(self, routes: Sequence[Route], record: Callable[[str], None]) -> None:
        self._routes, self._record = {route.label: route for route in routes}, record
        sent = [key for route in routes for key in route.credentials]
        self._keys = [key.encode() for key in real_keys(sent)]
        self._slots, self._declined = threading.Semaphore(_MAX_CONNECTIONS), set[str]()
        self._listener: socket.socket | None = None
        self._client_lock = threading.Lock()
        self.problems: dict[str, str] = {}
        self.before_request: Callable[[], None] = lambda: None

    def start(self, listener: socket.socket) -> None:
        self._listener = listener
        listener.setblocking(True)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def close(self) -> None:
        if self._listener:
            with self._listener, contextlib.suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)

    def _client(self, route: Route) -> "httpx2.Client":
        with self._client_lock:
            return _open_client(is_local=is_this_machine(urlsplit(route.url).hostname or ""))

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError):
            for route in self._routes.values():  # This takes a while, and the agent is starting meanwhile.
                self._client(route)
        while self._slots.acquire() and listener.fileno() >= 0:
            try:
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):  # It is being closed, or the machine is short of descriptors or threads.
                self._slots.release()
                time.sleep(0.1)

    def _serve(self, connection: socket.socket) -> None:
        http = h11.Connection(h11.SERVER)

        def send(event: h11.Event) -> None:
            connection.sendall(http.send(event) or b"")

        try:
            with connection, contextlib.suppress(OSError, h11.ProtocolError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while isinstance(request := _receive(http, connection), h11.Request):
                    try:
                        self._pass_on(request, _body(http, connection), send)
                    except _Declined as declined:
                        _answer(send, request, declined)
                    http.start_next_cycle()
        finally:
            self._slots.release()

    def _route_of(self, request: h11.Request) -> tuple[Route, str, str]:
        """With the path below its address, and the query."""
        method, found = request.method.decode(), _TARGET.fullmatch(request.target.decode("latin-1"))
        if any(name == b"upgrade" for name, _ in request.headers):
            raise _Declined(426, "rig's relay takes no WebSocket. Send the request over HTTP")
        if found and (route := self._routes.get(found["label"])):
            asked = f"{method} {re.sub(r'^/v1(beta)?(?=/)', '', found['path'])}"
            if any(asked.count("/") == each.count("/") and fnmatch.fnmatchcase(asked, each) for each in route.requests):
                return route, found["path"], found["query"] or ""
        what = f"{method} {request.target.decode('latin-1').partition('?')[0][:200]}"
        if what not in self._declined and len(self._declined) < 100:
            self._declined.add(what)
            self._record(what)
        raise _Declined(404, "rig passes only model requests on to the endpoint, and this is not one")

    def _pass_on(self, request: h11.Request, body: bytes, send: Callable[[h11.Event], None]) -> None:
        import httpx2

        route, path, query = self._route_of(request)
        self.before_request()
        base = urlsplit(route.url)
        asked = [pair for pair in query.split("&") if not is_secret_name(unquote(pair.partition("=")[0]))]
        url = base._replace(path=base.path.rstrip("/") + path, query="&".join(filter(None, (base.query, *asked))))
        headers = list(_headers_for(route, request.headers))
        try:
            client = self._client(route)
            outgoing = httpx2.Request(request.method.decode(), url.geturl(), headers=headers, content=body)
            outgoing.extensions["timeout"] = client.timeout.as_dict()
            response = client.send(outgoing, stream=True)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            cause = self._hidden(str(error).encode()).decode() or type(error).__name__
            self.problems[route.label] = f"The model endpoint {route.address} could not be reached: {cause}."
            raise _Declined(502, f"rig cannot reach {route.address}: {cause}") from None
        with contextlib.closing(response):
            self._note(route, response.status_code, request.method)
            back = [(name.lower(), self._hidden(value)) for name, value in response.headers.raw]
            back = [(name, value) for name, value in back if not _NOT_PASSED_BACK.fullmatch(name)]
            send(h11.Response(status_code=response.status_code, headers=back))
            try:
                for piece in without(self._keys, response.iter_bytes()):
                    send(h11.Data(piece))
            except httpx2.HTTPError as error:
                raise ConnectionAbortedError from error  # The agent must see that the reply was cut off.
            send(h11.EndOfMessage())

    def _hidden(self, text: bytes) -> bytes:
        return b"".join(without(self._keys, [text]))

    def _note(self, route: Route, status: int, method: bytes) -> None:
        if status == 401:
            self.problems[route.label] = (
                f"{route.address} did not accept the key. A subscription's login cannot be renewed in the sandbox: "
                "if you use one, start the agent once without rig, and then wrap it again."
            )
        elif status < 300 and method == b"POST":
            self.problems.pop(route.label, None)


def without(keys: Sequence[bytes], pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A key may be split between two pieces. Only an end that could start one is kept back, so a stream stays live."""
    waiting = b""
    for piece in pieces:
        waiting += piece
        for key in keys:
            waiting = waiting.replace(key, MARK.encode())
        kept = max((_start_of(key, waiting) for key in keys), default=0)
        if ready := waiting[: len(waiting) - kept]:
            yield ready
            waiting = waiting[len(ready) :]
    if waiting:
        yield waiting


def _start_of(key: bytes, text: bytes) -> int:
    """How long the longest end of `text` is with which the key starts."""
    at = text.find(key[:1], max(0, len(text) - len(key)))
    while at >= 0 and not key.startswith(text[at:]):
        at = text.find(key[:1], at + 1)
    return len(text) - at if at >= 0 else 0


def _headers_for(route: Route, given: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """Where the user has no key, an agent may make one up for a local server, or have logged in inside."""
    for name, value in given:
        text_name = name.decode()
        if _NOT_PASSED_ON.fullmatch(name) or text_name in route.added_headers:
            continue
        if not route.keys or text_name not in (*route.key_headers, "cookie"):
            yield name, value
        elif text_name != "cookie" and (key := route.keys.get(value.decode("latin-1").removeprefix("Bearer "))):
            yield name, (b"Bearer " if value.startswith(b"Bearer ") else b"") + key.encode()
    for text_name, text in route.added_headers.items():
        yield text_name.encode(), text.encode()


@cache
def _open_client(*, is_local: bool) -> "httpx2.Client":
    import httpx2

    # A local model may think for a long time, so only connecting has a limit. The agent has its own for the rest.
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    # A transport of its own is what keeps a client from the proxy variables.
    return httpx2.Client(timeout=timeout, transport=httpx2.HTTPTransport() if is_local else None)


def _receive(http: h11.Connection, connection: socket.socket) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        if http.they_are_waiting_for_100_continue:
            connection.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])) or b"")
        http.receive_data(connection.recv(1 << 18))
    return event


def _body(http: h11.Connection, connection: socket.socket) -> bytes:
    body = bytearray()
    while isinstance(event := _receive(http, connection), h11.Data):
        body += event.data
        if len(body) > MAX_REQUEST:
            raise _Declined(413, f"rig's relay takes requests of up to {MAX_REQUEST >> 20} MB")
    return bytes(body)


def _answer(send: Callable[[h11.Event], None], request: h11.Request, declined: _Declined) -> None:
    body = json.dumps({"type": "error", "error": {"type": "rig", "message": declined.why}}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    send(h11.Response(status_code=declined.status, headers=headers))
    if request.method != b"HEAD":
        send(h11.Data(body))
    send(h11.EndOfMessage())
