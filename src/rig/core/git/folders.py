"""Finds the git directories that a change set touches, and takes the files that hold their values out of it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from rig.core.basics.changes import Change, below, child, is_folder, is_within, name_of, parent, parents
from rig.core.basics.repository import Repository
from rig.core.basics.sides import Sides
from rig.core.git.values import HOLDS_VALUES, Place

# What a new git directory needs before git can put values in it.
_FRAME = re.compile(r"objects(/pack)?|refs(/heads|/tags)?|reftable")


class GitDirectory:
    """`changes` go by their names in it. `existed` and `exists` say whether git would take it for one."""

    def __init__(self, place: Place, changes: dict[str, Change], sides: Sides) -> None:
        self.place, self.path, self.changes = place, place.folder, changes
        self.existed, self.exists = (has_shape(sides, self.path, after=after) for after in (False, True))
        self.is_new, self.is_linked = self.exists and not self.existed, place.folder != place.common

    def files(self) -> list[Change]:
        """What lands as files. A git directory that goes is kept as any other folder is."""
        return [each for name, each in self.changes.items() if not self.exists or is_no_value(name, each, self.is_new)]


def is_no_value(name: str, change: Change, is_new: bool) -> bool:
    """Whether this change in a git directory lands as it is, and not by way of values."""
    is_frame = is_new and (name == "HEAD" or (is_folder(change.after) and bool(_FRAME.fullmatch(name))))
    return is_frame or not HOLDS_VALUES.fullmatch(name)


class GitDirectories:
    """Git takes any folder of the right shape for a git directory, whatever its name.

    `work_trees` are the folders that are known to have a `.git`.
    """

    def __init__(self, sides: Sides, repository: Repository, work_trees: Iterable[str]) -> None:
        self.sides, self._repository, self._around = sides, repository, cache(self._find_around)
        self._common = repository.relative(repository.common)
        # Git directories inside others, whose hooks would pass for the outer one's own files.
        self.nested: set[str] = set()
        changes: dict[str, dict[str, Change]] = defaultdict(dict)
        self.files: list[Change] = []
        for path, change in sides.changes.items():
            above, _, name = path.rpartition("/")
            may_be_one = is_folder(change.before) or is_folder(change.after) or name.lower() == ".git"
            if found := self._around(path if may_be_one else above or "."):
                changes[found][below(path, found)] = change
            else:
                self.files.append(change)
        # From a linked work tree, the main one's `.git` is in view, but its files are not.
        beside_a_dot_git = (parent(path) for path in changes if name_of(path) == ".git" and is_within(path, "."))
        self.work_trees = {".", *work_trees, *beside_a_dot_git}
        self.touched = [GitDirectory(self.place(path), each, sides) for path, each in changes.items()]
        # Git in the sandbox takes the work trees that it cannot see for deleted.
        self.touched = [each for each in self.touched if each.exists or not self._is_out_of_sight(each)]
        self.files += [change for each in self.touched for change in each.files()]

    def _find_around(self, folder: str) -> str | None:
        above = next(parents(folder), None)
        outer = self._around(above) if above else None
        is_named = name_of(folder).lower() == ".git" or folder == self._common
        if not is_named and not any(has_shape(self.sides, folder, after=after) for after in (False, True)):
            return outer
        if outer and not below(folder, outer).startswith(("modules/", "worktrees/")):
            self.nested.add(folder)
            return outer
        return folder

    def leads_to(self, pointer: str, *, after: bool) -> str:
        """The path that a file such as `.git` or `commondir` names. Empty if there is no such file."""
        text = os.fsdecode(self.sides.read(pointer, 4096, after=after)).strip().removeprefix("gitdir: ")
        return self._repository.relative(self._repository.absolute(parent(pointer)) / text) if text else ""

    def place_of(self, work_tree: str) -> Place | None:
        """That of a work tree's repository, as it will be, or else as it was."""
        if work_tree == "." and self.sides.exists(child(self._common, "HEAD"), after=False):
            return Place(self._repository.relative(self._repository.git_folder), self._common, ".")
        for after in (True, False):
            folder = self.leads_to(child(work_tree, ".git"), after=after) or child(work_tree, ".git")
            if self.is_in_view(folder) and has_shape(self.sides, folder, after=after):
                return Place(folder, self._common_of(folder), work_tree)
        return None

    def is_in_view(self, path: str) -> bool:
        return is_within(path, ".") or is_within(path, self._common)

    def _common_of(self, folder: str) -> str:
        is_linked = any(self.sides.exists(child(folder, "commondir"), after=after) for after in (False, True))
        return parent(parent(folder)) if is_linked and name_of(parent(folder)) == "worktrees" else folder

    def place(self, folder: str) -> Place:
        likeliest_first = sorted(self.work_trees, key=lambda each: (child(each, ".git") != folder, len(each)))
        places = (self.place_of(each) for each in likeliest_first)
        return next((each for each in places if each and each.folder == folder), Place(folder, self._common_of(folder)))

    def _is_out_of_sight(self, folder: GitDirectory) -> bool:
        pointer = self.leads_to(child(folder.path, "gitdir"), after=False) if folder.is_linked else ""
        if not pointer or is_within(pointer, ".") or not os.path.lexists(self._repository.absolute(pointer)):
            return False
        return self.sides.exists(child(folder.place.common, "HEAD"), after=True)

    def checkouts(self) -> set[str]:
        """The work tree's own linked work trees that lie inside it."""
        inner = (each for each in self.work_trees - {"."} if not self.sides.real.is_folder(child(each, ".git")))
        return {place.work_tree for place in map(self.place_of, inner) if place and place.common == self._common}

    def work_tree_of(self, path: str) -> str:
        folders = parents(path) if len(self.work_trees) > 1 else ()
        return next((folder for folder in folders if folder in self.work_trees), ".")


def has_shape(sides: Sides, folder: str, *, after: bool) -> bool:
    def has(name: str) -> bool:
        return sides.exists(child(folder, name), after=after)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))
