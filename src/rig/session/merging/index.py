"""Merges what the work staged with what the user has staged.

| For the paths that the work changed in the index              | They get                                           |
| The user has staged and committed nothing else at any of them | the work's entries, with their flags               |
| Either side has an unresolved merge at one of them            | nothing: that is a conflict                        |
| Otherwise                                                     | the merge of the two, with the user's flags        |

Where that merge has a conflict, the index keeps what the user has staged, or else gets what HEAD will have.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rig.core.git.history import Tree
from rig.core.git.values import Move, Version, staged
from rig.session.merging.late import Committed, merge_late
from rig.session.merging.trees import Objects, part, without

_PLAIN, _MEANT_TO_BE_ADDED = "H", "N"

# By path, in the form that core/git/values.py gives.
Entries = dict[str, str]


class _Staged(NamedTuple):
    tree: Tree
    at_start: Tree

    def at(self, names: Iterable[str]) -> Tree:
        return part(self.tree, names)

    def added(self) -> Tree:
        return without(self.tree, self.at_start)


def fits_as_it_is(moves: Mapping[str, Move], now: Entries, committed: Committed) -> bool:
    return all(
        now.get(path, "") in (move.old, move.new)
        and committed.began.get(path) == committed.now.get(path)
        and committed.ended.get(path) == committed.taken.get(path)
        for path, move in moves.items()
    )


def is_unresolved(moves: Mapping[str, Move], now: Entries) -> bool:
    entries = (entry for path, move in moves.items() for entry in (move.old, move.new, now.get(path)))
    return any(entry and not entry.endswith(" 0") for entry in entries)


def merge_index(
    objects: Objects, moves: Mapping[str, Move], now: Entries, committed: Committed
) -> tuple[Entries, list[str]]:
    """The entries that change, and the paths with a conflict."""
    yours, works = _tree_of(now), {path: move.new for path, move in moves.items()}
    start = _tree_of({path: move.old for path, move in moves.items()})
    edits = merge_late(objects, start, _Staged(yours, committed.began), _tree_of(works), committed)
    versions = dict(edits.changes)
    for path in edits.conflicts:
        is_staged = yours.get(path) != committed.now.get(path)
        versions[path] = yours.get(path) if is_staged else committed.final.get(path)

    # An entry that `git add -N` made has no version, so the merge has not seen it.
    entries = {path: entry for path, entry in works.items() if entry.startswith(_MEANT_TO_BE_ADDED) and path not in now}
    for path, version in versions.items():
        if version != yours.get(path):
            entries[path] = _entry(version, like=now[path] if path in yours else works.get(path, ""))
    return entries, list(edits.conflicts)


def _tree_of(entries: Entries) -> Tree:
    return {path: version for path, entry in entries.items() for version in staged(entry)}


def _entry(version: Version | None, like: str) -> str:
    tag = _PLAIN if like[:1] in ("", _MEANT_TO_BE_ADDED) else like[0]
    return f"{tag} {version.mode} {version.id} 0" if version else ""
