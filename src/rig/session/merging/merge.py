"""Brings work up to date with the user's own: each repository first, and then the files.

Three kinds of file are not merged. A rebuildable folder lands whole, or else the user's stays. Git's jottings, such as
COMMIT_EDITMSG, land only if nothing had to be merged. The state of an unfinished merge or rebase lands only with its
HEAD and its index.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from rig.core.basics.changes import Change, child, parents
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.text import one_line
from rig.core.git.proposal import GitProposal
from rig.core.git.values import JOTTINGS, Place
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.reader import Reader
from rig.session.merging.files import FileMerge
from rig.session.merging.late import Committed, WorkTree
from rig.session.merging.layout import write_out
from rig.session.merging.repository import OF_AN_OPERATION, RepositoryMerge
from rig.session.merging.snapshots import Disk
from rig.session.merging.trees import Objects
from rig.session.merging.work import Merged, Work

_NAMED = 5


class Merge:
    """`reader` sees the real files, and `draft` is a new one. It gets both sides where they clash."""

    def __init__(self, work: Work, reader: Reader, real: Files, draft: Draft) -> None:
        self._work, self._reader, self._real, self._draft = work, reader, real, draft
        self.merged, self.git = Merged(), GitProposal(doubts=set(work.git.doubts))
        no_repository = Objects(partial(work.git.objects, reader, "", [], False), is_sha256=False)
        self._work_trees = {".": WorkTree(Place("", "", "."), no_repository, Committed())}
        self._repositories: dict[str, RepositoryMerge] = {}

    def run(self, spare: str, secrets: Collection[str], outputs: Collection[str]) -> None:
        """With a `spare` name, commits that cannot go on their branch go on one of that name."""
        merged, disk = self.merged, Disk(self._real, secrets)
        for common in dict.fromkeys(change.place.common for change in self._work.git.changes):
            with self._noting_failure(common):
                self._repositories[common] = RepositoryMerge(self._work, common, self._reader, disk, merged)
        for common in self._repositories:
            with self._noting_failure(common):
                self._merge_repository(common, spare)

        files = FileMerge(self._work, disk, outputs)
        self._merge_files(files)
        merged.clashing += write_out(files.targets, disk.now, self._real, self._draft)
        changed = {change.path for change in self._work.changes}
        merged.unkept += [path for path in merged.clashing if path in changed and self._work.git_name(path)]
        merged.clashing = list(dict.fromkeys(merged.clashing + merged.unkept))

    @contextlib.contextmanager
    def _noting_failure(self, common: str) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            self.merged.unkept.append(common)
            self.merged.reasons.append(f"its work in git cannot be merged ({one_line(str(error), 200)})")

    def _merge_repository(self, common: str, spare: str) -> None:
        repository = self._repositories[common]

        def linked() -> set[str]:
            others = (each for each in self._repositories.values() if each is not repository)
            return {commit for other in others for commit in other.gitlinks()}

        self._work_trees |= {each.place.work_tree: each for each in repository.merge(spare, linked)}
        changes = repository.changes()
        if pack := repository.pack(changes, self._draft.files.path / f"{os.urandom(4).hex()}.pack"):
            self.git.packs[common] = pack
        self.git.changes.extend(changes)

    def _merge_files(self, files: FileMerge) -> None:
        work = self._work
        jottings, by_root, by_work_tree = [], defaultdict(list), defaultdict(list)
        for change in work.changes:
            if root := work.rebuildable.get(change.path):
                by_root[root].append(change)
            elif not (name := work.git_name(change.path)):
                by_work_tree[self._work_tree_of(change.path)].append(change)
            elif name in JOTTINGS:
                jottings.append(change)
            elif not (OF_AN_OPERATION.fullmatch(name) and self._has_clashed(change)):
                by_work_tree["."].append(change)

        for root, changes in by_root.items():
            if not any(map(files.is_contested, changes)):
                files.take(changes)
            elif root not in work.caches:
                self.merged.said.append(f"You have both changed {root}, so yours stays. You may need to rebuild it.")
        for top, changes in by_work_tree.items():
            self._merge_work_tree(files, top, changes)
        if not self.merged.was_needed:
            files.take(change for change in jottings if not files.is_contested(change))

    def _merge_work_tree(self, files: FileMerge, top: str, changes: list[Change]) -> None:
        edits = files.merge(self._work_trees[top], changes)
        self.merged.was_needed |= any(map(files.is_contested, changes))
        self.merged.clashing += [child(top, name) for name in sorted(edits.conflicts)]
        if any(name in edits.conflicts for name in edits.overruled):
            self.merged.reasons.append("the work changed lines that were uncommitted, which you have since committed")
        if kept := [child(top, name) for name in edits.overruled if name not in edits.conflicts]:
            paths = ", ".join(kept[:_NAMED]) + (" and more" if len(kept) > _NAMED else "")
            self.merged.said.append(f"You have committed {paths} since, so those edits stay, although it undid them.")

    def _work_tree_of(self, path: str) -> str:
        return next((folder for folder in parents(path) if folder in self._work_trees), ".")

    def _has_clashed(self, change: Change) -> bool:
        """Whether the HEAD of the git directory that this is in could not take the work."""
        folder = self._work.git_folder_of(change.path)
        return any(each.has_clashed for each in self._work_trees.values() if each.place.folder == folder)
