"""`rig redo`: put back what the last undo took."""

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import describe_conflict, merge_lines, open_review, title, what_to_mend
from rig.cli.terminal.screen import counted, some
from rig.core.basics.errors import Conflict, EditedOutside, RigError
from rig.session.errors import MergeClash
from rig.session.held import Review


@click.command("redo")
@click.option("--merge", is_flag=True, help="Put back one change set, merged with your edits and commits since.")
@click.option("--keep-both", is_flag=True, help="Merge, and keep both sides where you changed the same lines.")
@policy_option
def command(merge: bool, keep_both: bool, policy: str | None) -> None:
    """Put back what the last `rig undo` took. A later edit is never overwritten."""
    with open_review(policy) as review:
        redo(review, merge=merge, keep_both=keep_both)


def redo(review: Review, *, merge: bool = False, keep_both: bool = False) -> None:
    with review.workspace.store.lock():
        try:
            lines = _merged(review, keep_both) if merge or keep_both else _as_it_was(review)
        except Conflict as conflict:
            fix = f"{what_to_mend(conflict)}."
            if isinstance(conflict, EditedOutside):
                fix = "Run `rig redo --merge` to merge it with what you have done since."
            elif isinstance(conflict, MergeClash):
                fix = "Run `rig redo --keep-both` to put it back with conflict markers."
            why = describe_conflict(review, conflict.paths, conflict.why)
            raise RigError(f"{why}.\nNothing was redone. {fix}") from conflict
    click.echo("\n".join(lines) or "Nothing to redo.")


def _merged(review: Review, keep_both: bool) -> list[str]:
    landed = review.redo_merged(keep_both=keep_both)
    return [f"Redid: {title(landed.change_set)}", *merge_lines(review, landed)] if landed else []


def _as_it_was(review: Review) -> list[str]:
    change_sets, lines = review.redo(), []
    for change_set in change_sets:
        if change_set.is_noticeable():
            lines.append(f"Redid: {title(change_set)}")
            if paths := review.diff([change_set]).paths():
                lines.append(f"  changed {some(paths)}")
    if change_sets and not lines:
        lines.append(f"Redid {counted(len(change_sets), 'change set')} of caches, file times or git's index.")
    return lines
