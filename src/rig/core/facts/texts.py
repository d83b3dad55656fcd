"""Compares texts by their words, so that reformatting, sorting or adding to a text does not count as losing it."""

import itertools
import re
from collections import Counter

from msgspec import Struct

from rig.core.basics.files import Files

MAX_COMPARED = 1 << 20
# A merge may shift a word or two of an edit that it keeps.
SHIFTED_BY_A_MERGE = 0.1
_WORD = re.compile(rb"[\w\x80-\xff]+")
# Each word, with the word before it on its line.
Phrases = Counter[tuple[bytes, bytes]]


class Loss(Struct, frozen=True):
    """How many bytes of words are lost, and of how many."""

    lost: int
    total: int

    @property
    def share(self) -> float:
        return self.lost / self.total if self.total else 0


def phrases(text: bytes) -> Phrases:
    return Counter(pair for line in text.splitlines() for pair in itertools.pairwise([b"", *_WORD.findall(line)]))


def _lines(text: bytes) -> Phrases:
    """Each line, with the line before it. They show an edit that changes only signs, spaces or the order of lines."""
    return Counter(itertools.pairwise(line + b"\n" for line in [b"", *text.splitlines()]))


def loss(wanted: Phrases, left: Phrases) -> Loss:
    def weight(some: Phrases) -> int:
        return sum(len(word) * count for (_, word), count in some.items())

    return Loss(weight(wanted - left), weight(wanted))


def share_of_edit_lost(base: bytes, edited: bytes, candidate: bytes) -> float:
    """How much of the edit from `base` to `edited` is missing from `candidate`."""
    if candidate in (edited, base):
        return 0 if candidate == edited else 1
    old, new, left = phrases(base), phrases(edited), phrases(candidate)
    if old == new:
        old, new, left = _lines(base), _lines(edited), _lines(candidate)
    if added := new - old:
        # What the base had too is no sign that the edit is still there.
        return loss(added, left - (old & new)).share
    return loss(old - new, old - left).share


def is_blank(files: Files, path: str) -> bool:
    return not any(block.strip(b" \t\r\n\0") for block in files.blocks(path))


def large_file_survives(before: Files, after: Files, path: str, size: int) -> bool:
    """For a file too large to compare: whether most of a sample of its lines is still there."""
    samples = set()
    with before.open(path) as file:
        for sixteenth in range(16):
            file.seek(size * sixteenth // 16)
            lines = file.read(4096).splitlines()
            samples.add(lines[len(lines) // 2][:48] if lines else b"")
    missing, carried = set(samples), b""
    for block in after.blocks(path):
        missing = {sample for sample in missing if sample not in carried + block}
        carried = block[-48:]
    return len(missing) * 2 <= len(samples)
