"""Writes down what gate.py comes to: a change set for the store, and a result for the caller. It decides nothing."""

import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.errors import Conflict, OpenElsewhere
from rig.core.basics.refusal import refusal
from rig.core.basics.state import new_id
from rig.core.basics.types import Result, Verdict
from rig.core.facts.records import Facts
from rig.core.policy import effects, remedies
from rig.core.store.records import ChangeSet, OnlyCopy
from rig.core.workspace import Workspace

REVIEWED_MEANWHILE = "The change set was landed or dropped with `rig review` in the meantime."
TOO_LARGE_TO_HOLD = "None of the changes landed, and they are too large to hold for review."


class Judged(Struct, frozen=True):
    change_set: ChangeSet
    # The content that it needs and that no file has, by blob id.
    from_git: dict[str, bytes]


def judged(facts: Facts, verdicts: list[Verdict], *, is_of_job: bool) -> Judged:
    changes, only_copies = facts.changes, [OnlyCopy(path, blob) for path, blob in facts.only_copies.items()]
    edits_only_copy = any(facts.losses.owners.get(change.path) == "other" and change.edits for change in changes)
    change_set = ChangeSet(
        id=new_id(),
        time=time.time(),
        subject="",
        is_routine=is_of_job and facts.only_adds_to_logs,
        changes=changes,
        verdicts=verdicts,
        barred=effects.why_barred(verdicts),
        clashes=facts.clashes,
        lacks_room=effects.NO_ROOM in verdicts,
        git=facts.git.names,
        git_events=facts.git.events,
        git_changes=facts.git.changes,
        git_takes=facts.git.taken_from_disk,
        switched_between=facts.git.switched_between,
        builds_on=facts.git.builds_on,
        rebuildable=facts.rebuildable,
        caches=facts.caches,
        holds_only_copy=edits_only_copy or bool(only_copies),
        only_copies=only_copies,
        committed_copies=[OnlyCopy(path, blob) for path, blob in facts.committed_copies.items()],
        borrowed=[OnlyCopy(path, blob) for path, blob in facts.borrowed.items()],
        given_to_git=[OnlyCopy(path, blob) for path, blob in facts.git.given_to_git.items()],
        removals=len(facts.losses.counted()),
        learned=facts.learned,
    )
    return Judged(change_set, facts.from_git)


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
    paths += [change.path for change in change_set.own_work()]
    paths += sorted(set(change_set.rebuildable.values()) - change_set.caches)
    return list(map(workspace.repository.from_workspace, dict.fromkeys(paths)))


def why_barred(workspace: Workspace, change_set: ChangeSet) -> str:
    """Why no yes can land it: as it was judged then, or by the policy of today."""
    command = change_set.subject if change_set.by_command else None
    changes = [*change_set.changes, *(each.change for each in change_set.git_changes)]
    return change_set.barred or effects.why_barred_today(workspace.policy, command, changes)


def landed(workspace: Workspace, change_set: ChangeSet) -> Result:
    changed = (change.path for change in change_set.own_work() if change.edits or (change.before and change.after))
    return Result("", changed=tuple(map(workspace.repository.from_workspace, changed)), landed=change_set.id)


def not_landed(approvals: Approvals, verdicts: Sequence[Verdict], consequence: str) -> Result:
    return refusal(approvals.as_seen(verdicts), consequence)


def held(workspace: Workspace, approvals: Approvals, change_set: ChangeSet, verdicts: Sequence[Verdict]) -> Result:
    name = workspace.store.catalogue.short_id(change_set.id)
    fate = f"Held as {name}: none of this call's changes landed, and the change set waits for review."
    return refusal(approvals.as_seen(verdicts), f"{fate}\n{remedies.for_held(name, verdicts)}", held=change_set.id)


def clashed(workspace: Workspace, approvals: Approvals, change_set: ChangeSet, conflict: Conflict) -> Result:
    """The real files changed between the verdict and the landing."""
    verdicts = [effects.clash(conflict.paths, is_open=isinstance(conflict, OpenElsewhere))]
    if workspace.store.catalogue.state_of(change_set.id) == "held":
        return held(workspace, approvals, change_set, verdicts)
    return not_landed(approvals, verdicts, "None of this call's changes landed.")
