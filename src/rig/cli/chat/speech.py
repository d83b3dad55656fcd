"""Lays out a model's words as they arrive, behind a margin that only rig writes."""

import copy
import re

from rig.cli.chat.markdown import Markdown, StyledLine
from rig.cli.terminal.screen import Phrase, can_redraw, glyphs, paint, size, styled_rows
from rig.core.basics.text import visible

_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n){3,}")
# Ordinary writing has these, and they cannot move the cursor: typographic spaces, and the joiners of Persian and emoji.
_KEPT = "\n\t\u00a0\u2009\u202f\u3000\u200c\u200d"
# A longer line is laid out in parts, so that no reply is slow to draw.
_LONGEST_LINE = 4000
# The margin takes two cells, and two more are spare for a terminal that draws some letter wider.
_MARGIN = 4


def prose(text: str) -> str:
    """A model's words made visible. Never use it where a person has to approve the text."""
    return visible(text, keep=_KEPT)


class Speech:
    """One stretch of a reply, or of its reasoning. Markdown is rendered only in a reply, and never in a log."""

    def __init__(self, reasoning: bool = False) -> None:
        self.reasoning, self.has_begun = reasoning, False
        self._line = self._space = ""
        self._markdown = Markdown(size()[0] - _MARGIN - 1) if can_redraw() and not reasoning else None

    def add(self, piece: str) -> list[str]:
        """The rows that can no longer change."""
        text = self._space + piece
        # White space waits for a word: it may be the reply's end, or half of a CRLF.
        words = text.rstrip(" \t\r\n")
        self._space = text[len(words) :][-200:]
        if not words:
            return []
        words = _BLANK_LINES.sub("\n\n\n", words.replace("\r\n", "\n"))
        lines = (self._line + prose(words if self.has_begun else words.lstrip("\n "))).split("\n")
        *whole, self._line = (part for line in lines for part in _parts(line))
        self.has_begun = True
        return self._rows([styled for line in whole for styled in self._styled(line, self._markdown)])

    def rest(self) -> list[str]:
        """The other rows, as they would be if the text ended here."""
        if not self.has_begun:
            return []
        markdown = copy.copy(self._markdown)
        lines = self._styled(self._line, markdown)
        return self._rows(lines + markdown.flush() if markdown else lines)

    def _styled(self, line: str, markdown: Markdown | None) -> list[StyledLine]:
        line = line.expandtabs(4)
        return markdown.add(line) if markdown else [StyledLine([Phrase(line)])]

    def _rows(self, lines: list[StyledLine]) -> list[str]:
        return [self._framed(row) for line in lines for row in styled_rows(line.phrases, _MARGIN, line.hang)]

    def _framed(self, row: str) -> str:
        if self.reasoning:
            return paint(f"{glyphs('┆', ':')} {row}", dim=True)
        return f"{paint(glyphs('│', '|'), 'cyan')} {row}"


def _parts(line: str) -> list[str]:
    parts, start = [], 0
    while len(line) - start > _LONGEST_LINE:
        end = start + _LONGEST_LINE
        end = line.rfind(" ", end - 100, end) + 1 or end
        parts.append(line[start:end])
        start = end
    return [*parts, line[start:]]


def spoken(text: str) -> list[str]:
    """The rows of a whole reply."""
    speech = Speech()
    return [*speech.add(text), *speech.rest()]
