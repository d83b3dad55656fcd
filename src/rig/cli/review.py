"""`rig review`: settle the change sets that were held."""

import time

import click

from rig.cli.common import policy_option
from rig.cli.history import History, listed, short_id, title
from rig.cli.screen import quoted, show_diff, some
from rig.core.errors import RigError, UsageError
from rig.core.policy import effects
from rig.core.policy.rules import Policy
from rig.core.text import visible
from rig.core.types import Call, Facts
from rig.workspace.diff import names, unified
from rig.workspace.plan import EDITED
from rig.workspace.record import Record
from rig.workspace.store import Conflict

_MIN_ID = 3


@click.command("review")
@click.argument("action", type=click.Choice(["list", "show", "land", "drop"]), default="list")
@click.argument("name", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="With drop: every held change set.")
@policy_option
def command(action: str, name: str | None, everything: bool, policy: str | None) -> None:
    """List, show, land or drop the change sets that were held.

    ID is a change set's id, or an end of it that no other has.
    """
    with History(policy) as history:
        review(history, action, name, everything=everything)


def review(history: History, action: str = "list", name: str | None = None, *, everything: bool = False) -> None:
    if everything and (action != "drop" or name is not None):
        raise UsageError("--all goes only with drop, in place of an id: `rig review drop --all`.")
    if action == "list" and name is not None:
        raise UsageError("list takes no id. To see one change set, use `rig review show ID`.")
    if action != "list" and name is None and not everything:
        raise UsageError(f"name a change set: `rig review {action} ID`. `rig review` lists them.")
    diff = ""
    with history.store.lock():
        ids = history.store.ids("held")
        records = history.records("held") if name is None else [history.store.load(_find(name, ids))]
        if not records:
            lines = ["Nothing is held for review."]
        elif action == "list":
            lines = [line for record in records for line in _summary(record, ids, history.policy)]
            lines.append("Next: rig review show ID, then rig review land ID or rig review drop ID")
        elif action == "show":
            lines, diff = _details(records[0], history.policy), unified(history.store, records)
        else:
            lines = [line for record in records for line in (land if action == "land" else drop)(history, record)]
    click.echo("\n".join(lines))
    show_diff(diff)


def land(history: History, record: Record) -> list[str]:
    """This is a person's yes. Call it inside `with store.lock()`."""
    store, advice = history.store, f"Discard it with `rig review drop {short_id(record.id)}`"
    if why := _barred(record, history.policy):
        raise RigError(f"this change set cannot land: it {visible(why)}. {advice}.")
    history.journal("land", record, by="person", rules=[verdict.rule for verdict in record.verdicts])
    try:
        store.land(record, approved=True)
    except Conflict as conflict:
        fix = f"{advice}, and run it again" if str(conflict).endswith(EDITED) else "Mend that, and try again"
        raise RigError(f"{visible(str(conflict))}.\nNothing landed. {fix}.") from conflict
    paths = listed(record)
    return [f"Landed: {title(record)}", *_effects(record), *[f"  changed {some(paths)}"] * bool(paths)]


def drop(history: History, record: Record) -> list[str]:
    """Call it inside `with store.lock()`."""
    history.journal("drop", record)
    history.store.drop(record.id)
    return [f"Dropped: {title(record)}"]


def _find(name: str, ids: list[str]) -> str:
    found = [set_id for set_id in ids if set_id.endswith(name)]
    if not found:
        raise RigError(f"no held change set has the id {name!r}. `rig review` lists them.")
    if len(found) > 1 or len(name) < _MIN_ID:
        raise RigError(f"{name!r} is too short to name one change set. Use the id that `rig review` lists.")
    return found[0]


def _barred(record: Record, policy: Policy) -> str:
    """Why no yes can land it: as it was judged then, or by the policy of today."""
    verdicts = list(record.verdicts)
    if record.by_command:
        verdicts.append(policy.classify(Call("run", {"command": record.subject})))
    verdicts += filter(None, (effects.by_path(policy, change, Facts()) for change in record.changes if change.matters))
    denied = (f"is denied by the rule {verdict.rule}" for verdict in verdicts if verdict.decision == "deny")
    return record.barred or next(denied, "")


def _when(record: Record) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(record.time))


def _effects(record: Record) -> list[str]:
    return [visible(f"  * {verdict.reason} ({verdict.rule})") for verdict in record.verdicts]


def _why_held(record: Record, policy: Policy) -> list[str]:
    lines = _effects(record) or ["  * its landing was interrupted, or met a change made outside"]
    return lines + [f"  ! cannot land: it {visible(why)}" for why in [_barred(record, policy)] if why]


def _summary(record: Record, ids: list[str], policy: Policy) -> list[str]:
    heading = f"{short_id(record.id, ids)}  {_when(record)}  {title(record, 100)}"
    return [heading, *_why_held(record, policy), ""]


def _details(record: Record, policy: Policy) -> list[str]:
    heading = f"Change set {record.id}, held since {_when(record)}"
    return [heading, *quoted(record.subject), *_why_held(record, policy), "", *names([record]).split("\n")]
