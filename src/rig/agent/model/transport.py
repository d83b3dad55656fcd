"""HTTP exchanges with the model's server, over one connection that is kept between them.

No redirect is followed, because it could carry the key to another host.
"""

import contextlib
import json
import re
import socket
import ssl
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2

from rig.agent.model import route
from rig.agent.model.deadline import Deadline
from rig.agent.model.response import BROKE_OFF, Response
from rig.agent.model.settings import ModelSettings
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line
from rig.core.door.port_claims import claim_endpoint

_CONNECT_SECONDS = 10
# How long the end of a body may lag behind the end of its reply, before the connection is given up.
_LINGER_SECONDS = 0.1
_HEADERS = {"Accept": "application/json, text/event-stream", "Accept-Encoding": "identity", "User-Agent": "rig"}


class Transient(RigError):
    """A fault that may be gone at the next try."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class ServerBusy(Transient):
    """The server is loading, restarting or overloaded, which can take minutes."""


class Server:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self._parts = settings, urlsplit(settings.base_url)
        self.path = self._parts.path.rstrip("/").removesuffix("/chat/completions")
        # For messages, so without the query, which may be secret.
        self.url = f"{self._parts.scheme}://{self._parts.netloc}{self.path}"
        self.proxy = route.proxy_for(self._parts)
        self._has_answered = False
        self._socket: socket.socket | None = None

    def quote(self, text: str) -> str:
        """The server's words, fit for a message. Some servers repeat the key, or a header."""
        for secret in sorted(self.settings.secrets, key=len, reverse=True):
            # Its signs may come escaped, or encoded for a URL.
            pattern = "".join(c if c.isalnum() else rf"(?:\\{{0,8}}{re.escape(c)}|%{ord(c):02X})" for c in secret)
            # A stand-in such as "x" is part of many words, and of models' names.
            text = re.sub(pattern if len(secret) >= 8 else rf"(?<!\w){pattern}(?!\w)", "[key]", text)
        return one_line(text, 300)

    @contextlib.contextmanager
    def request(self, path: str, body: Any, timeout: float) -> Iterator[Response]:
        """A GET if `body` is None. If the block raises, the connection is closed, which tells the server to stop."""
        deadline = Deadline(timeout, self._hang_up)
        try:
            request = self._prepared(path, body, timeout)
            with deadline, contextlib.closing(self._send(request, deadline)) as http:
                self._has_answered = True
                response = Response(http, deadline)
                yield response
                # The connection can be used again only once the body has been read to its end.
                if not http.is_closed and http.http_version == "HTTP/1.1":
                    with contextlib.suppress(*BROKE_OFF, RigError), Deadline(_LINGER_SECONDS, self._hang_up):
                        response.read(1 << 16)
        except httpx2.InvalidURL as error:
            raise RigError(f"{self.url} is not an address ({self.quote(str(error))}). Correct RIG_BASE_URL.") from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise self._unreachable(error) from None
        except (httpx2.TransportError, OSError) as error:
            if deadline.has_passed or isinstance(error, TimeoutError | httpx2.TimeoutException):
                advice = "Check the server" + ("" if body is None else ", or raise --request-timeout")
                raise RigError(f"the request to {self.url} timed out ({timeout:g} s). {advice}.") from None
            if not self._has_answered and isinstance(error, httpx2.RemoteProtocolError) and "illegal" in str(error):
                raise self._not_http() from None
            doubt = "" if self._has_answered else ", and may not speak HTTP (check the port in RIG_BASE_URL)"
            raise Transient(f"{self.url} dropped the connection{doubt}") from None

    def close(self) -> None:
        if self._socket:
            self._client.close()

    @cached_property
    def _client(self) -> httpx2.Client:
        settings = self.settings
        # A local server is often given a short word for its key.
        claim_endpoint(settings.base_url, has_key=any(len(secret) >= 8 for secret in settings.secrets))
        client = route.open_client(self._parts, self.proxy)
        key = {"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else {}
        for name, value in (_HEADERS | settings.extra_headers | key).items():
            client.headers[name] = value
        return client

    def _prepared(self, path: str, body: Any, timeout: float) -> httpx2.Request:
        data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        return self._client.build_request(
            "GET" if body is None else "POST",
            self._parts._replace(path=path, fragment="").geturl(),
            headers={} if body is None else {"Content-Type": "application/json"},
            content=None if body is None else data,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            extensions={"trace": self._note_socket},
        )

    def _send(self, request: httpx2.Request, deadline: Deadline) -> httpx2.Response:
        kept = self._socket
        try:
            return self._client.send(request, stream=True)
        except (httpx2.RemoteProtocolError, httpx2.ReadError):
            if self._socket is not kept or deadline.has_passed:
                raise
        # The server closed the kept connection just as it was used again, which is no fault of either side.
        return self._client.send(request, stream=True)

    def _note_socket(self, event: str, facts: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = facts["return_value"].get_extra_info("socket")

    def _hang_up(self) -> None:
        """Wakes the thread that is reading. It goes below TLS, whose state only that thread may touch."""
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _not_http(self) -> RigError:
        variables = f"RIG_BASE_URL and {self.proxy.variable}" if self.proxy else "RIG_BASE_URL"
        return RigError(f"{self.url} does not speak HTTP. Check the port and scheme in {variables}.")

    def _unreachable(self, error: Exception) -> RigError:
        cause: BaseException = error
        while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        where = f"{self.url} through the proxy in {self.proxy.variable}" if self.proxy else self.url
        if isinstance(cause, ssl.SSLCertVerificationError):
            return RigError(
                f"the certificate of {where} is not trusted ({cause.verify_message}). {route.trust_advice()}"
            )
        reason = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(error)
        problem = f"cannot reach {where} ({self.quote(reason)})"
        if self._has_answered:  # It may be restarting.
            return ServerBusy(problem)
        if self.proxy:
            return RigError(f"{problem}. Check {self.proxy.variable}, or add the host to NO_PROXY.")
        if isinstance(cause, ssl.SSLError):
            return RigError(f"{problem}. If it has no TLS, start RIG_BASE_URL with http://.")
        return RigError(f"{problem}. Start the server (`ollama serve`), or set RIG_BASE_URL.")


def parsed(data: bytes | bytearray) -> Any:
    """None if it is not JSON. Bytes that are not UTF-8 become lone surrogates, which no call may hold."""
    try:
        return json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError):
        return None


def found_at(value: Any, *path: str) -> Any:
    """None if the JSON has another shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
