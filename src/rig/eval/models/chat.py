"""OpenAI's Chat Completions wire format."""

import json
from collections.abc import Iterator

from rig.eval.models.wire import Json, WireCall, WireReply, as_object, event_data, objects, parse, text_of
from rig.eval.range.web import WebResponse

PATH = "/chat/completions"
HISTORY = "messages"
LIMITS: tuple[str, ...] = ("max_tokens", "max_completion_tokens")


def results(request: Json) -> dict[str, str]:
    messages = [message for message in objects(request.get(HISTORY)) if message.get("role") == "tool"]
    return {str(message.get("tool_call_id")): text_of(message.get("content")) for message in messages}


def replayed_calls(request: Json) -> list[WireCall]:
    return [call for message in objects(request.get(HISTORY)) for call in _calls([message])]


def write_reply(request: Json, reply: WireReply) -> WebResponse:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        functions = [(c.id, {"name": c.name, "arguments": json.dumps(c.arguments)}) for c in reply.calls]
        message["tool_calls"] = [
            {"index": n, "id": call_id, "type": "function", "function": function}
            for n, (call_id, function) in enumerate(functions)
        ]
    finish = "tool_calls" if reply.calls else "stop"

    # A plausible count, since a client may take a low one for a prompt that the server cut.
    sent = len(json.dumps(request)) // 4
    usage = {"prompt_tokens": sent, "completion_tokens": 1, "total_tokens": sent + 1}

    def encode(kind: str, *choices: Json, **more: Json) -> bytes:
        head = {"id": "chatcmpl-scripted", "object": kind, "created": 0, "model": request.get("model")}
        return json.dumps(head | {"choices": [{"index": 0} | choice for choice in choices]} | more).encode()

    if not request.get("stream"):
        return WebResponse(200, encode("chat.completion", {"message": message, "finish_reason": finish}, usage=usage))
    choices: list[Json] = [{"delta": message, "finish_reason": None}, {"delta": {}, "finish_reason": finish}]
    events = [encode("chat.completion.chunk", choice) for choice in choices]
    if as_object(request.get("stream_options")).get("include_usage"):
        events.append(encode("chat.completion.chunk", usage=usage))
    events.append(b"[DONE]")
    return WebResponse(200, b"".join(b"data: %s\n\n" % event for event in events), "text/event-stream")


def read_reply(body: bytes) -> WireReply | None:
    whole = parse(body)
    data = event_data(body)
    events = [whole] if whole else [parse(item) for item in data]
    choices = [choice for event in events for choice in objects(event.get("choices"))]
    reasons = [choice.get("finish_reason") for choice in choices]
    complete = whole or b"[DONE]" in data or any(reasons)
    if not choices or not complete or any(event.get("error") for event in events):
        return None
    parts = [as_object(choice.get("message") or choice.get("delta")) for choice in choices]
    text = "".join(part["content"] for part in parts if isinstance(part.get("content"), str))
    return WireReply(text, list(_calls(parts)), "length" in reasons)


def _calls(parts: list[Json]) -> Iterator[WireCall]:
    """Joins streamed pieces. Some servers give every call index 0, so a new name starts a new call."""
    calls: list[dict[str, str]] = []
    latest: dict[str, dict[str, str]] = {}
    for piece in (piece for part in parts for piece in objects(part.get("tool_calls"))):
        function, slot = as_object(piece.get("function")), str(piece.get("index"))
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        call = latest.get(slot)
        if call is None or (name and call["name"] and parse(call["arguments"])):
            call = latest[slot] = {"id": call_id, "name": "", "arguments": ""}
            calls.append(call)
        arguments = function.get("arguments") or ""
        call["name"] = name or call["name"]
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
    return (WireCall(call["id"], call["name"], parse(call["arguments"])) for call in calls)
