"""Gives each waiting change set git's values and packs in place of git's files, all in one transaction."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from rig.core.basics.changes import Change, child, is_file
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.types import Tell
from rig.core.git.arrivals import Commit
from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Pack, Place
from rig.core.store import records
from rig.core.store.blobs import Rank
from rig.core.store.keeping import new_files, old_files
from rig.core.store.records import ChangeSet, State
from rig.core.store.store import Store
from rig.session.upgrade import old_records
from rig.session.upgrade.git_copies import Copies
from rig.session.upgrade.git_files import OldFiles, Touched, touched_by
from rig.session.upgrade.git_indexes import Indexes
from rig.session.upgrade.git_objects import OldObjects
from rig.session.upgrade.git_values import Timeline
from rig.session.upgrade.looking import WAITING
from rig.session.upgrade.old_records import OldChangeSet
from rig.session.upgrade.origins import Recollection

# Beyond this many change sets, the wait is long enough to need a word.
_MANY = 50
_IN_ORDER: dict[State, str] = {"landed": "turn DESC", "undone": "undo_number DESC, turn", "held": "turn"}
_OF_ITS_ROW = "turn, time, undo_number, is_unreported"


def convert_waiting(store: Store, repository: Repository, tell: Tell) -> None:
    olds = {set_id: old_records.decode(text) for set_id, text in store.database.run(f"SELECT * FROM {WAITING}")}
    if len(olds) > _MANY:
        tell(f"Now converting {len(olds)} change sets that an earlier rig stored. This happens once.")
    with Files(repository.top) as real, contextlib.closing(store.git.readers.on_real_files()) as reader:
        copies = Copies(repository, OldFiles(olds.values(), store.blobs, real), reader)
        _put_right(store, copies)
    # A second sandbox, since the first may still show the files as they were.
    with Files(repository.top) as real, contextlib.closing(store.git.readers.on_real_files()) as reader:
        copies = Copies(repository, OldFiles(olds.values(), store.blobs, real), reader)
        with store.database.transaction():
            _Conversion(store, copies, tell).convert_all(olds)
            store.database.run(f"DROP TABLE {WAITING}")


def _put_right(store: Store, copies: Copies) -> None:
    """Any `git status` since the crash may have written the index anew. That is no edit of the user's."""
    work, indexes = store.catalogue.unfinished(), Indexes(copies)
    for change_set in work.change_sets if work else ():
        changes = {change.path: change for change in change_set.changes}
        for touched in (each for each in touched_by(change_set) if each.edited("index")):
            try:
                index = _as_refreshed(touched, copies, indexes)
            except GitError:
                copies.require_git()
                continue
            changes[index.path] = index
            store.blobs.keep(change_set.id, copies.files.real, new_files([index]), Rank.SHOWN)
        text = records.encode(replace(change_set, changes=list(changes.values())))
        store.database.run("UPDATE planned SET json = ? WHERE change_set = ?", text, change_set.id)
    store.recover()


def _as_refreshed(touched: Touched, copies: Copies, indexes: Indexes) -> Change:
    change = touched.changes["index"]
    if not is_file(now := copies.files.real.describe(change.path)):
        return change
    staged = indexes.values(touched, now)
    if change.before and staged == indexes.values(touched, change.before):
        change = replace(change, before=now)
    if change.after and staged == indexes.values(touched, change.after):
        change = replace(change, after=now)
    return change


class _Conversion:
    def __init__(self, store: Store, copies: Copies, tell: Tell) -> None:
        self._store, self._copies, self._tell = store, copies, tell
        self._indexes, repository = Indexes(copies), copies.repository
        self._own = Place(repository.relative(repository.git_folder), repository.relative(repository.common), ".")

    def convert_all(self, olds: dict[str, OldChangeSet]) -> None:
        """Nothing is given up before the end, since one change set may have kept what another needs."""
        converted, failed = [], []
        for state, order in _IN_ORDER.items():
            timeline = Timeline(self._copies, self._indexes, is_forward=state != "landed")
            ids = self._store.database.column(f"SELECT id FROM change_sets WHERE state = ? ORDER BY {order}", state)
            for old in (olds[each] for each in ids if each in olds):
                if state == "held":  # None follows from another.
                    timeline = Timeline(self._copies, self._indexes, is_forward=True)
                try:
                    converted.append((old, self._by_value(old, state, timeline), state))
                except (GitError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
                    self._copies.require_git()
                    failed.append((old, str(error)))
        for old, change_set, state in converted:
            self._store_anew(old, change_set, state)
        for old, why in failed:
            self._give_up(old, why)

    def _by_value(self, old: OldChangeSet, state: State, timeline: Timeline) -> ChangeSet:
        whole = old.as_bytes(self._store.ledger)
        touched = touched_by(whole)
        git = timeline.step(old, touched)
        replaced = {change.path for each in touched for change in each.replaced_by_values()}
        files = replace(whole, changes=[change for change in whole.changes if change.path not in replaced])
        repositories = [each for each in touched if each.folder == each.common and not each.is_gone]
        commits = {each.common: self._commits(old, each) for each in repositories}
        packs = (self._pack(old, files, each, has_landed=state == "landed") for each in repositories)
        notes = dict(files.notes)
        for each in repositories:
            notes |= self._notes(old, each, commits[each.common], state)
        return replace(
            files,
            notes=notes,
            git=git,
            packs=[pack for pack in packs if pack],
            commits={common: {c.id: c.subject[:200] for c in each} for common, each in commits.items() if each},
            recorded=_recorded(git, commits),
            heads=self._heads(old) if state == "held" and files.own_work() else [],
        )

    def _commits(self, old: OldChangeSet, touched: Touched) -> list[Commit]:
        objects = OldObjects(self._copies, touched)
        made = list(old.learned.commits) if touched.common == self._own.common else []
        return objects.commits([*made, *sorted(objects.surely_new() - set(made))])

    def _notes(self, old: OldChangeSet, touched: Touched, commits: list[Commit], state: State) -> dict[str, str]:
        """Every commit that a landing brings is in the ledger. The notes say which of them still count as the user's.

        Those are the ones that rig fetched or cloned, and the ones that the user has taken over by moving HEAD.
        """
        ledger, known = self._store.ledger, Recollection(self._store.ledger)
        if touched.common == self._own.common:
            rigs = ledger.rigs_commits(touched.common) if state == "landed" else set(old.learned.commits)
        else:
            has_fetched = touched.edited("FETCH_HEAD|packed-refs|refs/remotes/.+")
            rigs = set() if has_fetched else {commit.id for commit in commits}
        known.add_commits({commit.id: commit.id in rigs for commit in commits})
        return known.notes()

    def _pack(self, old: OldChangeSet, files: ChangeSet, touched: Touched, *, has_landed: bool) -> Pack | None:
        """What a landing brought is in the repository, and an undo will keep it."""
        objects, blobs = OldObjects(self._copies, touched), self._store.blobs
        ids = objects.pruned() if has_landed else objects.brought()
        if has_landed and touched.common == self._own.common:
            only_in_git = {copy.content for copy in old.only_copies} - _contents(files.changes)
            ids.update(objects.add_text(b"".join(blobs.blocks(blob))) for blob in blobs.present(only_in_git))
        if not (file := objects.pack(ids)):
            return None
        blob = blobs.keep_file(old.id, file)
        file.unlink()
        are_promised = bool(touched.edited(r"objects/pack/.+\.promisor"))
        return Pack(touched.common, blob, are_orphans=has_landed, are_promised=are_promised)

    def _heads(self, old: OldChangeSet) -> list[GitChange]:
        """The record has the text of HEAD, and then of its branch if it had one."""
        if not old.git_state.get(child(self._own.folder, HEAD)):
            return []
        commit = list(old.git_state.values())[-1]
        return [GitChange(self._own, {COMMIT: Move(commit, commit)})] if commit.isalnum() or not commit else []

    def _store_anew(self, old: OldChangeSet, change_set: ChangeSet, state: State) -> None:
        store, run = self._store, self._store.database.run
        [row] = run(f"SELECT {_OF_ITS_ROW} FROM change_sets WHERE id = ?", old.id)
        run("DELETE FROM change_sets WHERE id = ?", old.id)
        run("DELETE FROM records WHERE change_set = ?", old.id)
        store.catalogue.add(change_set, state)
        run(f"UPDATE change_sets SET ({_OF_ITS_ROW}) = (?, ?, ?, ?) WHERE id = ?", *row, old.id)
        staying = _contents(change_set.changes) | {pack.blob for pack in change_set.packs}
        store.blobs.lower(old.id, _contents([each.change() for each in old.changes]) - staying, Rank.SHOWN)
        if state == "landed":
            commits = {commit for each in change_set.commits.values() for commit in each}
            store.ledger.add(
                {}, change_set.commits, {key: text for key, text in change_set.notes.items() if key in commits}
            )

    def _give_up(self, old: OldChangeSet, why: str) -> None:
        blobs, changes = self._store.blobs, [each.change() for each in old.changes]
        texts: list[tuple[str, Iterable[bytes]]] = [("about.txt", [f"{old.subject}\n".encode(errors="replace")])]
        for side, entries in (("before", old_files(changes)), ("after", new_files(changes))):
            kept = blobs.present(entry.content for entry in entries.values())
            texts += [
                (f"{side}/{p}", blobs.blocks(each.content)) for p, each in entries.items() if each.content in kept
            ]
        texts += [(f"other/{blob}", blobs.blocks(blob)) for blob in blobs.needed_by(old.id) - _contents(changes)]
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
