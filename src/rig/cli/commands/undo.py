"""`rig undo`: take back what has landed."""

from collections.abc import Iterator

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import open_review, stopped_by, title
from rig.cli.terminal.screen import counted, some
from rig.core.basics.errors import Conflict, EditedOutside, NotKept
from rig.session.git_events import git_events
from rig.session.held import Review, Undone
from rig.session.undo_log import forgotten

_GIT_MOVED_ON = "You have used git since, such as to stage, commit, or change branches."


@click.command("undo")
@click.option("--all", "everything", is_flag=True, help="Take back every change set that can still be undone.")
@click.option("--keep-edited", is_flag=True, help="Leave the paths that were edited since, and undo the rest.")
@policy_option
def command(everything: bool, keep_edited: bool, policy: str | None) -> None:
    """Take back the last change set that landed in your files.

    A change set is all that one command or edit changed, or a whole draft. Run this again to go further back, or
    `rig redo` to put it back. What you have edited since is never overwritten.
    """
    with open_review(policy) as review:
        undo(review, everything=everything, keep_edited=keep_edited)


def undo(review: Review, *, everything: bool, keep_edited: bool) -> None:
    with review.lock():
        try:
            outcome = review.undo(everything=everything, keep_edited=keep_edited)
        except Conflict as conflict:
            fix = f"Run `rig undo {'--all ' * everything}--keep-edited` to leave these paths alone and undo the rest"
            if any(".git" in path.split("/") for path in conflict.paths):
                fix = f"{_GIT_MOVED_ON} {fix}. The commits then stay, so `git revert` may serve you better"
            or_all = "" if everything else ". Or run `rig undo --all`, which needs only the first version"
            fixes = {EditedOutside: fix, NotKept: fix + or_all}
            raise stopped_by(review, conflict, "Nothing was undone", fixes) from conflict
        click.echo("\n".join(_report(review, outcome, everything)))
        review.mark_undo_reported()


def _report(review: Review, outcome: list[Undone], everything: bool) -> Iterator[str]:
    noticeable = [undone for undone in outcome if undone.change_set.is_noticeable()]
    for undone in noticeable:
        yield f"Undid: {title(undone.change_set.subject)}"
        if undone.back:
            yield f"  took back the changes to {some(undone.back)}"
        if undone.kept:
            yield f"  kept your edits to {some(undone.kept, 20)}"
        if (events := git_events(undone.change_set)) and not undone.was_interrupted:
            yield (
                "  left git's commits and index as they are" if undone.leaves_git else "  took back what it did in git"
            )
            if any("refs/remotes/" in event for event in events):
                yield "  changed nothing at the remote, which keeps whatever was pushed"
    for undone in (each for each in outcome if each.not_kept):
        yield f"  did not take back {some(undone.not_kept, 20)}: rig no longer has what was there before"
    if everything and (count := forgotten(review.workspace.store)):
        yield f"This is not all: rig no longer keeps {counted(count, 'earlier change set')}, which cannot be undone."
    if not outcome:
        yield "Nothing to undo."
    elif not noticeable:
        yield f"Undid {counted(len(outcome), 'change set')} of caches, file times or git's index."
    if outcome and all(undone.was_interrupted for undone in outcome):
        yield "That undo was interrupted, and is now finished. Nothing more was taken back."
