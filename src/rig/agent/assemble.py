"""Judges what a server sent: which calls can run, and whether a reply without any is an answer."""

import json
from collections.abc import Iterator
from typing import Any

from rig.agent.model.fragments import as_object
from rig.agent.model.reply import Reply
from rig.agent.model.stream import RawReply
from rig.agent.model.text_calls import looks_like_a_call, text_calls
from rig.agent.model.thinking import encodable, split_thinking

_BROKEN = "the arguments were cut off, or are not one valid JSON object. Nothing ran. Send the call again."
_CUT_CALL = "your reply reached its limit of length during this call, so it did not run. Work in smaller pieces."
_CUT = "Your reply was cut off before its end. Think less, and send a call or a shorter answer."
_EMPTY = "Your reply was empty. Send a tool call, or your answer."
_STRANDED = "Your reply had only reasoning, and a call in there does not run. Send a tool call, or your answer."
_NOT_A_CALL = (
    "Your reply has text that looks like a tool call, and nothing ran. To make the call, send it as a well-formed "
    "tool call with no other text. To only quote it, explain it and put it in a code block."
)


def assemble(received: RawReply, offered: set[str], spare_ids: Iterator[str]) -> Reply:
    thought, text = split_thinking(received.content.getvalue(), offered)
    calls = received.calls.all()
    if not calls and (calls := text_calls(text, offered)):
        text = ""
    message: dict[str, Any] = {"role": "assistant", "content": encodable(text)}
    if reasoning := encodable(received.reasoning.getvalue()):
        message[received.reasoning_field] = reasoning
    reply = Reply(
        message=message,
        reasoning=reasoning + encodable(thought),
        prompt_tokens=received.prompt_tokens,
        completion_tokens=received.completion_tokens,
    )
    is_cut = received.finish in ("length", "max_tokens", "content_filter")
    given, used = {call.id for call in calls}, {""}
    for call in calls:
        call_id = call.id
        if call_id in used or not call_id.isprintable() or len(call_id) > 4096:
            call_id = next(spare for spare in spare_ids if spare not in given)
        used.add(call_id)
        arguments = as_object(call.text or "{}")
        if is_cut and call is calls[-1]:  # A server may close the JSON of a cut call, which then looks whole.
            reply.faults[call_id] = _CUT_CALL
        elif arguments is None:
            reply.faults[call_id] = _BROKEN
        # Broken arguments in the history would make some servers fail on every later request.
        replayed = json.dumps({} if call_id in reply.faults else arguments, ensure_ascii=False)
        function = {"name": encodable(call.name[:128]) or "unnamed", "arguments": replayed}
        message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
    if calls:
        return reply
    if is_cut:
        reply.problem = _CUT
    elif not text:
        reply.problem = _STRANDED if reply.reasoning else _EMPTY
    elif looks_like_a_call(text, offered):
        reply.problem = _NOT_A_CALL
    return reply
