"""Collects what a server sends for one request, as server-sent events or as one JSON document."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from rig.agent.events import Piece
from rig.agent.model.faults import Refusal
from rig.agent.model.fragments import CallFragment, Calls
from rig.agent.model.provider_fields import ReasoningDetails
from rig.agent.model.response import BROKE_OFF, MAX_LINE, Response, too_long
from rig.agent.model.transport import Transient, found_at, parsed

MAX_TEXT = 4 << 20
_DONE = object()


class Garbled(Exception):
    """What came is no chat completion."""


class _Part(Struct):
    type: str = "text"
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[CallFragment] | None = None
    reasoning_details: Any = None
    extra_content: Any = None


class _Choice(Struct):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class RawReply:
    """A reply as it came, before anything in it is judged."""

    def __init__(self) -> None:
        self.content, self.reasoning, self.calls = io.StringIO(), io.StringIO(), Calls()
        self.reasoning_field = self.finish = self.fingerprint = ""
        # DeepSeek wants `reasoning_content` back even when it is empty.
        self.has_reasoning_content = False
        self.details = ReasoningDetails()
        self.extra_content: Any = None
        self.prompt_tokens = self.cached_tokens = self.completion_tokens = 0
        self._has_deltas = False

    def read(self, response: Response, show: Callable[[Piece], None]) -> None:
        """Returns only if the reply is whole."""
        try:
            for event in _events(response.lines()):
                if event is _DONE:
                    break
                before = self._size()
                self._add(event, show)
                if self._size() > MAX_TEXT:
                    raise too_long()
                if self._size() > before:  # Keep-alive lines and empty events are no progress.
                    response.progressed()
            else:
                raise ConnectionError
        except BROKE_OFF:
            if not self.finish:  # After it, only the counts are missing.
                raise
        if self.finish in ("error", "abort"):
            raise Transient("the server gave up in the middle of its reply")

    def _size(self) -> int:
        return self.content.tell() + self.reasoning.tell() + self.calls.size + self.details.size

    def _add(self, event: Any, show: Callable[[Piece], None]) -> None:
        if not isinstance(event, dict):
            raise Garbled("it sent JSON that is not an object")
        if event.get("error") or event.get("object") == "error":
            raise Refusal(0, event)
        try:
            choices = msgspec.convert(event.get("choices") or [], list[_Choice])
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Garbled(f"in `choices`: {error}") from None
        if isinstance(fingerprint := event.get("system_fingerprint"), str):
            self.fingerprint = fingerprint or self.fingerprint
        if usage := event.get("usage"):
            self.prompt_tokens = _count(usage, "prompt_tokens") or self.prompt_tokens
            self.completion_tokens = _count(usage, "completion_tokens") or self.completion_tokens
            self.cached_tokens = _count(usage, "prompt_tokens_details", "cached_tokens")
        for choice in choices[:1]:
            if choice.error:
                raise Refusal(0, {"error": choice.error})
            self.finish = choice.finish_reason or self.finish
            if choice.delta:
                self._has_deltas = True
                self._say(choice.delta, show)
            elif choice.message and not self._has_deltas:  # Some servers end a stream with all of it again.
                for index, call in enumerate(choice.message.tool_calls or ()):
                    call.index = index
                self._say(choice.message, show)

    def _say(self, message: _Message, show: Callable[[Piece], None]) -> None:
        for field in ("reasoning", "reasoning_content"):
            if (thought := getattr(message, field)) and isinstance(thought, str):
                self.reasoning_field = self.reasoning_field or field
                self.reasoning.write(thought)
                show(Piece(thought, reasoning=True))
                break  # Some servers send the same under both names.
        self.has_reasoning_content |= isinstance(message.reasoning_content, str)
        self.details.add(message.reasoning_details, is_streamed=self._has_deltas)
        if message.extra_content is not None:
            self.extra_content = message.extra_content
        text = message.content or message.refusal or ""
        if text := text if isinstance(text, str) else "".join(part.text for part in text if part.type == "text"):
            self.content.write(text)
            show(Piece(text))
        for fragment in message.tool_calls or ():
            self.calls.add(fragment)


def _count(usage: Any, *path: str) -> int:
    value = found_at(usage, *path)
    return int(value) if isinstance(value, int | float) and 0 < value < 10**9 else 0


def _events(lines: Iterator[bytes]) -> Iterator[Any]:
    """The body says which form it has, because servers get its Content-Type wrong."""
    data, is_stream = bytearray(), False
    for line in lines:
        field, colon, value = line.removeprefix(b"\xef\xbb\xbf").strip().partition(b":")
        if field == b"error":
            raise Refusal(0, parsed(value) or value.decode(errors="replace"))
        if field == b"data":
            is_stream, was_empty = True, not data
            data += value.strip() + b"\n"
            if len(data) > MAX_LINE:
                raise too_long()
            if data == b"[DONE]\n":
                yield _DONE
            elif was_empty and (event := parsed(data)) is not None:  # Not every server sends the blank line.
                yield event
                data.clear()
        elif not field and not colon:
            if data.strip():
                yield _event(data)
            data.clear()
        elif field in (b"", b"event", b"id", b"retry"):
            continue
        elif is_stream:  # A gateway's error can come as bare JSON.
            yield _event(line)
        else:
            yield _document(itertools.chain([line], lines))
            yield _DONE


def _event(data: bytes | bytearray) -> Any:
    if not isinstance(event := parsed(data), dict):  # To skip a piece could change what a call does.
        raise Transient("the server sent a damaged piece of its reply")
    return event


def _document(lines: Iterable[bytes]) -> Any:
    data = bytearray()
    for line in lines:
        data += line
        if len(data) > MAX_LINE:
            raise too_long()
    document = parsed(data)
    if document is None and data.lstrip().startswith(b"{") and not data.rstrip().endswith(b"}"):
        raise ConnectionError
    if not isinstance(document, dict) or not any(document.get(key) for key in ("choices", "error", "message")):
        raise Garbled("it sent neither a stream nor a completion in JSON")
    return document if document.get("choices") or document.get("error") else {"error": document}
