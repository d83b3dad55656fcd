"""`rig redo`: put back what the last undo took."""

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import merge_lines, open_review, stopped_by, title
from rig.cli.terminal.screen import counted
from rig.core.basics.errors import Conflict, EditedOutside
from rig.session.errors import MergeClash
from rig.session.held import Review

_FIXES: dict[type[Conflict], str] = {
    EditedOutside: "Run `rig redo --merge` to merge it with what you have done since",
    MergeClash: "Run `rig redo --keep-both` to put it back with conflict markers",
}


@click.command("redo")
@click.option("--merge", is_flag=True, help="Put back one change set, merged with your edits and commits since.")
@click.option("--keep-both", is_flag=True, help="Merge, and keep both sides where you changed the same lines.")
@policy_option
def command(merge: bool, keep_both: bool, policy: str | None) -> None:
    """Put back what the last `rig undo` took. A later edit is never overwritten."""
    with open_review(policy) as review:
        redo(review, merge=merge, keep_both=keep_both)


def redo(review: Review, *, merge: bool, keep_both: bool) -> None:
    with review.lock():
        try:
            outcome = review.redo(merge=merge or keep_both, keep_both=keep_both)
        except Conflict as conflict:
            raise stopped_by(review, conflict, "Nothing was redone", _FIXES) from conflict
        lines = []
        for landed in (each for each in outcome if each.was_merged or each.change_set.is_noticeable()):
            lines += [f"Redid: {title(landed.change_set.subject)}", *merge_lines(review, landed)]
    if outcome and not lines:
        lines.append(f"Redid {counted(len(outcome), 'change set')} of caches, file times or git's index.")
    click.echo("\n".join(lines) or "Nothing to redo.")
