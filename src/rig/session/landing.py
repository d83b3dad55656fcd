"""Takes a draft to the gate, and words what becomes of it."""

from typing import TYPE_CHECKING

from rig.core import gate
from rig.core.approvals import Approvals
from rig.core.basics.text import some_files, visible
from rig.core.basics.types import Result
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session import remedies
from rig.wording.refusal import noting, refusal

if TYPE_CHECKING:
    from rig.core.facts.outside import Start
    from rig.core.git.proposal import GitProposal
    from rig.core.inspection import Inspector
    from rig.core.sandbox.draft import Draft

_FATES = {
    "refused": "None of this call's changes landed.",
    "reviewed meanwhile": "The change set was landed or dropped with `rig review` in the meantime.",
    "too large to hold": "None of the changes landed, and they are too large to hold for review.",
}


def judge_and_land(
    workspace: Workspace,
    inspector: "Inspector",
    approvals: Approvals,
    draft: "Draft",
    start: "Start",
    git: "GitProposal | None" = None,
    *,
    is_named: bool = False,
) -> Result:
    outcome = gate.judge_and_land(workspace, inspector, approvals, draft, start, git, is_named=is_named)
    return worded(workspace, approvals, outcome)


def worded(workspace: Workspace, approvals: Approvals, outcome: gate.Decided | None) -> Result:
    if not outcome:
        return Result("")
    fate, change_set, verdicts = outcome
    if fate == "landed":
        return _landed(workspace, change_set)
    if fate != "held":
        return refusal(approvals.as_seen(verdicts), _FATES[fate])
    name = workspace.store.catalogue.short_id(change_set.id)
    words = f"Held as {name}: none of this call's changes landed, and the change set waits for review."
    words = "\n".join([words, *_self_running(workspace, change_set)])
    return refusal(approvals.as_seen(verdicts), f"{words}\n{remedies.for_held(name, verdicts)}", held=change_set.id)


def _landed(workspace: Workspace, change_set: ChangeSet) -> Result:
    changed = (change.path for change in change_set.own_work() if change.edits or (change.before and change.after))
    result = Result("", changed=tuple(map(workspace.repository.from_workspace, changed)), landed=change_set.id)
    result = noting(result, "".join(_self_running(workspace, change_set)))
    if names := left_out(workspace, change_set):
        return noting(result, f"Another program is writing {names}, so what this call wrote there did not land.")
    return result


def _self_running(workspace: Workspace, change_set: ChangeSet) -> list[str]:
    names = ", ".join(map(workspace.repository.from_workspace, change_set.self_running))
    return [f"Among the changes, these run by themselves: {visible(names)}"] if names else []


def left_out(workspace: Workspace, landed: ChangeSet) -> str:
    """Names the output that stays as another program has it. A cache is not worth a word."""
    left = [path for path in landed.clashes if landed.rebuildable.get(path) not in landed.caches]
    return visible(some_files(list(map(workspace.repository.from_workspace, left)))) if left else ""
