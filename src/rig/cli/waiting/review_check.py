"""`rig review check`, and how the review words a check's result."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from rig.cli.shared.common import command_line
from rig.cli.shared.history import stopped_by, title, when
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.passing_on import PassedOn, Signalled, stop_on_signals
from rig.core.basics.errors import Conflict
from rig.core.basics.text import one_line
from rig.session.checks.records import CheckRecord, Standing, read_check
from rig.session.checks.running import Checker
from rig.session.errors import MergeClash
from rig.session.held import Review
from rig.session.waiting import find_waiting
from rig.wording.refusal import for_person

_PIPE = re.compile(r"(?<!\|)\|(?!\|)")


def run(review: Review, name: str, words: Sequence[str]) -> int:
    """Returns the exit code."""
    command, output = command_line(words), PassedOn()
    with review.lock():
        checker = Checker(review, find_waiting(review, name), terminal_approver())
    try:
        stop_on_signals()
        check, notes = checker.run(command, output.write, None if os.isatty(0) else 0)
        output.flush()
    except Signalled as stopped:
        with contextlib.suppress(OSError):
            if os.isatty(2):
                click.echo(err=True)
            tell(f"The check was stopped ({stopped.why}), so it is no pass. Nothing has changed.")
        return stopped.code
    except Conflict as conflict:
        fix = f"`rig review show {name}` has both sides"
        raise stopped_by(
            review, conflict, "Because of that conflict, the check did not run", {MergeClash: fix}
        ) from conflict
    output.end_line()
    for note in notes:
        tell(for_person(note))
    tell(f"Check of {name}, merged with your work: {_outcome(check)}.", "green" if check.has_passed else "red")
    if caution := _about_pipes(check):
        tell(caution)
    return check.code


def _outcome(check: CheckRecord, exited: str = "") -> str:
    ending = {
        "exited": exited or (f"FAILED with exit code {check.code}" if check.code else "passed"),
        "stopped": f"STOPPED, because {one_line(check.why)}",
        "not run": f"NOT RUN ({one_line(check.why, 300)})",
        "unfinished": "UNFINISHED (it was stopped, or is still running)",
    }[check.outcome]
    return ending + (f", WITHOUT its commits on {one_line(', '.join(check.without))}" if check.without else "")


def _command(check: CheckRecord, width: int) -> str:
    command = title(check.command, width)
    return command if check.folder == "." else f"{command} (in {one_line(check.folder)})"


def as_recorded(file: Path, width: int) -> list[str]:
    """Whether it still holds takes a look at the project, so this says only how it ended."""
    if not (check := read_check(file)):
        return []
    return [f"  check:   {_outcome(check, f'exit code {check.code}')} on {when(check.time)}: {_command(check, width)}"]


def lines(standing: Standing | None, name: str, width: int) -> list[str]:
    if not standing:
        return [f"  check:   none yet. To run one: rig review check {name} -- COMMAND"]
    check, work_has_changed, users_work_has_changed = standing
    command = _command(check, width)
    if work_has_changed or users_work_has_changed:
        sides = ["the draft"] * work_has_changed + ["your work"] * users_work_has_changed
        changed = f"{' and '.join(sides)} {'have' if len(sides) > 1 else 'has'} changed since {when(check.time)}"
        then = f"it gave exit code {check.code}" if check.outcome == "exited" else "it had no result"
        return [f"  check:   stale: {command}", f"           {changed}, when {then}"]
    caution = _about_pipes(check)
    return [f"  check:   {_outcome(check)}: {command}", *([f"           {caution}"] if caution else [])]


def _about_pipes(check: CheckRecord) -> str:
    if check.has_passed and _PIPE.search(check.command) and "pipefail" not in check.command:
        return "A pipeline has the exit code of its last command, unless you start with `set -o pipefail;`."
    return ""
