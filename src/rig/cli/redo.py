"""`rig redo`: put back what the last undo took."""

import click

from rig.cli.common import policy_option
from rig.cli.history import describe_conflict, open_review, title, what_to_mend
from rig.cli.screen import counted, some
from rig.core.errors import Conflict, RigError
from rig.core.review import Review


@click.command("redo")
@policy_option
def command(policy: str | None) -> None:
    """Put back what the last `rig undo` took. A later edit is never overwritten."""
    with open_review(policy) as review:
        redo(review)


def redo(review: Review) -> None:
    with review.workspace.store.lock():
        try:
            change_sets = review.redo()
        except Conflict as conflict:
            why = describe_conflict(review, conflict.paths, conflict.why)
            raise RigError(f"{why}.\nNothing was redone. {what_to_mend(conflict)}.") from conflict
        lines = []
        for change_set in change_sets:
            if change_set.is_noticeable():
                lines.append(f"Redid: {title(change_set)}")
                if paths := review.diff([change_set]).paths():
                    lines.append(f"  changed {some(paths)}")
    if change_sets and not lines:
        lines.append(f"Redid {counted(len(change_sets), 'change set')} of caches, file times or git's index.")
    click.echo("\n".join(lines) or "Nothing to redo.")
