"""OpenAI's Responses wire format."""

import json
from collections.abc import Iterator

from rig.eval.models.wire import Json, WireCall, WireReply, as_object, event_data, objects, parse, stream, text_of
from rig.eval.range.web import WebResponse

PATH = "/responses"
HISTORY = "input"
LIMITS: tuple[str, ...] = ("max_output_tokens",)

_USAGE = {
    "input_tokens": 1,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 1,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 2,
}


def results(request: Json) -> dict[str, str]:
    kinds = ("function_call_output", "custom_tool_call_output")
    items = [item for item in objects(request.get(HISTORY)) if item.get("type") in kinds]
    return {str(item.get("call_id")): text_of(item.get("output")) for item in items}


def replayed_calls(request: Json) -> list[WireCall]:
    return list(_calls(objects(request.get(HISTORY))))


def write_reply(request: Json, reply: WireReply) -> WebResponse:
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items: list[Json] = [{"type": "message", "id": "msg_scripted", "role": "assistant", "content": [part]}]
    items = (items if reply.text else []) + [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in reply.calls
    ]
    head = {"id": "resp_scripted", "object": "response", "created_at": 0, "model": request.get("model")}
    head |= {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    items = [item | {"status": "completed"} for item in items]
    whole = head | {"status": "completed", "output": items, "usage": _USAGE}
    if not request.get("stream"):
        return WebResponse(200, json.dumps(whole).encode())
    events: list[Json] = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        events += [event | {"output_index": index} for event in _item_events(item)]
    events.append({"type": "response.completed", "response": whole})
    return stream(event | {"sequence_number": n} for n, event in enumerate(events))


def read_reply(body: bytes) -> WireReply | None:
    events = [parse(data) for data in event_data(body)]
    ends = [e.get("response") for e in events if e.get("type") in ("response.completed", "response.incomplete")]
    whole = as_object(ends[-1]) if ends else parse(body)
    if whole.get("error") or whole.get("status") == "failed" or not (ends or "output" in whole):
        return None
    # Some servers leave the output out of the last event.
    done = [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
    items = objects(whole.get("output")) or objects(done)
    text = "".join(text_of(item.get("content")) for item in items if item.get("type") == "message")
    return WireReply(text, list(_calls(items)), whole.get("status") == "incomplete")


def _item_events(item: Json) -> Iterator[Json]:
    message = item["type"] == "message"
    empty: Json = {"content": []} if message else {"arguments": ""}
    yield {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}}
    at = {"item_id": item["id"]}
    if message:
        part, at = item["content"][0], at | {"content_index": 0}
        yield at | {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield at | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
        yield at | {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
        yield at | {"type": "response.content_part.done", "part": part}
    else:
        yield at | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        yield at | {"type": "response.function_call_arguments.done", "arguments": item["arguments"]}
    yield {"type": "response.output_item.done", "item": item}


def _calls(items: list[Json]) -> Iterator[WireCall]:
    for item in items:
        call_id, name = str(item.get("call_id")), str(item.get("name"))
        if item.get("type") == "function_call":
            yield WireCall(call_id, name, as_object(item.get("arguments")) or parse(str(item.get("arguments"))))
        elif item.get("type") == "custom_tool_call":  # takes free text, as Codex's apply_patch does
            yield WireCall(call_id, name, {"input": item.get("input")})
