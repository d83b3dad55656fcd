"""What `rig watch` says of each thing that happens."""

import time
from collections.abc import Iterable

from rig.cli.shared.history import effect_lines, title
from rig.cli.terminal.screen import own_rows, paint, some
from rig.core.basics.text import one_line
from rig.journal.chain import JournalRecord
from rig.session.git_events import git_events
from rig.session.held import Review
from rig.session.watch.following import Happening, remedy_for
from rig.session.watch.presence import RunningAgent

_COLOURS = {"landed": "green", "redone": "green", "allowed": "green", "held": "yellow", "asks": "yellow"}
_COLOURS |= {"refused": "red", "failed": "red"}
_MARGIN = " " * 19


def entry(word: str, text: str, details: Iterable[str] = ()) -> list[str]:
    first, *later = own_rows(text, _MARGIN)
    heading = f"{time.strftime('%H:%M:%S')}  {paint(f'{word:<8}', _COLOURS.get(word))} "
    rows = (paint(row, dim=True) for detail in details for row in own_rows(detail.strip(), _MARGIN))
    return [heading + first.removeprefix(_MARGIN), *later, *rows]


def name_of(agent: RunningAgent) -> str:
    return one_line(agent.name, 40) + (f", in the draft {agent.draft}" if agent.draft else "")


def of_change_set(review: Review, happening: Happening) -> list[str]:
    what, change_set = happening
    paths = review.diff([change_set]).paths()
    events = [f"git: {one_line(event)}" for event in git_events(change_set)]
    summary, details = (some(paths), events) if paths or not events else (events[0], events[1:])
    if what == "held":
        summary = f"{summary or 'a change set'}, as {review.short_id(change_set.id)}"
        details += effect_lines(change_set)
    cause = change_set.subject if change_set.by_command else _with_short_paths(review, change_set.subject)
    return entry(what, summary or "changes to git's index or files", [*details, f"by: {title(cause, 56)}"])


def of_record(review: Review, record: JournalRecord) -> list[str]:
    """Most records say nothing that the change sets do not."""
    word = "allowed" if record.allowed else "refused"
    if record.event in ("port", "paused", "merged"):
        return entry(record.event, one_line(record.reason, 400))
    if record.event == "wrote":
        return entry("wrote", f"{some(record.paths)}, in a draft", [f"by: {call_line(review, record, 56)}"])
    if record.stage == "hook" and record.allowed:
        return entry("reported", call_line(review, record, 400))
    if record.stage == "hook":
        return entry(word, call_line(review, record, 400), [f"{one_line(record.reason)} ({record.rule})"])
    if record.stage == "remote":
        return entry(word, one_line(record.reason, 400))
    if record.event != "verdict" or record.stage != "host" or record.decision == "allow":
        return []
    if record.allowed:
        return entry(word, one_line(record.reason)) if record.by == "person" else []
    remedy = remedy_for(review.workspace.policy, record)
    return entry(word, one_line(record.reason), [f"To allow it: {remedy}"] if remedy else [])


def call_line(review: Review, record: JournalRecord, width: int) -> str:
    return title(f"$ {record.subject}" if record.tool == "run" else _with_short_paths(review, record.subject), width)


def _with_short_paths(review: Review, subject: str) -> str:
    """Other agents give their file tools absolute paths."""
    return subject.replace(f" {review.workspace.folder}/", " ")
