"""Follows the user's uncommitted edits through git: into a stash or a commit, back out of it, or into nothing.

Work that leaves the disk but stays in git is called shelved. The ledger remembers its blob id, so that dropping the
stash or the commit later is seen for the loss that it is.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatch
from functools import cache, cached_property
from typing import NamedTuple

from rig.core.basics.changes import Change, Origin, below, child, is_leaf, name_of, parent, parents
from rig.core.basics.gitobjects import plain_ids
from rig.core.basics.repository import Repository, git_folders
from rig.core.facts import texts
from rig.core.facts.git import Difference, Git
from rig.core.facts.history import History
from rig.core.facts.owners import Owners
from rig.core.facts.sources import Sides

# An attribute that makes a file's bytes differ from its blob's, other than in line ends.
_CONVERSION = re.compile(r"(?m)^\s*(\S+).*\b(?:filter=|ident\b|working-tree-encoding=)")


class WorkTree(NamedTuple):
    top: str
    # Its own git directory, and the one that has its objects.
    own: str
    common: str


class Edits:
    def __init__(
        self,
        repository: Repository,
        sides: Sides,
        git: Git,
        owners: Owners,
        history_of: Callable[[str], History],
        global_attributes: str,
    ) -> None:
        self._repository, self._sides, self._git = repository, sides, git
        self._owners = owners
        self._history_of, self._global_attributes = history_of, global_attributes
        # The git directories that now hold work of the user's, and so are no longer rig's own.
        self.keepers: set[str] = set()
        self.work_tree_around = cache(self._find_work_tree)

    def _find_work_tree(self, folder: str) -> WorkTree:
        """The nearest one around a folder."""
        repository = self._repository
        if folder == "." or folder.startswith(".."):
            return WorkTree(".", repository.relative(repository.git_folder), repository.relative(repository.common))
        if self._sides.real.status(child(folder, ".git")):
            folders = git_folders(repository.absolute(folder))
            if any(folders.common.is_relative_to(tree) for tree in repository.trees):
                return WorkTree(folder, repository.relative(folders.own), repository.relative(folders.common))
        return self.work_tree_around(parent(folder))

    def _may_be_converted(self, path: str, common: str) -> bool:
        files = [child(common, "info/attributes"), *(child(folder, ".gitattributes") for folder in parents(path))]
        text = "\n".join(self._sides.read(file, 1 << 20, after=False).decode(errors="replace") for file in files)
        patterns = _CONVERSION.findall(f"{self._global_attributes}\n{text}")
        return any(
            pattern.startswith(("[attr]", '"')) or fnmatch(name_of(path), name_of(pattern)) for pattern in patterns
        )

    def ids(self, path: str, *, after: bool) -> tuple[str, ...]:
        """Every blob id that git may give the file."""
        entry = self._sides.entry(path, after=after)
        if not entry or not is_leaf(entry):
            return ()
        ids = plain_ids(self._sides.files(path, after=after), path, entry)
        work_tree, own, common = self.work_tree_around(parent(path))
        if entry.kind == "file" and self._may_be_converted(path, common) and self._sides.real.is_folder(common):
            ids += (self._git.at(own).filtered_id(work_tree, below(path, work_tree), after=after),)
        return tuple(dict.fromkeys(ids))

    def gives_way_to_committed(self, change: Change, origin: Origin) -> bool:
        """Whether an edit puts text from git in place of the user's."""
        work_tree, own, common = self.work_tree_around(parent(change.path))
        if not change.after or change.after.content in origin.versions:
            return False  # It goes back to the user's own text, or to one of rig's versions of that.
        new = set(self.ids(change.path, after=True))
        if (committed := self._owners.baseline.get(change.path)) and committed.id in new:
            return True
        if not any(self._sides.git_may_have(common, blob) for blob in new):
            return False
        if origin.placed_by_rig and not new.isdisjoint(version.id for version in self._owners.baseline.values()):
            return True  # It has moved, so git knows its committed text under another name.
        history = self._history_of(own)
        return not new.isdisjoint(
            history.versions_in(history.before.held | {history.before.head}, below(change.path, work_tree))
        )

    def kept_by_refs(self, path: str, origin: Origin) -> set[str]:
        """The blobs that hold the user's text afterwards, on any branch or in any stash."""
        if kept := self.kept_by_stash(path, origin):
            return kept
        work_tree, own, _ = self.work_tree_around(parent(path))
        history = self._history_of(own)
        return history.versions_in(history.after.held, below(path, work_tree)) & set(origin.versions)

    def kept_by_users_refs(self, path: str, origin: Origin, rigs: set[str]) -> set[str]:
        """For a file whose text rig has copied out of git: the blobs that still hold it, in commits of the user's."""
        work_tree, own, common = self.work_tree_around(parent(path))
        if not origin.placed_by_rig or not origin.versions or not self._sides.git_may_have(common, origin.versions[0]):
            return set()
        if work_tree == "." and origin.versions[0] in self._owners.blobs_on_branches:
            return {origin.versions[0]}  # It may have another name there.
        history = self._history_of(own)
        commits = history.log(history.after.held, set(), [below(path, work_tree)])
        held = {each.new.id for commit in commits if commit.id not in rigs for each in commit.differences if each.new}
        return held & {origin.versions[0]}

    def note_keeper(self, path: str) -> None:
        self.keepers.add(self.work_tree_around(parent(path)).common)

    def kept_by_stash(self, path: str, origin: Origin) -> set[str]:
        """The blobs that hold the user's text in a new stash, or on a branch that HEAD has just left."""
        work_tree, own, _ = self.work_tree_around(parent(path))
        if not any(name.startswith(child(own, "")) for name in self._git_paths):
            return set()
        history, name = self._history_of(own), below(path, work_tree)
        for difference in history.set_aside.get(name, []):
            if difference.new and (
                difference.new.id in origin.versions or self._holds_edit(history.git, path, difference)
            ):
                return {difference.new.id}
        left = history.before.head
        if (
            left != history.after.head
            and left in history.after.named
            and history.only({left}, {history.after.head} - {""}, "-1")
        ):
            version = history.git.tree(left, after=False).get(name)
            return {version.id} & set(origin.versions) if version else set()
        return set()

    @cached_property
    def _git_paths(self) -> list[str]:
        return [path for path in self._sides.changes if name_of(path) in ("HEAD", "index", "stash")]

    def _holds_edit(self, git: Git, path: str, stashed: Difference) -> bool:
        """The command may have added to the file before it stashed it."""
        base = git.content(stashed.old.id, after=True) if stashed.old else b""
        kept = git.content(stashed.new.id, after=True) if stashed.new else b""
        return texts.share_of_edit_lost(base, self._sides.read(path, after=False), kept) <= texts.SHIFTED_BY_A_MERGE
