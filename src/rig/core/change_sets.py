"""Writes a verdict and its facts down as a change set. It decides nothing."""

import time
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.state import new_id
from rig.core.basics.types import Verdict
from rig.core.policy import effects
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace

if TYPE_CHECKING:
    from rig.core.facts.outside import Start
    from rig.core.git.proposal import NewPack
    from rig.core.inspection import Inspected


class Judged(Struct, frozen=True):
    change_set: ChangeSet
    packs: "dict[str, NewPack]"


def as_judged(inspected: "Inspected", verdicts: list[Verdict], start: "Start") -> Judged:
    facts, arrivals = inspected.facts, inspected.arrivals
    change_set = ChangeSet(
        id=new_id(),
        time=time.time(),
        began=start.began,
        subject="",
        is_foreground=start.is_foreground,
        is_routine=not inspected.git.changes and start.is_routine(facts),
        changes=facts.changes,
        git_folders=inspected.git_folders,
        git=inspected.git.changes,
        stands_on={each.common: each.stands_on() for each in arrivals},
        commits={
            each.common: {commit.id: commit.subject[:200] for commit in each.commits}
            for each in arrivals
            if each.commits
        },
        recorded=sorted({path for each in arrivals for path in each.paths()}),
        moved_under_others=facts.advice.moved_under_others,
        remarks=facts.advice.remarks,
        self_running=facts.advice.self_running,
        verdicts=verdicts,
        barred=effects.why_barred(verdicts),
        clashes=facts.clashes,
        lacks_room=effects.NO_ROOM in verdicts,
        rebuildable=facts.rebuildable,
        caches=facts.caches,
        removals=facts.advice.removals,
        notes=facts.advice.notes,
    )
    return Judged(change_set, inspected.git.packs)


def made_by(change_set: ChangeSet, approvals: Approvals, *, is_named: bool) -> ChangeSet:
    return replace(
        change_set,
        conversation=approvals.conversation,
        subject=approvals.stored_subject(),
        by_command=approvals.call.tool == "run",
        is_of_named_draft=is_named,
    )


def paths_for_journal(workspace: Workspace, change_set: ChangeSet) -> list[str]:
    """Those that a verdict names, and all that a person would look for."""
    paths = [path for verdict in change_set.verdicts for path in verdict.paths]
    paths += [*change_set.self_running, *(change.path for change in change_set.own_work())]
    paths += sorted(set(change_set.rebuildable.values()) - change_set.caches)
    return list(map(workspace.repository.from_workspace, dict.fromkeys(paths)))


def why_barred(workspace: Workspace, change_set: ChangeSet) -> str:
    """Why no yes can land it: as it was judged then, or by the policy of today."""
    command = change_set.subject if change_set.by_command else None
    return change_set.barred or effects.why_barred_today(
        workspace.policy, command, change_set.changes, change_set.recorded
    )
