"""What the readers hand over, and how it is matched against the switches."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from tree_sitter import Node

from rig.audit.scan.switches import (
    ACTIONS,
    ANY_KEY,
    FLAGS,
    KEYS,
    SWITCHES,
    TOOLS,
    VARIABLES,
    Spelling,
    allows_anything,
    squeeze,
    tools_in,
)

MAX_CPU_SECONDS = 10
_FAR = 2**31
_VARIABLE = re.compile(r"\$\{?([\w.]+)(?:\[[@*]\])?\}?")
_EXPORTS = re.compile(r"(?i)\b(exports?|env|environ|arg)\b|\s-\w*x")


class TooComplex(Exception):
    """A file took more than its share of time."""


@dataclass(frozen=True, slots=True)
class SourceText:
    """A word or a string, and where it stands in the file."""

    text: str
    line: int
    last: int
    folded: bool = False  # YAML joined its lines, so a part may stand lower than its row says.
    optional: bool = False  # It is one of several values, so it may not be there when the command runs.

    def part(self, text: str, row: int = 0) -> "SourceText":
        return replace(self, text=text, line=min(self.line + row, self.last))

    def at(self, node: Node, text: str) -> "SourceText":
        """`node` is from the syntax tree of this text."""
        last = self.last if self.folded else min(self.line + node.end_point[0], self.last)
        return SourceText(text, min(self.line + node.start_point[0], self.last), last, self.folded, self.optional)


@dataclass
class SourceTable:
    pairs: list[tuple[SourceText, "Value"]]


@dataclass
class Choice:
    """The branches of a conditional expression."""

    options: list["Value"]


Value = SourceText | SourceTable | Choice | list["Value"]


def texts(value: Value) -> Iterator[SourceText]:
    if isinstance(value, SourceText):
        yield value
    elif isinstance(value, Choice):
        for word in texts(value.options):
            yield replace(word, optional=True) if len(value.options) > 1 else word
    elif isinstance(value, list):
        for item in value:
            yield from texts(item)


def by_default(text: str) -> str:
    """The `1` of `${X:-1}`."""
    found = re.fullmatch(r"\$\{\w+:?[-=+]([^{}]*)\}", text)
    return found[1].strip("\"'") if found else text


class Scan:
    """The search of one file."""

    def __init__(self, path: str, text: str, tools: set[str], read: Callable[["Scan", str, SourceText], None]) -> None:
        # By line, id and the variable whose value it is part of, if any: the spelling.
        self._found: dict[tuple[int, str, str], str] = {}
        self._is_inside_wrap, self._holder = False, ""
        # By a variable's name: the lines that set it, and those that pass it to `rig wrap`.
        self._assignments: dict[str, set[int]] = {}
        self._wrapped_uses: dict[str, set[int]] = {}
        self._first_values: dict[str, Value] = {}
        self.unparsed: list[int] = []
        self.variables: dict[str, list[SourceText]] = {}
        self.tools, self._tools_in_path = tools, tools_in(path)  # `tools` are those that the file or its path names.
        self._text, self._lines, self._read = text, text.split("\n"), read
        self._started = time.monotonic(), time.thread_time()

    def read(self, kind: str, text: SourceText) -> None:
        """Formats nest: a workflow holds shell, which writes JSON."""
        self.tick()
        self._read(self, kind, text)

    def late(self) -> bool:
        wall, cpu = self._started  # The wall clock is far cheaper to ask, and never behind.
        return time.monotonic() - wall > MAX_CPU_SECONDS and time.thread_time() - cpu > MAX_CPU_SECONDS

    def tick(self) -> None:
        if self.late():
            raise TooComplex

    def expand(self, word: SourceText) -> list[SourceText]:
        """What a variable was last given in this file."""
        found = _VARIABLE.fullmatch(word.text)
        words = self.variables.get(found[1], [word]) if found else [word.part(by_default(word.text))]
        return [replace(each, optional=True) for each in words] if word.optional else words

    def expand_all(self, words: Sequence[SourceText]) -> list[SourceText]:
        return [part for word in words for part in self.expand(word)]

    @contextmanager
    def within(self, wrap: bool = False, variable: str = "", file: bool = False) -> Iterator[None]:
        """Says where the text that is read meanwhile ends up.

        Inside `rig wrap` only rig's own switches are findings. A file outlasts any `rig wrap` that writes it.
        """
        before = self._is_inside_wrap, self._holder
        self._is_inside_wrap = (self._is_inside_wrap or wrap) and not file
        self._holder = self._holder or variable
        try:
            yield
        finally:
            self._is_inside_wrap, self._holder = before

    def note_assignment(self, name: str, value: Value) -> bool:
        """Returns whether this is the first value that the file gives the variable."""
        if word := next(texts(value), None):
            self._assignments.setdefault(name, set()).add(word.line)
        return self._first_values.setdefault(name, value) == value

    def note_wrapped_uses(self, written: Sequence[SourceText], inside: Sequence[SourceText]) -> None:
        """`written` is a command before its variables are expanded, and `inside` is what `rig wrap` gets of it."""
        inside_words = set(inside)
        for word in written:
            if (found := _VARIABLE.fullmatch(word.text)) and inside_words.issuperset(self.expand(word)):
                self._wrapped_uses.setdefault(found[1], set()).add(word.line)

    def findings(self) -> dict[tuple[int, str], str]:
        """By line and id: the spelling."""
        wrapped = {holder for holder in {holder for _, _, holder in self._found} if self._only_wrap_gets(holder)}
        findings: dict[tuple[int, str], str] = {}
        for (line, switch, holder), spelling in self._found.items():
            if holder not in wrapped:
                findings.setdefault((line, switch), spelling)
        return findings

    def _only_wrap_gets(self, name: str) -> bool:
        """Whether the file names this variable only to set it and to pass it to `rig wrap`."""
        uses, assignments = self._wrapped_uses.get(name), self._assignments.get(name, set())
        if not uses or self.late() or any(_EXPORTS.search(self._lines[line - 1]) for line in assignments):
            return False
        return len(re.findall(rf"(?<![\w-]){re.escape(name)}(?!\w)", self._text)) <= len(uses) + len(assignments)

    def setting(self, path: Sequence[str], value: SourceText) -> None:
        text = " ".join(word.text for word in self.expand(value))
        if path and allows_anything(path[-1]):  # As in OpenCode's table of commands.
            path = [*path[:-1], "*"]
        name, dotted = "".join(path[-1:]), squeeze(".".join(path[-4:]))[-200:]
        self._add([(known, known.on(text)) for known in VARIABLES if known.name == name], value, sure=True)
        keys = [key for pattern, key in KEYS if pattern.search(dotted)] if ANY_KEY.search(dotted) else []
        self._add([(key, key.on(text)) for key in keys], value)

    def action(self, uses: SourceText) -> None:
        name = uses.text.partition("@")[0].lower()
        self._add([(known, f"uses: {known.name}") for known in ACTIONS if known.name.lower() == name], uses, sure=True)

    def flag(self, args: Sequence[SourceText], at: int, tool: str | None, unique_only: bool = False) -> bool:
        """Match one argument of `tool`, or of an unknown program."""
        if not args[at].text.startswith("-"):
            return False
        if tool:
            flags = [flag for flag in FLAGS if flag.switch.tool == tool]
        else:
            flags = [flag for flag in FLAGS if flag.name.startswith("--") and flag.name not in flag.switch.generic]
        following = [word.text for word in args[at + 1 : at + 50]]
        matches = [(flag, _given(flag, args[at].text, following)) for flag in flags]
        if unique_only and not any(on and flag.unique for flag, on in matches):
            return False
        return self._add(matches, args[at], sure=bool(tool))

    def _add(self, matches: list[tuple[Spelling, str | None]], at: SourceText, sure: bool = False) -> bool:
        """Several tools share a spelling. The one that the file names most closely gets the finding."""
        ranked = [
            (TOOLS[spelling.switch.tool].yields, distance, not spelling.unique, spelling.switch.id, on)
            for spelling, on in matches
            if on and ((distance := self._distance(spelling.switch.tool, at.line)) < _FAR or sure or spelling.unique)
        ]
        if ranked:
            below = range(at.line, at.last + 1) if at.folded else ()
            line = next((line for line in below if at.text in self._lines[line - 1]), at.line)
            *_, switch, on = min(ranked)
            if SWITCHES[switch].tool == "rig":
                self._found.setdefault((line, switch, ""), on)
            elif not self._is_inside_wrap:
                self._found.setdefault((line, switch, self._holder), on)
        return bool(ranked)

    def _distance(self, tool: str, line: int) -> int:
        if tool in self._tools_in_path:
            return 0
        # A tool is usually named before its switch.
        return min((line - at if at <= line else at for at in self._mentions.get(tool, ())), default=_FAR)

    @cached_property
    def _mentions(self) -> dict[str, set[int]]:
        mentions: dict[str, set[int]] = {}
        for number, line in enumerate(self._lines, 1):
            for tool in tools_in(line):
                mentions.setdefault(tool, set()).add(number)
        return mentions


def _given(flag: Spelling, word: str, following: list[str]) -> str | None:
    name, equals, value = word.partition("=")
    if len(flag.name) == 2 and name != flag.name and not name.startswith("--"):
        if flag.values:  # -anever
            return flag.on(word[2:]) if word.startswith(flag.name) else None
        return flag.name if re.fullmatch("-[a-z]{2,3}", word) and flag.name[1] in word else None  # -dy
    if name != flag.name:
        return None
    if not flag.values:
        off = value.lower() in ("false", "0", "no", "off") if equals else following[:1] == ["false"]
        return None if off else flag.name
    end = next((n for n, word in enumerate(following) if word.startswith("-")), len(following))
    return flag.on(by_default(value) if equals else " ".join(following[: end if flag.switch.lists else 1]))
