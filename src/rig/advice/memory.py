"""Whose text a file holds, by what earlier landings have left in the ledger.

The ledger knows which content a landing wrote, and over what of the user's. The advice adds three kinds of note: the
sources of content that came another way, what rig last left at a path, and which of rig's commits stand for the user's.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rig.core.facts.advising import Remembered

_MAX_SOURCES = 8
# Files that come in greater numbers are a program's output, which people seldom edit.
_MAX_LEFT = 500


class FileContent(NamedTuple):
    path: str
    blob: str


class Original(NamedTuple):
    """Content that the user wrote."""

    path: str
    blob: str
    # What rig had last left at that path, if anything. They may have started from that.
    left: str = ""


# Some content, and its sources: the originals that it was made from.
Descent = tuple[FileContent, list[Original]]


def sources_of(ledger: Remembered, contents: Collection[FileContent]) -> dict[FileContent, list[Original]]:
    """Oldest first. The user's own content is its own last source, and what is all rig's has none."""
    found = _sources_of_rigs(ledger, contents)
    users = [each for each in contents if each not in found]
    notes = ledger.notes(_key_of_left(each.path) for each in users)
    left = {each: FileContent(each.path, notes.get(_key_of_left(each.path), "")) for each in users}
    earlier = _sources_of_rigs(ledger, [each for each in left.values() if each.blob])
    for content in users:
        if left[content] in earlier:
            found[content] = [*earlier[left[content]], Original(*content, left[content].blob)]
        else:
            found[content] = [Original(*content)]
    return found


def _sources_of_rigs(ledger: Remembered, contents: Collection[FileContent]) -> dict[FileContent, list[Original]]:
    """The user's own content is left out."""
    written, notes, found = ledger.written(contents), ledger.notes(map(_key, contents)), {}
    for content in contents:
        row = written.get(content)
        if row and row.by == "user":
            continue
        if note := notes.get(_key(content)):
            found[content] = [Original(*each) for each in json.loads(note)]
        elif row:
            found[content] = [Original(content.path, row.over)] if row.over else []
    return found


def standing_for_users(ledger: Remembered, commits: Iterable[str]) -> set[str]:
    """Of rig's commits, those that took the place of one of the user's."""
    return set(ledger.notes(commits))


def removed_lately(ledger: Remembered, quiet_minutes: int) -> int:
    """How many files the landings have removed since the last yes, or the last quiet spell."""
    count, until, last = 0, math.inf, time.time()
    while landings := ledger.removals(since := last - quiet_minutes * 60, until):
        for when, removals, had_a_yes in landings:
            if had_a_yes:
                return count
            count, last = count + removals, when
        until = since
    return count


def as_notes(descents: Iterable[Descent], left: Collection[FileContent], stand_ins: Iterable[str]) -> dict[str, str]:
    """What to be reminded of, if the change set lands."""
    merged: dict[FileContent, list[Original]] = defaultdict(list)
    for content, sources in descents:
        merged[content] += sources
    notes = {_key(each): json.dumps([*dict.fromkeys(merged[each])][-_MAX_SOURCES:]) for each in merged}
    if len(left) <= _MAX_LEFT:
        notes |= {_key_of_left(each.path): each.blob for each in left}
    return notes | dict.fromkeys(stand_ins, "")


def _key(content: FileContent) -> str:
    return f"{content.blob} {content.path}"


def _key_of_left(path: str) -> str:
    return f"left {path}"
