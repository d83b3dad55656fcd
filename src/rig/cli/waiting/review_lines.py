"""What `rig review` says about a draft or a held change set: how it came about, and what landing would do."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.audit.steps import steps
from rig.cli.shared.history import describe_conflict, effect_lines, merge_lines, stopped_by, title, when
from rig.cli.terminal.screen import counted, quoted, some
from rig.cli.waiting import review_check
from rig.cli.waiting.watch_lines import call_line
from rig.core.basics.errors import Barred, Conflict, RigError
from rig.core.basics.text import one_line, visible
from rig.journal.chain import Chain
from rig.session.errors import MergeClash
from rig.session.git_events import git_events
from rig.session.held import HeldReview, Landed, Preview, Review
from rig.session.named.folder import NamedDraft
from rig.session.waiting import Waiting

# How much of a text a list gives, and how much `rig review show` does.
SHORT, IN_FULL = 100, 2000
_ENDINGS = {
    "done": "the agent said that it was done",
    "turns": "it stopped at the limit of turns",
    "time": "it stopped at the limit of time",
    "tokens": "it stopped at the limit of tokens",
    "repeats": "it was stopped, because the model kept repeating itself",
    "interrupted": "it was interrupted",
    "error": "it stopped with an error",
    "": "it was cut off",
}
_REFUSALS_LISTED, _CALLS_LISTED, _CALLS_IN_FULL = 3, 3, 40


def described(review: Review, waiting: Waiting, preview: Preview, width: int) -> Iterator[str]:
    if not isinstance(waiting, HeldReview):
        yield from draft_heading(waiting.draft, width)
        yield from _story(review, waiting.draft, width)
    elif width == IN_FULL:
        yield f"Change set {waiting.name}, held since {when(preview.change_set.time)}"
        yield from quoted(waiting.subject)
    else:
        yield held_heading(waiting.name, preview.change_set.time, waiting.subject)

    change_set, paths = preview.change_set, preview.paths
    yield _row("changes", f"{counted(len(paths), 'path')}: {some(paths, 3)}" if paths else "no file")
    yield from (_row("git", one_line(event)) for event in git_events(change_set))
    yield from outside_lines(preview.kept_outside)
    yield from review_check.lines(preview.checked, waiting.name, width)
    yield from effect_lines(change_set)
    if is_cut_off := isinstance(waiting, HeldReview) and not change_set.verdicts:
        yield "  * its landing was interrupted, or met a change made outside"
    if preview.barred:
        yield f"  ! cannot land: it {visible(preview.barred)}"
    elif conflict := preview.conflict:
        outlook = "would not land cleanly" if isinstance(conflict, MergeClash) else "cannot land yet"
        yield f"  ! {outlook}. {describe_conflict(review, conflict)}"
    elif change_set.verdicts or is_cut_off:
        yield "  It would land cleanly, and needs your yes to what is marked *."
    else:
        yield "  It would land cleanly, and the gate has no question."


def held_heading(name: str, time: float, subject: str) -> str:
    return f"{name}  {when(time)}  held: {title(subject, SHORT)}"


def draft_heading(draft: NamedDraft, width: int) -> Iterator[str]:
    """What it is for, and how it ended."""
    report = draft.report()
    yield f"{draft.name}  {when(draft.setup().made / 1e9)}  draft"
    if report.task:
        yield _row("task", one_line(report.task, width))
    elif report.last_command:
        yield _row("command", one_line(report.last_command, width))
    if draft.is_in_use():
        yield _row("state", "an agent or a command is still working in it")
    elif report.task:
        yield _row("ended", _ENDINGS.get(report.ended, one_line(report.ended)))


def _story(review: Review, draft: NamedDraft, width: int) -> Iterator[str]:
    report, in_full = draft.report(), width == IN_FULL
    if report.answer and in_full:
        yield _row("answer", one_line(report.answer, width))
    # An old journal may have expired.
    journals = filter(Path.exists, (review.workspace.state / "journal" / f"{name}.jsonl" for name in report.wrapped))
    found = (step for path in journals for step in steps(Chain(path).records()))
    calls = [step for step in found if step.fate in ("reported", "approved", "wrote")]
    shown = calls[-(_CALLS_IN_FULL if in_full else _CALLS_LISTED) :]
    if len(shown) < len(calls):
        names = " ".join(map(review.short_id, dict.fromkeys(step.records[0].conversation for step in calls)))
        yield _row("calls", f"{len(calls) - len(shown)} before these. `rig log {visible(names)}` has them all")
    for step in shown:
        if step.fate != "wrote":
            yield _row("call", call_line(review, step.records[0], width))
        if step.written:
            yield _row("", f"  changed: {some(step.written, 8 if in_full else 3)}")
    listed = report.refused if in_full else report.refused[-_REFUSALS_LISTED:]
    yield from (_row("refused", one_line(refusal, 2 * width)) for refusal in listed)
    if len(listed) < len(report.refused):
        yield _row("refused", f"and {len(report.refused) - len(listed)} more")


def _row(label: str, text: str) -> str:
    return f"  {label and label + ':':<9}{text}"


def outside_lines(kept: Path | None) -> list[str]:
    return [_row("outside", f"what it wrote outside the project is kept in {visible(str(kept))}")] if kept else []


def land(
    review: Review, waiting: Waiting, paths: Sequence[str] = (), *, allowed: bool = False, keep_both: bool = False
) -> Landed:
    name = waiting.name
    if isinstance(waiting, HeldReview):
        outcome = "Nothing landed"
        if_barred = otherwise = f"`rig review drop {name}` throws it away"
    else:
        outcome = "Nothing landed, and the draft is kept"
        if_barred = f"`rig review drop {name} PATH` leaves that path out of it"
        otherwise = f"`rig review land {name} PATH...` lands only other paths"
    try:
        return waiting.land(paths, only_if_allowed=allowed, keep_both=keep_both)
    except Barred as error:
        raise RigError(f"{error}. {if_barred}.") from error
    except Conflict as conflict:
        fix = f"`rig review land {name} --keep-both` lands it with both sides in place, and {otherwise}"
        raise stopped_by(review, conflict, outcome, {MergeClash: fix}) from conflict


def landed_lines(review: Review, waiting: Waiting, landed: Landed, *, is_part: bool = False) -> list[str]:
    lines = [f"Landed: {title(waiting.subject)}", *effect_lines(landed.change_set), *merge_lines(review, landed)]
    if landed.checked:
        lines += review_check.lines(landed.checked, waiting.name, IN_FULL)
    if not landed.change_set.changes and not landed.change_set.git:
        lines.append("  Your files had all of it already, so nothing changed.")
    if landed.draft_stays:
        lines.append(f"  The draft stays, {'with the rest of its work' if is_part else 'as it is in use'}.")
    return lines + outside_lines(landed.kept_outside)
