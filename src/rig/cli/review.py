"""`rig review`: settle the change sets that were held."""

import time

import click

from rig.cli.common import policy_option
from rig.cli.history import describe_conflict, open_review, short_id, title
from rig.cli.screen import quoted, show_diff, some
from rig.core.errors import Barred, Conflict, MergeClash, RigError, UsageError
from rig.core.review import Review
from rig.core.store.records import ChangeSet
from rig.core.text import visible

_MIN_ID = 3


@click.command("review")
@click.argument("action", type=click.Choice(["list", "show", "land", "drop"]), default="list")
@click.argument("name", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="With drop: every held change set.")
@click.option("--keep-both", is_flag=True, help="With land: where it conflicts with your edits, keep both sides.")
@policy_option
def command(action: str, name: str | None, everything: bool, keep_both: bool, policy: str | None) -> None:
    """List, show, land or drop the change sets that were held.

    ID is a change set's id, or an end of it that no other has.
    """
    with open_review(policy) as held:
        review(held, action, name, everything=everything, keep_both=keep_both)


def review(
    held: Review, action: str = "list", name: str | None = None, *, everything: bool = False, keep_both: bool = False
) -> None:
    if everything and (action != "drop" or name is not None):
        raise UsageError("--all goes only with drop, in place of an id: `rig review drop --all`.")
    if keep_both and action != "land":
        raise UsageError("--keep-both goes only with land: `rig review land ID --keep-both`.")
    if action == "list" and name is not None:
        raise UsageError("list takes no id. To see one change set, use `rig review show ID`.")
    if action != "list" and name is None and not everything:
        raise UsageError(f"name a change set: `rig review {action} ID`. `rig review` lists them.")
    store, diff = held.workspace.store, ""
    with store.lock():
        ids = store.catalogue.ids("held")
        change_sets = held.change_sets("held") if name is None else [store.catalogue.load(_find(name, ids))]
        if not change_sets:
            lines = ["Nothing is held for review."]
        elif action == "list":
            lines = [line for change_set in change_sets for line in _summary(held, change_set, ids)]
            lines.append("Next: rig review show ID, then rig review land ID or rig review drop ID")
        elif action == "show":
            lines, diff = _details(held, change_sets[0]), held.diff(change_sets).unified()
        elif action == "land":
            lines = _land(held, change_sets[0], keep_both)
        else:
            for change_set in change_sets:
                held.drop(change_set)
            lines = [f"Dropped: {title(change_set)}" for change_set in change_sets]
    click.echo("\n".join(lines))
    show_diff(diff)


def _land(held: Review, change_set: ChangeSet, keep_both: bool) -> list[str]:
    name = short_id(change_set.id)
    discard = f"discard it with `rig review drop {name}`"
    try:
        landed = held.land(change_set, keep_both=keep_both)
    except Barred as error:
        raise RigError(f"{error}. You can {discard}.") from error
    except Conflict as conflict:
        fix = "Mend that, and try again"
        if isinstance(conflict, MergeClash):
            fix = f"`rig review land {name} --keep-both` lands it with both sides in place. Or {discard}"
        raise RigError(
            f"{describe_conflict(held, conflict.paths, conflict.why)}.\nNothing landed. {fix}."
        ) from conflict
    lines = [f"Landed: {title(change_set)}", *_effects(change_set)]
    if paths := held.diff([landed.change_set]).paths():
        lines.append(f"  changed {some(paths)}")
    if landed.was_merged:
        lines.append("  It was merged with what you have done since.")
    if landed.clashing:
        clashing = some(list(map(held.workspace.repository.from_workspace, landed.clashing)), 20)
        lines.append(
            f"  Both sides were kept for {clashing}: between conflict markers, or with rig's as NAME.rig-version."
        )
    return lines + [f"  {visible(text)}" for text in landed.said]


def _find(name: str, ids: list[str]) -> str:
    found = [set_id for set_id in ids if set_id.endswith(name)]
    if not found:
        raise RigError(f"no held change set has the id {name!r}. `rig review` lists them.")
    if len(found) > 1 or len(name) < _MIN_ID:
        raise RigError(f"{name!r} is too short to name one change set. Use the id that `rig review` lists.")
    return found[0]


def _when(change_set: ChangeSet) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(change_set.time))


def _effects(change_set: ChangeSet) -> list[str]:
    return [visible(f"  * {verdict.reason} ({verdict.rule})") for verdict in change_set.verdicts]


def _why_held(held: Review, change_set: ChangeSet) -> list[str]:
    lines = _effects(change_set) or ["  * its landing was interrupted, or met a change made outside"]
    if why := held.why_barred(change_set):
        lines.append(f"  ! cannot land: it {visible(why)}")
    elif clashing := held.would_clash(change_set):
        lines.append(f"  ! would not land cleanly. {describe_conflict(held, clashing, MergeClash.why)}")
    return lines


def _summary(held: Review, change_set: ChangeSet, ids: list[str]) -> list[str]:
    heading = f"{short_id(change_set.id, ids)}  {_when(change_set)}  {title(change_set, 100)}"
    return [heading, *_why_held(held, change_set), ""]


def _details(held: Review, change_set: ChangeSet) -> list[str]:
    heading = f"Change set {change_set.id}, held since {_when(change_set)}"
    names = held.diff([change_set]).names().split("\n")
    return [heading, *quoted(change_set.subject), *_why_held(held, change_set), "", *names]
