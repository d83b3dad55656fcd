"""Puts streamed tool calls together. Servers differ in which of index, id and name they send, and how often."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from rig.agent.model.response import too_long

MAX_CALLS = 512
_MAX_DEPTH = 32


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class CallFragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class RawCall(Struct):
    name: str = ""
    arguments: list[str] = []
    id: str = ""
    index: int | None = None
    # The finished call whose name it began by repeating.
    echoes: "RawCall | None" = None
    extra_content: Any = None

    @property
    def text(self) -> str:
        return "".join(self.arguments).strip()

    def is_only_an_echo(self) -> bool:
        """Some servers end a call with its name, or with all of it again. Without an id, that may be a second call."""
        if self.echoes is None:
            return False
        return not self.text or (bool(self.id) and as_object(self.text) == as_object(self.echoes.text))


class Calls:
    def __init__(self) -> None:
        self._calls: list[RawCall] = []
        self.size = 0

    def all(self) -> list[RawCall]:
        return [call for call in self._calls if (call.name or call.text) and not call.is_only_an_echo()]

    def add(self, fragment: CallFragment) -> None:
        function = fragment.function or _Function()
        name, call_id, arguments = function.name or "", str(fragment.id or ""), as_text(function.arguments)
        near = [call for call in reversed(self._calls) if fragment.index in (None, call.index)]
        call = next((call for call in near if call_id and call.id == call_id), near[0] if near else None)
        if call is None or (name and call.name and _starts_anew(call, name, call_id, arguments)):
            is_echo = call is not None and name == call.name and call_id in ("", call.id)
            self._calls.append(call := RawCall(index=fragment.index, echoes=call if is_echo else None))
        name, call_id = "" if name == call.name else name, "" if call.id else call_id
        call.name += name
        call.id += call_id
        self.size += len(name) + len(call_id) + len(arguments)
        if call.extra_content is None and fragment.extra_content is not None:
            call.extra_content = fragment.extra_content
            self.size += len(as_text(fragment.extra_content))
        if arguments:
            call.arguments.append(arguments)
        if len(self._calls) > MAX_CALLS:
            raise too_long()


def _starts_anew(call: RawCall, name: str, call_id: str, arguments: str) -> bool:
    if call_id and call.id and call_id != call.id:
        return True
    if not call.arguments:
        return False
    if name != call.name:
        return True
    # Some servers repeat the name with every piece, so the cheap tests come first.
    is_between = call.arguments[-1].rstrip()[-1:] in ("", "}") and arguments.lstrip()[:1] in ("", "{")
    return is_between and as_object(call.text) is not None


def as_text(arguments: Any) -> str:
    try:
        return arguments or "" if isinstance(arguments, str | None) else json.dumps(arguments)
    except RecursionError:
        return "["


def as_arguments(text: str) -> dict[str, Any] | None:
    """Some models encode the object twice, so that it comes as a string of JSON."""
    if text.startswith('"'):
        try:
            text = json.loads(text)
        except ValueError:
            return None
    return as_object(text)


def as_object(text: str) -> dict[str, Any] | None:
    """Strictly: no NaN, no lone surrogate, nothing nested so deep that later code would choke. Nothing is repaired."""
    try:
        value = msgspec.json.decode(text.encode("utf-16", "surrogatepass").decode("utf-16"))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return value if isinstance(value, dict) and _is_shallow(value, _MAX_DEPTH) else None


def _is_shallow(value: Any, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(depth and _is_shallow(item, depth - 1) for item in items)
