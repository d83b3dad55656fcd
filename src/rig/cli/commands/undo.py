"""`rig undo`: take back what has landed."""

from collections.abc import Iterator

import click
from msgspec.structs import replace

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import describe_conflict, open_review, title, what_to_mend
from rig.cli.terminal.screen import counted, some
from rig.core.basics.errors import Conflict, EditedOutside, NotKept, RigError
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


def undo(review: Review, *, everything: bool = False, keep_edited: bool = False) -> None:
    with review.workspace.store.lock():
        try:
            outcome = review.undo(everything=everything, keep_edited=keep_edited)
        except Conflict as conflict:
            fix = f"{what_to_mend(conflict)}."
            if isinstance(conflict, EditedOutside | NotKept):
                again = "rig undo --all --keep-edited" if everything else "rig undo --keep-edited"
                fix = f"Run `{again}` to leave these paths alone and undo the rest."
                if any(".git" in path.split("/") for path in conflict.paths):
                    fix = f"{_GIT_MOVED_ON} {fix} The commits then stay, so `git revert` may serve you better."
                if isinstance(conflict, NotKept) and not everything:
                    fix += " Or run `rig undo --all`, which needs only the first version."
            raise RigError(
                f"{describe_conflict(review, conflict.paths, conflict.why)}.\nNothing was undone. {fix}"
            ) from conflict
        click.echo("\n".join(_report(review, outcome, everything)))
        review.mark_undo_reported()


def _report(review: Review, outcome: list[Undone], everything: bool) -> Iterator[str]:
    noticeable = [undone for undone in outcome if undone.change_set.is_noticeable()]
    for undone in noticeable:
        kept = list(map(review.workspace.repository.from_workspace, undone.kept))
        taken_back = undone.change_set
        if undone.steps is not None:
            paths = {step.path for step in undone.steps}
            taken_back = replace(taken_back, changes=[each for each in taken_back.changes if each.path in paths])
        back = [path for path in review.diff([taken_back]).paths() if path not in kept]
        yield f"Undid: {title(undone.change_set)}"
        if back:
            yield f"  took back the changes to {some(back)}"
        if kept:
            yield f"  kept your edits to {some(kept, 20)}"
        if git_events(undone.change_set) and not undone.was_interrupted:
            yield (
                "  left git's commits and index as they are" if undone.leaves_git else "  took back what it did in git"
            )
            if any("refs/remotes/" in line for line in git_events(undone.change_set)):
                yield "  changed nothing at the remote, which keeps whatever was pushed"
    for undone in (each for each in outcome if each.not_kept):
        roots = dict.fromkeys(undone.change_set.rebuildable.get(path, path) for path in undone.not_kept)
        names = some(list(map(review.workspace.repository.from_workspace, roots)), 20)
        yield f"  did not take back {names}: rig no longer has what was there before"
    if everything and (count := forgotten(review.workspace.store)):
        yield f"This is not all: rig no longer keeps {counted(count, 'earlier change set')}, which cannot be undone."
    if not outcome:
        yield "Nothing to undo."
    elif not noticeable:
        yield f"Undid {counted(len(outcome), 'change set')} of caches, file times or git's index."
    if outcome and all(undone.was_interrupted for undone in outcome):
        yield "That undo was interrupted, and is now finished. Nothing more was taken back."
