"""Reads a model's Markdown a line at a time, so that it can be shown as it arrives.

It only drops marks and picks styles. A link's target is spelled out, and HTML and entities stay as they were written.
"""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rig.cli.terminal.screen import Phrase, cells, glyphs, has_colour
from rig.core.basics.text import visible

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_FENCE = re.compile(r" *(?P<mark>`{3,}(?=[^`]*$)|~{3,})(?P<label>.*)")
_HEADING = re.compile(r" {0,3}#{1,6} +")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_QUOTE = re.compile(r" {0,3}(?:> ?)+")
_ITEM = re.compile(r" *(?:[-*+]|\d{1,9}[.)]) +")
_TABLE_RULE = re.compile(r":?-+:?")
_IN_A_WORD = re.compile(r"[\w/!\])]", re.ASCII)
_MAX_TABLE_ROWS = 100
_CODE = "cyan"


class StyledLine(NamedTuple):
    phrases: list[Phrase]
    # How far in the rows after the first one start.
    hang: int = 0


class Markdown:
    """`width` is how many cells a table may take. Every line that it is given must be visible already."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._fence, self._in_list = "", False
        self._table: tuple[str, ...] = ()

    def add(self, line: str) -> list[StyledLine]:
        """A table waits for its last row, which may be its widest."""
        if not self._fence and line.startswith("|"):
            self._table += (line,)
            return self.flush() if len(self._table) >= _MAX_TABLE_ROWS else []
        return [*self.flush(), *self._block(line)]

    def flush(self) -> list[StyledLine]:
        lines, self._table = self._table, ()
        return (lines and _aligned(lines, self._width)) or [StyledLine(_inline(line), 2) for line in lines]

    def _block(self, line: str) -> list[StyledLine]:
        fence = _FENCE.fullmatch(line)
        if self._fence:
            if not (fence and fence["mark"].startswith(self._fence) and not fence["label"].strip()):
                return [StyledLine([Phrase("  "), Phrase(line, _CODE)], 4)]
            self._fence = ""
            return []
        if fence:
            self._fence = fence["mark"]
            return [StyledLine([Phrase(fence["label"].strip(), dim=True)])] if fence["label"].strip() else []
        return [self._text(line)]

    def _text(self, line: str) -> StyledLine:
        item, indent = _ITEM.match(line), len(line) - len(line.lstrip(" "))
        if line.strip() and indent < 4:
            self._in_list = bool(item or (indent and self._in_list))
        if indent >= 4 and not self._in_list:  # It is code.
            return StyledLine([Phrase(line)], indent)
        if _RULE.fullmatch(line):
            return StyledLine([Phrase(glyphs("─", "-") * 8, dim=True)])
        if heading := _HEADING.match(line):
            phrases = _inline(line[heading.end() :] if has_colour() else line)
            return StyledLine([phrase._replace(bold=True) for phrase in phrases])
        if item:
            mark = re.sub("[-*]", glyphs("•", "-"), item[0])
            return StyledLine([Phrase(mark), *_inline(line[item.end() :])], len(mark))
        if quote := _QUOTE.match(line):
            return StyledLine([Phrase(quote[0], dim=True), *_inline(line[quote.end() :])], len(quote[0]))
        return StyledLine(_inline(line), indent)


def _aligned(lines: tuple[str, ...], room: int) -> list[StyledLine] | None:
    """None if the lines are no table, or if it does not fit."""
    texts = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip()[1:].removesuffix("|"))] for line in lines]
    if len(texts) < 2 or len(set(map(len, texts))) > 1 or not all(map(_TABLE_RULE.fullmatch, texts[1])):
        return None
    head, _, *body = ([_inline(text) for text in row] for row in texts)
    head = [[phrase._replace(bold=True) for phrase in cell] for cell in head]
    widths = [max(map(_width, column)) for column in zip(head, *body, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) > room:
        return None
    aligned = []
    for row in (head, [[Phrase("-" * width, dim=True)] for width in widths], *body):
        phrases = []
        for cell, width in zip(row, widths, strict=True):
            phrases += [*cell, Phrase(" " * (width - _width(cell) + 2))]
        aligned.append(StyledLine(phrases[:-1], 2))
    return aligned


def _width(phrases: list[Phrase]) -> int:
    return sum(cells(phrase.text) for phrase in phrases)


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # Late, because the first request does not need it.

    return MarkdownIt("zero").enable(["backticks", "emphasis", "link"])


def _inline(text: str) -> list[Phrase]:
    """Backslashes stay, because in talk about code they are more often meant than not."""
    if not re.search(r"[*`\[]", text):
        return [Phrase(text)]
    return list(_phrases(_parser().parseInline(text)[0].children or []))


def _phrases(tokens: list["Token"]) -> Iterator[Phrase]:
    # For each emphasis that is open, its kind, or nothing if its marks are shown as they are.
    emphases: list[str] = []
    tokens = [token for token in tokens if token.content or token.type != "text"]
    texts = ["", *(token.content if token.type == "text" else "" for token in tokens), ""]
    link_end = ""
    for before, token, after in zip(texts, tokens, texts[2:], strict=False):
        plain = Phrase("", bold="strong" in emphases, italic="em" in emphases)
        is_in_a_word = bool(_IN_A_WORD.fullmatch(before[-1:]))
        match token.type.split("_"):
            case ["strong" | "em" as kind, "open"]:
                # The marks in __init__.py, 2*3*4 and *.py,*.js are no emphasis.
                is_literal = "_" in token.markup or is_in_a_word or (kind == "em" and after.startswith((".", "/")))
                emphases.append("" if is_literal else kind)
                yield plain._replace(text=token.markup if is_literal else "")
            case ["strong" | "em", "close"]:
                yield plain._replace(text="" if emphases.pop() else token.markup)
            case ["code", "inline"]:
                mark = "" if has_colour() else token.markup
                yield plain._replace(text=f"{mark}{token.content}{mark}", colour=_CODE)
            case ["link", "open"]:
                # The parser has decoded any entity in these, and one may stand for an escape code.
                target = visible(" ".join(map(str, token.attrs.values())))
                link_end = f"]({target})" if is_in_a_word else f" ({target})"  # As in handlers[0](event).
                yield plain._replace(text="[" if is_in_a_word else "")
            case ["link", "close"]:
                yield plain._replace(text=link_end)
            case _:
                yield plain._replace(text=token.content)
