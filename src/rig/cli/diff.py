"""`rig diff`: show what has landed and can still be undone."""

import click

from rig.cli.common import policy_option
from rig.cli.history import open_review
from rig.cli.screen import show_diff, tell
from rig.core.review import Review


@click.command("diff")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--last", is_flag=True, help="Only the change set that `rig undo` would take back.")
@click.option("--names", "names_only", is_flag=True, help="Only the paths: A added, M modified, D deleted.")
@policy_option
def command(paths: tuple[str, ...], last: bool, names_only: bool, policy: str | None) -> None:
    """Show the net effect of all that has landed and can still be undone, or only what lies within each PATH."""
    with open_review(policy) as review:
        diff(review, paths, last=last, names_only=names_only)


def diff(review: Review, paths: tuple[str, ...] = (), *, last: bool = False, names_only: bool = False) -> None:
    workspace = review.workspace
    with workspace.store.lock():
        if last:
            change_sets = [each for each in review.next_to_undo() if each.is_noticeable()]
        else:
            change_sets = review.change_sets("landed")
        found = review.diff(change_sets, [workspace.repository.relative(workspace.folder / path) for path in paths])
        text = found.names() if names_only else found.unified()
    # After the lock, so that a pager does not hold up the gate.
    if not text:
        tell("No changes to show. Git's bookkeeping and caches are left out." if change_sets else "No changes to show.")
    show_diff(text)
