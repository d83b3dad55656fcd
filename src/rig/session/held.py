"""Finds the change sets that a person means, and takes them to gate.py: as they are, or merged with later work."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.changes import is_file
from rig.core.basics.errors import Conflict, EditedOutside, GitError, RigError, UsageError
from rig.core.basics.files import Files
from rig.core.basics.types import Question
from rig.core.change_sets import why_barred
from rig.core.gate import Decisions
from rig.core.policy import effects
from rig.core.store.plan import Plan, Planner
from rig.core.store.records import ChangeSet, State
from rig.core.workspace import Workspace
from rig.journal import Journal
from rig.session import undo_log
from rig.session.cautions import GitCautions
from rig.session.errors import MergeClash, NeedsYes
from rig.session.named.base import note_undo_in_drafts

if TYPE_CHECKING:
    from rig.session.checks.records import Standing
    from rig.session.diff import Diff


class Undone(Struct, frozen=True):
    """Its paths are from the workspace."""

    change_set: ChangeSet
    back: list[str]
    # The paths that were left alone: because they were edited since, and because rig has dropped what they were.
    kept: list[str] = []
    not_kept: list[str] = []
    leaves_git: bool = False
    was_interrupted: bool = False


class Preview(Struct, frozen=True):
    """What landing would do now."""

    change_set: ChangeSet
    # All that it changes, and the diff of those that were asked for.
    paths: list[str]
    diff: "Diff"
    barred: str
    conflict: Conflict | None
    checked: "Standing | None"
    # The folder that keeps what a draft wrote outside the project.
    kept_outside: Path | None = None


class Landed(Struct, frozen=True):
    change_set: ChangeSet
    was_merged: bool = False
    # The paths for which both sides were kept, and what else the user should know of the merge.
    clashing: list[str] = []
    said: list[str] = []
    # How its check stood, if all of it was landed.
    checked: "Standing | None" = None
    draft_stays: bool = False
    kept_outside: Path | None = None


class Review:
    """A work tree's change sets. Call it inside `with review.lock()`."""

    def __init__(self, workspace: Workspace, journal: Callable[[], Journal]) -> None:
        self.workspace, self._store, self.journal = workspace, workspace.store, journal
        self.decisions = Decisions(workspace, journal)
        self.lock, self.short_id = self._store.lock, self._store.catalogue.short_id

    def as_seen(self, paths: Iterable[str]) -> list[str]:
        return list(map(self.workspace.repository.from_workspace, paths))

    def from_top(self, paths: Iterable[str]) -> list[str]:
        """The reverse of `as_seen`."""
        return [self.workspace.repository.relative(self.workspace.folder / path) for path in paths]

    def change_sets(self, state: State) -> list[ChangeSet]:
        """Oldest first."""
        return list(self._store.catalogue.each(self._store.catalogue.ids(state)))

    def held(self) -> list["HeldReview"]:
        return [HeldReview(self, each) for each in self.change_sets("held")]

    def landed(self, *, last: bool, conversation: str | None) -> list[ChangeSet]:
        """With `last`, what an undo would take back. `conversation` is the end of an id, or "last"."""
        found = list(filter(ChangeSet.is_noticeable, self._next_to_undo())) if last else self.change_sets("landed")
        if conversation is None:
            return found
        known = [each.conversation for each in found if each.is_noticeable()]
        meant = set(known[-1:] if conversation == "last" else [each for each in known if each.endswith(conversation)])
        if len(meant) > 1:
            raise RigError(
                f"{conversation!r} fits more than one conversation. Use the whole id, as `rig log` lists it."
            )
        if not meant and conversation != "last":
            raise RigError(
                f"nothing that the conversation {conversation!r} landed is on record. `rig log` lists conversations."
            )
        return [each for each in found if each.conversation in meant]

    def last_of(self, conversation: str) -> dict[State, ChangeSet]:
        """The newest landed and the newest held change set, if this conversation made them."""
        catalogue, found = self._store.catalogue, dict[State, ChangeSet]()
        states: tuple[State, ...] = ("landed", "held")
        for state in states:
            for change_set in catalogue.each(catalogue.ids(state)[-1:]):
                if change_set.conversation == conversation:
                    found[state] = change_set
        return found

    def diff(self, change_sets: Sequence[ChangeSet], paths: Sequence[str] = ()) -> "Diff":
        from rig.session.diff import Diff  # Late, because most commands show none.

        return Diff(self.workspace, change_sets, paths)

    def _next_to_undo(self, *, everything: bool = False) -> list[ChangeSet]:
        """Newest first. A mere `git status` must not use up an undo, so what nobody would notice goes with the next."""
        found = []
        for change_set in self._store.catalogue.each(self._store.catalogue.ids("landed")[::-1]):
            found.append(change_set)
            if change_set.is_noticeable() and not everything:
                return _without_unrelated_logs(found)
        return found

    def undo(self, *, everything: bool = False, keep_edited: bool = False) -> list[Undone]:
        """Call `mark_undo_reported` once the person has been told."""
        catalogue = self._store.catalogue
        # An earlier undo may have ended without living to say so. Whoever repeats it does not mean to take back more.
        interrupted = catalogue.each(undo_log.unreported(self._store))
        outcome = [Undone(each, self.diff([each]).paths(), was_interrupted=True) for each in interrupted]
        change_sets = self._next_to_undo(everything=everything) if everything or not outcome else []
        if change_sets:
            plans = self.decisions.undo(change_sets, keep_edited=keep_edited)
            note_undo_in_drafts(self.workspace.state, catalogue.state_of)
            undo_log.save_staged_texts(self.workspace, change_sets, plans)
            outcome += map(self._undone, change_sets, plans)
        return outcome

    def _undone(self, change_set: ChangeSet, plan: Plan) -> Undone:
        stepped, kept = {step.path for step in plan.steps}, self.as_seen(plan.edited)
        taken_back = replace(change_set, changes=[each for each in change_set.changes if each.path in stepped])
        back = [path for path in self.diff([taken_back]).paths() if path not in kept]
        not_kept = dict.fromkeys(change_set.rebuildable.get(path, path) for path in plan.not_kept)
        return Undone(change_set, back, kept, self.as_seen(not_kept), leaves_git=not plan.git)

    def mark_undo_reported(self) -> None:
        self._store.catalogue.mark_reported()

    def redo(self, *, merge: bool, keep_both: bool) -> list[Landed]:
        """With `merge`, only the oldest change set of the last undo, merged with what the user has done since."""
        catalogue, outcome = self._store.catalogue, []
        change_sets = list(catalogue.each(undo_log.last_undo(self._store)))
        if merge:
            if oldest := next(filter(ChangeSet.is_noticeable, change_sets), None):
                self.decisions.refuse_if_barred(oldest)
                self.decisions.record("redo", [oldest])
                outcome.append(self.land_merged(oldest, keep_both))
            # Old caches and file times would fit nothing after a merge, and would only stop the next redo.
            self._forget([each for each in change_sets if not each.is_noticeable()])
        elif change_sets:
            self.decisions.redo(change_sets)
            note_undo_in_drafts(self.workspace.state, catalogue.state_of)
            outcome += map(Landed, change_sets)
        return outcome

    def land_merged(self, change_set: ChangeSet, keep_both: bool) -> Landed:
        from rig.session.late_landing import land_merged  # Late, because only this needs the sandbox.

        spare_branch = f"rig/{self.short_id(change_set.id)}" if keep_both else ""
        late = land_merged(self.workspace, self.journal(), change_set, spare_branch)
        merged, result, catalogue = late.merged, late.result, self._store.catalogue
        if not keep_both and (conflict := merged.conflict()):
            raise conflict
        if result.refused and not result.held:
            raise RigError(result.note)
        if catalogue.state_of(change_set.id) == "held":
            self._store.retention.drop(change_set.id)
        else:
            self._forget([change_set])
        if result.held:
            reasons, name = "; ".join(verdict.reason for verdict in result.refused), self.short_id(result.held)
            raise RigError(
                f"nothing landed. Merged with your own changes, it {reasons}. "
                f"It is now held as {name}: see `rig review show {name}`."
            )
        landed = catalogue.load(result.landed) if result.landed else replace(change_set, changes=[])
        return Landed(landed, was_merged=True, clashing=merged.clashing, said=merged.said)

    def _forget(self, undone: list[ChangeSet]) -> None:
        self._store.retention.forget([each.id for each in undone], self._store.git.still_there)

    def may_show_unasked(self, change_set: ChangeSet) -> bool:
        """Whether its diff can go into a log. A secret under another name has needed a yes."""
        if any((change_set.git_name(change.path) or "").startswith("config") for change in change_set.changes):
            return False  # The lines around a changed setting may hold a token.
        paths = (*(change.path for change in change_set.own_work()), *change_set.recorded)
        return not change_set.verdicts and not any(map(self.workspace.policy.is_secret, paths))


class HeldReview:
    """What a person does with a held change set, as drafts.py has it for a draft."""

    def __init__(self, review: Review, change_set: ChangeSet) -> None:
        self._review, self._workspace, self.change_set = review, review.workspace, change_set
        self.name, self.subject = review.short_id(change_set.id), change_set.subject

    def is_held(self) -> bool:
        """Another rig may have landed or dropped it."""
        return self._workspace.store.catalogue.state_of(self.change_set.id) == "held"

    def lacks_only_a_yes(self) -> bool:
        with self._review.lock():
            return self.is_held() and not effects.is_unapprovable(self.change_set.verdicts)

    def question(self, subject: str) -> Question:
        return Question(subject, tuple(self.change_set.verdicts), self._diff, self.change_set.lacks_room)

    def _diff(self) -> str:
        with self._review.lock():
            if not self.is_held():
                return "There is no diff: it has been landed or dropped meanwhile.\n"
            try:
                return self._review.diff([self.change_set]).unified()
            except RigError as error:
                return f"There is no diff: {error}\n"

    @contextlib.contextmanager
    def preview(self, paths: Sequence[str] = (), *, is_shown: bool = False) -> Iterator[Preview]:
        """It never changes, so there is no need to note that it `is_shown`."""
        held, barred = self.change_set, why_barred(self._workspace, self.change_set)
        whole, part = (self._review.diff([held], each) for each in ((), paths))
        yield Preview(held, whole.paths(), part, barred, None if barred else self._clash(), self._checked())

    def _checked(self) -> "Standing | None":
        from rig.session.checks.records import file_of_held, standing_of  # Late, because undo does not need it.

        return standing_of(self._workspace, file_of_held(self._workspace.state, self.change_set.id), self.change_set.id)

    def _clash(self) -> MergeClash | None:
        """Where it disagrees with what the user has done since."""
        held, store = self.change_set, self._workspace.store
        try:
            with (
                Files(self._workspace.repository.top) as real,
                store.git.crossing(real, [held]) as git,
                contextlib.closing(GitCautions(store, real)) as cautions,
            ):
                edited = Planner(real).forward(held, git.in_the_way(held.git) + cautions.against_held(held)).edited
        except GitError:
            return MergeClash([change.place.folder for change in held.git])
        if not edited:
            return None
        from rig.session.late_landing import try_merging

        try:
            return try_merging(self._workspace, held).conflict()
        except RigError:
            return MergeClash(edited)

    def land(self, paths: Sequence[str] = (), *, only_if_allowed: bool = False, keep_both: bool = False) -> Landed:
        """This is a person's yes. If they have changed the same files since, the two sides are merged."""
        _require_whole(paths)
        held, decisions, checked = self.change_set, self._review.decisions, self._checked()
        if only_if_allowed:  # It was held because it was not simply allowed.
            decisions.refuse_if_barred(held)
            raise NeedsYes(held.verdicts)
        with contextlib.suppress(EditedOutside):
            return Landed(decisions.land(_with_source_made_now(held)), checked=checked)
        return replace(self._review.land_merged(held, keep_both), checked=checked)

    def drop(self, paths: Sequence[str] = ()) -> Path | None:
        _require_whole(paths)
        self._review.decisions.drop(self.change_set)
        return None


def _require_whole(paths: Sequence[str]) -> None:
    if paths:
        raise UsageError(
            "a held change set is landed or dropped whole. To take some of its files, use "
            "`rig review show NAME PATH --patch | git apply`."
        )


def _with_source_made_now(change_set: ChangeSet) -> ChangeSet:
    """The user may have built since it was held, and that output must not look newer than these files."""
    source, now = {change.path for change in change_set.own_work() if change.edits}, time.time_ns()
    changes = [
        replace(c, after=replace(c.after, mtime=now)) if c.path in source and c.after and is_file(c.after) else c
        for c in change_set.changes
    ]
    return replace(change_set, changes=changes)


def _without_unrelated_logs(newest_first: list[ChangeSet]) -> list[ChangeSet]:
    """A job may still be writing to its log, and would have to stop if that were taken back."""
    taken: list[ChangeSet] = []
    paths: set[str] = set()
    for change_set in reversed(newest_first):
        own = {change.path for change in change_set.changes}
        if change_set.is_noticeable() or not change_set.is_routine or own & paths:
            taken.append(change_set)
            paths |= own
    return taken[::-1]
