"""The one path from a proposal to the real files. Start reading here.

    call -> early rules -> run on a draft -> changes -> facts -> verdict -> approval -> land
                                                                               |
                                                                        no yes -> hold

`judge_and_land` is the second half, which a command, a file tool and a background job all go through.
`Review` is what a person can do afterwards. calls.py is the first half.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from rig.core.approvals import Approvals
from rig.core.errors import Barred, Conflict, OpenElsewhere
from rig.core.facts.records import Facts, PathUses
from rig.core.files import Files
from rig.core.journal import Journal
from rig.core.policy import effects
from rig.core.policy.paths import PathJudge
from rig.core.refusal import refusal
from rig.core.state import new_id
from rig.core.store.diff import Diff
from rig.core.store.records import ChangeSet, OnlyCopy, State
from rig.core.text import visible
from rig.core.types import Result, Verdict
from rig.core.workspace import Workspace

if TYPE_CHECKING:
    from rig.core.commands import CommandRunner
    from rig.core.facts.outside import Start
    from rig.core.sandbox.draft import Draft

_HELD = "None of this call's changes landed. They are held for the user's review."


def judge_and_land(
    workspace: Workspace, runner: "CommandRunner", approvals: Approvals, draft: "Draft", start: "Start"
) -> Result:
    store, repository = workspace.store, workspace.repository
    with store.lock(), Files(repository.top) as real:
        with contextlib.closing(runner.reader(draft)) as reader:
            inspected = runner.inspector.inspect(draft, start, real, reader)
        if not inspected:
            return Result("")
        facts, paths = inspected
        verdicts = effects.judge(workspace.policy, paths, facts)
        change_set = _change_set(facts, verdicts, approvals, is_routine=start.is_of_job)
        record: dict[str, Any] = {"change_set": change_set.id, "paths": _paths_for_journal(workspace, change_set)}
        if not verdicts:
            # The lock is kept from the facts to the landing, so that two rigs cannot spend the same count of removals.
            approvals.ask("changes", [effects.ALLOWED], **record)
            return _land(
                workspace, approvals, change_set, lambda: store.land_at_once(change_set, real, draft, facts.from_git)
            )
        store.hold(change_set, real, draft.files, facts.from_git)
    approval = approvals.ask(
        "changes",
        verdicts,
        diff=Diff(repository, store.blobs, [change_set]).unified,
        beyond_undo=change_set.lacks_room,
        unapprovable=effects.is_unapprovable(verdicts),
        **record,
    )
    with store.lock():
        if store.catalogue.state_of(change_set.id) != "held":
            return refusal(approvals.as_seen(verdicts), "The change set was settled by a review in the meantime.")
        if approval.allowed:
            # An earlier "always" is no new yes. If it reset the count, it would let any number of files go.
            return _land(
                workspace, approvals, change_set, lambda: store.land(change_set, resets_count=approval.by == "person")
            )
        if store.retention.keep_held(change_set.id):
            return refusal(approvals.as_seen(verdicts), _HELD, held=change_set.id)
        return refusal(
            approvals.as_seen(verdicts), "None of the changes landed, and they are too large to hold for review."
        )


def _land(workspace: Workspace, approvals: Approvals, change_set: ChangeSet, land: Callable[[], ChangeSet]) -> Result:
    try:
        landed = land()
    except Conflict as conflict:
        verdicts = approvals.as_seen([effects.clash(conflict.paths, is_open=isinstance(conflict, OpenElsewhere))])
        if workspace.store.catalogue.state_of(change_set.id) == "held":
            return refusal(verdicts, _HELD, held=change_set.id)
        return refusal(verdicts, "None of this call's changes landed.")
    changed = (change.path for change in landed.own_work() if change.edits or (change.before and change.after))
    return Result("", changed=tuple(map(workspace.repository.from_workspace, changed)), landed=landed.id)


def _change_set(facts: Facts, verdicts: list[Verdict], approvals: Approvals, *, is_routine: bool) -> ChangeSet:
    changes, only_copies = facts.changes, [OnlyCopy(path, blob) for path, blob in facts.only_copies.items()]
    edits_only_copy = any(facts.losses.owners.get(change.path) == "other" and change.edits for change in changes)
    return ChangeSet(
        id=new_id(),
        time=time.time(),
        conversation=approvals.conversation,
        subject=approvals.stored_subject(),
        by_command=approvals.call.tool == "run",
        is_routine=is_routine and not facts.losses.owners and not facts.git.names and all(c.before for c in changes),
        changes=changes,
        verdicts=verdicts,
        barred=effects.why_barred(verdicts),
        clashes=facts.clashes,
        lacks_room=effects.NO_ROOM in verdicts,
        git=facts.git.names,
        git_events=facts.git.events,
        git_changes=facts.git.changes,
        rebuildable=facts.rebuildable,
        caches=facts.caches,
        holds_only_copy=edits_only_copy or bool(only_copies),
        only_copies=only_copies,
        committed_copies=[OnlyCopy(path, blob) for path, blob in facts.committed_copies.items()],
        removals=len(facts.losses.counted()),
        learned=facts.learned,
    )


def _paths_for_journal(workspace: Workspace, change_set: ChangeSet) -> list[str]:
    """Those that a verdict names, and all that a person would look for."""
    paths = [path for verdict in change_set.verdicts for path in verdict.paths]
    paths += [change.path for change in change_set.own_work()]
    paths += sorted(set(change_set.rebuildable.values()) - change_set.caches)
    return list(map(workspace.repository.from_workspace, dict.fromkeys(paths)))


class Undone(Struct, frozen=True):
    change_set: ChangeSet
    # The paths that were left alone, because they were edited since.
    kept: list[str] = []
    was_interrupted: bool = False


class Review:
    """What a person does with change sets. Each act is journalled first. Call it inside `with store.lock()`."""

    def __init__(self, workspace: Workspace, journal: Callable[[], Journal]) -> None:
        self.workspace, self._store, self._journal = workspace, workspace.store, journal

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

    def diff(self, change_sets: Sequence[ChangeSet], paths: Sequence[str] = ()) -> Diff:
        return Diff(self.workspace.repository, self._store.blobs, change_sets, paths)

    def next_to_undo(self, *, everything: bool = False) -> list[ChangeSet]:
        """Newest first. A mere `git status` must not use up an undo, so what nobody would notice goes with the next."""
        found = []
        for change_set in self._store.catalogue.each(self._store.catalogue.ids("landed")[::-1]):
            found.append(change_set)
            if change_set.is_noticeable() and not everything:
                break
        return found

    def undo(self, *, everything: bool = False, keep_edited: bool = False) -> list[Undone]:
        """Call `mark_undo_reported` once the person has been told."""
        catalogue = self._store.catalogue
        # An earlier undo may have ended without living to say so. Whoever repeats it does not mean to take back more.
        outcome = [Undone(each, was_interrupted=True) for each in catalogue.each(catalogue.unreported())]
        change_sets = self.next_to_undo(everything=everything) if everything or not outcome else []
        if change_sets:
            announce = partial(self._record, "undo", change_sets, keep_edited=keep_edited)
            plans = self._store.undo(change_sets, announce, keep_edited=keep_edited)
            outcome += [Undone(each, plan.edited) for each, plan in zip(change_sets, plans, strict=True)]
        return outcome

    def mark_undo_reported(self) -> None:
        self._store.catalogue.mark_reported()

    def redo(self) -> list[ChangeSet]:
        catalogue = self._store.catalogue
        change_sets = list(catalogue.each(catalogue.last_undo()))
        for change_set in change_sets:
            self._refuse_if_barred(change_set)
        if change_sets:
            self._store.redo(change_sets, partial(self._record, "redo", change_sets))
        return change_sets

    def land(self, change_set: ChangeSet) -> ChangeSet:
        """This is a person's yes."""
        self._refuse_if_barred(change_set)
        rules = [verdict.rule for verdict in change_set.verdicts]
        self._record("land", [change_set], by="person", rules=rules)
        return self._store.land(change_set, resets_count=True)

    def drop(self, change_set: ChangeSet) -> None:
        self._record("drop", [change_set])
        self._store.retention.drop(change_set.id)

    def why_barred(self, change_set: ChangeSet) -> str:
        """Why no yes can land it: as it was judged then, or by the policy of today."""
        policy, command = self.workspace.policy, change_set.subject if change_set.by_command else None
        changes = [*change_set.changes, *(each.change for each in change_set.git_changes)]
        return change_set.barred or effects.why_barred_today(policy, PathJudge(policy, PathUses()), command, changes)

    def may_show_unasked(self, change_set: ChangeSet) -> bool:
        """Whether its diff can go into a log. A secret under another name has needed a yes."""
        return not change_set.verdicts and not any(
            self.workspace.policy.is_secret(c.path) for c in change_set.own_work()
        )

    def _refuse_if_barred(self, change_set: ChangeSet) -> None:
        if why := self.why_barred(change_set):
            raise Barred(f"this change set cannot land: it {visible(why)}")

    def _record(self, event: str, change_sets: list[ChangeSet], **facts: object) -> None:
        for change_set in change_sets:
            self._journal().write(
                event,
                workspace=str(self.workspace.folder),
                change_set=change_set.id,
                subject=change_set.subject,
                paths=self.diff([change_set]).paths(),
                **facts,
            )
