"""Merges what the work did in one repository: its refs, then each work tree's HEAD and index, then its stashes."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from rig.advice.work_trees import being_rebased
from rig.core.basics.changes import child
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.text import visible
from rig.core.git.history import Tree
from rig.core.git.program import Git, joined
from rig.core.git.proposal import NewPack
from rig.core.git.reading import read_index, read_refs
from rig.core.git.values import (
    COMMIT,
    HEAD,
    JOTTINGS,
    STASHES,
    SUBMODULE,
    GitChange,
    Move,
    Place,
    Values,
    Version,
    moved,
    staged,
    tips,
)
from rig.core.sandbox.reader import Reader
from rig.session.git_reading import difference
from rig.session.merging import index
from rig.session.merging.commits import Clash, Commits
from rig.session.merging.heads import BRANCH, Branches, Checkout, Head, Ref, Settled, head_of, named_by_refs, settle
from rig.session.merging.late import Committed, WorkTree
from rig.session.merging.refs import REMOTES, detached_moves, follow_users_switch, move_refs, spare_branch
from rig.session.merging.snapshots import Disk
from rig.session.merging.taken_back import taken_back
from rig.session.merging.trees import Objects
from rig.session.merging.work import Merged, Work

# The files, or in a reftable the refs, that show a merge, a rebase or the like to be under way.
_UNDER_WAY = re.compile(r"(rebase-\w+|sequencer)/.*|(MERGE|CHERRY_PICK|REVERT)_HEAD")
# All that git keeps for one.
OF_AN_OPERATION = re.compile(r"(rebase-\w+|sequencer)(/.*)?|(MERGE|CHERRY_PICK|REVERT|REBASE)_[A-Z]+")
_PACK = ("pack-objects", "-q", "--stdout", "--revs", "--window=0", "--missing=allow-any")
# The remote `.` is the repository itself.
_REMOTES_OF_BRANCHES = ("config", "--file=-", "--name-only", "--get-regexp", r"^branch\..*\.remote$", r"!^\.$")
_OBJECT_ID = re.compile(rb"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")


class RepositoryMerge:
    """`common` is the repository's git directory. What the user should know is added to `merged`.

    Making one and its methods raise GitError if git fails, as when the user has pruned what the work stands on.
    """

    def __init__(self, work: Work, common: str, reader: Reader, disk: Disk, merged: Merged) -> None:
        self._work, self._common, self._reader, self._real, self._merged = work, common, reader, disk.real, merged
        changes = [change for change in work.git.changes if change.place.common == common]
        if any(self._exists(change.place.folder) == change.is_new for change in changes if change.changed()):
            raise GitError("the user has made or removed the same repository or work tree")
        # A work tree that comes or goes does so as it is.
        self._whole = [change for change in changes if change.is_new or change.is_removal]
        self._changes = {change.place.folder: change for change in changes if change not in self._whole}
        self._places = {common: Place(common, common)} | {change.place.folder: change.place for change in changes}

        self._now, self._in_use = self._read_refs()
        # What the values are to be.
        self._wanted: dict[Ref, str] = {}
        self._tips_now = {tip for values in self._now.values() for tip in tips(values)}
        old_tips = self._old_tips = work.git.tips.get(common, set()) | _tips_of(changes, after=False)
        remotes = {move.new for change in changes for name, move in change.refs().items() if name.startswith(REMOTES)}

        lenders = [f"{self._git(common).folder}/objects"] if self._exists(common) else []
        is_sha256 = _is_sha256([*self._tips_now, *old_tips], changes)
        self._objects = Objects(partial(work.git.objects, reader, common, lenders, is_sha256), is_sha256=is_sha256)
        self._commits = Commits(self._objects, old_tips, self._tips_now, set(filter(str.isalnum, remotes)))
        self._taken_back = partial(taken_back, work, disk, self._objects, self._commits)

    def _git(self, folder: str) -> Git:
        return Git(self._reader, os.path.normpath(self._real.top / folder))

    def _exists(self, folder: str) -> bool:
        return self._real.is_file(child(folder, HEAD))

    def _read_refs(self) -> tuple[dict[str, Values], set[Ref]]:
        """The values of each git directory, and the branches that are in use."""
        now = {folder: Values() for folder in self._places}
        in_use = being_rebased(self._real, self._common, [])
        for folder in filter(self._exists, self._places):
            is_reftable = self._real.is_folder(child(folder, "reftable"))
            refs = read_refs(self._git(folder), self._places[folder], is_reftable=is_reftable)
            now[folder] = refs.values
            in_use |= refs.checked_out
        return now, {Ref(self._common, name) for name in in_use}

    def gitlinks(self) -> set[str]:
        """The commits of submodules that the work has staged or committed here."""
        changes = [*self._changes.values(), *self._whole]
        versions = set[Version | None](_staged_by(changes))
        if new_tips := _tips_of(changes, after=True) - self._tips_now:
            versions.update(version for _, version in self._commits.written(new_tips, self._tips_now))
        return {version.id for version in versions if version and version.mode == SUBMODULE}

    def merge(self, spare: str, linked: Callable[[], Collection[str]]) -> list[WorkTree]:
        """With a `spare` name, commits that cannot go on their branch go on one of that name.

        `linked` gives the other repositories' gitlinks.
        """
        heads, moves = self._heads_and_moves()
        branches = self._move_refs(heads, moves, linked)
        work_trees, homeless = [], []
        for head in heads:
            settled = settle(head, branches)
            if self._work.is_for_check and not settled.has_clashed:
                settled = self._with_all_of_the_work(head, settled, moves)
            self._set_head(head, settled)
            work_trees.append(self._work_tree(head, settled))
            if settled.has_clashed:
                homeless.append(head.ended.commit)
        self._move_stashes()
        if spare:
            self._keep_apart([*homeless, *(moves[ref].new for ref in branches.clashing)], spare)
        return work_trees

    def _with_all_of_the_work(self, head: Head, settled: Settled, moves: dict[Ref, Move]) -> Settled:
        """A pass must not be for files that lack the work. The branch that it ended on is merged, as a forge would."""
        commits, ended, here = self._commits, head.ended.commit, settled.spot.commit
        elsewhere = [
            str(ref)
            for ref, move in moves.items()
            if ref.name.startswith(BRANCH)
            and head.place.work_tree == "."
            and not commits.is_reached(move.new, {ended, here, *self._old_tips} - {""})
        ]
        in_git = tuple(f"{folder}/" for folder in self._work.git_folders)
        edits_files = any(each.edits and not each.path.startswith(in_git) for each in self._work.changes)
        if elsewhere and ended == head.began.commit and not edits_files:
            raise RigError(
                f"the check did not run, because the commits are on {visible(elsewhere[0])}, which the work does not "
                "have checked out. In a draft, switch to it with `rig exec --draft NAME -- git switch BRANCH`"
            )
        self._merged.unchecked += elsewhere
        if settled.taken == ended or not (ended and here):
            return settled
        try:
            joined = here if commits.goes_on(ended, here) else commits.join(here, ended)
        except Clash as clash:
            paths = [child(head.place.work_tree or ".", path) for path in clash.paths]
            self._note_clash(paths, f"{head.ended.ref} cannot be merged, because {clash.why}")
            return settled
        return Settled(Checkout(Ref(head.place.folder, HEAD), joined), ended)

    def _heads_and_moves(self) -> tuple[list[Head], dict[Ref, Move]]:
        heads, moves = list[Head](), dict[Ref, Move]()
        for folder, change in self._changes.items():
            moves |= {Ref(folder, name): move for name, move in change.refs().items() if name != HEAD}
        for folder, change in self._changes.items():
            if COMMIT in change.moves and self._exists(folder):
                as_left = head_of(change, self._now[folder], is_unfinished=self._is_unfinished(change))
                self._merged.was_needed |= as_left.has_moved
                head, moves = follow_users_switch(as_left, moves, self._commits)
                if head != as_left:
                    self._merged.said.append(f"Its commits are on {head.now.ref}, which you have switched to.")
                heads.append(head)
        return heads, moves | detached_moves(heads)

    def _is_unfinished(self, change: GitChange) -> bool:
        inside = f"{change.place.folder}/"
        files = [each.path for each in self._work.changes if each.after and each.path.startswith(inside)]
        refs = [name for name, move in change.refs().items() if move.new]
        return any(_UNDER_WAY.fullmatch(name.removeprefix(inside)) for name in (*files, *refs))

    def _move_refs(self, heads: list[Head], moves: dict[Ref, Move], linked: Callable[[], Collection[str]]) -> Branches:
        new_heads = (change.moves[HEAD].new for change in self._whole if change.is_new)
        pinned = {Ref(self._common, head.removeprefix("ref: ")) for head in new_heads}
        if any(head.has_new_commits for head in heads):
            pinned |= {ref for ref in self._tracking_a_remote() if ref in moves and not moves[ref].old}
        now = {Ref(folder, name): value for folder, values in self._now.items() for name, value in values.items()}
        branches = Branches(self._commits, heads, moves, self._in_use, pinned, linked, self._taken_back, now)
        move_refs(branches)
        self._wanted |= branches.values
        for ref, clash in branches.clashing.items():
            work_tree = self._places[ref.folder].work_tree or (heads[0].place.work_tree if heads else "")
            paths = [child(work_tree or ".", path) for path in clash.paths]
            self._note_clash(paths or [child(*ref)], f"{ref} cannot take the work, because {clash.why}")
        if any(move.new in self._commits.copies for ref, move in moves.items() if ref not in branches.clashing):
            self._merged.said.append("Its commits were replayed on top of yours.")
        return branches

    def _tracking_a_remote(self) -> Iterator[Ref]:
        """The branches that do so by the work's settings, if it changed those."""
        for change in (each for each in self._work.changes if each.path == child(self._common, "config")):
            settings = self._work.text(change, after=True) or b""
            for key in os.fsdecode(self._objects.git.run(*_REMOTES_OF_BRANCHES, given=settings, fine=(0, 1))).split():
                yield Ref(self._common, BRANCH + key.removeprefix("branch.").removesuffix(".remote"))

    def _note_clash(self, paths: Iterable[str], why: str) -> None:
        self._merged.clashing += paths
        self._merged.reasons.append(why)

    def _set_head(self, head: Head, settled: Settled) -> None:
        spot, folder = settled.spot, head.place.folder
        self._wanted |= {spot.ref: spot.commit, Ref(folder, HEAD): spot.as_head(), Ref(folder, COMMIT): spot.commit}
        if settled.why:
            self._note_clash([child(folder, HEAD)], settled.why)
        if self._work.is_for_check:
            return
        if settled.taken != head.ended.commit or (head.ended.ref not in (head.began.ref, spot.ref)):
            stays = "where you are" if spot.is_detached else f"on {spot.ref}"
            ended = "with a detached HEAD" if head.ended.is_detached else f"on {head.ended.ref}"
            gets = "" if settled.has_clashed else ", and your files get only what it left uncommitted there"
            self._merged.said.append(f"You stay {stays}. It ended {ended}{gets}.")

    def _work_tree(self, head: Head, settled: Settled) -> WorkTree:
        is_as_the_work_saw_it = head.began.commit == head.now.commit and head.ended.commit == settled.taken
        committed = Committed() if is_as_the_work_saw_it else self._committed(head, settled)
        if not settled.has_clashed:
            self._merge_index(head, settled, committed)
        return WorkTree(head.place, self._objects, committed, settled.has_clashed)

    def _committed(self, head: Head, settled: Settled) -> Committed:
        def tree(commit: str) -> Tree:
            try:
                return self._objects.tree(commit)
            except GitError:  # Without the commit that it began at, every file counts as edited.
                return {}

        began, now, ended = (tree(spot.commit) for spot in (head.began, head.now, head.ended))
        final = {} if settled.has_clashed else tree(settled.spot.commit)
        return Committed(began, now, ended, tree(settled.taken), final)

    def _merge_index(self, head: Head, settled: Settled, committed: Committed) -> None:
        folder = head.place.folder
        if not (moves := self._changes[folder].index()):
            return
        now = {name.removeprefix(":"): entry for name, entry in read_index(self._git(folder)).items()}
        if index.fits_as_it_is(moves, now, committed):
            entries = {path: move.new for path, move in moves.items()}
        elif index.is_unresolved(moves, now):
            why = "you have both changed the index, and one side has unresolved conflicts in it"
            self._note_clash([child(folder, "index")], why)
            return
        else:
            entries, conflicts = index.merge_index(self._objects, moves, now, self._committed(head, settled))
            self._merged.clashing += [child(head.place.work_tree or ".", path) for path in conflicts]
            self._merged.was_needed = True
        self._now[folder] |= {f":{path}": now[path] for path in entries if path in now}
        self._wanted |= {Ref(folder, f":{path}"): entry for path, entry in entries.items()}

    def _move_stashes(self) -> None:
        """Those that the work made or dropped are made or dropped in the user's list."""
        change = self._changes.get(self._common)
        if change and STASHES in change.moves:
            stashes = moved(STASHES, self._now[self._common].get(STASHES, ""), change.moves[STASHES]) or ""
            self._wanted[Ref(self._common, STASHES)] = stashes
            if any(map(self._commits.brings_back, tips({STASHES: stashes}) - self._tips_now)):
                why = "its stash would bring back a commit that you have amended or removed"
                self._note_clash([change.path_of(STASHES)], why)

    def _keep_apart(self, values: list[str], spare: str) -> None:
        for commit in map(self._commits.commit_of, filter(str.isalnum, values)):
            if not self._commits.is_reached(commit, named_by_refs(self._wanted, self._common)):
                branch = Ref(self._common, spare_branch(spare, self._wanted_in(self._common)))
                self._wanted[branch] = commit
                self._merged.said.append(f"Its commits are on the branch {branch}.")

    def _wanted_in(self, folder: str) -> Values:
        return {ref.name: value for ref, value in self._wanted.items() if value and ref.folder == folder}

    def changes(self) -> list[GitChange]:
        """From the user's values to the merged ones."""
        whole = {change.place.folder for change in self._whole}
        places = (place for folder, place in self._places.items() if folder not in whole)
        merged = (difference(place, self._now[place.folder], self._wanted_in(place.folder)) for place in places)
        return [*(change for change in merged if change.moves), *self._whole]

    def pack(self, changes: list[GitChange], file: Path) -> NewPack | None:
        """Only what the changes lead to. The work's other objects may stand on commits that the user has purged."""
        blobs = {version.id for version in _staged_by(changes) if version.mode != SUBMODULE}
        named = _tips_of(changes, after=True) | blobs | set(self._named_in_files())
        if not (named := named - self._tips_now):
            return None
        git, made = self._objects.git, self._reader.scratch / file.name
        # A partial clone lacks some, and a file may have other words that look like ids.
        present = [row for row in git.lines("cat-file", "--batch-check=%(objectname)", given=named) if row.isalnum()]
        revisions = joined([*present, *(f"^{tip}" for tip in self._tips_now)])
        git.run(*_PACK, given=revisions, to=made)
        os.rename(made, file)
        return NewPack(file, present)

    def _named_in_files(self) -> Iterator[str]:
        """An unfinished merge or rebase names commits in its files, such as its autostash."""
        for change in (each for each in self._work.changes if each.path.startswith(f"{self._common}/")):
            if OF_AN_OPERATION.fullmatch(self._work.git_name(change.path)):
                yield from map(bytes.decode, _OBJECT_ID.findall(self._work.text(change, after=True) or b""))


def _tips_of(changes: Iterable[GitChange], *, after: bool) -> set[str]:
    def side(moves: Mapping[str, Move]) -> Values:
        return {name: move.new if after else move.old for name, move in moves.items() if name not in JOTTINGS}

    return {tip for change in changes for tip in tips(side(change.moves))}


def _staged_by(changes: Iterable[GitChange]) -> Iterator[Version]:
    for change in changes:
        for move in change.index().values():
            yield from staged(move.new)


def _is_sha256(known: list[str], changes: list[GitChange]) -> bool:
    """Any one id tells."""
    ids = known or [*_tips_of(changes, after=True), *(version.id for version in _staged_by(changes))]
    return bool(ids) and len(ids[0]) == 64
