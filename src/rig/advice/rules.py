"""The four rules, as functions of plain values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# A package manager writes these anew at every upgrade.
LOCK_FILE = re.compile(r".*[.-]lock(\.json|\.yaml|\.toml|b)?|go\.sum")
# An edit may lose this many bytes of words: if it leaves little of the file, or if it leaves most.
_TOLERANCE, _TOLERANCE_IF_MOST_STAYS = 10, 60
_WORD = re.compile(rb"[\w\x80-\xff]+")

Bag = Counter[bytes]


class Edit(NamedTuple):
    """One of the user's versions of a file, and the committed text that they made it from."""

    committed: bytes
    text: bytes


class Loss(NamedTuple):
    """How many bytes of the user's words are lost, and of how many."""

    lost: int
    total: int

    @property
    def is_most(self) -> bool:
        return self.lost * 2 > self.total


def lines(text: bytes) -> Bag:
    return Counter(filter(None, map(bytes.strip, text.splitlines())))


def words(some_lines: Bag) -> Bag:
    """Texts are compared by their words, so that to reformat, sort or add to one is not to lose it."""
    return Counter(_WORD.findall(b"\n".join(some_lines.elements())))


def weight(some_words: Bag) -> int:
    return sum(len(word) * count for word, count in some_words.items())


def is_binary(text: bytes) -> bool:
    return b"\0" in text[:8000]


def loss(leaving: Edit, users: Iterable[Edit], same_path: Iterable[bytes], elsewhere: Bag | None = None) -> Loss:
    """What is lost of the words that the user added, as far as the text that leaves still has them.

    `same_path` are the texts that its path has afterwards, wherever. `elsewhere` are lines that arrive at other paths.
    """
    theirs = Bag()
    for committed, text in ((lines(each.committed), lines(each.text)) for each in users):
        theirs |= words(text - committed) - words(committed - text)
    committed = lines(leaving.committed)
    uncommitted = lines(leaving.text) - committed
    had = words(uncommitted) & theirs
    missing = had - words(Counter({line: count for line, count in uncommitted.items() if line in (elsewhere or ())}))
    left = [weight(missing - words(lines(text) - committed)) for text in same_path if missing]
    return Loss(min(left, default=weight(missing)), weight(had))


def is_wiped(found: Loss, before: bytes, after: bytes) -> bool:
    """Rule 1, for a file that stays and gets neither committed text nor none."""
    if not found.is_most or found.lost < _TOLERANCE:
        return False
    old = words(lines(before))
    return found.lost >= _TOLERANCE_IF_MOST_STAYS or weight(old - words(lines(after))) * 2 > weight(old)


def is_left_out(losses: Sequence[Loss], *, only_added_lines: bool) -> bool:
    """Rule 1, for a commit that is rewritten. To settle a conflict may well change all that it did to a line."""
    whole = Loss(sum(each.lost for each in losses), sum(each.total for each in losses))
    return whole.is_most and (whole.lost >= _TOLERANCE or (only_added_lines and whole.lost == whole.total))


def without_successor(dropped: Sequence[tuple[str, str]], new_dates: Iterable[str]) -> list[str]:
    """Rule 2. `dropped` has each commit's id and its author's date. One new commit stands for one old one."""
    spare, found = Counter(new_dates), []
    for commit, date in dropped:
        spare[date] -= 1
        if spare[date] < 0:
            found.append(commit)
    return found


def loses_most_rows(before: int, after: int) -> bool:
    """Rule 3."""
    return after * 2 < before


def are_too_many(removed: int, so_far: int, limit: int) -> bool:
    """Rule 4."""
    return removed > 0 and removed + so_far > limit
