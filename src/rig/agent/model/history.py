"""Puts a conversation into a form that chat templates and servers accept. What is stored stays as it was said.

Each message's form depends only on those before it, so a request still extends the one before.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from typing import Any

from rig.agent.model import provider_fields
from rig.agent.model.dialects import tool_name

Message = dict[str, Any]
# Later on, a complaint may only be repeating the request.
_EARLY = r"\A.{0,480}"
_STREAM = r"\bstream(ing)?\b"
_UNKNOWN = r"(?=.*(unsupported|not (permitted|allowed|supported)|unknown|unrecognized|extra_forbidden))"


class Demand(Enum):
    """What only some servers want, by the words of their complaint. Each is met from then on."""

    NO_STREAM_OPTIONS = rf"{_EARLY}(stream_options|include_usage)"
    NO_STREAM = rf"{_EARLY}({_STREAM}.{{0,30}}(not|un).?support|(not support|cannot use|unsupported).{{0,30}}{_STREAM})"
    NEWER_CAP = rf"{_EARLY}max_completion_tokens\W+instead"
    REASONING_ALWAYS = r"reasoning_content.{0,30}(is missing|must be passed)|missing\W+reasoning_content"
    NO_REASONING = rf"\A(?=.*\breasoning(_content)?\b){_UNKNOWN}"
    # A signature goes bad with another model, or if a secret was hidden under it.
    NO_PROVIDER_FIELDS = (
        rf"\A(?=.*(extra_content|reasoning_details)){_UNKNOWN}|(invalid|corrupted)\W+(thought.)?signature"
    )
    SHORT_IDS = r"\bids?\b.{0,200}length (of )?9\b"
    SINGLE_CALLS = r"only supports single tool.calls"
    NO_TEXT_WITH_CALLS = r"either content or tool_calls, but not both|both content and thinking"


PAUSE = {"role": "assistant", "content": "(Paused here to read a new message.)"}
_GO_ON = {"role": "user", "content": "[rig] Go on: send a tool call, or your answer."}
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")


def in_turns(messages: Iterable[Message]) -> list[Message]:
    """The user and the assistant take turns, and the user comes last unless a result does.

    Mistral's templates want that, and count a turn of the assistant's as over only at a message with no calls.
    So a user's message after a result gets one before it. Joined to the result, it would pass for a tool's output.
    """
    ordered: list[Message] = []
    for message in messages:
        before = ordered[-1]["role"] if ordered else ""
        if message["role"] == before == "user":
            ordered[-1] = {"role": "user", "content": f"{ordered[-1]['content']}\n\n{message['content']}"}
            continue
        if message["role"] == "user" and before == "tool":
            ordered.append(PAUSE)
        elif message["role"] == before == "assistant":
            ordered.append(_GO_ON)
        ordered.append(message)
    if ordered[-1]["role"] == "assistant":  # rig was stopped before it could tell the model what was wrong.
        ordered.append(_GO_ON)
    return ordered


def for_server(messages: list[Message], offered: Collection[str], demands: Collection[Demand]) -> list[Message]:
    sent = []
    # DeepSeek and Kimi, once they reason, want the field on every later message of theirs.
    needs_reasoning = Demand.REASONING_ALWAYS in demands
    for message in messages:
        if message["role"] == "assistant":
            message = _cleaned(message, offered)
            needs_reasoning = needs_reasoning or "reasoning_content" in message
            if needs_reasoning:
                message.setdefault("reasoning_content", "")
        sent.append(message)
    if Demand.SINGLE_CALLS in demands:
        sent = list(_one_call_at_a_time(sent))
    if Demand.NO_REASONING in demands:
        sent = [provider_fields.without(message, _REASONING) for message in sent]
    if Demand.NO_PROVIDER_FIELDS in demands:
        sent = [provider_fields.without(message) for message in sent]
    if Demand.NO_TEXT_WITH_CALLS in demands:
        sent = [message | {"content": ""} if "tool_calls" in message else message for message in sent]
    if Demand.SHORT_IDS in demands:
        sent = [_with_short_ids(message) for message in sent]
    return sent


def _cleaned(message: Message, offered: Collection[str]) -> Message:
    """A copy without the leaked markup that would fail every later request. An older rig stored such names."""
    copy = dict(message)
    for field in ("content", "reasoning", "reasoning_content"):
        if copy.get(field):  # gpt-oss's template refuses a message that holds a channel's header.
            copy[field] = re.sub(r"<\|channel\|>(analysis|final)<\|message\|>", r"<\1>", copy[field])
    if "tool_calls" in copy:
        copy["tool_calls"] = [
            call | {"function": call["function"] | {"name": tool_name(call["function"]["name"], offered)}}
            for call in copy["tool_calls"]
        ]
    return copy


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Results come in the order of their calls, so each further call goes just before the next result."""
    waiting: list[Message] = []
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = [message | {"tool_calls": calls[:1]}]
            waiting += [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls[1:]]
            continue
        if waiting:
            yield waiting.pop(0)
        yield message


def _with_short_ids(message: Message) -> Message:
    if "tool_call_id" in message:
        return message | {"tool_call_id": _short(message["tool_call_id"])}
    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": _short(call["id"])} for call in message["tool_calls"]]}
    return message


def _short(call_id: str) -> str:
    """Nine letters and digits, which is all that Mistral takes."""
    return call_id if re.fullmatch(r"[A-Za-z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]
