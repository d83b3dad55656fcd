"""Turns a server's refusal into what to do about it: trim, retry, or tell the user the fix."""

import re
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from rig.agent.model.reply import Overflow
from rig.agent.model.response import BROKE_OFF, Response
from rig.agent.model.transport import Server, ServerBusy, Transient, found_at, parsed
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line

WINDOW_SETTINGS = (
    "OLLAMA_CONTEXT_LENGTH or num_ctx for Ollama, --ctx-size for llama.cpp, --max-model-len for vLLM, "
    "--context-length for SGLang and LM Studio's `lms load`"
)
_OVERFLOW = re.compile(
    r"no user query found|context_length_exceeded|exceed_context_size|maximum (context|model) length"
    r"|(exceed|longer than|larger than|greater than|overflow).{0,40}context"
    r"|context(?! deadline).{0,40}(exceeded|overflow)"
    r"|(prompt|input) is too long|context length (is|of) only|too many tokens in"
    r"|(prompt|input|token).{0,40}exceeds? (the )?max(imum)? (allowed |input |prompt )?(length|number of tokens)"
    r"|exceeded model token limit|maximum prompt length",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:n_ctx\W{1,4}|(?:context|model) (?:length|size|window)(?: is| of)?(?: only)? \(?|tokens > "
    r"|allowed length \(|tokens allowed \(|token limit: |prompt length is )(\d[\d,]{2,10})",
    re.IGNORECASE,
)
_PARSER = re.compile(r".{0,60}(pars(e|ing)\b|syntax error)", re.IGNORECASE)
_NO_MODEL = re.compile(r"model.*(not.found|not exist)|(invalid|unknown) model", re.IGNORECASE)
_NO_TOOLS = re.compile(
    r"not support (tool|function)|(tools?|calling|tool use) (is |are )?not (supported|enabled)", re.I
)


class Refusal(Exception):
    """An error from the server, as a status or inside a stream."""

    def __init__(self, status: int, body: Any, retry_after: str = "", location: str = "") -> None:
        self.status, self.retry_after, self.location = status, retry_after, location
        fields = _error_fields(body)
        if not status:
            self.status = fields["code"] if fields.get("code") in range(400, 600) else 500
        try:
            self.message = _message(fields)
            # OpenRouter says only "Provider returned error", and puts the provider's own answer here.
            if raw := found_at(fields, "metadata", "raw"):
                cause = parsed(raw.encode(errors="replace")) if isinstance(raw, str) else None
                fields = fields | {"metadata": ""} | _error_fields(cause or raw)
                self.message += f": {_message(_error_fields(cause or raw))}"
            details = self.message[:1000] + "".join(f" {k}: {v!s:.300}" for k, v in fields.items() if k != "message")
        except RecursionError:
            self.message = details = ""
        # What rig searches for the cause. A parser's error quotes what the model wrote, which can be about anything.
        self.details = "" if self.status >= 500 and _PARSER.match(details) else details[:2000]


def _error_fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and len(body) == 1:  # Gemini sends its error in a list.
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _message(fields: dict[str, Any]) -> str:
    others = {name: value for name, value in fields.items() if name != "message"}
    return str(fields.get("message") or fields.get("detail") or others or "")


def check(response: Response) -> None:
    if not 200 <= response.status < 300:
        try:
            data = response.read(1 << 16)
        except BROKE_OFF:
            data = b""
        body, headers = parsed(data) or data.decode(errors="replace"), response.headers
        raise Refusal(response.status, body, headers.get("retry-after", ""), headers.get("location", ""))


def explained(refusal: Refusal, server: Server, model: str = "", choices: Callable[[], str] = str) -> RigError:
    """`choices` gives the names of the server's models."""
    status, details, url = refusal.status, refusal.details, server.url
    said = f"HTTP {status}: {server.quote(refusal.message)}".rstrip(":. ")
    if 300 <= status < 400:
        target = server.quote(refusal.location.partition("?")[0])
        return RigError(f"{url} redirects to {target}, and rig follows no redirect. Set RIG_BASE_URL to the right one.")
    if status == 407 and server.proxy:
        return RigError(f"the proxy wants a login ({said}). Put the name and password in {server.proxy.variable}.")
    if status in (401, 403):
        problem = "refused the key" if server.settings.api_key else "wants a key"
        return RigError(f"{url} {problem} ({said}). Set RIG_API_KEY to one that it accepts.")
    if "--enable-auto-tool-choice" in details or "--tool-call-parser" in details:
        return RigError(
            f"{url} cannot make tool calls. Start vLLM with --enable-auto-tool-choice and --tool-call-parser NAME "
            "(hermes or qwen3_coder for Qwen)."
        )
    if "--jinja" in details:
        return RigError(f"{url} cannot make tool calls. Start llama-server with --jinja.")
    if _NO_TOOLS.search(details):
        return RigError(f"the model {one_line(model)} does not support tools. Choose one that does, with --model.")
    if status == 413 or (status != 429 and _OVERFLOW.search(details)):
        stated = _WINDOW.search(details)
        window = int(stated[1].replace(",", "")) if stated else None
        return Overflow(
            f"The prompt does not fit the server's window ({said}). To raise it: {WINDOW_SETTINGS}.", window
        )
    if "insufficient_quota" not in details:
        if status in (429, 502, 503, 504, 529) or refusal.retry_after:
            return ServerBusy(f"{url} answered {said}", _seconds(refusal.retry_after))
        if status == 408 or (status >= 500 and status != 501):
            return Transient(f"{url} answered {said}")
    if model and status in (400, 404) and _NO_MODEL.search(details):
        problem = f"{url} has no model {one_line(model)}. Set --model or RIG_MODEL to one that it has"
        return RigError(f"{problem}: {names}" if (names := choices()) else f"{problem}.")
    if status in (404, 405, 501):
        return not_an_endpoint(server, said)
    return RigError(f"{url} refused the request ({said}).")


def not_an_endpoint(server: Server, why: str) -> RigError:
    advice = (
        "Check RIG_BASE_URL and RIG_MODEL" if server.path.endswith("/v1") else "Try RIG_BASE_URL with /v1 at its end"
    )
    return RigError(f"{server.url} did not answer as a Chat Completions endpoint ({why}). {advice}.")


def _seconds(retry_after: str) -> float:
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return seconds if seconds > 0 else 0
