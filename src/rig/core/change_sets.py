"""What the gate says of a change set, once it has been judged."""

from rig.core.policy import effects
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace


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
