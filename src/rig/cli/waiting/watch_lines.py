"""What `rig watch` says of each thing that happens."""

import time
from collections.abc import Iterable

from rig.cli.shared.history import effect_lines, title
from rig.cli.terminal.screen import own_rows, paint, some
from rig.core.basics.state import short_id
from rig.core.basics.text import one_line
from rig.core.change_sets import paths_for_journal
from rig.core.door.addresses import SEARCH
from rig.core.policy.remotes import FETCH
from rig.core.workspace import Workspace
from rig.journal.chain import JournalRecord
from rig.session import remedies
from rig.session.git_events import git_events
from rig.session.watch.following import Happening
from rig.session.watch.presence import RunningAgent

_COLOURS = {"landed": "green", "redone": "green", "allowed": "green", "held": "yellow", "asks": "yellow"}
_COLOURS |= {"refused": "red", "failed": "red"}
_MARGIN = " " * 19


def entry(word: str, text: str, details: Iterable[str] = ()) -> list[str]:
    first, *later = own_rows(text, _MARGIN)
    heading = f"{time.strftime('%H:%M:%S')}  {paint(f'{word:<8}', _COLOURS.get(word))} "
    rows = (paint(row, dim=True) for detail in details for row in own_rows(detail, _MARGIN))
    return [heading + first.removeprefix(_MARGIN), *later, *rows]


def name_of(agent: RunningAgent) -> str:
    return one_line(agent.name, 40) + (f", in the draft {agent.draft}" if agent.draft else "")


def of_change_set(workspace: Workspace, happening: Happening) -> list[str]:
    what, change_set = happening
    paths = paths_for_journal(workspace, change_set)
    events = [f"git: {one_line(event)}" for event in git_events(change_set)]
    summary, details = (some(paths), events) if paths or not events else (events[0], events[1:])
    if what == "held":
        summary = f"{summary or 'a change set'}, as {short_id(change_set.id)}"
        details += [line.strip() for line in effect_lines(change_set)]
    return entry(what, summary or "changes to git's index or files", [*details, f"by: {title(change_set, 56)}"])


def of_record(workspace: Workspace, record: JournalRecord) -> list[str]:
    """Most records say nothing that the change sets do not."""
    if record.event in ("port", "paused", "merged"):
        return entry(record.event, one_line(record.reason, 400))
    if record.event == "wrote":
        return entry("wrote", f"{some(record.paths)}, in a draft", [f"by: {call_line(record, 56)}"])
    if record.stage == "hook":
        return _of_reported_call(record)
    if record.stage == "remote" and not (record.allowed and record.rule == FETCH):
        return entry("allowed" if record.allowed else "refused", one_line(record.reason, 400))
    if record.event != "verdict" or record.stage != "host" or record.decision == "allow":
        return []
    if record.allowed:
        return entry("allowed", one_line(record.reason)) if record.by == "person" else []
    details = []
    if record.host and record.rule in ("host.unknown", "host.private") and not workspace.policy.lock_on_allowing:
        host = f"[{record.host}]" if ":" in record.host else record.host
        what = "search" if host == SEARCH else f"host {remedies.quoted(f'{host}:{record.port}')}"
        details.append(f"To allow it: rig allow {what}")
    return entry("refused", one_line(record.reason), details)


def call_line(record: JournalRecord, width: int) -> str:
    return one_line("$ " * (record.tool == "run") + record.subject.strip().replace("\n", " \\n "), width)


def _of_reported_call(record: JournalRecord) -> list[str]:
    subject = call_line(record, 400)
    if record.allowed:
        return entry("reported", subject)
    return entry("refused", subject, [f"{one_line(record.reason)} ({record.rule})"])
