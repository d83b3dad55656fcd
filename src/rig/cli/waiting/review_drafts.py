"""What `rig review` says about a named draft."""

import time
from collections.abc import Sequence
from pathlib import Path

from rig.audit.steps import Step, steps
from rig.cli.shared.history import describe_conflict, effect_lines, merge_lines, what_to_mend
from rig.cli.terminal.screen import counted, some
from rig.cli.waiting import review_check
from rig.cli.waiting.watch_lines import call_line
from rig.core.basics.errors import Barred, Conflict, RigError
from rig.core.basics.state import short_id
from rig.core.basics.text import one_line, visible
from rig.journal.chain import Chain
from rig.session.drafts import DraftReview, Preview
from rig.session.errors import ChangedSinceShown, MergeClash
from rig.session.git_events import git_events
from rig.session.held import Review
from rig.session.named.folder import NamedDraft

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


def reviewer(review: Review, draft: NamedDraft) -> DraftReview:
    return DraftReview(review.workspace, review.journal, draft)


def summary(review: Review, draft: NamedDraft) -> list[str]:
    """One draft that cannot be read must not keep the others from being listed."""
    try:
        with reviewer(review, draft).preview() as preview:
            return [*story(draft, in_full=False), *outlook(review, draft, preview, width=100)]
    except (RigError, OSError) as error:
        return [f"{draft.name}  draft", f"  ! {visible(str(error))}"]


def heading(draft: NamedDraft, width: int) -> list[str]:
    """What it is for, and how it ended."""
    report = draft.report()
    made = time.strftime("%Y-%m-%d %H:%M", time.localtime(draft.setup().made / 1e9))
    lines = [f"{draft.name}  {made}  draft"]
    if report.task:
        lines.append(_row("task", one_line(report.task, width)))
    elif report.last_command:
        lines.append(_row("command", one_line(report.last_command, width)))
    if draft.is_in_use():
        lines.append(_row("state", "an agent or a command is still working in it"))
    elif report.task:
        lines.append(_row("ended", _ENDINGS.get(report.ended, one_line(report.ended))))
    return lines


def _row(label: str, text: str) -> str:
    return f"  {label and label + ':':<9}{text}"


def story(draft: NamedDraft, *, in_full: bool) -> list[str]:
    report, width = draft.report(), 2000 if in_full else 100
    lines = heading(draft, width)

    def add(label: str, text: str) -> None:
        lines.append(_row(label, text))

    if report.answer and in_full:
        add("answer", one_line(report.answer, width))
    calls = _reported_calls(draft, report.wrapped)
    shown = calls[-(_CALLS_IN_FULL if in_full else _CALLS_LISTED) :]
    if len(shown) < len(calls):
        journals = " ".join(dict.fromkeys(short_id(step.records[0].conversation) for step in calls))
        add("calls", f"{len(calls) - len(shown)} before these. `rig log {visible(journals)}` has them all")
    for step in shown:
        if step.fate != "wrote":
            add("call", call_line(step.records[0], width))
        if step.written:
            add("", f"  changed: {some(step.written, 8 if in_full else 3)}")
    listed = report.refused if in_full else report.refused[-_REFUSALS_LISTED:]
    for refusal in listed:
        add("refused", one_line(refusal, 2 * width))
    if len(listed) < len(report.refused):
        add("refused", f"and {len(report.refused) - len(listed)} more")
    return lines


def _reported_calls(draft: NamedDraft, conversations: Sequence[str]) -> list[Step]:
    """Those that wrapped agents were allowed to make, and what they wrote. An old journal may have expired."""
    journals = (draft.path.parent.parent / "journal" / f"{name}.jsonl" for name in conversations)
    found = (step for path in journals if path.exists() for step in steps(Chain(path).records()))
    return [step for step in found if step.fate in ("reported", "approved", "wrote")]


def outlook(review: Review, draft: NamedDraft, preview: Preview, width: int = 2000) -> list[str]:
    """What landing would do now."""
    change_set, paths = preview.change_set, preview.paths
    lines = [f"  changes: {counted(len(paths), 'path')}: {some(paths, 3)}" if paths else "  changes: no file"]
    lines += [f"  git:     {one_line(event, 200)}" for event in git_events(change_set)]
    lines += outside_lines(preview.kept_outside)
    lines += review_check.lines(preview.checked, draft.name, width)
    lines += effect_lines(change_set)
    if change_set.barred:
        lines.append(f"  ! cannot land: it {visible(change_set.barred)}")
    elif waits := preview.under_way:
        lines.append(f"  ! cannot land yet. {describe_conflict(review, waits.paths, waits.why)}")
    elif conflict := preview.conflict:
        lines.append(f"  ! would not land cleanly. {describe_conflict(review, conflict.paths, conflict.why)}")
    elif change_set.verdicts:
        lines.append("  It would land cleanly, and needs your yes to what is marked *.")
    else:
        lines.append("  It would land cleanly, and the gate has no question.")
    return lines


def outside_lines(kept: Path | None) -> list[str]:
    return [f"  outside: what it wrote outside the project is kept in {visible(str(kept))}"] if kept else []


def land(review: Review, draft: NamedDraft, paths: Sequence[str], *, allowed: bool, keep_both: bool) -> list[str]:
    name, reviewed = draft.name, reviewer(review, draft)
    try:
        landed = reviewed.land(paths, only_if_allowed=allowed, keep_both=keep_both)
    except Barred as error:
        raise RigError(f"{error}. `rig review drop {name} PATH` leaves that path out of it.") from error
    except ChangedSinceShown as error:
        raise RigError(
            f"the draft has changed since you looked at it, and now {visible(str(error))}.\n"
            f"Nothing landed. Look again with `rig review show {name}`, and then land it."
        ) from error
    except Conflict as conflict:
        fix = what_to_mend(conflict)
        if isinstance(conflict, MergeClash):
            fix = (
                f"`rig review land {name} --keep-both` lands it with both sides in place, "
                f"and `rig review land {name} PATH...` lands only other paths"
            )
        why = describe_conflict(review, conflict.paths, conflict.why)
        raise RigError(f"{why}.\nNothing landed, and the draft is kept. {fix}.") from conflict
    lines = [f"Landed: draft {name}", *effect_lines(landed.change_set), *merge_lines(review, landed)]
    if reviewed.checked:
        lines += review_check.lines(reviewed.checked, name)
    if not landed.change_set.changes and not landed.change_set.git:
        lines.append("  Your files had all of it already, so nothing changed.")
    if draft.exists():
        lines.append(
            "  The draft stays, with the rest of its work." if paths else "  The draft stays, as it is in use."
        )
    return lines + outside_lines(reviewed.kept_outside)
