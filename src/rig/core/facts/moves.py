"""Pairs the files that a change set takes away with those that it makes."""

from collections import defaultdict
from collections.abc import Iterable

from rig.core.basics.changes import Change, is_file, is_leaf, name_of
from rig.core.facts import texts
from rig.core.facts.sources import Sides

# A move and an edit in one call are no worse than in two. But most of the text has to arrive.
_MOST_LOST = 0.2
_MAX_CANDIDATES = 20


def find_moves(sides: Sides, taken: Iterable[str], arrivals: list[Change]) -> dict[str, str]:
    """Where each taken path went. No file is the destination of more than one.

    A file that replaces another has to arrive unchanged. What it replaces is judged by itself.
    """
    by_content: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in sorted(arrivals, key=lambda change: is_leaf(change.before)):
        if change.after and (change.after.size or not is_leaf(change.before)):
            by_content[change.after.kind, change.after.content].append(change.path)
    moves, unpaired = {}, []
    for path in sorted(taken):
        before = sides.changes[path].before
        if before and (found := by_content[before.kind, before.content]):
            # Of equal files, the one that kept its name is likeliest to be this one.
            moves[path] = next((each for each in found[:_MAX_CANDIDATES] if name_of(each) == name_of(path)), found[0])
            found.remove(moves[path])
        elif before and is_file(before) and before.size <= texts.MAX_COMPARED:
            unpaired.append(path)
    used = set(moves.values())
    free = {change.path for change in arrivals if is_file(change.after) and not is_leaf(change.before)} - used
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in sorted(free):
        by_name[name_of(path)].append(path)
    for path in unpaired:
        candidates = sorted(free) if len(free) <= _MAX_CANDIDATES else by_name[name_of(path)][:_MAX_CANDIDATES]
        for candidate in candidates:
            if candidate in free and _arrives_mostly(sides, path, candidate):
                moves[path] = candidate
                free.remove(candidate)
                break
    return moves


def _arrives_mostly(sides: Sides, path: str, candidate: str) -> bool:
    arrived = texts.phrases(sides.read(candidate, 2 * texts.MAX_COMPARED, after=True))
    lost = texts.loss(texts.phrases(sides.read(path, after=False)), arrived)
    return lost.total > 0 and lost.share <= _MOST_LOST
