"""The search of one file: its variables, and the words that match a switch."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import takewhile

from msgspec.structs import replace

from rig.audit.scan import switches
from rig.audit.scan.switches import TOOLS, Spelling, allows_anything, squeeze, tools_in
from rig.audit.scan.words import Value, Word, words_in

MAX_CPU_SECONDS = 10
_FAR = 2**31
VARIABLE = re.compile(r"\$\{?([\w.]+)(?:\[[@*]\])?\}?")
_EXPORTS = re.compile(r"(?i)\b(exports?|env|environ|arg)\b|\s-\w*x")


class TooComplex(Exception):
    """A file took more than its share of time."""


class Scan:
    def __init__(self, path: str, text: str, tools: set[str], read: Callable[["Scan", str, Word, str], None]) -> None:
        self.tools, self._tools_in_path = tools, tools_in(path)  # `tools` are those that the file or its path names.
        self._text, self._lines, self._read = text, text.split("\n"), read
        self._started = time.monotonic(), time.thread_time()
        self._found: dict[tuple[int, str, str], str] = {}  # By line, id and holder: the spelling.
        self.unparsed: list[int] = []
        # By a variable's name: the words that it stands for, all that it is given, and the lines that wrap it.
        self.variables: dict[str, list[Word]] = {}
        self.assignments = defaultdict[str, list[Value]](list)
        self.wrapped_uses = defaultdict[str, set[int]](set)

    def read(self, kind: str, text: Word, key: str = "") -> None:
        """Formats nest: a workflow holds shell, which writes JSON. `key` is the one that held the text."""
        self.tick()
        self._read(self, kind, text, key)

    def read_piece(self, kind: str, text: Word) -> None:
        """Part of a file, which need not parse by itself."""
        known = len(self.unparsed)
        self.read(kind, text)
        del self.unparsed[known:]

    def late(self) -> bool:
        wall, cpu = self._started  # The wall clock is far cheaper to ask, and never behind.
        return time.monotonic() - wall > MAX_CPU_SECONDS and time.thread_time() - cpu > MAX_CPU_SECONDS

    def tick(self) -> None:
        if self.late():
            raise TooComplex

    def expand(self, words: Iterable[Word]) -> list[Word]:
        """Each variable becomes what it was last given in this file, and that ends up where the variable does."""
        expanded = []
        for word in words:
            found = VARIABLE.fullmatch(word.text)
            for each in self.variables.get(found[1], [word]) if found else [word.or_default()]:
                optional = each.optional or word.optional
                expanded.append(replace(each, optional=optional, wrapped=word.wrapped, holder=word.holder))
        return expanded

    def findings(self) -> dict[tuple[int, str], str]:
        """By line and id: the spelling."""
        cleared = set(filter(self._only_wrap_gets, self.wrapped_uses))
        return {(line, id): on for (line, id, holder), on in reversed(self._found.items()) if holder not in cleared}

    def _only_wrap_gets(self, name: str) -> bool:
        """Whether the file names this variable only to set it and to pass it to `rig wrap`."""
        lines = {word.line for value in self.assignments[name] for word in [*words_in(value)][:1]}
        if self.late() or any(_EXPORTS.search(self._lines[line - 1]) for line in lines):
            return False
        mentions = re.findall(rf"(?<![\w-]){re.escape(name)}(?!\w)", self._text)
        return len(mentions) <= len(self.wrapped_uses[name]) + len(lines)

    def setting(self, path: Sequence[str], value: Word) -> None:
        text = " ".join(word.text for word in self.expand([value]))
        if path and allows_anything(path[-1]):  # As in OpenCode's table of commands.
            path = [*path[:-1], "*"]
        name, dotted = "".join(path[-1:]), squeeze(".".join(path[-4:]))[-200:]
        self._add([(known, known.on(text)) for known in switches.VARIABLES if known.name == name], value, sure=True)
        if switches.ANY_KEY.search(dotted):
            self._add([(key, key.on(text)) for pattern, key in switches.KEYS if pattern.search(dotted)], value)

    def action(self, uses: Word) -> None:
        used = [known for known in switches.ACTIONS if known.name.lower() == uses.text.partition("@")[0].lower()]
        self._add([(known, f"uses: {known.name}") for known in used], uses, sure=True)

    def flag(self, args: Sequence[Word], tool: str | None, unique_only: bool = False) -> bool:
        """Match the first of these arguments of `tool`, or of an unknown program."""
        if tool:
            flags = [flag for flag in switches.FLAGS if flag.switch.tool == tool]
        else:
            flags = [flag for flag in switches.FLAGS if flag.name[1] == "-" and flag.name not in flag.switch.generic]
        matches = [(flag, _given(flag, args[0], args[1:])) for flag in flags]
        if unique_only and not any(on and flag.unique for flag, on in matches):
            return False
        return self._add(matches, args[0], sure=bool(tool))

    def _add(self, matches: list[tuple[Spelling, str | None]], at: Word, sure: bool = False) -> bool:
        """Several tools share a spelling. The one that the file names most closely gets the finding."""
        ranked = [
            (TOOLS[spelling.switch.tool].yields, distance, not spelling.unique, spelling.switch.id, on)
            for spelling, on in matches
            if on and ((distance := self._distance(spelling.switch.tool, at.line)) < _FAR or sure or spelling.unique)
        ]
        if ranked:
            below = range(at.line, at.last + 1) if at.folded else ()
            line = next((line for line in below if at.text in self._lines[line - 1]), at.line)
            *_, id, on = min(ranked)
            if switches.SWITCHES[id].tool == "rig":  # Its own switches turn `rig wrap` off too.
                self._found.setdefault((line, id, ""), on)
            elif not at.wrapped:
                self._found.setdefault((line, id, at.holder), on)
        return bool(ranked)

    def _distance(self, tool: str, line: int) -> int:
        if tool in self._tools_in_path:
            return 0
        # A tool is usually named before its switch.
        return min((line - at if at <= line else at for at, tools in self._mentions if tool in tools), default=_FAR)

    @cached_property
    def _mentions(self) -> list[tuple[int, set[str]]]:
        return [(number, tools) for number, line in enumerate(self._lines, 1) if (tools := tools_in(line))]


def _given(flag: Spelling, word: Word, rest: Sequence[Word]) -> str | None:
    name, equals, value = word.text.partition("=")
    if len(flag.name) == 2 and name != flag.name and not name.startswith("--"):
        if flag.values:  # -anever
            return flag.on(word.text[2:]) if name.startswith(flag.name) else None
        return flag.name if re.fullmatch("-[a-z]{2,3}", word.text) and flag.name[1] in name else None  # -dy
    if name != flag.name:
        return None
    following = [each.text for each in takewhile(lambda each: not each.text.startswith("-"), rest)]
    if not flag.values:
        off = value.lower() in ("false", "0", "no", "off") if equals else following[:1] == ["false"]
        return None if off else flag.name
    if equals:
        return flag.on(word.part(value).or_default().text)
    return flag.on(" ".join(following if flag.switch.lists else following[:1]))
