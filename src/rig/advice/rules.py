"""The four rules, as functions of plain values."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

# A package manager writes these anew at every upgrade.
LOCK_FILE = re.compile(r".*[.-]lock(\.json|\.yaml|\.toml|b)?|go\.sum")
# An edit may lose this many bytes of words: if it leaves little of the file, or if it leaves most.
_TOLERANCE, _TOLERANCE_IF_MOST_STAYS = 10, 60
_WORD = re.compile(rb"[\w\x80-\xff]+")
_CONFLICT_MARKER = re.compile(rb"(?m)^(?:<{7}|\|{7}|={7}|>{7})(?: .*|\r)?$")

Bag = Counter[bytes]


class TextEdit(NamedTuple):
    """A text, and the text that it was made from."""

    base: bytes
    text: bytes


class Loss(NamedTuple):
    """How many bytes of the user's words are lost, and of how many."""

    lost: int
    total: int

    @property
    def is_most(self) -> bool:
        return self.lost * 2 > self.total


def lines(text: bytes) -> Bag:
    """Without their order, their indents, blank lines and git's conflict markers."""
    return Counter(filter(None, map(bytes.strip, _CONFLICT_MARKER.sub(b"", text).splitlines())))


def words(some_lines: Bag) -> Bag:
    """Texts are compared by their words, so that to reformat, sort or add to one is not to lose it."""
    return Counter(_WORD.findall(b"\n".join(some_lines.elements())))


def weight(bag: Bag) -> int:
    return sum(len(each) * count for each, count in bag.items())


def is_binary(text: bytes) -> bool:
    return b"\0" in text[:8000]


def nearest(text: bytes, bases: Sequence[bytes]) -> bytes:
    """The one that the text was most likely made from."""
    if len(bases) == 1:
        return bases[0]
    return min(bases, key=lambda base: len(lines(base).items() ^ lines(text).items()))


def loss(
    leaving: TextEdit, users: Iterable[TextEdit], same_path: Iterable[bytes], elsewhere: Container[bytes] = ()
) -> Loss:
    """What is lost of the words that the user added, as far as the text that leaves still has them.

    `same_path` are the texts that its path has afterwards, wherever. `elsewhere` are lines that arrive in other files.
    """
    their_words, their_lines, given_lines = Bag(), Bag(), Bag()
    for edit in users:
        base, text = lines(edit.base), lines(edit.text)
        their_words |= words(text - base) - words(base - text)
        their_lines |= text - base
        given_lines |= base
    # Other lines may well have the same words, and must not pass for the user's.
    other_lines = lines(leaving.base) | (given_lines - their_lines)
    at_stake = lines(leaving.text) - other_lines
    had = words(at_stake) & their_words
    missing = had - words(Bag({line: count for line, count in at_stake.items() if line in elsewhere}))
    still_missing = [missing - words(lines(text) - other_lines) for text in same_path if missing]
    return Loss(min(map(weight, still_missing), default=weight(missing)), weight(had))


def carries(text: bytes, edit: TextEdit) -> bool:
    """Whether a text has an edit that adds no word, such as one that only takes lines away."""
    base, edited, found = lines(edit.base), lines(edit.text), lines(text)
    has_its_lines = not (edited - base) - found
    has_old_lines = bool((base - edited) & (found - edited))
    return text != edit.base and has_its_lines and not has_old_lines


def is_wiped(found: Loss, before: bytes, after: bytes) -> bool:
    """Rule 1, for a file that is edited. There is no tolerance for one that is removed, or put back as it was."""
    if not found.is_most or found.lost < _TOLERANCE:
        return False
    if found.lost >= _TOLERANCE_IF_MOST_STAYS:
        return True
    old = words(lines(before))
    return weight(old - words(lines(after))) * 2 > weight(old)


def is_left_out(losses: Sequence[Loss], *, only_added_lines: bool) -> bool:
    """Rule 1, for a commit that is rewritten. To settle a conflict may well change all that it did to a line."""
    whole = Loss(sum(each.lost for each in losses), sum(each.total for each in losses))
    if whole.lost < _TOLERANCE:
        return only_added_lines and 0 < whole.lost == whole.total
    return whole.is_most


def without_successor(dropped: Mapping[str, str], new_dates: Iterable[str]) -> list[str]:
    """Rule 2. `dropped` has the author's date of each commit. One new commit stands for one old one."""
    spare, found = Counter(new_dates), []
    for commit, date in dropped.items():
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
