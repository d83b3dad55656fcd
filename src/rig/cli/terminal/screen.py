"""Lays out untrusted text for a terminal, and writes to one."""

import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from rig.core.basics.text import visible

# A command that rig names: in backquotes, or from a colon to the end of the line.
_COMMAND = re.compile(r"`[^`]*`|(?<=: )rig .*")
# It stands for a space at which no row may end. Visible text never holds it.
_GLUE = "\0"


class Phrase(NamedTuple):
    """Visible text in one style."""

    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False
    italic: bool = False


def has_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False, italic: bool = False) -> str:
    """`text` must be visible already. click drops the colour again where there is no terminal."""
    if not has_colour() or not (colour or bold or dim or italic):
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None, italic=italic or None)


def is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty()


def can_redraw() -> bool:
    return is_terminal() and os.environ.get("TERM") != "dumb"


def in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:  # It is not rig's controlling terminal, so there is no background to be in.
        return True


def glyphs(fancy: str, plain: str) -> str:
    return fancy if _encoded(fancy) == fancy else plain


def _encoded(text: str) -> str:
    """As stderr will write it. What its encoding lacks is spelled out, and so takes more room."""
    encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some(paths: Sequence[str], most: int = 5) -> str:
    return visible(", ".join(paths[:most])) + (f" and {len(paths) - most} more" if len(paths) > most else "")


def size() -> tuple[int, int]:
    """The real columns and rows. COLUMNS and LINES may be out of date."""
    try:
        columns, rows = os.get_terminal_size(sys.stderr.fileno())
    except (OSError, ValueError, AttributeError):
        columns = rows = 0
    return columns or 80, rows or 24


def wrapped(line: str, first: str, later: str, *, words: bool = False, prose: bool = False) -> Iterator[str]:
    """Rows that the terminal need not wrap, so that each starts with rig's own margin.

    Terminals disagree about widths, so whatever is not ASCII gets two cells. That would halve the rows of a Greek or
    Russian reply, so in `prose` the alphabets up to Arabic get one.
    """
    columns, start, margin = size()[0], 0, first
    line, first_wide = _encoded(line), "\u0700" if prose else "\x80"
    while True:
        room = max(columns - len(margin) - 1, 2)
        cells = itertools.accumulate(1 + (char >= first_wide) for char in line[start : start + room])
        end = start + sum(used <= room for used in cells)
        if end >= len(line):
            break
        if words and (space := line.rfind(" ", start + room // 2, end)) > 0:
            end = space + 1
        yield margin + line[start:end]
        start, margin = end, later
    yield margin + line[start:]


def styled_rows(phrases: Sequence[Phrase], margin: int, hang: int) -> Iterator[str]:
    """Prose, wrapped to stand behind a margin of so many cells. The rows after the first start `hang` cells in."""
    phrases = [phrase._replace(text=_encoded(phrase.text)) for phrase in phrases]
    ends = list(itertools.accumulate(len(phrase.text) for phrase in phrases))
    hang, start, indent = min(hang, size()[0] // 3), 0, 0
    line = "".join(phrase.text for phrase in phrases)
    for row in wrapped(line, " " * margin, " " * (margin + hang), words=True, prose=True):
        stop, painted = start + len(row) - margin - indent, " " * indent
        for phrase, end in zip(phrases, ends, strict=True):
            if text := line[max(start, end - len(phrase.text)) : min(stop, end)]:
                painted += paint(text, phrase.colour, bold=phrase.bold, dim=phrase.dim, italic=phrase.italic)
        yield painted
        start, indent = stop, hang


def cells(text: str) -> int:
    """How wide most terminals draw it. This is for lining text up: no margin may depend on it."""
    widths = {"W": 2, "F": 2}
    return sum(widths.get(unicodedata.east_asian_width(c), 1) for c in _encoded(text) if not unicodedata.combining(c))


def clipped(line: str, spare: int = 0) -> str:
    """As much as fits on one row, with `spare` cells left over."""
    first, *rest = itertools.islice(wrapped(line, " " * spare, ""), 2)
    return first[spare:-3] + "..." if rest else first[spare:]


def own_rows(text: str, margin: str) -> Iterator[str]:
    """rig's own words, which may quote untrusted ones. In a log they stay whole, so that they can be searched."""
    for line in map(visible, text.split("\n")):
        if is_terminal():
            rows = wrapped(_COMMAND.sub(_glued, line), margin, " " * len(margin), words=True)
            yield from (row.replace(_GLUE, " ") for row in rows)
        else:
            yield margin + line


def _glued(command: re.Match[str]) -> str:
    """A short command stays on one row, so that it can be copied. A long one would then be cut inside a word."""
    return command[0].replace(" ", _GLUE) if len(command[0]) < size()[0] // 2 - 8 else command[0]


def quoted(text: str) -> Iterator[str]:
    """All of a command. Only rig writes in the margin: `|` starts a line, and `:` carries one on."""
    for blank, group in itertools.groupby(text.removesuffix("\n").split("\n"), lambda line: not line.strip(" ")):
        lines = list(group)
        if blank and len(lines) > 2:
            yield f"  ({len(lines)} blank lines)"
        else:
            yield from (row for line in lines for row in wrapped(visible(line), "  | ", "  : "))


def diff_lines(diff: str) -> Iterator[tuple[str, str | None]]:
    """Each line made visible, with its colour."""
    in_header = False
    for line in diff.split("\n")[:-1]:
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        colour = "yellow" if in_header else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])
        yield visible(line, keep="\t"), colour


def show_diff(diff: str, heading: Sequence[str] = ()) -> None:
    """`heading` must be visible already. What does not fit on a terminal goes to the user's pager."""
    lines = [*heading, *(paint(line, colour) for line, colour in diff_lines(diff))]
    if sys.stdout.isatty() and len(lines) >= size()[1]:
        os.environ.setdefault("LESS", "FRX")  # As git does, so that colours show and the text stays.
        click.echo_via_pager("\n".join(lines))
    elif lines:
        click.echo("\n".join(lines))
