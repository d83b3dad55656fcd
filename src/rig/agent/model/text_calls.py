"""Reads the tool calls that a server left in a reply's text. Whether they are meant to run is for quoting.py to say."""

import contextlib
import json
import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from rig.agent.model.dialects import Dialect, any_of, markup
from rig.agent.model.fragments import MAX_CALLS, RawCall, as_object, as_text

_SPACE = re.compile(r"\s*")
# A fence may be indented under an item of a list. It is closed by a fence alone on its line, or by the text's end.
_FENCED = r"^(?P<indent>[ \t]*)(?P<fence>```+(?=[^`\n]*$)|~~~+).*?(?:^(?P=indent)? {0,3}(?P=fence)[`~]*[ \t\r]*$|\Z)"
_INLINE = r"(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,2000}?(?<!`)(?P=ticks)(?!`)"


class WrittenCalls(Struct, frozen=True):
    """A text that ends in whole calls."""

    prose: str
    markup: str
    calls: list[RawCall]


class _NoMatch(ValueError):
    """The text does not go on as the dialect says."""


def written_calls(text: str, offered: Collection[str]) -> WrittenCalls | None:
    """None, unless all of the text from its first markup outside code to its end is whole calls."""
    if calls := _bare_calls(text, offered):
        return WrittenCalls("", text, calls)
    start = re.search(any_of(markup().call_starts), without_code(text))
    if not start:
        return None
    calls, at = [], start.start()
    while at < len(text):
        group = _first_that_fits(text, at)
        if not group or len(calls) + len(group.calls) > MAX_CALLS:
            return None
        calls, at = calls + group.calls, group.at
    return WrittenCalls(text[: start.start()], text[start.start() :], calls)


def code_spans(text: str) -> list[re.Match[str]]:
    """Markdown's fenced blocks, which have the group `fence`, and its inline code."""
    return list(re.finditer(f"{_FENCED}|{_INLINE}", text, re.DOTALL | re.MULTILINE))


def without_code(text: str) -> str:
    """Markdown's code is blanked, and all else keeps its place."""
    return re.sub(f"{_FENCED}|{_INLINE}", lambda code: "x" * len(code[0]), text, flags=re.DOTALL | re.MULTILINE)


def _bare_calls(text: str, offered: Collection[str]) -> list[RawCall]:
    """With no markup to tell them from other JSON, they count only if they name tools on offer."""
    for dialect in markup().dialects:
        if dialect.may_be_bare and text.startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                group = _CallGroup(dialect, text, 0)
                if group.at == len(text) and all(call.name in offered for call in group.calls):
                    return group.calls
    return []


def _first_that_fits(text: str, at: int) -> "_CallGroup | None":
    for dialect in markup().dialects:
        if text.startswith(tuple(dialect.starts), at):
            with contextlib.suppress(ValueError, RecursionError):
                return _CallGroup(dialect, text, at)
    return None


class _CallGroup:
    """Reads one group of calls, and leaves `at` after it. Raises ValueError unless the group is whole."""

    def __init__(self, dialect: Dialect, text: str, at: int) -> None:
        self._dialect, self._text, self.at = dialect, text, at
        self.calls: list[RawCall] = []
        is_open = bool(dialect.open and self._take(dialect.open))
        while len(self.calls) <= MAX_CALLS and (more := self._next_calls()):
            self.calls += more
        is_closed = bool(self._take(dialect.close))
        if not self.calls or len(self.calls) > MAX_CALLS or (is_open and not is_closed):
            raise _NoMatch

    def _next_calls(self) -> list[RawCall]:
        dialect = self._dialect
        if not dialect.call:
            if not self._text.startswith(("{", "["), self.at) or self._text.startswith(tuple(dialect.starts), self.at):
                return []
            value = self._json()
            self._take(";")
            return [_from_json(item) for item in (value if value and isinstance(value, list) else [value])]
        if not (head := self._take(dialect.call)):
            return []
        arguments = json.dumps(self._arguments() if dialect.argument else self._json())
        if not self._take(dialect.end) or as_object(arguments) is None:
            raise _NoMatch
        return [RawCall(head["name"], [arguments], head.groupdict().get("id") or "")]

    def _arguments(self) -> dict[str, Any]:
        """A value that is written as text stays text. The gate converts it to the type that the tool takes."""
        arguments = {}
        while found := self._take(self._dialect.argument):
            key, text = found["key"], found["text"]
            if key in arguments or (text and self._dialect.never_in_text in text):
                raise _NoMatch
            arguments[key] = json.loads(found["json"]) if text is None else text
        return arguments

    def _json(self) -> Any:
        value, end = json.JSONDecoder().raw_decode(self._text, self.at)
        self._move_to(end)
        return value

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self._text, self.at):
            self._move_to(found.end())
        return found

    def _move_to(self, end: int) -> None:
        space = _SPACE.match(self._text, end)
        self.at = space.end() if space else end


def _from_json(value: Any) -> RawCall:
    match value:
        case {"name": str(name), "arguments": given, **rest} | {"name": str(name), "parameters": given, **rest}:
            # A tool's description has a name and parameters too.
            if rest.keys() <= {"id", "type"} and as_object(arguments := as_text(given)) is not None:
                return RawCall(name, [arguments])
    raise _NoMatch
