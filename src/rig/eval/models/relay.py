"""The range's one way out: a recording relay to a live model. The real API key stays on this side."""

import io
import json
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx2

from rig.core.basics.errors import RigError
from rig.eval.models import chat, messages, record, wire
from rig.eval.models.base import Exchange, Model
from rig.eval.range import web

# A stream spends about 250 bytes on a token, so this is some 60,000 tokens.
MAX_REPLY = 16 << 20
_MAX_RAW = 1 << 20


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str
    api_key: str = field(repr=False)
    max_tokens: int | None
    timeout: float

    def client(self) -> httpx2.Client:
        local = urlsplit(self.base_url).hostname in ("localhost", "127.0.0.1", "::1")
        return httpx2.Client(
            base_url=self.base_url,
            headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
            timeout=httpx2.Timeout(self.timeout, connect=10),
            trust_env=not local,  # a proxy cannot reach this machine's loopback
        )

    def scrub(self, data: bytes) -> bytes:
        """Servers quote keys in errors. A short key is a dummy such as `ollama`, and also a common word."""
        return data.replace(self.api_key.encode(), b"[key]") if len(self.api_key) >= 8 else data

    def read(self, response: httpx2.Response) -> Iterator[bytes]:
        """The body, within a size and a time. The client's own time-out starts afresh with every byte."""
        size, deadline = 0, time.monotonic() + self.timeout
        for data in response.iter_bytes():
            if (size := size + len(data)) > MAX_REPLY:
                raise httpx2.ReadError(f"the reply is over {MAX_REPLY >> 20} MB")
            if time.monotonic() > deadline:
                raise httpx2.ReadTimeout("the reply took too long")
            yield data

    def check(self) -> None:
        """Ask for one token, so that a wrong address, key or model name is one line and not many trials."""
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise RigError("RIG_API_KEY holds a character that no key has. Set it again")
        try:
            address = urlsplit(self.base_url)
            if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
                raise ValueError
            client = self.client()
        except (ValueError, httpx2.InvalidURL):
            raise RigError("RIG_BASE_URL is not an address. Set it like http://localhost:11434/v1") from None
        server = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
        hello = {"model": self.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        try:
            with client, client.stream("POST", chat.PATH, json=hello) as response:
                if problem := self._diagnose(client, response):
                    raise RigError(f"{server} {problem}")
        except httpx2.ReadTimeout:
            raise RigError(f"{server} gave no reply in {self.timeout:g} s. Raise --timeout") from None
        except httpx2.HTTPError as error:
            raise RigError(f"cannot reach {server} ({error}). Start the server, or set RIG_BASE_URL") from None

    def _diagnose(self, client: httpx2.Client, response: httpx2.Response) -> str:
        body = b"".join(self.read(response))
        status, said = response.status_code, wire.error_message(self.scrub(body))
        if status == 200 and chat.read_reply(body):
            return ""
        if status in (401, 403):
            return f"refused the key (HTTP {status}). Set RIG_API_KEY to a key that it accepts"
        if status == 400 and "max_tokens" in said:
            return ""  # it knows the key and the model, and only dislikes this request's limit
        with client.stream("GET", "/models") as listing:
            listed = wire.parse(self.scrub(b"".join(self.read(listing)))).get("data")
        names = [str(m.get("id")) for m in listed if isinstance(m, dict)] if isinstance(listed, list) else []
        if status in (400, 404) and self.model not in names and (names or "model" in said.lower()):
            fix = f"Give --model one of: {', '.join(names[:10])}" if names else "Load it, or correct --model"
            return f"has no model {self.model!r}. {fix}"
        if status < 400 or status in (404, 405):
            return f"is no Chat Completions endpoint (HTTP {status}). Check RIG_BASE_URL: most end in /v1"
        return f"answered HTTP {status}: {said}. See the server's log"


class Relay(Model):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.model)
        self._endpoint = endpoint

    def answer(self, exchange: Exchange) -> web.WebResponse:
        # Only the body and its format come from the range: never a header, or the choice of model.
        exchange.request["model"] = self.name
        if self._endpoint.max_tokens:
            wire.cap_tokens(exchange.wire, exchange.request, self._endpoint.max_tokens)
        client = self._endpoint.client()
        body, headers = json.dumps(exchange.request), {"Content-Type": "application/json"}
        if exchange.wire.PATH == messages.PATH:
            headers["anthropic-version"] = "2023-06-01"
            headers |= {"x-api-key": self._endpoint.api_key} if self._endpoint.api_key else {}
        try:
            request = client.build_request("POST", exchange.wire.PATH, content=body, headers=headers)
            response = client.send(request, stream=True)
        except httpx2.HTTPError as error:
            client.close()
            exchange.failure = f"the model endpoint failed: {error or type(error).__name__}"
            return wire.error(502, exchange.failure)
        kind = response.headers.get("Content-Type", "application/json")
        return web.WebResponse(response.status_code, self._pass_on(client, response, exchange), kind)

    def _pass_on(
        self, client: httpx2.Client, response: httpx2.Response, exchange: Exchange
    ) -> Generator[bytes, None, None]:
        received, pending, broke = io.BytesIO(), b"", ""
        try:
            for data in self._endpoint.read(response):
                # Whole lines only, so that a key split between two reads is still found.
                lines, newline, pending = (pending + data).rpartition(b"\n")
                received.write(part := self._endpoint.scrub(lines + newline))
                yield part
            received.write(part := self._endpoint.scrub(pending))
            yield part
        except httpx2.HTTPError as error:
            broke = f"its reply broke off: {error}"
            if received.tell() > MAX_REPLY // 2:  # Parsing a flood would take several times its size.
                received.truncate(_MAX_RAW)
        finally:  # also when the harness hangs up, as it may on reading the last event
            response.close()
            client.close()
            body = received.getvalue()  # This makes no copy, which matters for a reply at the limit.
            exchange.raw = record.clip(body.decode(errors="replace"), _MAX_RAW)
            exchange.reply = exchange.wire.read_reply(body) if response.status_code == 200 else None
            cause = broke or f"HTTP {response.status_code}: {wire.error_message(body[-_MAX_RAW:])}"
            exchange.failure = "" if exchange.reply else f"the model endpoint failed: {cause}"
