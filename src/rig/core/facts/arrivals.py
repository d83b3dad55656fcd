"""Finds the user's text that a change set copies to the disk out of the index, a stash, or a branch that HEAD lacks.

That text is still theirs. Once they drop it there, the file is its only copy.
Each answer has the blob id of the user's version, by path.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from rig.core.basics.changes import Change, Entry, below, child, is_file, parent
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import plain_ids
from rig.core.facts import texts
from rig.core.facts.edits import Edits, WorkTree
from rig.core.facts.git import Difference, Git
from rig.core.facts.owners import Owners
from rig.core.facts.repositories import Repositories
from rig.core.facts.sources import Remembered, Sides

# From this many files on, looking for each among git's objects costs too much, unless git was at work.
_MANY = 100
# How many commits' edits to one file are looked for in its new text.
_MAX_COMPARED = 5


def by_work_tree(changes: list[Change], sides: Sides, repositories: Repositories, edits: Edits) -> list["Arrivals"]:
    files: dict[WorkTree, dict[str, Entry]] = defaultdict(dict)
    for change in changes:
        if change.after and is_file(change.after) and change.after.size:
            files[edits.work_tree_around(parent(change.path))][change.path] = change.after
    return [Arrivals(tree, each, sides, repositories) for tree, each in files.items()]


class Arrivals:
    """`files` are those that get new text in one work tree."""

    def __init__(self, tree: WorkTree, files: dict[str, Entry], sides: Sides, repositories: Repositories) -> None:
        self._tree, self._files, self._sides, self._repositories = tree, files, sides, repositories
        self._ids = cache(lambda path: plain_ids(sides.files(path, after=True), path, files[path]))

    def from_index(self, owners: Owners) -> dict[str, str]:
        sides, tree = self._sides, self._tree
        ids = (blob for path in self._files for blob in self._ids(path))
        # For many files, reading the index costs less than looking for each among git's objects.
        if len(self._files) < _MANY and not any(sides.git_may_have(tree.common, blob) for blob in ids):
            return {}
        index = read_index(sides.real.whole_index(child(tree.own, "index")))
        entries = ((child(tree.top, e.path), e.id.hex()) for e in (index.entries if index else ()) if not e.flags)
        staged = owners.staged_by_user((path, blob) for path, blob in entries if path in self._files)
        rows = {path: owners.remembered(path) for path, blob in staged.items() if blob in self._ids(path)}
        return {path: staged[path] for path, row in rows.items() if not row or staged[path] not in row.versions}

    def from_refs(self, ledger: Remembered) -> dict[str, str]:
        repositories, tree = self._repositories, self._tree
        is_rigs_clone = tree.top != "." and ledger.origins([tree.common])
        if is_rigs_clone or (len(self._files) >= _MANY and not repositories.facts.names):
            return {}
        suspects = {below(path, tree.top): path for path in self._files if self._may_come_from_git(path)}
        if not suspects:
            return {}
        history, rigs = repositories.history(tree.own), repositories.droppable_commits()
        names = list(suspects) if len(suspects) < _MANY else []
        commits = history.log(history.before.held, {history.after.head} - {""}, names)
        edits: dict[str, list[Difference]] = {path: [] for path in suspects.values()}
        for each in (difference for commit in commits if commit.id not in rigs for difference in commit.differences):
            if each.name in suspects and each.new and each.new.mode.startswith("100"):
                edits[suspects[each.name]].append(each)
        found = {path: next(self._versions_in(path, each, history.git), "") for path, each in edits.items()}
        # The ledger does not know which commits of a nested repository are rig's.
        rigs_text = ledger.staged_by_rig(found.values()) if tree.top != "." else set()
        return {path: blob for path, blob in found.items() if blob and blob not in rigs_text}

    def _may_come_from_git(self, path: str) -> bool:
        """Git has the text already, or has just merged it. After a plain `git add` it has done neither."""
        repositories, common = self._repositories, self._tree.common
        for blob in self._ids(path):
            if child(common, f"objects/{blob[:2]}/{blob[2:]}") in self._sides.changes:
                return repositories.own_history() is not None or blob not in repositories.staged
        return any(self._sides.git_may_have(common, blob) for blob in self._ids(path))

    def _versions_in(self, path: str, edits: list[Difference], git: Git) -> Iterator[str]:
        yield from (each.new.id for each in edits if each.new and each.new.id in self._ids(path))
        for each in edits[:_MAX_COMPARED]:
            base, edited = (git.content(v.id, after=False) if v else b"" for v in (each.old, each.new))
            sides = (self._sides.read(path, after=after) for after in (False, True))
            before, after = (texts.share_of_edit_lost(base, edited, text) for text in sides)
            if each.new and after <= texts.SHIFTED_BY_A_MERGE < before:
                yield each.new.id
