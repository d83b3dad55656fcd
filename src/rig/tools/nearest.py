"""Looks for the part of a file that is most like the text that an edit failed to find.

The costly comparisons are capped, so a large file adds only a few plain scans.
"""

import re
from itertools import islice

_MAX_COMPARED, _MAX_WORDS, _MAX_CLUES, _MAX_HITS = 1500, 24, 12, 40
_MIN_LIKENESS = 0.35
# A longer line is compared, and quoted, in pieces.
_REACH = 200
_PIECE = re.compile(rf"[^\n]{{1,{_REACH}}}")


def same_but_for_spaces(text: str, wanted: str) -> slice | None:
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
    return slice(start, piece.end())


def nearest(text: str, wanted: str) -> slice | None:
    """The lines that are most like `wanted`, or None if none are much like it."""
    wanted = wanted.strip("\n")[:_MAX_COMPARED]
    words = sorted(dict.fromkeys(re.findall(r"\w+|[^\w\s]+", wanted)), key=len, reverse=True)[:_MAX_WORDS]
    # A misspelt word may still start or end right. The rarest clues say the most about where `wanted` belongs.
    counts = {clue: text.count(clue) for word in words for clue in (word, word[:3], word[-3:])}
    clues = sorted(filter(counts.get, counts), key=lambda clue: counts[clue])[:_MAX_CLUES]
    hits = ((hit.start(), clue) for clue in clues for hit in islice(re.finditer(re.escape(clue), text), _MAX_HITS))
    spans = sorted({_around(text, wanted, at, wanted.find(clue)) for at, clue in hits})
    triples = _triples(wanted)
    scores = {span: _likeness(triples, _triples(text[slice(*span)])) for span in spans}
    best = max(spans, key=lambda span: scores[span], default=None)
    return slice(*best) if best and scores[best] > _MIN_LIKENESS else None


def _around(text: str, wanted: str, in_text: int, in_wanted: int) -> tuple[int, int]:
    """As many lines around a place in the text as there are around its counterpart in `wanted`."""
    earliest, line_break = max(0, in_text - 2 * in_wanted - _REACH), in_text
    for _ in range(wanted.count("\n", 0, in_wanted) + 1):
        line_break = text.rfind("\n", earliest, max(line_break, 0))
    if line_break < 0 and earliest > 0:
        # The text's lines are far longer than those wanted, so count characters instead.
        return in_text - in_wanted, in_text - in_wanted + len(wanted)
    start = line_break + 1
    lines = text[start : start + 2 * len(wanted) + _REACH].split("\n")
    return start, start + len("\n".join(lines[: wanted.count("\n") + 1]))


def _triples(text: str) -> set[str]:
    """Every run of three characters, ignoring case and the amount of whitespace."""
    text = f" {' '.join(text.lower().split())} "
    return {text[start : start + 3] for start in range(len(text) - 2)}


def _likeness(one: set[str], other: set[str]) -> float:
    """The share of triples that both have, from 0 to 1."""
    return 2 * len(one & other) / (len(one) + len(other) or 1)
