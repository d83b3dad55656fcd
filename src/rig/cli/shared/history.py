"""What `diff`, `undo`, `redo`, `review` and `watch` share: opening a work tree's change sets, and wording them."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rig import api
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import some
from rig.core.basics.errors import Conflict, EditedOutside, GitIsBusy, NotKept, OpenElsewhere, RigError, UnderWay
from rig.core.basics.text import one_line, visible
from rig.session.errors import MergeClash
from rig.session.held import Landed, Review

if TYPE_CHECKING:
    from rig.core.store.records import ChangeSet

# The first that fits applies.
_FIXES: dict[type[Conflict], str] = {
    OpenElsewhere: "Close that program, and try again",
    GitIsBusy: "Wait for that git, or remove the file if none is running, and try again",
    UnderWay: "Finish or abort that, and try again",
    NotKept: "It was dropped to stay within state_mb",
    EditedOutside: "Put that back as it was, and try again",
    MergeClash: "Put that back as it was, and try again",
    Conflict: "Get the permission to write there, and try again",
}


def open_review(policy: str | None) -> contextlib.AbstractContextManager[Review]:
    """That of the current folder."""
    context = click.get_current_context(silent=True)
    agent = f"rig {context.find_root().invoked_subcommand or ''}".strip() if context else "rig"
    return api.open_review(Path.cwd(), policy, agent, tell)


def title(subject: str, width: int = 200) -> str:
    """On one line. Line breaks are spelled out, or two commands would read as one."""
    return one_line(subject.strip().replace("\n", " \\n "), width)


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def describe_conflict(review: Review, conflict: Conflict) -> str:
    return one_line(f"{some(review.as_seen(conflict.paths))}: {conflict.why}", 2000)


def stopped_by(review: Review, conflict: Conflict, outcome: str, fixes: Mapping[type[Conflict], str]) -> RigError:
    """`fixes` take the place of the usual advice for those kinds of conflict."""
    fix = next(text for kind, text in {**_FIXES, **fixes}.items() if isinstance(conflict, kind))
    return RigError(f"{describe_conflict(review, conflict)}.\n{outcome}. {fix}.")


def effect_lines(change_set: "ChangeSet") -> list[str]:
    lines = [f"  runs by itself: {', '.join(change_set.self_running)}"] if change_set.self_running else []
    lines += [f"  * {verdict.reason} ({verdict.rule})" for verdict in change_set.verdicts]
    return list(map(visible, lines))


def merge_lines(review: Review, landed: Landed) -> list[str]:
    lines = []
    if paths := review.diff([landed.change_set]).paths():
        lines.append(f"  changed {some(paths)}")
    if landed.was_merged:
        lines.append("  It was merged with what you have done since.")
    if clashing := some(review.as_seen(landed.clashing), 20):
        how = "between conflict markers, or with the other side beside yours as FILE.rig-version"
        lines.append(f"  Both sides were kept for {clashing}. For a file, that is {how}. Edit them to choose.")
    return lines + [f"  {visible(text)}" for text in landed.said]
