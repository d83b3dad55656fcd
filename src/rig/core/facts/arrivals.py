"""Finds the user's text that a change set copies to the disk out of the index, a stash, or a branch that HEAD lacks.

That text is still theirs. Once they drop it there, the file is its only copy.
Each answer has the blob id of the user's version, by path.
"""

from collections.abc import Iterator
from functools import cache

from rig.core.basics.changes import Change, child, is_file, parent
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import plain_ids
from rig.core.facts import texts
from rig.core.facts.edits import Edits
from rig.core.facts.git import Difference, Git
from rig.core.facts.owners import Owners
from rig.core.facts.repositories import Repositories
from rig.core.facts.sources import Remembered, Sides

# From this many files on, looking for each among git's objects costs too much, unless git was at work.
_MANY = 100
# How many commits' edits to one file are looked for in its new text.
_MAX_COMPARED = 5


class Arrivals:
    def __init__(self, changes: list[Change], sides: Sides, repositories: Repositories) -> None:
        self._sides, self._repositories = sides, repositories
        self._files = {c.path: c.after for c in changes if c.after and is_file(c.after) and c.after.size}
        self._are_too_many = len(self._files) >= _MANY and not repositories.facts.names
        self._ids = cache(lambda path: plain_ids(sides.files(path, after=True), path, self._files[path]))

    def from_index(self, owners: Owners) -> dict[str, str]:
        sides, common = self._sides, self._repositories.common_folder
        ids = (blob for path in self._files for blob in self._ids(path))
        # For many files, reading the index costs less than looking for each among git's objects.
        if len(self._files) < _MANY and not any(sides.git_may_have(common, blob) for blob in ids):
            return {}
        index = read_index(sides.real.whole_index(child(self._repositories.own_folder, "index")))
        entries = ((each.path, each.id.hex()) for each in (index.entries if index else ()) if not each.flags)
        staged = owners.staged_by_user((path, blob) for path, blob in entries if path in self._files)
        rows = {path: owners.remembered(path) for path, blob in staged.items() if blob in self._ids(path)}
        return {path: staged[path] for path, row in rows.items() if not row or staged[path] not in row.versions}

    def from_refs(self) -> dict[str, str]:
        repositories = self._repositories
        if self._are_too_many:
            return {}
        suspects = [path for path in self._files if self._blob_from_git(path, repositories.common_folder)]
        if not suspects:
            return {}
        history, rigs = repositories.history(repositories.own_folder), repositories.droppable_commits()
        names = suspects if len(suspects) < _MANY else []
        commits = history.log(history.before.held, {history.after.head} - {""}, names)
        edits: dict[str, list[Difference]] = {path: [] for path in suspects}
        for each in (difference for commit in commits if commit.id not in rigs for difference in commit.differences):
            if each.name in edits and each.new and each.new.mode.startswith("100"):
                edits[each.name].append(each)
        found = {path: next(self._versions_in(path, edits[path], history.git), "") for path in suspects}
        return {path: blob for path, blob in found.items() if blob}

    def in_nested_repositories(self, edits: Edits, ledger: Remembered) -> dict[str, str]:
        """None of the user's files there is restorable, so it does not matter where in git the text was."""
        found = {}
        for path in () if self._are_too_many else self._files:
            work_tree, _, common = edits.work_tree_around(parent(path))
            if work_tree != "." and not ledger.origins([common]) and (blob := self._blob_from_git(path, common)):
                found[path] = blob
        rigs = ledger.staged_by_rig(found.values())
        return {path: blob for path, blob in found.items() if blob not in rigs}

    def _blob_from_git(self, path: str, common: str) -> str:
        """The file's blob id, if git had that already or has just merged it. A plain `git add` does neither."""
        repositories = self._repositories
        may_have_merged = common == repositories.common_folder and repositories.own_history() is not None
        for blob in self._ids(path):
            if child(common, f"objects/{blob[:2]}/{blob[2:]}") not in self._sides.changes:
                if self._sides.git_may_have(common, blob):
                    return blob
            elif may_have_merged or blob not in repositories.staged:
                return blob
        return ""

    def _versions_in(self, path: str, edits: list[Difference], git: Git) -> Iterator[str]:
        yield from (each.new.id for each in edits if each.new and each.new.id in self._ids(path))
        for each in edits[:_MAX_COMPARED]:
            base, edited = (git.content(v.id, after=False) if v else b"" for v in (each.old, each.new))
            sides = (self._sides.read(path, after=after) for after in (False, True))
            before, after = (texts.share_of_edit_lost(base, edited, text) for text in sides)
            if each.new and after <= texts.SHIFTED_BY_A_MERGE < before:
                yield each.new.id
