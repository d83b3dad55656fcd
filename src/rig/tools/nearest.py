"""Looks for the part of a file that is most like the text that an edit failed to find.

The costly comparisons are capped, so a large file adds only a few plain scans.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_MAX_COMPARED, _MAX_WORDS, _MAX_RARE_WORDS, _MAX_HITS, _MAX_LINES = 1500, 24, 6, 12, 3000
_MIN_LIKENESS = 0.35
# A longer line is compared, and quoted, in pieces.
_REACH = 200
_PIECE = re.compile(rf"[^\n]{{1,{_REACH}}}")


class Span(NamedTuple):
    start: int
    stop: int


class _Anchor(NamedTuple):
    """A place in the text and a place in the wanted text that may belong together."""

    in_text: int
    in_wanted: int


def same_but_for_spaces(text: str, wanted: str) -> Span | None:
    """The first lines that hold `wanted` when all whitespace is ignored."""
    squeezed = "".join(wanted.split())
    found = "".join("".join(piece[0].split()) for piece in _PIECE.finditer(text)).find(squeezed)
    if not squeezed or found < 0:
        return None
    start = passed = 0
    for piece in _PIECE.finditer(text):
        if passed <= found:
            start = piece.start()
        passed += len("".join(piece[0].split()))
        if passed >= found + len(squeezed):
            break
    return Span(start, piece.end())


def nearest(text: str, wanted: str) -> Span | None:
    """The lines that are most like `wanted`, or None if none are much like it."""
    wanted = wanted.strip("\n")[:_MAX_COMPARED]
    triples = _triples(wanted)
    best, best_score = None, _MIN_LIKENESS
    for span in sorted({_around(text, wanted, anchor) for anchor in _anchors(text, wanted)}):
        score = _likeness(triples, text[span.start : span.stop])
        if score > best_score:
            best, best_score = span, score
    return best


def _anchors(text: str, wanted: str) -> Iterator[_Anchor]:
    # The long words of `wanted` that are rarest in the text say the most about where it belongs.
    words = sorted(dict.fromkeys(re.findall(r"\w+", wanted)), key=len, reverse=True)[:_MAX_WORDS]
    counts = {word: text.count(word) for word in words}
    present = [word for word in words if counts[word]]
    for word in sorted(present, key=lambda word: counts[word])[:_MAX_RARE_WORDS]:
        place = -1
        for _ in range(min(counts[word], _MAX_HITS)):
            place = text.find(word, place + 1)
            yield _Anchor(place, wanted.find(word))
    # Every word may be misspelt or common, so also try the lines that are most like its longest line.
    longest = max(wanted.split("\n"), key=len)
    triples = _triples(longest[:_REACH])
    lines = islice(re.finditer(r".+", text), _MAX_LINES)
    for line in sorted(lines, key=lambda line: -_likeness(triples, line[0][:_REACH]))[:_MAX_HITS]:
        yield _Anchor(line.start(), wanted.find(longest))


def _around(text: str, wanted: str, anchor: _Anchor) -> Span:
    """As many lines around the anchor in the text as there are around it in `wanted`."""
    earliest = max(0, anchor.in_text - 2 * anchor.in_wanted - _REACH)
    line_break = anchor.in_text
    for _ in range(wanted.count("\n", 0, anchor.in_wanted) + 1):
        line_break = text.rfind("\n", earliest, max(line_break, 0))
    if line_break < 0 and earliest > 0:
        # The text's lines are far longer than those wanted, so count characters instead.
        start = anchor.in_text - anchor.in_wanted
        return Span(start, start + len(wanted))
    start = line_break + 1
    lines = text[start : start + 2 * len(wanted) + _REACH].split("\n")
    matched = "\n".join(lines[: wanted.count("\n") + 1])
    return Span(start, start + len(matched))


def _triples(text: str) -> set[str]:
    """Every run of three characters, ignoring case and the amount of whitespace."""
    text = f" {' '.join(text.lower().split())} "
    return {text[start : start + 3] for start in range(len(text) - 2)}


def _likeness(triples: set[str], text: str) -> float:
    """The share of triples that both have, from 0 to 1."""
    others = _triples(text)
    return 2 * len(triples & others) / (len(triples) + len(others) or 1)
