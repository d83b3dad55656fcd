"""Finds the change sets that a person means, and takes them to gate.py: as they are, or merged with later work."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.changes import Change, is_file
from rig.core.basics.errors import EditedOutside, GitError, RigError
from rig.core.basics.files import Files
from rig.core.change_sets import why_barred
from rig.core.gate import Decisions
from rig.core.store.plan import Planner
from rig.core.store.records import ChangeSet, State
from rig.core.workspace import Workspace
from rig.journal import Journal
from rig.session import undo_log
from rig.session.cautions import GitCautions
from rig.session.errors import MergeClash, NeedsYes
from rig.session.named.base import note_undo_in_drafts

if TYPE_CHECKING:
    from rig.session.diff import Diff


class Undone(Struct, frozen=True):
    change_set: ChangeSet
    # The paths that were left alone, because they were edited since.
    kept: list[str] = []
    was_interrupted: bool = False
    # The changes that took it back. After an interruption they are not known.
    steps: list[Change] | None = None
    leaves_git: bool = False
    # The paths that were left alone, because rig has dropped what they were.
    not_kept: list[str] = []


class Landed(Struct, frozen=True):
    change_set: ChangeSet
    was_merged: bool = False
    # The paths for which both sides were kept, and what else the user should know of the merge.
    clashing: list[str] = []
    said: list[str] = []


class Review:
    """Call it inside `with store.lock()`."""

    def __init__(self, workspace: Workspace, journal: Callable[[], Journal]) -> None:
        self.workspace, self._store, self.journal = workspace, workspace.store, journal
        self._decisions = Decisions(workspace, journal)

    def change_sets(self, state: State) -> list[ChangeSet]:
        """Oldest first."""
        return list(self._store.catalogue.each(self._store.catalogue.ids(state)))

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

    def next_to_undo(self, *, everything: bool = False) -> list[ChangeSet]:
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
        outcome = [Undone(each, was_interrupted=True) for each in catalogue.each(undo_log.unreported(self._store))]
        change_sets = self.next_to_undo(everything=everything) if everything or not outcome else []
        if change_sets:
            plans = self._decisions.undo(change_sets, keep_edited=keep_edited)
            note_undo_in_drafts(self.workspace.state, catalogue.state_of)
            undo_log.save_staged_texts(self.workspace, change_sets, plans)
            outcome += [
                Undone(each, plan.edited, False, plan.steps, not plan.git, plan.not_kept)
                for each, plan in zip(change_sets, plans, strict=True)
            ]
        return outcome

    def mark_undo_reported(self) -> None:
        self._store.catalogue.mark_reported()

    def redo(self) -> list[ChangeSet]:
        catalogue = self._store.catalogue
        change_sets = list(catalogue.each(undo_log.last_undo(self._store)))
        if change_sets:
            self._decisions.redo(change_sets)
            note_undo_in_drafts(self.workspace.state, catalogue.state_of)
        return change_sets

    def redo_merged(self, *, keep_both: bool) -> Landed | None:
        """Put back the oldest change set of the last undo, merged with what the user has done since."""
        catalogue = self._store.catalogue
        change_sets = list(catalogue.each(undo_log.last_undo(self._store)))
        noticeable = [each for each in change_sets if each.is_noticeable()]
        landed = None
        if noticeable:
            self._decisions.refuse_if_barred(noticeable[0])
            self._decisions.record("redo", noticeable[:1])
            landed = self._land_merged(noticeable[0], keep_both)
        # Old caches and file times would fit nothing after a merge, and would only stop the next redo.
        self._forget([each for each in change_sets if not each.is_noticeable()])
        return landed

    def land(self, change_set: ChangeSet, *, only_if_allowed: bool = False, keep_both: bool = False) -> Landed:
        """This is a person's yes. If they have changed the same files since, the two sides are merged."""
        if only_if_allowed:  # It was held because it was not simply allowed.
            self._decisions.refuse_if_barred(change_set)
            raise NeedsYes(change_set.verdicts)
        with contextlib.suppress(EditedOutside):
            return Landed(self._decisions.land(_with_source_made_now(change_set)))
        return self._land_merged(change_set, keep_both)

    def _land_merged(self, change_set: ChangeSet, keep_both: bool) -> Landed:
        from rig.session.late_landing import land_merged  # Late, because only this needs the sandbox.

        spare_branch = f"rig/{self._store.catalogue.short_id(change_set.id)}" if keep_both else ""
        late = land_merged(self.workspace, self.journal(), change_set, spare_branch)
        if not keep_both and (conflict := late.merged.conflict()):
            raise conflict
        if late.result.refused and not late.result.held:
            raise RigError(late.result.note)
        if self._store.catalogue.state_of(change_set.id) == "held":
            self._store.retention.drop(change_set.id)
        else:
            self._forget([change_set])
        if late.result.held:
            reasons = "; ".join(verdict.reason for verdict in late.result.refused)
            name = self._store.catalogue.short_id(late.result.held)
            raise RigError(
                f"nothing landed. Merged with your own changes, it {reasons}. "
                f"It is now held as {name}: see `rig review show {name}`."
            )
        landed = (
            self._store.catalogue.load(late.result.landed) if late.result.landed else replace(change_set, changes=[])
        )
        return Landed(landed, was_merged=True, clashing=late.merged.clashing, said=late.merged.said)

    def _forget(self, undone: list[ChangeSet]) -> None:
        self._store.retention.forget([each.id for each in undone], self._store.git.still_there)

    def would_clash(self, change_set: ChangeSet) -> MergeClash | None:
        """Where it disagrees with what the user has done since."""
        try:
            with (
                Files(self.workspace.repository.top) as real,
                self._store.git.crossing(real, [change_set]) as git,
                contextlib.closing(GitCautions(self._store, real)) as cautions,
            ):
                in_the_way = git.in_the_way(change_set.git) + cautions.against_held(change_set)
                edited = Planner(real).forward(change_set, in_the_way).edited
        except GitError:
            return MergeClash([change.place.folder for change in change_set.git])
        if not edited:
            return None
        from rig.session.late_landing import try_merging

        try:
            return try_merging(self.workspace, change_set).conflict()
        except RigError:
            return MergeClash(edited)

    def drop(self, change_set: ChangeSet) -> None:
        self._decisions.drop(change_set)

    def why_barred(self, change_set: ChangeSet) -> str:
        return why_barred(self.workspace, change_set)

    def may_show_unasked(self, change_set: ChangeSet) -> bool:
        """Whether its diff can go into a log. A secret under another name has needed a yes."""
        if any((change_set.git_name(change.path) or "").startswith("config") for change in change_set.changes):
            return False  # The lines around a changed setting may hold a token.
        paths = (*(change.path for change in change_set.own_work()), *change_set.recorded)
        return not change_set.verdicts and not any(map(self.workspace.policy.is_secret, paths))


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
