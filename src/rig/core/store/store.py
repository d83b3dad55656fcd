"""Holds, lands, undoes and redoes change sets, each whole or not at all.

Before anything changes, one transaction keeps what will be replaced and marks the change sets as `landing`, `undoing`
or `redoing`. Another ends that state. Whoever takes the lock and finds it still there recovers: a landing is taken
back, because its caller never heard that it landed, and an undo or a redo is completed, because a person asked for it.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, in_order, net_effect
from rig.core.basics.errors import (
    Conflict,
    DiskFull,
    EditedOutside,
    GitError,
    GitFailed,
    NotKept,
    OpenElsewhere,
    RigError,
)
from rig.core.basics.files import Files
from rig.core.basics.modes import restore_modes
from rig.core.basics.repository import Repository
from rig.core.basics.state import has_room, is_disk_full, state_of
from rig.core.basics.types import Limits, Tell
from rig.core.git import locks
from rig.core.git.crossing import Crossing
from rig.core.git.values import Pack
from rig.core.store import lock, transition
from rig.core.store.blobs import Blobs, Rank
from rig.core.store.catalogue import Catalogue, Damaged, Unfinished
from rig.core.store.database import FILE_NAME, Database
from rig.core.store.git_part import CLOCK_LAG, Cautions, GitReaders
from rig.core.store.keeping import new_files, old_files, replaced_by
from rig.core.store.ledger import Ledger
from rig.core.store.plan import Plan, Planner
from rig.core.store.records import MAX_SHOWN, ChangeSet, State
from rig.core.store.retention import Retention
from rig.core.store.undoing import all_together, as_undone, not_kept, plan_each

if TYPE_CHECKING:
    from rig.core.git.proposal import NewPack

# The state that each transition starts from.
_BEFORE: dict[State, State] = {"landing": "held", "undoing": "landed", "redoing": "undone"}


class DraftSource(transition.ContentSource, Protocol):
    @property
    def files(self) -> Files: ...


class StoreHelpers(NamedTuple):
    """What the store is handed from outside the core. No promise rests on it."""

    cautions: Callable[["Store", Files], Cautions]
    # Takes the descriptor of the lock, and says whom rig is waiting for.
    words_for_waiting: Callable[[int], str]


class _StoredContent:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def content(self, path: str, entry: Entry) -> Iterable[bytes]:
        size = 0
        for block in self._blobs.blocks(entry.content):
            size += len(block)
            yield block
        if size != entry.size:  # The rest was in the real file, which has changed since it was checked.
            raise EditedOutside([path])

    def move(self, path: str, inside: list[Change], folder: int, name: str) -> bool:
        return False


class Store:
    """Use it inside `with store.lock()`."""

    def __init__(self, repository: Repository, state: Path, limits: Limits, tell: Tell, helpers: StoreHelpers) -> None:
        self._repository, self.state, self.limits, self._tell = repository, state, limits, tell
        self._helpers, self._lock_file, self._is_locked = helpers, lock.file_for(repository), False
        self.database = Database(state)
        self.ledger, self.blobs = Ledger(self.database), Blobs(self.database, repository.top)
        self.catalogue = Catalogue(self.database, self.blobs, tell)
        self.retention = Retention(self.database, self.blobs, self.catalogue, state, limits, tell)
        self.git = GitReaders(repository, state, limits, self.blobs, partial(helpers.cautions, self))
        self._stored = _StoredContent(self.blobs)

    def close(self) -> None:
        with contextlib.closing(self.database):
            self.git.close()

    @contextlib.contextmanager
    def lock(self, *, waits: bool = True) -> Iterator[None]:
        if self._is_locked:
            yield
            return
        with lock.holding(self._lock_file, self._tell, self._helpers.words_for_waiting, waits=waits) as descriptor:
            restore_modes(self.state.parent)
            last = lock.last_user(descriptor)
            if last != self._repository.top:
                if last and last.is_dir() and (state_of(last) / FILE_NAME).exists():
                    other = Store(Repository(last), state_of(last), self.limits, self._tell, self._helpers)
                    with contextlib.closing(other):
                        other.recover()
                lock.set_last_user(descriptor, self.state, self._repository.top)
            self.recover()
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def hold(self, change_set: ChangeSet, real: Files, draft: Files, packs: Mapping[str, "NewPack"]) -> ChangeSet:
        """Keep all that it takes to show a change set and to land it later."""
        change_set = replace(change_set, heads=change_set.heads or self.git.heads(change_set, real))
        with self._explained(), self.database.transaction():
            change_set = self._with_packs(change_set, packs)
            self.catalogue.add(change_set, "held")
            self._keep_from_draft(change_set, draft, new_files(change_set.changes), Rank.NEEDED)
            self.blobs.keep(change_set.id, real, _shown(change_set, old_files(change_set.changes)), Rank.SHOWN)
        return change_set

    def land_at_once(
        self, change_set: ChangeSet, real: Files, draft: DraftSource, packs: Mapping[str, "NewPack"]
    ) -> ChangeSet:
        """Land straight from the draft. `real` has just described every path, so there is nothing to plan."""
        # A rebuildable file that was changed outside is left as it is.
        steps = Planner(real).forward(change_set).steps if change_set.clashes else in_order(change_set.changes)
        with self._transition(real, [replace(change_set, packs=[Pack(common, "") for common in packs])]) as git:
            with self.git.cautions(real) as cautions:
                if edited := cautions.against(None, change_set) or git.in_the_way(change_set.git):
                    raise EditedOutside(edited)
            with self.database.transaction():
                change_set = replace(self._with_packs(change_set, packs), changes=steps, heads=[])
                change_set = self._keep_replaced([change_set], real, steps, git, draft, "landing")[0]
                self.catalogue.add(change_set, "held")
                self._keep_from_draft(change_set, draft.files, _shown(change_set, new_files(steps)), Rank.SHOWN)
                self.catalogue.begin(change_set, "landing", git.began, is_as_stored=True)
            self._carry_out(Unfinished("landing", [change_set]), real, steps, git, draft)
        self._make_room(change_set)
        return change_set

    def land(self, change_set: ChangeSet, *, resets_count: bool) -> ChangeSet:
        """Land a held change set. Returns it as it landed."""
        with Files(self._repository.top) as real, self._transition(real, [change_set]) as git:
            with self.git.cautions(real) as cautions:
                in_the_way = cautions.against("held", change_set) + git.in_the_way(change_set.git)
            plan = Planner(real).forward(change_set, in_the_way)
            self._check(real, plan.steps, plan.edited)
            landed = replace(change_set, changes=plan.steps, heads=[], resets_count=resets_count)
            [landed] = self._begin_and_carry_out("landing", [landed], real, plan.steps, git)
        with contextlib.suppress(OSError, RigError), self.database.transaction():
            new, old = ({entry.content for entry in side(plan.steps).values()} for side in (new_files, old_files))
            self.blobs.lower(landed.id, new - old, Rank.SHOWN)  # Its new content was needed only until now.
        self._make_room(landed)
        return landed

    def undo(self, change_sets: list[ChangeSet], announce: Callable[[], None], *, keep_edited: bool) -> list[Plan]:
        """Take back several change sets, newest first, as one step. `announce` is called once it is sure to begin."""
        with Files(self._repository.top) as real, self._transition(real, change_sets) as git:
            plans, steps = self._plan(change_sets, real, git, is_undo=True, may_leave_out=keep_edited)
            announce()
            for change_set, plan in zip(change_sets, plans, strict=True):
                self._save_what_stays_replaced(change_set, plan)
            heads = self.git.heads(all_together(change_sets[::-1]), real)
            undone = [as_undone(each, plans[:number], heads) for number, each in enumerate(change_sets, 1)]
            self._begin_and_carry_out("undoing", undone[::-1], real, steps, git)
        return plans

    def redo(self, change_sets: list[ChangeSet], announce: Callable[[], None]) -> list[Plan]:
        """Put back several change sets, oldest first, as one step."""
        with Files(self._repository.top) as real, self._transition(real, change_sets) as git:
            plans, steps = self._plan(change_sets, real, git, is_undo=False, may_leave_out=False)
            announce()
            pairs = zip(change_sets, plans, strict=True)
            redone = [replace(each, changes=plan.steps, resets_count=False, heads=[]) for each, plan in pairs]
            self._begin_and_carry_out("redoing", redone, real, steps, git)
        return plans

    def _plan(
        self, change_sets: list[ChangeSet], real: Files, git: Crossing, *, is_undo: bool, may_leave_out: bool
    ) -> tuple[list[Plan], list[Change]]:
        with self.git.cautions(real) as cautions:
            plans = plan_each(change_sets, real, git, cautions, self.blobs, is_undo=is_undo)
        pairs = list(zip(change_sets, plans, strict=True))
        lacking = [path for each, plan in pairs for path in plan.not_kept if not each.is_minor(path)]
        if lacking and not may_leave_out:
            raise NotKept(lacking)
        edited = [path for each, plan in pairs if each.is_noticeable() for path in plan.edited]
        steps = in_order(net_effect(step for _, plan in pairs for step in plan.steps))
        self._check(real, steps, [] if may_leave_out else list(dict.fromkeys(edited)))
        return plans, steps

    def _save_what_stays_replaced(self, change_set: ChangeSet, plan: Plan) -> None:
        """What an undo leaves out is in no record afterwards."""
        left_out = {path for path in plan.edited if change_set.git_name(path) is None}
        old = old_files(change for change in change_set.changes if change.path in left_out)
        texts = [(path, self.blobs.blocks(each.content)) for path, each in old.items() if self.blobs.is_intact(each)]
        if folder := self.retention.save(change_set.id, texts):
            self._tell(f"This undo puts some text back in no file. That text is saved in {folder}")

    def recover(self) -> None:
        if not (work := self.catalogue.unfinished()):
            return
        whole = all_together(work.change_sets)
        try:
            with Files(self._repository.top) as real, self.git.crossing(real, work.change_sets) as git:
                transition.remove_temporaries(real, whole.changes, whole.id)
                for change in whole.git:
                    locks.clear_away(real, change, work.began)
                planner, is_forward = Planner(real), work.state == "redoing"
                wanted = whole.changes if is_forward else [change.reversed() for change in whole.changes]
                lacking = [path for path in not_kept([whole], wanted, real, self.blobs) if path in whole.rebuildable]
                values = whole.git if is_forward else [change.reversed() for change in whole.git]
                plan = planner.forward if is_forward else planner.backward
                in_use = [] if is_forward else git.made_and_used(whole.git)
                steps = plan(whole, lacking + in_use, interrupted=True).steps
                self._check(real, steps, [])
                git.prepare(whole.packs, values, steps)
                git.lock()
                try:
                    staged = transition.stage_content(real, steps, self._stored, whole.id)
                    self._swap_in(real, steps, staged, git, f"rig: put right after {work.state}")
                except (OSError, GitError):
                    transition.remove_temporaries(real, steps, whole.id)
                    raise
                transition.sync_folders(real, wanted)
        except (OSError, Conflict, GitError) as error:
            cause = f"the disk is full at {self._repository.top}" if self._is_of_full_disk(error) else str(error)
            # Repeating an undo that has been finished meanwhile would take back one more change set.
            next_step = "take it back" if work.state == "landing" else "finish it, so do not repeat the command"
            raise RigError(
                f"{work.state} the change set {self.catalogue.short_id(whole.id)} was interrupted, and its files "
                f"cannot be put right yet: {cause}. Once that is mended, the next rig here will {next_step}."
            ) from error
        if work.state == "landing":
            self._cancel(work)
        else:
            self._end(work)

    def _begin_and_carry_out(
        self, state: State, change_sets: list[ChangeSet], real: Files, steps: list[Change], git: Crossing
    ) -> list[ChangeSet]:
        with self.database.transaction():
            change_sets = self._keep_replaced(change_sets, real, steps, git, self._stored, state)
            for change_set in change_sets:
                self.catalogue.begin(change_set, state, git.began)
        self._carry_out(Unfinished(state, change_sets), real, steps, git, self._stored)
        return change_sets

    def _keep_replaced(
        self,
        change_sets: list[ChangeSet],
        real: Files,
        steps: list[Change],
        git: Crossing,
        source: transition.ContentSource,
        state: State,
    ) -> list[ChangeSet]:
        """Returns the change sets with the packs of what they take out of git's reach."""
        whole = all_together(change_sets)
        replaced = replaced_by(steps, whole, self.ledger if state == "landing" else None, source.content)
        if not self.retention.could_keep(real, replaced, Rank.REBUILDABLE):
            replaced.by_rank[Rank.REBUILDABLE].clear()
            self._tell(
                f"What this replaces in rebuildable files is not kept: it passes state_mb = {self.limits.state_mb}."
            )
        for change_set in change_sets:
            own = {change.path for change in change_set.changes}
            for rank, entries in replaced.by_rank.items():
                entries = {path: entry for path, entry in entries.items() if path in own}
                if changed := self.blobs.keep(change_set.id, real, entries, rank, replaced.staying):
                    raise EditedOutside(changed)
        git.prepare(whole.packs, [c.reversed() for c in whole.git] if state == "undoing" else whole.git, steps)
        orphans = [Pack(common, self.blobs.keep_file(whole.id, file), True) for common, file in git.orphans()]
        for change_set in (each for each in change_sets if each.git):
            self.blobs.need(change_set.id, (pack.blob for pack in orphans))
        return [
            replace(each, packs=list(dict.fromkeys(each.packs + orphans))) if each.git else each for each in change_sets
        ]

    def _carry_out(
        self, work: Unfinished, real: Files, steps: list[Change], git: Crossing, source: transition.ContentSource
    ) -> None:
        newest = work.change_sets[-1]
        try:
            try:
                git.lock()
                git.require_free()
                staged = transition.stage_content(real, steps, source, newest.id)
                git.require_free()
            except BaseException:
                transition.remove_temporaries(real, steps, newest.id)
                git.close()
                self._cancel(work)
                raise
            verb = {"undoing": "undo ", "redoing": "redo "}.get(work.state, "")
            self._swap_in(real, steps, staged, git, f"rig: {verb}{' '.join(newest.subject.split())[:200]}")
            transition.sync_folders(real, steps)
        finally:
            real.relock()
        self._end(work)

    def _swap_in(self, real: Files, steps: list[Change], staged: dict[str, str], git: Crossing, message: str) -> None:
        git.move_refs(git.changes, message)
        transition.swap_in(real, steps, staged)
        real.relock()
        git.finish(message)

    @contextlib.contextmanager
    def _transition(self, real: Files, change_sets: list[ChangeSet]) -> Iterator[Crossing]:
        """After an error or Ctrl-C, do at once what the next rig would do after a kill."""
        with self._explained():
            try:
                with self.git.crossing(real, change_sets, time.time_ns() - CLOCK_LAG) as git:
                    yield git
            except BaseException as error:
                restore_modes(self.state.parent)
                work = self.catalogue.unfinished()
                self.recover()
                has_completed = work is not None and work.state != "landing"
                if not (has_completed and isinstance(error, OSError | RigError | GitError)):
                    raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            if self._is_of_full_disk(error):
                top = self._repository.top
                raise DiskFull(top if has_room(self.state) else self.state) from error
            if isinstance(error, GitError):
                raise GitFailed(str(error)) from error
            raise RigError(f"cannot write the change set: {error}. Nothing was changed.") from error

    def _is_of_full_disk(self, error: Exception) -> bool:
        """Git does not always say why it could not write."""
        if isinstance(error, GitError):
            return not has_room(self._repository.common if self._repository.common.exists() else self._repository.top)
        return isinstance(error, OSError) and is_disk_full(error)

    def _cancel(self, work: Unfinished) -> None:
        with self.database.transaction():
            for change_set in work.change_sets:
                self.catalogue.cancel(change_set.id, _BEFORE[work.state])
            if work.state == "landing":
                self._hold_again(work.change_sets[0])

    def _hold_again(self, change_set: ChangeSet) -> None:
        """What lands straight from its draft keeps no copy of large or rebuildable files, and then cannot be held."""
        new = {entry.content for entry in new_files(change_set.changes).values()}
        if not change_set.is_of_named_draft and self.blobs.present(new) == new:
            self.blobs.need(change_set.id, new)
        else:
            self.catalogue.remove(change_set.id)

    def _end(self, work: Unfinished) -> None:
        try:
            with self.database.transaction():
                if work.state != "undoing":
                    for change_set in work.change_sets:
                        self.ledger.learn(change_set)
                self.catalogue.end(work)
        except RigError as error:
            if work.state == "landing":
                raise
            cause = f"the disk is full at {self.state}" if isinstance(error, DiskFull) else str(error).rstrip(".")
            advice = "The next rig here will record it, so do not repeat the command"
            raise RigError(f"the files are back, but that is not recorded: {cause}. {advice}.") from error

    def _make_room(self, landed: ChangeSet) -> None:
        # It has landed, so nothing from here on may say that it has not.
        with contextlib.suppress(OSError, RigError):
            self.retention.after_landing(landed)

    def _with_packs(self, change_set: ChangeSet, packs: Mapping[str, "NewPack"]) -> ChangeSet:
        kept = [
            Pack(common, self.blobs.keep_file(change_set.id, pack.file), are_promised=pack.are_promised)
            for common, pack in packs.items()
        ]
        return replace(change_set, packs=kept)

    def _keep_from_draft(self, change_set: ChangeSet, draft: Files, files: dict[str, Entry], rank: Rank) -> None:
        if changed := self.blobs.keep(change_set.id, draft, files, rank):
            raise RigError(f"{changed[0]} changed in the draft after it was judged")

    def _check(self, real: Files, steps: list[Change], edited: list[str]) -> None:
        """An undo can only go forward, so nothing starts unless it can finish."""
        if edited:
            raise EditedOutside(edited)
        if busy := transition.open_elsewhere(real, steps):
            raise OpenElsewhere(busy)
        if closed := transition.closed_folders(real, steps):
            raise Conflict(closed)
        for path, entry in new_files(steps).items():
            if not self.blobs.is_intact(entry):
                raise Damaged(f"rig's copy of {path} in {self.state} is damaged or missing. Nothing was changed.")


def _shown(change_set: ChangeSet, files: dict[str, Entry]) -> dict[str, Entry]:
    """The files that are worth keeping for a diff alone. A few rebuildable ones are, but not a whole build."""
    small = {path: entry for path, entry in files.items() if entry.size <= MAX_SHOWN}
    if len(change_set.rebuildable) <= transition.MANY:
        return small
    return {path: entry for path, entry in small.items() if path not in change_set.rebuildable}
