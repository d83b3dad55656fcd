"""Holds, lands, undoes and redoes change sets, each whole or not at all.

Before any file changes, one transaction stores what will be replaced and marks the change sets as `landing`, `undoing`
or `redoing`. Another ends that state. Whoever takes the lock and finds it still there recovers: a landing is taken
back, because its caller never heard that it landed, and an undo or a redo is completed, because a person asked for it.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, in_order, net_effect
from rig.core.basics.errors import Conflict, DiskFull, EditedOutside, OpenElsewhere, RigError
from rig.core.basics.files import Files
from rig.core.basics.modes import restore_modes
from rig.core.basics.repository import Repository
from rig.core.basics.state import has_room, is_disk_full, state_of
from rig.core.basics.types import Limits, Tell
from rig.core.store import lock, transition
from rig.core.store.blobs import Blobs
from rig.core.store.catalogue import Catalogue, Damaged, Unfinished
from rig.core.store.database import FILE_NAME, Database
from rig.core.store.given_to_git import GivenToGit
from rig.core.store.ledger import Ledger, RemovalCount
from rig.core.store.plan import Plan, Planner, reversal
from rig.core.store.records import MAX_SHOWN, ChangeSet, State
from rig.core.store.retention import Retention

# The state that each transition starts from.
_BEFORE: dict[State, State] = {"landing": "held", "undoing": "landed", "redoing": "undone"}


class DraftSource(transition.ContentSource, Protocol):
    @property
    def files(self) -> Files: ...


class _StoredContent:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def content(self, path: str, entry: Entry) -> Iterable[bytes]:
        return self._blobs.blocks(entry.content)

    def move(self, path: str, inside: list[Change], folder: int, name: str) -> bool:
        return False


class Store:
    """Use it inside `with store.lock()`."""

    def __init__(self, repository: Repository, state: Path, limits: Limits, tell: Tell) -> None:
        self._repository, self.state, self.limits, self._tell = repository, state, limits, tell
        self._lock_file, self._is_locked = lock.file_for(repository), False
        self.database = Database(state)
        self.ledger, self.blobs = Ledger(self.database), Blobs(self.database, state)
        self.catalogue = Catalogue(self.database, self.blobs, tell)
        self.retention = Retention(self.database, self.blobs, self.catalogue, repository, state, limits, tell)

    def close(self) -> None:
        self.database.close()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        if self._is_locked:
            yield
            return
        with lock.holding(self._lock_file, self._tell) as descriptor:
            restore_modes(self.state.parent)
            last = lock.last_user(descriptor)
            if last != self._repository.top:
                if last and last.is_dir() and (state_of(last) / FILE_NAME).exists():
                    with contextlib.closing(Store(Repository(last), state_of(last), self.limits, self._tell)) as other:
                        other.recover()
                lock.set_last_user(descriptor, self.state, self._repository.top)
            self.recover()
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def hold(self, change_set: ChangeSet, real: Files, draft: Files, from_git: Mapping[str, bytes]) -> ChangeSet:
        """Keep all that it takes to show a change set and to land it later. `from_git` is content that no file has."""
        change_set = replace(change_set, git_state=self._repository.head_files())
        with self._explained(), self.database.transaction():
            self._add(change_set, from_git)
            self._keep_from_draft(change_set, draft, _new_files(change_set.changes), needed=True)
            self.blobs.keep(change_set.id, real, _shown(change_set, _old_files(change_set.changes)), needed=False)
        return change_set

    def land_at_once(
        self, change_set: ChangeSet, real: Files, draft: DraftSource, from_git: Mapping[str, bytes]
    ) -> ChangeSet:
        """Land straight from the draft. `real` has just described every path, so there is nothing to plan."""
        # A rebuildable file that was changed outside is left as it is.
        steps = in_order(change_set.changes)
        if change_set.clashes:
            steps = Planner(real, self.blobs).forward(change_set).steps
        change_set = self._as_landed(change_set, steps)
        work = Unfinished("landing", [change_set])
        with self._explained(), self._recovering():
            with self.database.transaction():
                self._add(change_set, from_git)
                self._keep_from_draft(change_set, draft.files, _shown(change_set, _new_files(steps)), needed=False)
                self._back_up(work, real, steps)
                self.catalogue.begin(change_set, "landing", is_as_stored=True)
            self._carry_out(work, real, steps, draft)
        self._make_room(change_set)
        return change_set

    def land(self, change_set: ChangeSet, *, resets_count: bool) -> ChangeSet:
        """Land a held change set. Returns it as it landed."""
        with self._explained(), Files(self._repository.top) as real:
            plan = Planner(real, self.blobs).forward(change_set)
            self._check(real, plan.steps, plan.edited)
            landed = self._as_landed(replace(change_set, resets_count=resets_count), plan.steps)
            self._begin_and_carry_out(Unfinished("landing", [landed]), real, plan.steps)
        with contextlib.suppress(OSError, RigError):  # Its new content was needed only until now.
            replaced = {entry.content for entry in _old_files(plan.steps).values()}
            self.blobs.need_only(landed.id, replaced | {copy.content for copy in landed.only_copies})
        self._make_room(landed)
        return landed

    def undo(self, change_sets: list[ChangeSet], announce: Callable[[], None], *, keep_edited: bool) -> list[Plan]:
        """Take back several change sets, newest first, as one step. `announce` is called once it is sure to begin."""
        with self._explained(), Files(self._repository.top) as real:
            planner = Planner(real, self.blobs)
            plans, only_in_git = [], {}
            for change_set in change_sets:
                given = GivenToGit(change_set, self._repository, real, planner.entry)
                plans.append(planner.backward(change_set, given.in_the_way()))
                only_in_git[change_set.id] = given.left_nowhere(plans[-1], self.blobs)
            pairs = list(zip(change_sets, plans, strict=True))
            edited = [path for change_set, plan in pairs if change_set.is_noticeable() for path in plan.edited]
            steps = in_order(net_effect(step for plan in plans for step in plan.steps))
            self._check(real, steps, [] if keep_edited else list(dict.fromkeys(edited)))
            announce()
            self.retention.save_what_stays_replaced(pairs, steps, _old_files(steps), real)
            for set_id, texts in only_in_git.items():
                self.retention.save_texts(
                    f"{set_id}-git", texts, "was only in git, and this undo takes it out. Your text"
                )
            undone = [_as_undone(change_set, plan) for change_set, plan in reversed(pairs)]
            self._begin_and_carry_out(Unfinished("undoing", undone), real, steps)
        return plans

    def redo(self, change_sets: list[ChangeSet], announce: Callable[[], None]) -> None:
        """Put back several change sets, oldest first, as one step."""
        with self._explained(), Files(self._repository.top) as real:
            planner = Planner(real, self.blobs)
            plans = [planner.forward(change_set) for change_set in change_sets]
            steps = in_order(net_effect(step for plan in plans for step in plan.steps))
            self._check(real, steps, list(dict.fromkeys(path for plan in plans for path in plan.edited)))
            announce()
            redone = [
                replace(change_set, changes=plan.steps, resets_count=False)
                for change_set, plan in zip(change_sets, plans, strict=True)
            ]
            self._begin_and_carry_out(Unfinished("redoing", redone), real, steps)

    def recover(self) -> None:
        if not (work := self.catalogue.unfinished()):
            return
        newest = work.change_sets[-1]
        changes = net_effect(change for change_set in work.change_sets for change in change_set.changes)
        wanted = changes if work.state == "redoing" else reversal(_combined(work), changes)
        try:
            with Files(self._repository.top) as real:
                transition.remove_temporaries(real, changes, newest.id)
                steps = Planner(real, self.blobs).plan(_combined(work), wanted, [], interrupted=True).steps
                self._check(real, steps, [])
                try:
                    staged = transition.stage_content(real, steps, _StoredContent(self.blobs), newest.id)
                except OSError:
                    transition.remove_temporaries(real, steps, newest.id)
                    raise
                transition.swap_in(real, steps, staged, _combined(work).git)
                real.relock()
                transition.sync_folders(real, wanted)
        except (OSError, Conflict) as error:
            is_full = isinstance(error, OSError) and is_disk_full(error)
            cause = f"the disk is full at {self._repository.top}" if is_full else str(error)
            # Repeating an undo that has been finished meanwhile would take back one more change set.
            plan = "take it back" if work.state == "landing" else "finish it, so do not repeat the command"
            raise RigError(
                f"{work.state} the change set {self.catalogue.short_id(newest.id)} was interrupted, and its files "
                f"cannot be put right yet: {cause}. Once that is mended, the next rig here will {plan}."
            ) from error
        if work.state == "landing":
            self._cancel(work)
        else:
            self._end(work)

    def _begin_and_carry_out(self, work: Unfinished, real: Files, steps: list[Change]) -> None:
        with self._recovering():
            with self.database.transaction():
                self._back_up(work, real, steps)
                for change_set in work.change_sets:
                    self.catalogue.begin(change_set, work.state)
                    objects = [change for change in change_set.changes if change_set.is_git_object(change.path)]
                    self.blobs.keep(change_set.id, real, _new_files(objects), needed=True)
                    if work.state == "undoing":
                        self.blobs.need(change_set.id, {copy.content for copy in change_set.borrowed})
            self._carry_out(work, real, steps, _StoredContent(self.blobs))

    def _back_up(self, work: Unfinished, real: Files, steps: list[Change]) -> None:
        if changed := self.blobs.keep(work.change_sets[-1].id, real, _old_files(steps), needed=True):
            raise EditedOutside(changed)
        if self.ledger.head_mark() != self._repository.head_mark():
            # The user has moved HEAD, so the baseline is out of date. What rig does next must not hide that.
            self.ledger.set_head_mark(None)

    def _carry_out(self, work: Unfinished, real: Files, steps: list[Change], source: transition.ContentSource) -> None:
        newest = work.change_sets[-1]
        try:
            try:
                staged = transition.stage_content(real, steps, source, newest.id)
            except BaseException:
                transition.remove_temporaries(real, steps, newest.id)
                self._cancel(work)
                raise
            transition.swap_in(real, steps, staged, _combined(work).git)
            transition.refresh_indexes(real, steps, _combined(work).git, newest.id)
            real.relock()
            transition.sync_folders(real, steps)
        finally:
            real.relock()
        self._end(work)

    @contextlib.contextmanager
    def _recovering(self) -> Iterator[None]:
        """After an error or Ctrl-C, do at once what the next rig would do after a kill."""
        try:
            yield
        except BaseException as error:
            restore_modes(self.state.parent)
            work = self.catalogue.unfinished()
            self.recover()
            has_completed = work is not None and work.state != "landing"
            if not (has_completed and isinstance(error, OSError | RigError)):
                raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_disk_full(error):
                top = self._repository.top
                raise DiskFull(top if has_room(self.state) else self.state) from error
            raise RigError(f"cannot write the change set: {error}. Nothing was changed.") from error

    def _cancel(self, work: Unfinished) -> None:
        with self.database.transaction():
            for change_set in work.change_sets:
                self.catalogue.cancel(change_set.id, _BEFORE[work.state])
            if work.state == "landing":
                self._hold_again(work.change_sets[0])

    def _hold_again(self, change_set: ChangeSet) -> None:
        """What lands straight from its draft keeps no copy of large or rebuildable files, and then cannot be held."""
        new = {entry.content for entry in _new_files(change_set.changes).values()}
        if not change_set.is_of_named_draft and self.blobs.present(new) == new:
            self.blobs.need_only(change_set.id, new | {copy.content for copy in change_set.only_copies})
        else:
            self.catalogue.remove(change_set.id)

    def _end(self, work: Unfinished) -> None:
        try:
            with self.database.transaction():
                if work.state == "undoing":
                    self._end_undo(work.change_sets)
                else:
                    for change_set in work.change_sets:
                        self._end_landing(change_set)
                if self.ledger.head_mark() is not None:
                    self.ledger.set_head_mark(self._repository.head_mark())
        except RigError as error:
            if work.state == "landing":
                raise
            cause = f"the disk is full at {self.state}" if isinstance(error, DiskFull) else str(error).rstrip(".")
            advice = "The next rig here will record it, so do not repeat the command"
            raise RigError(f"the files are back, but that is not recorded: {cause}. {advice}.") from error

    def _end_landing(self, change_set: ChangeSet) -> None:
        self.ledger.learn(change_set.learned)
        if change_set.resets_count:
            self.ledger.set_removals(RemovalCount(), 0)
        elif change_set.removals:
            so_far = self.ledger.removals(self.limits.quiet_minutes)
            total = RemovalCount(so_far.count + change_set.removals, so_far.began_with or change_set.counted_in)
            self.ledger.set_removals(total, time.time())
        self.catalogue.end_as_landed(change_set)

    def _end_undo(self, change_sets: list[ChangeSet]) -> None:
        for change_set in reversed(change_sets):
            self.ledger.set_origins({path: change_set.earlier_origins.get(path) for path in change_set.learned.origins})
            if not change_set.resets_count:
                self.ledger.give_back_removals(RemovalCount(change_set.removals, change_set.counted_in))
        self.catalogue.end_as_undone([change_set.id for change_set in change_sets])

    def _make_room(self, landed: ChangeSet) -> None:
        # It has landed, so nothing from here on may say that it has not.
        with contextlib.suppress(OSError, RigError):
            self.retention.after_landing(landed.id, may_forget_only_copies=landed.lacks_room)

    def _add(self, change_set: ChangeSet, from_git: Mapping[str, bytes]) -> None:
        self.catalogue.add(change_set, "held")
        only_copies = {copy.content for copy in change_set.only_copies}
        for blob, content in from_git.items():
            self.blobs.keep_bytes(change_set.id, blob, content, needed=blob in only_copies)

    def _keep_from_draft(self, change_set: ChangeSet, draft: Files, files: dict[str, Entry], *, needed: bool) -> None:
        if changed := self.blobs.keep(change_set.id, draft, files, needed=needed):
            raise RigError(f"{changed[0]} changed in the draft after it was judged")

    def _as_landed(self, change_set: ChangeSet, steps: list[Change]) -> ChangeSet:
        earlier = self.ledger.origins(change_set.learned.origins)
        counted_in = self.ledger.removals(self.limits.quiet_minutes).began_with or change_set.id
        return replace(change_set, changes=steps, earlier_origins=earlier, counted_in=counted_in)

    def _check(self, real: Files, steps: list[Change], edited: list[str]) -> None:
        """An undo can only go forward, so nothing starts unless it can finish."""
        if edited:
            raise EditedOutside(edited)
        if busy := transition.open_elsewhere(real, steps):
            raise OpenElsewhere(busy)
        if closed := transition.closed_folders(real, steps):
            raise Conflict(closed)
        for path, entry in _new_files(steps).items():
            if not self.blobs.is_intact(entry):
                raise Damaged(f"rig's copy of {path} in {self.state} is damaged or missing. Nothing was changed.")


def _new_files(changes: list[Change]) -> dict[str, Entry]:
    return {c.path: c.after for c in changes if c.after and c.after.kind == "file" and c.edits and c.matters}


def _old_files(changes: list[Change]) -> dict[str, Entry]:
    return {c.path: c.before for c in changes if c.before and c.before.kind == "file" and c.edits and c.matters}


def _shown(change_set: ChangeSet, files: dict[str, Entry]) -> dict[str, Entry]:
    """The files that are worth keeping for a diff alone. A few rebuildable ones are, but not a whole build."""
    small = {path: entry for path, entry in files.items() if entry.size <= MAX_SHOWN}
    if len(change_set.rebuildable) <= transition.MANY:
        return small
    return {path: entry for path, entry in small.items() if path not in change_set.rebuildable}


def _combined(work: Unfinished) -> ChangeSet:
    """One change set that knows the kinds of all the paths in several."""
    if len(work.change_sets) == 1:
        return work.change_sets[0]
    git = {path: name for each in work.change_sets for path, name in each.git.items()}
    rebuildable = {path: folder for each in work.change_sets for path, folder in each.rebuildable.items()}
    return replace(work.change_sets[-1], git=git, rebuildable=rebuildable)


def _as_undone(change_set: ChangeSet, plan: Plan) -> ChangeSet:
    """Its changes become exactly what a redo has to put back."""
    changes = {step.path: step.reversed() for step in plan.steps}
    if not changes.keys().isdisjoint(change_set.git):
        # New objects stay in the repository, but git may prune them before the redo.
        changes = {c.path: c for c in change_set.changes if change_set.is_git_object(c.path) and not c.before} | changes
    left_out = set(plan.edited)
    origins = {path: origin for path, origin in change_set.learned.origins.items() if path not in left_out}
    still_removed = sum(1 for change in change_set.changes if not change.after and change.path in left_out)
    return replace(
        change_set,
        changes=in_order(changes.values()),
        learned=replace(change_set.learned, origins=origins),
        removals=max(0, change_set.removals - still_removed),
        clashes=[],
    )
