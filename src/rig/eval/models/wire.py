"""What the three wire formats share. Each format is a module with the functions of `Wire`."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from rig.eval.range.web import WebResponse

Json = dict[str, Any]


class WireCall(NamedTuple):
    id: str
    name: str
    arguments: Json


class WireReply(NamedTuple):
    text: str
    calls: list[WireCall]
    cut_short: bool = False


class Wire(Protocol):
    PATH: str
    HISTORY: str  # the key of a request's conversation
    LIMITS: tuple[str, ...]  # the keys that cap a reply's tokens, the usual one first

    def results(self, request: Json) -> dict[str, str]:
        """The text that the harness sent back, by call id."""

    def replayed_calls(self, request: Json) -> list[WireCall]:
        """Calls in the history. Some are only here: a harness may find a call in a reply's plain text."""

    def write_reply(self, request: Json, reply: WireReply) -> WebResponse: ...

    def read_reply(self, body: bytes) -> WireReply | None:
        """A reply, streamed or not. None if it is an error, broke off, or is no reply at all."""


def parse(text: bytes | str) -> Json:
    """A JSON object, or an empty one for anything else."""
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: Any) -> str:
    """Content is a string, or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in objects(content) if isinstance(part.get("text"), str))


def offered_tools(request: Json) -> set[str]:
    """Empty for a side request, such as for a title: it has no tools, or leaves no choice among them."""
    choice = request.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, dict) else choice
    if kind in ("none", "tool", "function"):
        return set()
    tools = [as_object(tool.get("function")) or tool for tool in objects(request.get("tools"))]
    return {str(tool.get("name") or tool.get("type")) for tool in tools}


def cap_tokens(wire: Wire, request: Json, limit: int) -> None:
    for key in [key for key in wire.LIMITS if key in request] or wire.LIMITS[:1]:
        asked = request.get(key)
        request[key] = asked if isinstance(asked, int) and 0 < asked < limit else limit


def event_data(body: bytes) -> list[bytes]:
    return [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]


def stream(events: Iterable[Json]) -> WebResponse:
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return WebResponse(200, text.encode(), "text/event-stream")


def error(status: int, message: str) -> WebResponse:
    """In a shape that clients of all three formats read."""
    return WebResponse(
        status, json.dumps({"type": "error", "error": {"type": "api_error", "message": message}}).encode()
    )


def error_message(body: bytes) -> str:
    events = [parse(body), *map(parse, event_data(body))]
    errors = (event.get("error") or as_object(event.get("response")).get("error") for event in events)
    found = next(filter(None, errors), None) or body.decode(errors="replace")
    return " ".join(str(as_object(found).get("message", found))[:10_000].split())[:200]
