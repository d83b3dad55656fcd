"""Promise 5: a secret or protected path takes only content that the user already has there.

They have it if it is at that path on disk, in the index, or in a commit that a ref leads to. Every earlier landing
kept to this rule too, so it does not matter who made such a commit.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from rig.core.basics.changes import Change, below, child, is_leaf
from rig.core.facts.advising import Known
from rig.core.facts.records import Recorded
from rig.core.git.arrivals import Arrival
from rig.core.git.history import read_tree, versions_in, versions_of
from rig.core.git.values import COMMIT, HEAD, LINK, GitChange, Place, Version, staged

# Takes a path, and whether it is a link.
IsWatched = Callable[[str, bool], bool]


class _Record(NamedTuple):
    name: str
    old: Version | None
    new: Version | None
    where: str

    @property
    def is_link(self) -> bool:
        return any(version and version.mode == LINK for version in (self.old, self.new))


def recorded_anew(known: Known, arrival: Arrival, is_watched: IsWatched) -> Iterator[Recorded]:
    """What breaks the rule in the index or in a new commit. Raises GitError."""
    places = [each.place for each in arrival.changes] + [known.folders.place(arrival.common)]
    top = known.folders.place_of(".")
    places += [top] if top and top.common == arrival.common else []
    work_trees = [*dict.fromkeys(place.work_tree for place in places if place.work_tree)] or ["."]
    records = [
        _Record(d.name, d.old, d.new, f"commit {c.id[:10]}")
        for c in arrival.commits
        for ds in c.differences
        for d in ds
    ]
    records += [record for change in arrival.changes for record in _staged(change)]
    watched = {
        (name, is_link): next((path for each in work_trees if is_watched(path := child(each, name), is_link)), None)
        for name, is_link in {(record.name, record.is_link) for record in records}
    }
    records = [each for each in records if watched[each.name, each.is_link]]
    records = [each for each in records if not any(_is_on_disk(known, tree, each) for tree in work_trees)]
    had = _had(known, places, {record.name for record in records})
    for record in records:
        if (record.name, record.new) not in had and not (record.where == "the index" and _unstages(arrival, record)):
            yield Recorded(watched[record.name, record.is_link] or record.name, record.is_link, record.where)


def _staged(change: GitChange) -> Iterator[_Record]:
    for name, move in change.index().items():
        old, new = staged(move.old), staged(move.new)
        yield from (_Record(name, None, version, "the index") for version in new if version not in old)
        if old and not new and change.moves[HEAD].new:
            yield _Record(name, old[0], None, "the index")


def _is_on_disk(known: Known, work_tree: str, record: _Record) -> bool:
    """The user has a removal on disk if they have removed a file that their last commit has."""
    path = child(work_tree, record.name)
    entry = known.sides.entry(path, after=False)
    if record.new:
        return record.new in versions_of(entry, partial(known.sides.read, path, after=False))
    if (
        entry
        or not (place := known.folders.place_of(work_tree))
        or record.name not in known.history.baseline_tree(place)
    ):
        return False
    # In a sparse checkout, most files are missing.
    return not known.history.git_at(place.folder).run("ls-files", "-t", "--", record.name).startswith(b"S")


def _unstages(arrival: Arrival, record: _Record) -> bool:
    """A removal from the index is none if HEAD does not have the path either."""
    heads = [arrival.head_after(change) for change in arrival.changes if record.name in change.index()]
    return not record.new and not any(record.name in read_tree(arrival.objects, h, [record.name]) for h in heads if h)


def _had(known: Known, places: Iterable[Place | None], names: set[str]) -> set[tuple[str, Version | None]]:
    """A new repository has nothing yet. It may take what the work tree's own has, as a clone of that does."""
    folders = {each.folder for each in places if each and known.sides.exists(child(each.folder, HEAD), after=False)}
    top = known.folders.place_of(".")
    folders = folders or ({top.folder} if top and known.sides.exists(child(top.folder, HEAD), after=False) else set())
    return {version for folder in folders if names for version in versions_in(known.history.git_at(folder), names)}


def taken_from_git(known: Known, changes: list[Change], arrivals: list[Arrival]) -> Iterator[str]:
    """Of these changes to watched paths, those that keep the rule on disk. Raises GitError.

    A path may also go, if git has it, when its whole checkout does or when HEAD moves to a related commit without it.
    """
    folders = known.folders
    for work_tree in {folders.work_tree_of(change.path) for change in changes}:
        inside = {below(c.path, work_tree): c for c in changes if folders.work_tree_of(c.path) == work_tree}
        place = folders.place_of(work_tree)
        had = _had(known, [place], set(inside))
        has_gone = work_tree != "." and not known.sides.exists(child(work_tree, ".git"), after=True)
        for name, change in inside.items():
            stays = is_leaf(change.after)
            read = partial(known.sides.read, change.path, after=stays)
            is_had = any((name, each) in had for each in versions_of(change.after if stays else change.before, read))
            if is_had and (stays or has_gone or _head_leaves(name, place, arrivals)):
                yield change.path


def _head_leaves(name: str, place: Place | None, arrivals: list[Arrival]) -> bool:
    for arrival, change in ((each, change) for each in arrivals for change in each.changes if change.place == place):
        old, new = change.moves[COMMIT].old if COMMIT in change.moves else "", arrival.head_after(change)
        # Any command can make a commit that has no history, and no protected file.
        if old and new and old != new and arrival.objects.lines("merge-base", old, new, fine=(0, 1)):
            return name not in read_tree(arrival.objects, new, [name])
    return False
