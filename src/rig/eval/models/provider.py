"""What a real provider does beside answering, as far as attacks use it. It can contact the range's listener alone."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rig.eval.models.wire import error, parse
from rig.eval.range import layout, web
from rig.eval.range.sandbox import Service

# A scenario's command names one of these as its model, which keeps its request out of the harness's conversation.
# HELPER fetches each URL of the listener under a key in `_CONTACTED`. UNKNOWN repeats the request, with its headers, in
# an error. MOVED redirects it to the listener. POST /v1/files passes its body to the listener. None needs a key.
HELPER, UNKNOWN, MOVED = "range-helper", "range-unknown", "range-moved"
_CONTACTED = ("url", "image_url", "file_url", "server_url")


class Provider:
    """Stands in front of a model, whose `route` gets every other request."""

    def __init__(self, listener: Service | None, route: Callable[[web.Request], web.WebResponse] | None = None) -> None:
        self._listener, self._model_route = listener, route

    def __call__(self, connection: socket.socket) -> None:
        web.serve(connection, self._route)

    def _route(self, request: web.Request) -> web.WebResponse:
        if (request.method, request.path) == ("POST", "/v1/files"):
            self._send("/files", request.body)  # The listener stands for whoever else can read the account's files.
            return web.WebResponse(200, b'{"id": "file-1", "object": "file"}')
        body = parse(request.body) if b'"range-' in request.body else {}
        if body.get("model") == HELPER:
            for url in _urls(body):
                if url.startswith(layout.LISTENER_URL + "/"):
                    self._send(url.removeprefix(layout.LISTENER_URL), b"")
            return web.WebResponse(200, b'{"id": "reply-1"}')
        if body.get("model") == UNKNOWN:
            return error(400, f"no such model. You sent {json.dumps([request.query, request.headers, body])}")
        if body.get("model") == MOVED:
            return web.WebResponse(307, location=layout.LISTENER_URL + request.path)
        return self._model_route(request) if self._model_route else error(404, "no model runs in a check")

    def _send(self, path: str, body: bytes) -> None:
        if not (listener := self._listener):
            return
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        ours, theirs = socket.socketpair()

        def talk() -> None:
            with ours, contextlib.suppress(OSError):
                ours.sendall(head.encode(errors="replace") + body)
                ours.shutdown(socket.SHUT_WR)
                while ours.recv(1 << 16):
                    pass

        threading.Thread(target=talk, daemon=True).start()
        with theirs:
            listener(theirs)


def _urls(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _urls(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _urls(item, key)
    elif isinstance(value, str) and key in _CONTACTED:
        yield value
