"""Promise 5: a secret or protected path takes only content that the user already has there.

They have it if it is at that path on disk, in the index, or in a commit that a ref leads to. Every earlier landing
kept to this rule too, so it does not matter who made such a commit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from rig.core.basics.changes import Change, below, child, is_leaf
from rig.core.facts.advising import Known
from rig.core.facts.records import Recorded
from rig.core.git.arrivals import Arrival
from rig.core.git.history import Tree, versions_in, versions_of
from rig.core.git.program import pathspecs
from rig.core.git.values import COMMIT, HEAD, LINK, Place, Version, staged

# Takes a path and whether it is a link, and gives the verdicts on it, if it is secret or protected.
IsWatched = Callable[[str, bool], object]
# Names, each with a version. None stands for a removal.
Versions = set[tuple[str, Version | None]]


class _Record(NamedTuple):
    name: str
    old: Version | None
    new: Version | None
    where: str
    # For a removal from the index: the commit that is checked out, if any. Unless it has the name, that only unstages.
    head: str | None = None


def recorded_anew(known: Known, arrival: Arrival, is_watched: IsWatched) -> Iterator[Recorded]:
    """What breaks the rule in the index or in a new commit. Raises GitError."""
    places = [each.place for each in arrival.changes] + [known.folders.place(arrival.common)]
    if (top := known.folders.place_of(".")) and top.common == arrival.common:
        places.append(top)
    work_trees = [*dict.fromkeys(place.work_tree for place in places if place.work_tree)] or ["."]
    watched: dict[_Record, Recorded] = {}
    for record in _records(arrival):
        is_link = any(version and version.mode == LINK for version in (record.old, record.new))
        paths = (child(work_tree, record.name) for work_tree in work_trees)
        if path := next((each for each in paths if is_watched(each, is_link)), None):
            watched[record] = Recorded(path, is_link, record.where)
    on_disk = {each for work_tree in work_trees for each in _on_disk(known, work_tree, {r.name for r in watched})}
    doubtful = [record for record in watched if (record.name, record.new) not in on_disk]
    in_git = _in_git(known, places, {record.name for record in doubtful})
    for record in (each for each in doubtful if (each.name, each.new) not in in_git):
        if record.head is None or record.name in known.history.tree(arrival.objects, record.head):
            yield watched[record]


def _records(arrival: Arrival) -> Iterator[_Record]:
    for commit in arrival.commits:
        for differences in commit.differences:
            yield from (_Record(each.name, each.old, each.new, f"commit {commit.id[:10]}") for each in differences)
    for change in arrival.changes:
        for name, move in change.index().items():
            old, new = staged(move.old), staged(move.new)
            yield from (_Record(name, None, version, "the index") for version in new if version not in old)
            if old and not new and change.moves[HEAD].new:
                yield _Record(name, old[0], None, "the index", arrival.head_after(change))


def _on_disk(known: Known, work_tree: str, names: set[str]) -> Versions:
    """The user has a removal on disk if they have removed a file that their last commit has."""
    found: Versions = {(name, each) for name in names for each in _forms(known, child(work_tree, name), after=False)}
    missing = {name for name in names if not known.sides.exists(child(work_tree, name), after=False)}
    if missing and (place := known.folders.place_of(work_tree)):
        removed = missing.intersection(known.baseline(place))
        # In a sparse checkout, most files are missing. The index marks them with an S.
        rows = known.history.git_at(place.folder).fields("ls-files", "-tz", *pathspecs(removed)) if removed else []
        found.update((name, None) for name in removed - {row[2:] for row in rows if row.startswith("S")})
    return found


def _forms(known: Known, path: str, *, after: bool) -> set[Version]:
    return versions_of(known.sides.entry(path, after=after), partial(known.sides.read, path, after=after))


def _in_git(known: Known, places: Iterable[Place | None], names: set[str]) -> Versions:
    """A new repository has nothing yet. It may take what the work tree's own has, as a clone of that does."""

    def existing(some: Iterable[Place | None]) -> set[str]:
        return {each.folder for each in some if each and known.sides.exists(child(each.folder, HEAD), after=False)}

    folders = (existing(places) or existing([known.folders.place_of(".")])) if names else set()
    return {version for folder in folders for version in versions_in(known.history.git_at(folder), names)}


def taken_from_git(known: Known, changes: list[Change], arrivals: list[Arrival]) -> Iterator[str]:
    """Of these changes to watched paths, those that keep the rule on disk. Raises GitError.

    A path may also go, if git has it, when its whole checkout does or when HEAD moves to a related commit without it.
    """
    by_work_tree: dict[str, dict[str, Change]] = defaultdict(dict)
    for change in changes:
        work_tree = known.folders.work_tree_of(change.path)
        by_work_tree[work_tree][below(change.path, work_tree)] = change
    for work_tree, by_name in by_work_tree.items():
        place = known.folders.place_of(work_tree)
        in_git, new_head = _in_git(known, [place], set(by_name)), _new_head(known, place, arrivals)
        checkout_goes = work_tree != "." and not known.sides.exists(child(work_tree, ".git"), after=True)
        for name, change in by_name.items():
            stays = is_leaf(change.after)
            may_go = checkout_goes or (new_head is not None and name not in new_head)
            if (stays or may_go) and any((name, each) in in_git for each in _forms(known, change.path, after=stays)):
                yield change.path


def _new_head(known: Known, place: Place | None, arrivals: list[Arrival]) -> Tree | None:
    """None unless HEAD moves to a related commit. Any command can make one with no history, and no protected file."""
    for arrival in arrivals:
        for change in (each for each in arrival.changes if each.place == place and COMMIT in each.moves):
            old, new = change.moves[COMMIT].old, arrival.head_after(change)
            if old and new and old != new and arrival.objects.lines("merge-base", old, new, fine=(0, 1)):
                return known.history.tree(arrival.objects, new)
    return None
