"""Lays out a model's words as they arrive, behind a margin that only rig writes."""

import re

from rig.cli.screen import glyphs, paint, wrapped
from rig.core.text import visible

_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n){3,}")
# Ordinary writing has these, and they cannot move the cursor: typographic spaces, and the joiners of Persian and emoji.
_KEPT = "\n\t\u00a0\u2009\u202f\u3000\u200c\u200d"


def prose(text: str) -> str:
    """A model's words made visible. Never use it where a person has to approve the text."""
    return visible(text, keep=_KEPT)


class Speech:
    """One stretch of a reply, or of its reasoning."""

    def __init__(self, reasoning: bool = False) -> None:
        self.reasoning, self.has_begun = reasoning, False
        self._row = self._space = ""

    def add(self, piece: str) -> list[str]:
        """The rows that are now complete."""
        text = self._space + piece
        # White space waits for a word: it may be the reply's end, or half of a CRLF.
        words = text.rstrip(" \t\r\n")
        self._space = text[len(words) :][-200:]
        if not words:
            return []
        words = _BLANK_LINES.sub("\n\n\n", words.replace("\r\n", "\n"))
        lines = (self._row + prose(words if self.has_begun else words.lstrip("\n "))).split("\n")
        # The margin and the sign of waiting take two cells each.
        *rows, self._row = (
            row[4:] for line in lines for row in wrapped(line.expandtabs(4), "    ", "    ", words=True, prose=True)
        )
        self.has_begun = True
        return [self._framed(row) for row in rows]

    @property
    def draft(self) -> str:
        """The last row, as far as it has come."""
        return self._framed(self._row) if self.has_begun else ""

    def _framed(self, row: str) -> str:
        if self.reasoning:
            return paint(f"{glyphs('┆', ':')} {row}", dim=True)
        return f"{paint(glyphs('│', '|'), 'cyan')} {row}"


def spoken(text: str) -> list[str]:
    """The rows of a whole reply."""
    speech = Speech()
    return [*speech.add(text), *filter(None, [speech.draft])]
