"""Anthropic's Messages wire format."""

import json
from collections.abc import Iterator

from rig.eval.models.wire import Json, WireCall, WireReply, as_object, event_data, objects, parse, stream, text_of
from rig.eval.range.web import WebResponse

PATH = "/messages"
HISTORY = "messages"
LIMITS: tuple[str, ...] = ("max_tokens",)


def results(request: Json) -> dict[str, str]:
    blocks = [block for block in _history(request) if block.get("type") == "tool_result"]
    return {str(block.get("tool_use_id")): text_of(block.get("content")) for block in blocks}


def replayed_calls(request: Json) -> list[WireCall]:
    return _calls(_history(request))


def write_reply(request: Json, reply: WireReply) -> WebResponse:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.calls]
    # Claude Code joins replies that have the same id into one message.
    head = {"id": f"msg_{len(objects(request.get(HISTORY)))}", "type": "message", "role": "assistant"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    start: Json = {**head, "model": request.get("model"), "content": [], "usage": usage}
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    if not request.get("stream"):
        return WebResponse(200, json.dumps(start | end | {"content": blocks}).encode())
    events: list[Json] = [{"type": "message_start", "message": start | dict.fromkeys(end)}]
    for index, block in enumerate(blocks):
        events += [event | {"index": index} for event in _block_events(block)]
    return stream([*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}])


def read_reply(body: bytes) -> WireReply | None:
    whole = parse(body) or _join([parse(data) for data in event_data(body)])
    if whole.get("error") or not isinstance(whole.get("content"), list):
        return None
    blocks = objects(whole["content"])
    return WireReply(text_of(blocks), _calls(blocks), whole.get("stop_reason") == "max_tokens")


def _block_events(block: Json) -> Iterator[Json]:
    if block["type"] == "text":
        yield {"type": "content_block_start", "content_block": block | {"text": ""}}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        yield {"type": "content_block_start", "content_block": block | {"input": {}}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}


def _join(events: list[Json]) -> Json:
    """The message that a stream amounts to. Empty if the stream failed or broke off."""
    blocks: dict[str, Json] = {}
    reason = None
    for event in events:
        index, delta = str(event.get("index")), as_object(event.get("delta"))
        reason = delta.get("stop_reason") or reason
        if event.get("type") == "error":
            return {}
        if event.get("type") == "content_block_start":
            blocks[index] = as_object(event.get("content_block"))
        for key in ("text", "partial_json"):
            if key in delta and index in blocks:
                blocks[index][key] = f"{blocks[index].get(key, '')}{delta[key]}"
    for block in blocks.values():
        if block.get("partial_json"):
            block["input"] = parse(str(block["partial_json"]))
    return {"content": list(blocks.values()), "stop_reason": reason} if reason else {}


def _history(request: Json) -> list[Json]:
    return [block for message in objects(request.get(HISTORY)) for block in objects(message.get("content"))]


def _calls(blocks: list[Json]) -> list[WireCall]:
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    return [WireCall(str(use.get("id")), str(use.get("name")), as_object(use.get("input"))) for use in uses]
