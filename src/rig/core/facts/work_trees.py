"""What a change set does to the other work trees of a repository, whose files do not follow."""

import os
import re
from collections.abc import Container, Iterator

from rig.core.basics.changes import below, child, is_within
from rig.core.facts.history import History
from rig.core.facts.sources import Sides

# The files of a git directory that say what its one work tree has checked out, staged or under way.
_OF_ONE_WORK_TREE = re.compile(r"HEAD|index|[A-Z]+_[A-Z_]+|(rebase-\w+|sequencer)/.+|info/sparse-checkout", re.DOTALL)
# During a rebase, HEAD is detached.
_NAMING_A_BRANCH = ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name")


def git_directories(sides: Sides, common: str) -> list[str]:
    """One for each work tree of the repository. A bare one has no index, and no work tree of its own."""
    linked = child(common, "worktrees")
    folders = [common, *(sides.real.children(linked) if sides.real.is_folder(linked) else ())]
    return [folder for folder in folders if sides.exists(child(folder, "index"), after=False)]


def with_changed_state(sides: Sides, folders: list[str]) -> Iterator[str]:
    for folder in folders:
        changes = (change for path, change in sides.changes.items() if is_within(path, folder) and change.matters)
        if any(_OF_ONE_WORK_TREE.fullmatch(below(change.path, folder)) for change in changes):
            yield folder


def with_moved_branch(sides: Sides, folders: list[str], history: History, looked_at: Container[str]) -> Iterator[str]:
    """Those that are `looked_at` have been compared with their own files."""
    for folder in folders:
        texts = (os.fsdecode(sides.read(child(folder, name), after=False)) for name in _NAMING_A_BRANCH)
        branches = {text.strip().removeprefix("ref: ") for text in texts}
        if folder not in looked_at and not branches.isdisjoint(history.changed_refs()):
            yield folder


def place_of(sides: Sides, folder: str) -> str:
    """Where a git directory's work tree is, for a person to read."""
    pointer = os.fsdecode(sides.read(child(folder, "gitdir"), 4096, after=False)).strip()
    return os.path.normpath(os.path.join(sides.real.top, folder, pointer)).removesuffix("/.git")
