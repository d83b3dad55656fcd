"""Works out how each old change set moved git's values.

What a change set left alone, it did not record. That is taken from the repository as it is now, less what the change
sets in between have done. So go through those that landed newest first, and those that were undone oldest first.
"""

import os
from collections import defaultdict

from msgspec.structs import replace

from rig.core.basics.changes import Entry, child, is_file, is_within, name_of, parent
from rig.core.basics.errors import GitError
from rig.core.git.program import Git
from rig.core.git.reading import read_refs
from rig.core.git.values import COMMIT, HEAD, GitChange, Place, Values
from rig.session.git_reading import difference
from rig.session.upgrade.git_files import OldFiles, Touched
from rig.session.upgrade.git_indexes import Indexes
from rig.session.upgrade.git_refs import PACKED, BothSides, branch_logged_with_head, ref_sides
from rig.session.upgrade.old_records import OldChangeSet


class Timeline:
    def __init__(self, files: OldFiles, indexes: Indexes, *, is_forward: bool) -> None:
        self._files, self._indexes, self._is_forward, self._real = files, indexes, is_forward, files.real
        # By git directory: its refs and its packed-refs as far as this has come, and the values that landings have set.
        self._refs: dict[str, Values] = {}
        self._packed: dict[str, Entry | None] = {}
        self._given: dict[str, set[tuple[str, str]]] = defaultdict(set)

    def step(self, old: OldChangeSet, touched: list[Touched]) -> list[GitChange]:
        """Raises GitError if git cannot tell."""
        going = {each.folder for each in touched if each.is_gone}
        # A repository that goes stays in the change set as files. But earlier change sets may have worked in it.
        for each in (each for each in touched if each.common in going and not self._is_forward):
            try:
                self._pass(each, self._ref_sides(old, each))
            except GitError:
                self._files.require_git()
        staying = {each.folder: each for each in touched if each.common not in going}
        refs, changes = {folder: self._ref_sides(old, each) for folder, each in staying.items()}, []
        for folder, each in staying.items():
            own, shared, index = refs[folder], refs.get(each.common, ({}, {})), self._indexes.sides(each)
            if any(before != after for before, after in (own, shared, index)):
                head = self._head_at(old, each, staying.get(each.common))
                before, after = (
                    index[side] | own[side] | self._checked_out(old, each, own[side].get(HEAD, head), shared, side)
                    for side in (0, 1)
                )
                changes.append(replace(difference(self._place(each), before, after), is_new=each.is_new))
        for folder, each in staying.items():
            self._pass(each, refs[folder])
        return [change for change in changes if change.moves]

    def _ref_sides(self, old: OldChangeSet, touched: Touched) -> BothSides:
        if touched.folder not in self._packed:
            now = self._real.describe(child(touched.folder, PACKED))
            self._packed[touched.folder] = now if is_file(now) else None
        return ref_sides(touched, old.whole.began, self._packed[touched.folder], self._given[touched.folder])

    def _pass(self, touched: Touched, refs: BothSides) -> None:
        before, after = refs
        if touched.edited(PACKED):
            self._packed[touched.folder] = touched.file(PACKED, after=self._is_forward)
        for name in (name for name, _ in before.items() ^ after.items()):
            self._known(touched.folder, touched.common)[name] = (after if self._is_forward else before).get(name, "")
            if not self._is_forward:
                self._given[touched.folder].add((name, after.get(name, "")))

    def _known(self, folder: str, common: str) -> Values:
        if folder not in self._refs:
            self._refs[folder] = {}
            try:
                if self._real.is_file(child(folder, HEAD)):
                    git = Git(self._files.reader, str(self._files.repository.absolute(folder)))
                    is_reftable = self._real.is_folder(child(folder, "reftable"))
                    self._refs[folder] = read_refs(git, Place(folder, common), is_reftable=is_reftable).values
            except GitError:
                self._files.require_git()
        return self._refs[folder]

    def _head_at(self, old: OldChangeSet, touched: Touched, shared: Touched | None) -> str:
        """For a change set that did not switch. The user may have, since."""
        recorded = old.git_state.get(child(touched.folder, HEAD), "")
        if recorded and not recorded.endswith("/.invalid"):  # With a reftable, that file says nothing.
            return recorded
        if shared and (branch := branch_logged_with_head(touched, shared)):
            return f"ref: {branch}"
        return self._known(touched.folder, touched.common).get(HEAD, "")

    def _checked_out(self, old: OldChangeSet, touched: Touched, head: str, shared: BothSides, side: int) -> Values:
        if touched.is_gone if side else touched.is_new:
            return {}
        branch, commit = head.removeprefix("ref: "), head
        if branch != head:
            recorded = (old.git_state | old.switched_between).get(child(touched.common, branch), "")
            if shared[0].get(branch) != shared[1].get(branch):
                commit = shared[side].get(branch, "")
            elif recorded.isalnum():
                commit = recorded
            else:
                commit = self._known(touched.common, touched.common).get(branch, "")
        return {name: value for name, value in ((HEAD, head), (COMMIT, commit)) if value}

    def _place(self, touched: Touched) -> Place:
        repository, folder = self._files.repository, touched.folder
        if repository.absolute(folder) == repository.git_folder:
            return Place(folder, touched.common, ".")
        if folder != touched.common:
            pointer = os.fsdecode(self._files.any_version(child(folder, "gitdir"))).strip()
            named = parent(pointer) if pointer else ""
        else:
            named = ".." if name_of(folder) == ".git" else self._files.setting(folder, "core.worktree")
        work_tree = repository.relative(repository.absolute(folder) / named) if named else ""
        return Place(folder, touched.common, work_tree if is_within(work_tree, ".") else "")
