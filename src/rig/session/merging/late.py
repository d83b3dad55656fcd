"""Merges the work's index, or its files, with the user's.

One three-way merge of the start, the user's side and the work's would nearly do. Two things come before it:

1. If the user does not get the work's commits, as on another branch, those are taken out of the work's side.
2. The work may have set aside edits that were uncommitted when it began, say by `git stash`, and the user may have
   committed them since. One merge would revert that commit. So for those paths, both the start and the work's side
   are first moved onto the user's new commit. If they may have committed it under a new name, it is a conflict.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec import Struct

from rig.core.git.history import Tree
from rig.core.git.values import Place, Version
from rig.session.merging.trees import UNKNOWN, Conflicts, Objects, Outcome, merge_trees, part, without


class Committed(Struct, frozen=True):
    """The trees of a work tree's HEAD. They may be left empty if the user's has not moved and gets all of the work."""

    # When the work began, and now.
    began: Tree = {}
    now: Tree = {}
    # At the work's end, and as much of that as the user gets.
    ended: Tree = {}
    taken: Tree = {}
    # What `taken` and `now` come to. Empty if they clash.
    final: Tree = {}


class WorkTree(NamedTuple):
    """What the merge of a work tree's files needs to know."""

    place: Place
    objects: Objects
    committed: Committed
    # If so, an operation that the work left unfinished does not come with it.
    has_clashed: bool = False


class UsersSide(Protocol):
    def at(self, names: Iterable[str]) -> Tree: ...

    def added(self) -> Tree:
        """The files that are new since the work began. One of them may be another, renamed."""


class Edits(NamedTuple):
    # What changes on the user's side. None is for a removal.
    changes: dict[str, Version | None]
    conflicts: Conflicts
    # The paths at which the work lacks some edits that the user has since committed.
    overruled: list[str]


def merge_late(objects: Objects, start: Tree, users: UsersSide, agents: Tree, committed: Committed) -> Edits:
    """`start` and `agents` have just the paths that the work changed."""
    paths = {*start, *agents}
    taken = merge_trees(objects, part(committed.ended, paths), part(committed.taken, paths), agents)
    newly_committed = {path for path in paths if committed.now.get(path) != committed.began.get(path)}
    aside = _set_aside(objects, newly_committed, committed.began, start, taken.tree)
    base, moved = _onto_new_commit(objects, start, taken.tree, committed, aside)

    yours = users.at({*paths, *base, *moved.tree})
    maybe_renamed = {path for path in base.keys() - yours.keys() if moved.tree.get(path) != base[path]}
    if maybe_renamed:
        yours = users.added() | yours
    if maybe_renamed and committed.now.keys() - committed.began.keys():
        edited = (maybe_renamed - newly_committed) & start.keys() & taken.tree.keys()
        base |= dict.fromkeys(_set_aside(objects, edited, committed.began, start, taken.tree), UNKNOWN)
    known = _merged_as_commits(base, yours, moved.tree, committed)
    rest = merge_trees(objects, without(base, known), without(yours, known), without(moved.tree, known))

    tree, conflicts = rest.tree | known, Conflicts()
    # A merge that sets the agent's version aside leaves the next one without it.
    for path, version in (*taken.conflicts.items(), *moved.conflicts.items(), *rest.conflicts.items()):
        conflicts[path] = conflicts.get(path) or version
    changes = {path: tree.get(path) for path in {*tree, *yours} if tree.get(path) != yours.get(path)}
    overruled = [path for path in sorted(aside) if tree.get(path) != agents.get(path)]
    return Edits(changes, conflicts, overruled)


def _set_aside(objects: Objects, paths: set[str], began: Tree, start: Tree, agents: Tree) -> set[str]:
    """Those of the paths at which the work lacks some of what was uncommitted when it began."""
    were_dirty = [path for path in paths if start.get(path) != began.get(path)]
    sides = (part(tree, were_dirty) for tree in (began, start, agents))
    texts = objects.contents(version.id for side in sides for version in side.values())
    under_new_names = {version.id for version in without(agents, {*start, *began}).values()}

    def is_kept(path: str) -> bool:
        if path not in start:
            return False
        if path not in agents:
            return start[path].id in under_new_names
        return _keeps_edit(began.get(path), start[path], agents[path], texts)

    return {path for path in were_dirty if not is_kept(path)}


def _keeps_edit(clean: Version | None, dirty: Version, ended: Version, texts: dict[str, bytes]) -> bool:
    """Whether `ended` has each line that `dirty` added to `clean`, and none that it removed."""
    if any(version and version.id not in texts for version in (clean, dirty, ended)):
        return False
    if clean and clean.mode != dirty.mode and ended.mode != dirty.mode:
        return False
    before = Counter(texts[clean.id].splitlines() if clean else ())
    edited, after = Counter(texts[dirty.id].splitlines()), Counter(texts[ended.id].splitlines())
    has_added = all(after[line] >= edited[line] for line in edited - before)
    lacks_removed = all(after[line] <= edited[line] for line in before - edited)
    return has_added and lacks_removed


def _onto_new_commit(
    objects: Objects, start: Tree, agents: Tree, committed: Committed, aside: set[str]
) -> tuple[Tree, Outcome]:
    """The start and the work's side, as if the user had made their commit to these paths before the work began."""
    began, now = part(committed.began, aside), part(committed.now, aside)
    if began.keys() - now.keys():  # The commit may have renamed them.
        now |= without(committed.now, {*committed.began, *start, *agents})
    # The new start is only compared with, so a conflict in it does no harm.
    new_start = merge_trees(objects, began, part(start, aside), now).tree
    moved = merge_trees(objects, began, now, part(agents, aside))
    return without(start, aside) | new_start, Outcome(without(agents, aside) | moved.tree, moved.conflicts)


def _merged_as_commits(base: Tree, yours: Tree, agents: Tree, committed: Committed) -> Tree:
    """Where no side has anything uncommitted, git has done this very merge already, for the commits."""
    found = part(committed.final, base)
    for side, commit in ((base, committed.began), (yours, committed.now), (agents, committed.taken)):
        found = {path: final for path, final in found.items() if path in side and side[path] == commit.get(path)}
    return found
