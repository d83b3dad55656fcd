"""One HTTP exchange with the model's server.

The request is written to a plain socket, and http.client reads the response. Importing an HTTP library takes 30 to
100 ms, and this way that passes while the server works. Nothing happens unasked: no proxy variable is read, and no
redirect is followed, which could carry the key to another host.
"""

import contextlib
import json
import re
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from rig.agent.model.response import NotHttp, Response
from rig.agent.model.settings import ModelSettings
from rig.core.errors import RigError
from rig.core.text import one_line

_CONNECT_SECONDS = 10


class Transient(RigError):
    """A fault that may be gone at the next try."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Server:
    def __init__(self, settings: ModelSettings) -> None:
        self._parts, self._key = urlsplit(settings.base_url), settings.api_key
        self.path = self._parts.path.rstrip("/").removesuffix("/chat/completions")
        # For messages, so without the query, which may be secret.
        self.url = f"{self._parts.scheme}://{self._parts.netloc}{self.path}"
        self.has_key, self._has_answered = bool(self._key), False

    def quote(self, text: str) -> str:
        """The server's words, fit for a message. Some servers repeat the key."""
        if key := self._key:
            # Its signs may come escaped, or encoded for a URL.
            pattern = "".join(c if c.isalnum() else rf"(?:\\{{0,8}}{re.escape(c)}|%{ord(c):02X})" for c in key)
            # A stand-in such as "x" is part of many words, and of models' names.
            text = re.sub(pattern if len(key) >= 8 else rf"(?<!\w){pattern}(?!\w)", "[key]", text)
        return one_line(text, 300)

    @contextlib.contextmanager
    def request(self, path: str, body: Any, timeout: float) -> Iterator[Response]:
        """A GET if `body` is None. The connection is closed however this ends, which tells the server to stop."""
        request = self._encoded(path, body)
        with self._connect(min(timeout, _CONNECT_SECONDS)) as connection:
            try:
                connection.settimeout(timeout)
                # A server that refuses a request may hang up before it has all of it. Its answer says why.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    connection.sendall(request)
                response = Response(connection, timeout)
                self._has_answered = True
                yield response
            except TimeoutError:
                advice = "Check the server" + ("" if body is None else ", or raise --request-timeout")
                raise RigError(f"the request to {self.url} timed out ({timeout:g} s). {advice}.") from None
            except OSError:
                raise Transient(f"{self.url} dropped the connection") from None
            except NotHttp:
                raise RigError(f"{self.url} does not speak HTTP. Check the port and scheme in RIG_BASE_URL.") from None

    def _encoded(self, path: str, body: Any) -> bytes:
        target = f"{path}?{self._parts.query}" if self._parts.query else path
        lines = [f"{'GET' if body is None else 'POST'} {target} HTTP/1.1", f"Host: {self._parts.netloc}"]
        lines += ["Accept: application/json, text/event-stream", "Accept-Encoding: identity", "User-Agent: rig"]
        if self._key:
            lines.append(f"Authorization: Bearer {self._key}")
        data = b""
        if body is not None:
            data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
            lines += ["Content-Type: application/json", f"Content-Length: {len(data)}"]
        if not all(line.isascii() and line.isprintable() for line in lines):
            raise RigError("RIG_BASE_URL or RIG_API_KEY holds a character that cannot be sent. Set it again.")
        return "\r\n".join([*lines, "", ""]).encode() + data

    def _connect(self, timeout: float) -> socket.socket:
        host, has_tls = self._parts.hostname, self._parts.scheme == "https"
        try:
            connection = socket.create_connection((host, self._parts.port or (443 if has_tls else 80)), timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if has_tls:
                import ssl

                return ssl.create_default_context().wrap_socket(connection, server_hostname=host)
        except OSError as error:
            raise self._unreachable(error) from None
        return connection

    def _unreachable(self, error: OSError) -> RigError:
        import ssl

        if isinstance(error, ssl.SSLCertVerificationError):
            return RigError(
                f"the certificate of {self.url} is not trusted ({error.verify_message}). "
                "For a private authority, set SSL_CERT_FILE to its certificate."
            )
        problem = f"cannot reach {self.url} ({error.strerror or error})"
        if self._has_answered:  # It may be restarting.
            return Transient(problem)
        if isinstance(error, ssl.SSLError):
            return RigError(f"{problem}. If it has no TLS, start RIG_BASE_URL with http://.")
        return RigError(f"{problem}. Start the server (`ollama serve`), or set RIG_BASE_URL.")


def parsed(data: bytes | bytearray) -> Any:
    """None if it is not JSON. Bytes that are not UTF-8 become lone surrogates, which no call may hold."""
    try:
        return json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError):
        return None
