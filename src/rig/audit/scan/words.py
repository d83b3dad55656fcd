"""The plain data that every format is read as: words, lists of them, and tables."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node


class Word(Struct, frozen=True):
    """A word or a string, where it stands in the file, and where it ends up. Its parts inherit all of that."""

    text: str
    line: int
    last: int
    folded: bool = False  # Its lines were joined, so a part may stand lower than its row says.
    optional: bool = False  # It is one of several values, so it may not be there when the command runs.
    wrapped: bool = False  # It can act only inside `rig wrap`.
    holder: str = ""  # The variable whose value it is part of.

    def part(self, text: str, row: int = 0) -> "Word":
        return replace(self, text=text, line=min(self.line + row, self.last))

    def at(self, node: Node, text: str) -> "Word":
        """`node` is from the syntax tree of this text."""
        last = self.last if self.folded else min(self.line + node.end_point[0], self.last)
        return replace(self.part(text, node.start_point[0]), last=last)

    def split(self) -> list["Word"]:
        return [*map(self.part, self.text.split())]

    def or_default(self) -> "Word":
        """The `1` of `${X:-1}`."""
        found = re.fullmatch(r"\$\{\w+:?[-=+]([^{}]*)\}", self.text)
        return self.part(found[1].strip("\"'")) if found else self


# A tuple holds the branches of a conditional. Unlike a list, it is spliced into a list that it stands in.
Value = Word | list["Value"] | tuple["Value", ...] | dict[Word, "Value"]


def table_of(pairs: Iterable[tuple[Value, Value]]) -> dict[Word, Value]:
    """Computed keys on one line read alike, so a key that comes again keeps each of its values."""
    values: dict[Word, list[Value]] = {}
    for key, value in pairs:
        if isinstance(key, Word):
            values.setdefault(key, []).append(value)
    return {key: tuple(each) if each[1:] else each[0] for key, each in values.items()}


def words_in(value: Value) -> Iterator[Word]:
    if isinstance(value, Word):
        yield value
    elif not isinstance(value, dict):
        for word in (word for item in value for word in words_in(item)):
            yield replace(word, optional=True) if isinstance(value, tuple) and len(value) > 1 else word


def marked(value: Value, **marks: Any) -> Value:
    if isinstance(value, Word):
        return replace(value, **marks)
    if isinstance(value, dict):
        return {key: marked(item, **marks) for key, item in value.items()}
    return type(value)(marked(item, **marks) for item in value)


def inside_if(is_wrapped: bool, value: Value) -> Value:
    return marked(value, wrapped=True) if is_wrapped else value
