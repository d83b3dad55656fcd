"""The one path from a proposal to the real files. Start reading here.

    draft -> files and git's values -> the rules, and advice -> approval -> keep what is replaced -> compare and swap
                                                                    |
                                                             no yes -> hold

A command, a file tool, a background job, a merge and a named draft all go through `judge_and_land`. Below it is what a
person can do afterwards: land, drop, undo and redo. No other file tells the store to change the real files, and each
function here writes to the journal first.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from rig.core.approvals import Approval, Approvals, Recorder
from rig.core.basics.errors import Barred, Conflict, RigError
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Verdict
from rig.core.change_sets import paths_for_journal, why_barred
from rig.core.policy import effects
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace

if TYPE_CHECKING:  # Undo and redo need no sandbox, and start faster without it.
    from rig.core.facts.outside import Start
    from rig.core.git.proposal import GitProposal
    from rig.core.inspection import Inspected, Inspector
    from rig.core.sandbox.draft import Draft


class Decided(NamedTuple):
    fate: Literal["landed", "held", "refused", "reviewed meanwhile", "too large to hold"]
    change_set: ChangeSet
    # Why it did not land.
    verdicts: list[Verdict]


def judge(
    workspace: Workspace, inspector: "Inspector", draft: "Draft", start: "Start", real: Files, git: "GitProposal | None"
) -> "Inspected | None":
    """None if it changes nothing. `git` is for a draft that has no private git directories to read it from."""
    inspected = inspector.inspect(draft, start, real, git)
    if not inspected:
        return None
    verdicts = effects.judge(workspace.policy, inspected.paths, inspected.facts)
    if start.is_cut_off:
        verdicts.append(effects.CUT_OFF)
    change_set = replace(inspected.change_set, verdicts=verdicts, barred=effects.why_barred(verdicts))
    return inspected._replace(change_set=change_set)


def judge_and_land(
    workspace: Workspace,
    inspector: "Inspector",
    approvals: Approvals,
    draft: "Draft",
    start: "Start",
    git: "GitProposal | None" = None,
    *,
    is_named: bool = False,
) -> Decided | None:
    """A named draft keeps its own work, so none of that is held. The answer for one is known beforehand."""
    store = workspace.store
    try:
        # The lock is kept from the facts to the landing, so that two rigs cannot spend the same count of removals.
        with store.lock(), Files(workspace.repository.top) as real:
            judged = judge(workspace, inspector, draft, start, real, git)
            if not judged:
                return None
            change_set = replace(
                judged.change_set,
                conversation=approvals.conversation,
                subject=approvals.stored_subject(),
                by_command=approvals.call.tool == "run",
                is_of_named_draft=is_named,
            )
            if git is None and change_set.began and draft.private.folders:
                change_set = replace(change_set, heads=store.git.heads(change_set, real, draft))
            if not change_set.verdicts or is_named:
                approval = _ask(workspace, approvals, change_set)
                if not approval.allowed:
                    return Decided("refused", change_set, change_set.verdicts)
                change_set = replace(change_set, resets_count=approval.is_new_yes)
                try:
                    return Decided("landed", store.land_at_once(change_set, real, draft, judged.packs), [])
                except Conflict as conflict:
                    if not is_named and not store.catalogue.state_of(change_set.id):
                        with contextlib.suppress(RigError):  # Some of its files may have left the draft by now.
                            clashing = replace(change_set, verdicts=[effects.in_the_way(conflict)])
                            store.retention.keep_held(store.hold(clashing, real, draft.files, judged.packs).id)
                    raise
            change_set = store.hold(change_set, real, draft.files, judged.packs)
        # A person may take hours to answer, so other rigs can go on meanwhile.
        approval = _ask(workspace, approvals, change_set)
        with store.lock():
            if store.catalogue.state_of(change_set.id) != "held":
                return Decided("reviewed meanwhile", change_set, change_set.verdicts)
            if approval.allowed:
                return Decided("landed", store.land(change_set, resets_count=approval.is_new_yes), [])
            is_held = store.retention.keep_held(change_set.id)
            return Decided("held" if is_held else "too large to hold", change_set, change_set.verdicts)
    except Conflict as conflict:  # The real files changed between the verdict and the landing.
        is_held = store.catalogue.state_of(change_set.id) == "held"
        return Decided("held" if is_held else "refused", change_set, [effects.in_the_way(conflict)])


def _ask(workspace: Workspace, approvals: Approvals, change_set: ChangeSet) -> Approval:
    return approvals.ask(
        "changes",
        change_set.verdicts or [effects.ALLOWED],
        diff=lambda: workspace.helpers.show(workspace, change_set),
        beyond_undo=change_set.lacks_room,
        unapprovable=effects.is_unapprovable(change_set.verdicts),
        change_set=change_set.id,
        paths=paths_for_journal(workspace, change_set),
    )


class Decisions:
    """What a person does with change sets. Use it inside `with store.lock()`."""

    def __init__(self, workspace: Workspace, journal: Callable[[], Recorder]) -> None:
        self._workspace, self._store, self._journal = workspace, workspace.store, journal

    def land(self, held: ChangeSet) -> ChangeSet:
        """This is their yes. Raises EditedOutside if they have changed the same files since."""
        self.refuse_if_barred(held)
        self.record("land", [held], by="person", rules=[verdict.rule for verdict in held.verdicts])
        return self._store.land(held, resets_count=True)

    def drop(self, held: ChangeSet) -> None:
        self.record("drop", [held])
        self._store.retention.drop(held.id)

    def undo(self, newest_first: list[ChangeSet], *, keep_edited: bool) -> list[Plan]:
        announce = partial(self.record, "undo", newest_first, keep_edited=keep_edited)
        return self._store.undo(newest_first, announce, keep_edited=keep_edited)

    def redo(self, oldest_first: list[ChangeSet]) -> list[Plan]:
        for change_set in oldest_first:
            self.refuse_if_barred(change_set)
        return self._store.redo(oldest_first, partial(self.record, "redo", oldest_first))

    def refuse_if_barred(self, change_set: ChangeSet) -> None:
        if why := why_barred(self._workspace, change_set):
            raise Barred(f"this change set cannot land: it {visible(why)}")

    def record(self, event: str, change_sets: list[ChangeSet], **facts: object) -> None:
        for change_set in change_sets:
            self._journal().write(
                event,
                workspace=str(self._workspace.folder),
                change_set=change_set.id,
                subject=change_set.subject,
                paths=paths_for_journal(self._workspace, change_set),
                **facts,
            )
