"""What `diff`, `undo`, `redo` and `review` share: opening a work tree's change sets, and naming them."""

import contextlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import click

from rig.api import open_workspace
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import some
from rig.core.basics.errors import (
    Conflict,
    EditedOutside,
    GitFailed,
    GitIsBusy,
    NotKept,
    OpenElsewhere,
    RigError,
    SandboxError,
    UnderWay,
)
from rig.core.basics.state import new_id
from rig.core.basics.text import one_line, visible
from rig.core.store.records import ChangeSet
from rig.journal import Journal
from rig.session.errors import MergeClash
from rig.session.held import Landed, Review
from rig.wording.no_sandbox import explain


@contextlib.contextmanager
def open_review(policy: str | None) -> Iterator[Review]:
    """That of the current folder. Its journal is begun only if something is done."""
    context = click.get_current_context(silent=True)
    agent = f"rig {context.find_root().invoked_subcommand or ''}".strip() if context else "rig"
    with contextlib.closing(open_workspace(Path.cwd(), policy, tell)) as workspace, contextlib.ExitStack() as cleanup:

        @cache
        def journal() -> Journal:
            begun = Journal(workspace.state, new_id(), workspace.policy, agent)
            cleanup.callback(begun.close)
            return begun

        try:
            yield Review(workspace, journal)
        except GitFailed as error:
            is_sandbox = error.__cause__ and isinstance(error.__cause__.__cause__, SandboxError)
            words = explain(error.words) if is_sandbox else error.words
            raise RigError(f"{error}. Git said: {one_line(words, 500)}") from error


def title(change_set: ChangeSet, width: int = 200) -> str:
    """The subject on one line. Line breaks are spelled out, or two commands would read as one."""
    return one_line(change_set.subject.strip().replace("\n", " \\n "), width)


def describe_conflict(review: Review, paths: list[str], why: str) -> str:
    shown = [review.workspace.repository.from_workspace(path) for path in paths[:5]]
    more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
    return one_line(f"{', '.join(shown)}{more}: {why}", 2000)


def what_to_mend(conflict: Conflict) -> str:
    if isinstance(conflict, OpenElsewhere):
        return "Close that program, and try again"
    if isinstance(conflict, GitIsBusy):
        return "Wait for that git, or remove the file if none is running, and try again"
    if isinstance(conflict, UnderWay):
        return "Finish or abort that, and try again"
    if isinstance(conflict, NotKept):
        return "It was dropped to stay within state_mb"
    if isinstance(conflict, EditedOutside | MergeClash):
        return "Put that back as it was, and try again"
    return "Get the permission to write there, and try again"


def effect_lines(change_set: ChangeSet) -> list[str]:
    lines = [f"  runs by itself: {', '.join(change_set.self_running)}"] if change_set.self_running else []
    lines += [f"  * {verdict.reason} ({verdict.rule})" for verdict in change_set.verdicts]
    return list(map(visible, lines))


def merge_lines(review: Review, landed: Landed) -> list[str]:
    lines = []
    if paths := review.diff([landed.change_set]).paths():
        lines.append(f"  changed {some(paths)}")
    if landed.was_merged:
        lines.append("  It was merged with what you have done since.")
    if landed.clashing:
        clashing = some(list(map(review.workspace.repository.from_workspace, landed.clashing)), 20)
        how = "between conflict markers, or with the other side beside yours as FILE.rig-version"
        lines.append(f"  Both sides were kept for {clashing}. For a file, that is {how}. Edit them to choose.")
    return lines + [f"  {visible(text)}" for text in landed.said]
