"""Brings work up to date with the user's own: refs first, then each index, then the files."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial

from rig.core.basics.changes import child, is_file, is_within, name_of, parents
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.git.arrivals import being_rebased
from rig.core.git.history import Tree, read_tree
from rig.core.git.program import Git, joined
from rig.core.git.proposal import GitProposal, NewPack
from rig.core.git.reading import read_index, read_refs
from rig.core.git.values import COMMIT, HEAD, JOTTINGS, SUBMODULE, GitChange, Place, Values, difference, staged, tips
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.reader import Reader
from rig.session.merging.files import FileMerge
from rig.session.merging.refs import Head, RefMerge, head_of
from rig.session.merging.snapshots import Commits, Snapshots
from rig.session.merging.work import Merged, Work

_UNDER_WAY = re.compile(r"(rebase-\w+|sequencer)/.*|(MERGE|CHERRY_PICK|REVERT)_HEAD")
_NO_COMMITS = Commits(*[Tree()] * 4)


class Merge:
    """`reader` sees the real files. With a `spare` branch, both sides are kept where they clash."""

    def __init__(
        self, work: Work, repository: Repository, reader: Reader, real: Files, draft: Draft, spare: str
    ) -> None:
        self._work, self._repository, self._reader, self._real = work, repository, reader, real
        self._draft, self._spare, self.merged = draft, spare, Merged()
        self.git = GitProposal(doubts=set(work.git.doubts))
        # By work tree.
        self._sides: dict[str, tuple[Snapshots, Commits]] = {}

    def run(self, secrets: Collection[str], outputs: Collection[str]) -> None:
        changes = self._work.git.changes
        for common in dict.fromkeys(change.place.common for change in changes):
            try:
                self._merge_repository(common, [change for change in changes if change.place.common == common])
            except GitError:  # The user's git may have pruned what the work stands on.
                if __import__("os").environ.get("RIGDEBUG"):
                    __import__("traceback").print_exc()
                self.merged.unkept.append(common)
        self._merge_files(secrets, outputs)

    def _merge_files(self, secrets: Collection[str], outputs: Collection[str]) -> None:
        work, merged = self._work, self.merged
        files = FileMerge(work, self._real, merged, secrets, outputs)
        by_root, by_work_tree = defaultdict(list), defaultdict(list)
        for change in work.changes:
            if (self._git_name(change.path) or "") in JOTTINGS:
                files.take([] if files.is_contested(change) or merged.was_needed else [change])
            elif root := work.rebuildable.get(change.path):
                by_root[root].append(change)
            else:
                work_tree = next((each for each in parents(change.path) if each in self._sides), ".")
                by_work_tree["." if self._git_name(change.path) is not None else work_tree].append(change)
        for root, changes in by_root.items():
            if not any(map(files.is_contested, changes)):
                files.take(changes)
            elif root not in work.caches:
                merged.said.append(f"You have both changed {root}, so yours stays. Rebuild it if need be.")
        for work_tree, changes in by_work_tree.items():
            merged.was_needed |= any(map(files.is_contested, changes))
            no_repository = (Snapshots(cache(partial(self._objects, "", False)), is_sha256=False), _NO_COMMITS)
            files.merge(work_tree, changes, *self._sides.get(work_tree, no_repository))
        files.write(self._draft)
        merged.unkept += [
            path for path in merged.clashing if self._git_name(path) and path in {c.path for c in work.changes}
        ]
        merged.clashing = list(dict.fromkeys(merged.clashing + merged.unkept))

    def _git_name(self, path: str) -> str | None:
        folder = max((each for each in self._work.git_folders if is_within(path, each)), key=len, default=None)
        return None if folder is None else path.removeprefix(folder).lstrip("/")

    def _git(self, folder: str) -> Git:
        return Git(self._reader, str(self._repository.absolute(folder)))

    def _exists(self, folder: str) -> bool:
        return self._real.is_file(child(folder, HEAD))

    def _objects(self, common: str, is_sha256: bool) -> Git:
        lenders = [f"{self._git(common).folder}/objects"] if common and self._exists(common) else []
        git = self._work.git.objects(self._reader, common, lenders, is_sha256)
        info = self._reader.scratch / os.path.basename(git.folder) / "info"
        info.mkdir()
        # Lines that both sides added to git's settings are all kept.
        (info / "attributes").write_text("**/_.git/**/_config merge=union\n_../**/_config merge=union\n")
        return git

    def _merge_repository(self, common: str, changes: list[GitChange]) -> None:
        places = {common: Place(common, common)} | {change.place.folder: change.place for change in changes}
        now: dict[str, Values] = {folder: {} for folder in places}
        in_use = being_rebased(self._real, common, [])
        for folder in filter(self._exists, places):
            refs = read_refs(
                self._git(folder), places[folder], is_reftable=self._real.is_folder(child(folder, "reftable"))
            )
            now[folder], in_use = refs.values, in_use | refs.checked_out
        if any(self._exists(each.place.folder) == each.is_new for each in changes if each.changed()):
            raise GitError("the user has made or removed the same repository")
        old_tips = self._work.git.tips.get(common, set()).union(
            *(tips({n: m.old for n, m in c.moves.items()}) for c in changes)
        )
        new_tips = {tip for each in changes for tip in tips({name: move.new for name, move in each.moves.items()})}
        entries = [move.new for each in changes for move in each.index().values()]
        ids = [
            *old_tips,
            *new_tips,
            *tips(now[common]),
            *(version.id for entry in entries[:1] for version in staged(entry)),
        ]
        is_sha256 = any(len(each) == 64 for each in ids)
        objects = cache(partial(self._objects, common, is_sha256))
        # A work tree that comes or goes does so as it is.
        whole = [each for each in changes if each.is_new or (HEAD in each.moves and not each.moves[HEAD].new)]
        heads = {
            each.place.folder: head_of(each, now[each.place.folder], is_unfinished=self._is_unfinished(each))
            for each in changes
            if COMMIT in each.moves and each not in whole and self._exists(each.place.folder)
        }
        merge = RefMerge(objects(), common, now, old_tips, in_use, self._spare)
        merge.merge(
            [each for each in changes if each not in whole],
            list(heads.values()),
            [each for each in whole if each.is_new],
        )
        for change in (each for each in changes if each.place.folder in heads):
            head, snapshots = heads[change.place.folder], Snapshots(objects, is_sha256=is_sha256)
            self.merged.was_needed |= head.has_moved
            commits = self._commits(objects(), head)
            self._sides[change.place.work_tree] = (snapshots, commits)
            if change.index() and not head.keeps_index:
                now[head.folder] = now[head.folder] | read_index(self._git(head.folder))
                entries_now = {name: value for name, value in now[head.folder].items() if name.startswith(":")}
                final = partial(read_tree, objects(), merge.wanted[head.folder][COMMIT])
                merge.wanted[head.folder] |= entries_now | self._index(change, entries_now, snapshots, commits, final)
        for (folder, name), paths in merge.clashes.items():
            work_tree = next(iter(self._sides)) if folder == common and self._sides else places[folder].work_tree
            self.merged.clashing += [child(work_tree or ".", path) for path in paths] or [child(folder, name)]
        self.merged.said += merge.said
        result = [
            difference(places[f], now[f], {n: v for n, v in merge.wanted[f].items() if v})
            for f in places
            if f not in {c.place.folder for c in whole}
        ]
        result = [*(each for each in result if each.moves), *whole]
        self.git.changes.extend(result)
        self._pack(common, result, objects(), {tip for values in now.values() for tip in tips(values)})

    def _is_unfinished(self, change: GitChange) -> bool:
        names = (each.path.removeprefix(f"{change.place.folder}/") for each in self._work.changes if each.after)
        return any(map(_UNDER_WAY.fullmatch, (*names, *change.refs())))

    def _commits(self, objects: Git, head: Head) -> Commits:
        @cache
        def tree(commit: str) -> Tree:
            with contextlib.suppress(GitError):  # Without the commit that it began at, every file counts as edited.
                return read_tree(objects, commit) if commit else {}
            return {}

        began, now = (tree(head.began_at), tree(head.now_at)) if head.began_at != head.now_at else [Tree()] * 2
        ended, taken = (tree(head.ended_at), tree(head.takes)) if head.ended_at != head.takes else [Tree()] * 2
        return Commits(began, now, ended, taken)

    def _index(
        self, change: GitChange, now: Values, snapshots: Snapshots, commits: Commits, final: Callable[[], Tree]
    ) -> Values:
        """The entries that change. Where the two sides clash, they become what HEAD has."""
        moves = change.index()
        is_plain = commits.ended is commits.taken and all(
            commits.began.get(name) == commits.now.get(name) for name in moves
        )
        if is_plain and all(now.get(f":{name}", "") in (move.old, move.new) for name, move in moves.items()):
            return {f":{name}": move.new for name, move in moves.items()}
        self.merged.was_needed = True
        values = [value for name, move in moves.items() for value in (move.old, move.new, now.get(f":{name}", ""))]
        if any(value and not value.endswith(" 0") for value in values):
            self.merged.clashing.append(change.path_of(":"))
            return {}
        yours = _tree_of((name[1:], value) for name, value in now.items())
        outcome = snapshots.late(
            _tree_of((name, move.old) for name, move in moves.items()),
            lambda names: {name: yours[name] for name in names if name in yours},
            _tree_of((name, move.new) for name, move in moves.items()),
            commits,
            lambda: {name: version for name, version in yours.items() if name not in (commits.began or final())},
        )
        tree = {name: outcome.tree.get(name) for name in {*moves, *outcome.tree}}
        if outcome.conflicts:
            self.merged.clashing += [child(change.place.work_tree or ".", name) for name in outcome.conflicts]
            committed = final()
            tree |= {
                name: yours.get(name)
                if yours.get(name) != commits.now.get(name, committed.get(name))
                else committed.get(name)
                for name in outcome.conflicts
            }
        entries = {}
        for name, version in tree.items():
            ours, theirs = now.get(f":{name}", ""), moves[name].new if name in moves else ""
            if version != yours.get(name):
                entries[f":{name}"] = (
                    f"{(ours if name in yours else theirs or 'H')[0]} {version.mode} {version.id} 0" if version else ""
                )
            if theirs.startswith("N") and not ours:
                entries[f":{name}"] = theirs
        return entries

    def _pack(self, common: str, changes: list[GitChange], objects: Git, known: set[str]) -> None:
        """Only what the result leads to. The rest may stand on commits that the user has purged."""
        named = {
            tip for each in changes for tip in tips({n: m.new for n, m in each.changed().items() if n not in JOTTINGS})
        }
        named |= {v.id for each in changes for m in each.index().values() for v in staged(m.new) if v.mode != SUBMODULE}
        named.update(self._named_in_files(common))
        present = (
            [row for row in objects.lines("cat-file", "--batch-check=%(objectname)", given=named) if row.isalnum()]
            if named
            else []
        )
        if present:
            made, file = self._reader.scratch / "merged.pack", self._draft.files.path / f"{os.urandom(4).hex()}.pack"
            revisions = joined([*present, *(f"^{tip}" for tip in known)])
            objects.run(
                "pack-objects",
                "-q",
                "--stdout",
                "--revs",
                "--window=0",
                "--missing=allow-any",
                given=revisions,
                to=made,
            )
            os.rename(made, file)
            self.git.packs[common] = NewPack(file, present)

    def _named_in_files(self, common: str) -> Iterable[str]:
        """An unfinished merge or rebase names commits in its files, such as its autostash."""
        for change in self._work.changes:
            name = self._git_name(change.path) if is_within(change.path, common) else None
            if (
                name
                and change.after
                and is_file(change.after)
                and (_UNDER_WAY.fullmatch(name) or name_of(name) == "MERGE_AUTOSTASH")
            ):
                text = b"".join(self._work.versions.content(change.path, change.after, after=True) or ())
                yield from map(bytes.decode, re.findall(rb"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b", text))


def _tree_of(entries: Iterable[tuple[str, str]]) -> Tree:
    return {name: version for name, value in entries for version in staged(value)}
