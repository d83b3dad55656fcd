"""Plans an undo or a redo of several change sets as one step, with what has to be left out of it."""

from msgspec.structs import replace

from rig.core.basics.changes import Change, in_order, net_effect
from rig.core.basics.files import Files
from rig.core.git.crossing import Crossing
from rig.core.git.values import COMMIT, GitChange, Move, combined
from rig.core.store.blobs import Blobs
from rig.core.store.git_part import Cautions
from rig.core.store.keeping import new_files
from rig.core.store.plan import Plan, Planner
from rig.core.store.records import ChangeSet


def plan_each(
    change_sets: list[ChangeSet], real: Files, git: Crossing, cautions: Cautions, blobs: Blobs, *, is_undo: bool
) -> list[Plan]:
    """In the order in which they are taken back or put back."""
    planner, plans = Planner(real), list[Plan]()
    wanted = [change.reversed() if is_undo else change for each in change_sets for change in each.changes]
    dropped = not_kept(change_sets, wanted, real, blobs)
    if is_undo:
        back = [change.reversed() for each in change_sets for change in each.git if change.refs()]
        git.bring_if_pruned([pack for each in change_sets for pack in each.packs], back)
    for change_set in change_sets:
        earlier = [change for plan in plans for change in plan.git]
        lacking = [change.path for change in change_set.changes if change.path in dropped]
        if is_undo:
            back = [change.reversed() for change in change_set.git]
            in_the_way = git.in_the_way(back, earlier) or cautions.against("landed", change_set, plans)
            plan = planner.backward(change_set, in_the_way + lacking)
        else:
            in_the_way = git.in_the_way(change_set.git, earlier) + cautions.against("undone", change_set, plans)
            plan = planner.forward(change_set, in_the_way + lacking)
        plans.append(replace(plan, not_kept=lacking, edited=[path for path in plan.edited if path not in dropped]))
    return plans


def not_kept(change_sets: list[ChangeSet], wanted: list[Change], real: Files, blobs: Blobs) -> set[str]:
    """The paths whose last wanted version has been dropped. A rebuildable folder comes back whole or not at all."""
    files = new_files(net_effect(wanted))
    dropped = {path for path in blobs.lacking(files) if files[path] != real.describe(path)}
    roots = {path: root for each in change_sets for path, root in each.rebuildable.items()}
    partial = {roots[path] for path in dropped if path in roots}
    return dropped | {path for path, root in roots.items() if root in partial}


def all_together(change_sets: list[ChangeSet]) -> ChangeSet:
    """What several add up to, oldest first, under the newest one's id."""
    if len(change_sets) == 1:
        return change_sets[0]
    return replace(
        change_sets[-1],
        changes=net_effect(change for each in change_sets for change in each.changes),
        git=combined(change for each in change_sets for change in each.git),
        git_folders=[*{folder for each in change_sets for folder in each.git_folders}],
        packs=[*dict.fromkeys(pack for each in change_sets for pack in each.packs)],
        rebuildable={path: root for each in change_sets for path, root in each.rebuildable.items()},
    )


def _heads_after(plans: list[Plan], heads: list[GitChange]) -> list[GitChange]:
    moved = {c.place.folder: c.moves[COMMIT].new for each in plans for c in each.git if COMMIT in c.changed()}
    commits = {head.place: moved.get(head.place.folder, head.moves[COMMIT].old) for head in heads}
    return [GitChange(place, {COMMIT: Move(commit, commit)}) for place, commit in commits.items()]


def as_undone(change_set: ChangeSet, plans: list[Plan], heads: list[GitChange]) -> ChangeSet:
    """It becomes exactly what a redo has to put back. Its own plan is the last, after those of the newer ones."""
    plan = plans[-1]
    return replace(
        change_set,
        changes=in_order(step.reversed() for step in plan.steps),
        git=change_set.git if plan.git else [],
        clashes=[],
        heads=_heads_after(plans, heads),
    )
