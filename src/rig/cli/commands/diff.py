"""`rig diff`: show what has landed and can still be undone."""

from typing import Any

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import open_review
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import show_diff
from rig.session.held import Review
from rig.session.named.folder import all_drafts


@click.command("diff")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--last", is_flag=True, help="Only the change set that `rig undo` would take back.")
@click.option("--names", "names_only", is_flag=True, help="Only the paths: A added, M modified, D deleted.")
@click.option("--stat", is_flag=True, help="A line for each path, with how many lines it gains and loses.")
@click.option("--conversation", metavar="ID", help="Only one conversation's changes: `last`, or an id from `rig log`.")
@policy_option
def command(policy: str | None, **given: Any) -> None:
    """Show what has changed in your files through rig, and can still be undone.

    Your own edits are left out. With PATH, show only those files or folders. For a draft or a held change set, which
    is not in your files yet, use `rig review`.
    """
    with open_review(policy) as review:
        diff(review, **given)


def diff(
    review: Review, paths: tuple[str, ...], *, last: bool, names_only: bool, stat: bool, conversation: str | None
) -> None:
    with review.lock():
        change_sets = review.landed(last=last, conversation=conversation)
        found = review.diff(change_sets, review.from_top(paths))
        text = found.names() if names_only else found.stat() if stat else found.unified()
        if not text:
            left_out = " Git's bookkeeping and caches are left out." if change_sets else ""
            tell(f"No changes to show.{left_out}")
            if review.workspace.store.catalogue.ids("held") or all_drafts(review.workspace.state):
                tell("Work that has not landed waits in `rig review`.")
    show_diff(text)  # After the lock, so that a pager does not hold up the gate.
