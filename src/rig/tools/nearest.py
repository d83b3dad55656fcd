"""Looks for the part of a text that is most like another. Only a few plain scans grow with the text's size."""

import re
from collections.abc import Iterator
from itertools import islice

Span = tuple[int, int]
_MAX_COMPARED, _MAX_WORDS, _MAX_HITS, _MAX_LINES = 1500, 24, 12, 3000
# How far a match is widened to reach the ends of its lines.
_REACH = 200
_BLOCK = 1 << 14


def same_but_for_spaces(text: str, wanted: str) -> Span | None:
    blocks = ["".join(text[start : start + _BLOCK].split()) for start in range(0, len(text), _BLOCK)]
    tight = "".join(wanted.split())
    if not tight or (found := "".join(blocks).find(tight)) < 0:
        return None
    first, last = _place(text, blocks, found), _place(text, blocks, found + len(tight) - 1)
    start, stop = text.rfind("\n", 0, first) + 1, text.find("\n", last)
    stop = len(text) if stop < 0 else stop
    return start if first - start < _REACH else first, stop if stop - last < _REACH else last + 1


def _place(text: str, blocks: list[str], count: int) -> int:
    """Where the character is that has `count` others before it, whitespace aside."""
    number = 0
    while count >= len(blocks[number]):
        count, number = count - len(blocks[number]), number + 1
    return next(islice(re.compile(r"\S").finditer(text, number * _BLOCK), count, None)).start()


def nearest(text: str, wanted: str) -> Span | None:
    wanted = wanted.strip("\n")[:_MAX_COMPARED]
    triples = _triples(wanted)
    spans = {_around(text, place, wanted, offset) for place, offset in _anchors(text, wanted)}
    scores = {span: _likeness(triples, text[span[0] : span[1]]) for span in sorted(spans)}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > 0.35 else None


def _anchors(text: str, wanted: str) -> Iterator[tuple[int, int]]:
    """Places in the text and in `wanted` that may belong together."""
    words = sorted(dict.fromkeys(re.findall(r"\w+", wanted)), key=len, reverse=True)[:_MAX_WORDS]
    counts = {word: count for word in words if (count := text.count(word))}
    for word in sorted(counts, key=counts.__getitem__)[:6]:
        place = -1
        for _ in range(min(counts[word], _MAX_HITS)):
            place = text.find(word, place + 1)
            yield place, wanted.find(word)
    # Every word may be misspelt, or common.
    longest = max(wanted.split("\n"), key=len)
    triples = _triples(longest[:_REACH])
    lines = islice(re.finditer(r".+", text), _MAX_LINES)
    for line in sorted(lines, key=lambda line: -_likeness(triples, line[0][:_REACH]))[:_MAX_HITS]:
        yield line.start(), wanted.find(longest)


def _around(text: str, place: int, wanted: str, offset: int) -> Span:
    """As many lines around `place` as `wanted` has around `offset`."""
    floor, start = max(0, place - 2 * offset - _REACH), place
    for _ in range(wanted.count("\n", 0, offset) + 1):
        start = text.rfind("\n", floor, max(start, 0))
    if start < 0 and floor:  # The lines are far longer than those wanted.
        return place - offset, place - offset + len(wanted)
    lines = text[start + 1 : start + 1 + 2 * len(wanted) + _REACH].split("\n")
    return start + 1, start + 1 + len("\n".join(lines[: wanted.count("\n") + 1]))


def _triples(text: str) -> set[str]:
    text = f" {' '.join(text.lower().split())} "
    return {text[start : start + 3] for start in range(len(text) - 2)}


def _likeness(triples: set[str], text: str) -> float:
    others = _triples(text)
    return 2 * len(triples & others) / (len(triples) + len(others) or 1)
