"""Gives each waiting change set git's values and packs in place of git's files, all in one transaction."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from rig.advice.memory import as_notes
from rig.core.basics.changes import Change, child, is_file
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.types import Tell
from rig.core.git.arrivals import Commit
from rig.core.git.folders import is_no_value
from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Pack, Place
from rig.core.store import records
from rig.core.store.blobs import Rank
from rig.core.store.keeping import new_files, old_files
from rig.core.store.records import ChangeSet, State
from rig.core.store.store import Store
from rig.session.upgrade import git_objects, old_records
from rig.session.upgrade.git_files import OldFiles, Touched, touched_by
from rig.session.upgrade.git_indexes import Indexes
from rig.session.upgrade.git_values import Timeline
from rig.session.upgrade.looking import WAITING
from rig.session.upgrade.old_records import OldChangeSet

# Beyond this many change sets, the wait is long enough to need a word.
_MANY = 50
_IN_ORDER: dict[State, str] = {"landed": "turn DESC", "undone": "undo_number DESC, turn", "held": "turn"}


def convert_waiting(store: Store, repository: Repository, tell: Tell) -> None:
    olds = {set_id: old_records.decode(text) for set_id, text in store.database.run(f"SELECT * FROM {WAITING}")}
    if len(olds) > _MANY:
        tell(f"Now converting {len(olds)} change sets that an earlier rig stored. This happens once.")
    with Files(repository.top) as real, contextlib.closing(store.git.readers.on_real_files()) as reader:
        _put_right(store, OldFiles(repository, olds.values(), store.blobs, real, reader))
    # A second sandbox, since the first may still show the files as they were.
    with Files(repository.top) as real, contextlib.closing(store.git.readers.on_real_files()) as reader:
        conversion = _Conversion(store, OldFiles(repository, olds.values(), store.blobs, real, reader), tell)
        with store.database.transaction():
            conversion.convert_all(olds)
            store.database.run(f"DROP TABLE {WAITING}")


def _put_right(store: Store, files: OldFiles) -> None:
    """Any `git status` since the crash may have written the index anew. That is no edit of the user's."""
    work, indexes = store.catalogue.unfinished(), Indexes(files)
    for change_set in work.change_sets if work else ():
        changes = {change.path: change for change in change_set.changes}
        for touched in (each for each in touched_by(change_set, files) if each.edited("index")):
            try:
                index = _as_refreshed(touched, indexes)
            except GitError:
                files.require_git()
                continue
            changes[index.path] = index
            store.blobs.keep(change_set.id, files.real, new_files([index]), Rank.SHOWN)
        text = records.encode(replace(change_set, changes=list(changes.values())))
        store.database.run("UPDATE planned SET json = ? WHERE change_set = ?", text, change_set.id)
    store.recover()


def _as_refreshed(touched: Touched, indexes: Indexes) -> Change:
    change = touched.changes["index"]
    if not is_file(now := touched.files.real.describe(change.path)):
        return change
    staged, sides = indexes.values(touched, now), (change.before, change.after)
    return Change(change.path, *(now if side and indexes.values(touched, side) == staged else side for side in sides))


class _Conversion:
    def __init__(self, store: Store, files: OldFiles, tell: Tell) -> None:
        self._store, self._files, self._tell, repository = store, files, tell, files.repository
        self._own = Place(repository.relative(repository.git_folder), repository.relative(repository.common), ".")

    def convert_all(self, olds: dict[str, OldChangeSet]) -> None:
        """Nothing is given up before the end, since one change set may have kept what another needs."""
        converted, failed, indexes = [], [], Indexes(self._files)
        for state, order in _IN_ORDER.items():
            ids = self._store.database.column(f"SELECT id FROM change_sets WHERE state = ? ORDER BY {order}", state)
            for number, old in enumerate(olds[each] for each in ids if each in olds):
                if not number or state == "held":  # No held one follows from another.
                    timeline = Timeline(self._files, indexes, is_forward=state != "landed")
                try:
                    converted.append((old.whole, self._by_value(old, state, timeline), state))
                except (GitError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
                    self._files.require_git()
                    failed.append((old.whole, str(error)))
        for whole, change_set, state in converted:
            self._store_anew(whole, change_set, state)
        for whole, why in failed:
            self._give_up(whole, why)

    def _by_value(self, old: OldChangeSet, state: State, timeline: Timeline) -> ChangeSet:
        touched = touched_by(old.whole, self._files)
        git, staying = timeline.step(old, touched), [each for each in touched if not each.is_gone]
        values = {c.path for each in staying for n, c in each.changes.items() if not is_no_value(n, c, each.is_new)}
        files = replace(old.whole, changes=[change for change in old.whole.changes if change.path not in values])
        commits, packs, notes = {}, [], dict(files.notes)
        for each in (each for each in staying if each.folder == each.common):
            made = list(old.learned.commits) if each.common == self._own.common else []
            commits[each.common] = git_objects.new_commits(each, made)
            packs += self._packs(old, files, each, has_landed=state == "landed")
            notes |= self._notes(old, each, commits[each.common], state)
        return replace(
            files,
            notes=notes,
            git=git,
            packs=packs,
            commits={common: {c.id: c.subject[:200] for c in each} for common, each in commits.items() if each},
            recorded=_recorded(git, commits),
            heads=self._heads(old) if state == "held" and files.own_work() else [],
        )

    def _notes(self, old: OldChangeSet, touched: Touched, commits: list[Commit], state: State) -> dict[str, str]:
        """Every commit that a landing brings is in the ledger. The notes say which of them still count as the user's.

        Those are the ones that rig fetched or cloned, and the ones that the user has taken over by moving HEAD.
        """
        if touched.common == self._own.common:
            rigs = self._store.ledger.rigs_commits(touched.common) if state == "landed" else set(old.learned.commits)
        else:
            has_fetched = touched.edited("FETCH_HEAD|packed-refs|refs/remotes/.+")
            rigs = set() if has_fetched else {commit.id for commit in commits}
        return as_notes([], [], [commit.id for commit in commits if commit.id not in rigs])

    def _packs(self, old: OldChangeSet, files: ChangeSet, touched: Touched, *, has_landed: bool) -> list[Pack]:
        """What a landing brought is in the repository, and an undo will keep it."""
        blobs, ids = self._store.blobs, git_objects.pruned(touched) if has_landed else git_objects.brought(touched)
        if has_landed and touched.common == self._own.common:
            for blob in blobs.present({copy["content"] for copy in old.only_copies} - _contents(files.changes)):
                git, text = self._files.objects(touched.common), b"".join(blobs.blocks(blob))
                ids.add(git.run("hash-object", "-w", "--stdin", given=text).decode().strip())
        if not (file := git_objects.pack(touched, ids)):
            return []
        blob = blobs.keep_file(files.id, file)
        file.unlink()
        are_promised = bool(touched.edited(r"objects/pack/.+\.promisor"))
        return [Pack(touched.common, blob, are_orphans=has_landed, are_promised=are_promised)]

    def _heads(self, old: OldChangeSet) -> list[GitChange]:
        """The record has the text of HEAD, and then of its branch if it had one."""
        if not old.git_state.get(child(self._own.folder, HEAD)):
            return []
        commit = list(old.git_state.values())[-1]
        return [GitChange(self._own, {COMMIT: Move(commit, commit)})] if commit.isalnum() or not commit else []

    def _store_anew(self, old: ChangeSet, change_set: ChangeSet, state: State) -> None:
        store, text = self._store, records.encode(change_set)
        store.database.run("DELETE FROM records WHERE change_set = ?", old.id)  # An UPDATE would not be counted.
        store.database.run("INSERT INTO records VALUES (?, ?)", old.id, text)
        store.database.run("UPDATE change_sets SET size = ? WHERE id = ?", len(text), old.id)
        staying = _contents(change_set.changes) | {pack.blob for pack in change_set.packs}
        store.blobs.lower(old.id, _contents(old.changes) - staying, Rank.SHOWN)
        if state == "landed":
            commits = {commit for each in change_set.commits.values() for commit in each}
            store.ledger.add(
                {}, change_set.commits, {key: change_set.notes[key] for key in commits & {*change_set.notes}}
            )

    def _give_up(self, old: ChangeSet, why: str) -> None:
        blobs = self._store.blobs
        texts: list[tuple[str, Iterable[bytes]]] = [("about.txt", [f"{old.subject}\n".encode(errors="replace")])]
        for side, entries in (("before", old_files(old.changes)), ("after", new_files(old.changes))):
            kept = blobs.present(entry.content for entry in entries.values())
            texts += [(f"{side}/{p}", blobs.blocks(e.content)) for p, e in entries.items() if e.content in kept]
        texts += [(f"other/{blob}", blobs.blocks(blob)) for blob in blobs.needed_by(old.id) - _contents(old.changes)]
        folder = self._store.retention.save(old.id, texts)
        self._store.catalogue.forget(old.id)
        self._tell(
            f"Warning: the change set {old.id} of an earlier rig cannot be converted ({why}), so it can no longer be "
            f"landed, undone or redone. Its files, before and after, are saved in {folder}"
        )


def _contents(changes: list[Change]) -> set[str]:
    return {entry.content for side in (old_files, new_files) for entry in side(changes).values()}


def _recorded(git: list[GitChange], commits: dict[str, list[Commit]]) -> list[str]:
    """The paths that change in an index or in a new commit."""
    paths: set[str] = set()
    for place, names in ((change.place, set(change.index())) for change in git):
        for commit in commits.get(place.common, ()):
            names.update(each.name for differences in commit.differences for each in differences)
        paths.update(child(place.work_tree or ".", name) for name in names)
    return sorted(paths)
