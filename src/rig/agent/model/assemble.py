"""Judges what a server sent: which calls can run, and whether a reply without any is an answer."""

import json
from collections.abc import Iterator
from typing import Any

from rig.agent.model import history, quoting
from rig.agent.model.dialects import tool_name
from rig.agent.model.fragments import RawCall, as_arguments
from rig.agent.model.provider_fields import storable
from rig.agent.model.reply import Reply
from rig.agent.model.stream import RawReply
from rig.agent.model.text_calls import written_calls
from rig.agent.model.thinking import encodable, split_thinking

_BROKEN = "the arguments were cut off, or are not one valid JSON object. Nothing ran. Send the call again."
_CUT_CALL = "your reply reached its limit of length during this call, so it did not run. Work in smaller pieces."
_CUT = "Your reply was cut off before its end. Think less, and send a call or a shorter answer."
_EMPTY = "Your reply was empty. Send a tool call, or your answer."
_STRANDED = "Your reply had only reasoning, and a call in there does not run. Send a tool call, or your answer."
_NOT_A_CALL = (
    "Your reply has text that looks like a tool call, and nothing ran. To make the call, send it as a well-formed "
    "tool call with no other text. A code block only quotes a call, and never runs it."
)
_SHOWN_CALL = (
    "A call in a code block does not run, and nobody will run it for you. To make it, send it as a tool call with no "
    "other text. If your answer was complete, give it again."
)
_UNFINISHED = "Your reply broke off, and no call came with it. Send the call, or a complete answer."


def assemble(
    received: RawReply, offered: quoting.Offered, sent: list[history.Message], spare_ids: Iterator[str]
) -> Reply:
    thought, text = split_thinking(received.content.getvalue(), offered)
    is_cut = received.finish in ("length", "max_tokens", "content_filter")
    calls = received.calls.all()
    # A text that was cut may have been about to say that its calls are only a thought, or a quotation.
    written = None if calls or is_cut else written_calls(text, offered)
    if written and quoting.is_meant(written, offered, sent):
        text, calls = written.prose.rstrip(), written.calls
    reply = Reply(
        message=_message(received, text),
        reasoning=encodable(received.reasoning.getvalue() + thought),
        prompt_tokens=received.prompt_tokens,
        completion_tokens=received.completion_tokens,
    )
    if calls:
        _add_calls(reply, calls, offered, spare_ids, is_cut)
    elif is_cut:
        reply.problem = _CUT
    elif not text or text == history.PAUSE["content"]:  # A model may copy what it finds in its own turns.
        reply.problem = _STRANDED if reply.reasoning else _EMPTY
    elif written or quoting.tries_for_a_call(text, offered):
        reply.problem = _NOT_A_CALL
    elif quoting.leaves_a_call_to_the_reader(text, offered) and not _was_just_told(sent, _SHOWN_CALL):
        reply.problem = _SHOWN_CALL
    elif text.rstrip().endswith(":") and not _was_just_told(sent, _NOT_A_CALL, _SHOWN_CALL, _UNFINISHED):
        # Ollama drops a call that it cannot parse, and passes on the words before it.
        reply.problem = _UNFINISHED
    return reply


def _was_just_told(sent: list[history.Message], *problems: str) -> bool:
    """A doubtful reply may be a true answer, so a model that has heard the doubt and stands by it is believed."""
    last = sent[-1]["content"] if sent and sent[-1]["role"] == "user" else ""
    return any(problem in last for problem in problems)


def _message(received: RawReply, text: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": encodable(text)}
    if reasoning := encodable(received.reasoning.getvalue()):
        message[received.reasoning_field] = reasoning
    elif received.has_reasoning_content:
        message["reasoning_content"] = ""
    return message | storable(reasoning_details=received.details.blocks, extra_content=received.extra_content)


def _add_calls(
    reply: Reply, calls: list[RawCall], offered: quoting.Offered, spare_ids: Iterator[str], is_cut: bool
) -> None:
    given, used = {call.id for call in calls}, {""}
    for call in calls:
        call_id = call.id
        if call_id in used or not call_id.isprintable() or len(call_id) > 4096:
            call_id = next(spare for spare in spare_ids if spare not in given)
        used.add(call_id)
        arguments = as_arguments(call.text or "{}")
        if is_cut and call is calls[-1]:  # A server may close the JSON of a cut call, which then looks whole.
            reply.faults[call_id] = _CUT_CALL
        elif arguments is None:
            reply.faults[call_id] = _BROKEN
        # Broken arguments in the history would make some servers fail on every later request.
        replayed = json.dumps({} if call_id in reply.faults else arguments, ensure_ascii=False)
        function = {"name": tool_name(call.name, offered), "arguments": replayed}
        made = {"id": call_id, "type": "function", "function": function}
        reply.message.setdefault("tool_calls", []).append(made | storable(extra_content=call.extra_content))
