"""Notes in a draft's report what its reviewer will want to know."""

from functools import partial

from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Result, Verdict
from rig.session.named.folder import NamedDraft, Report

_MAX_REFUSED, _MAX_LENGTH, _MAX_TEXT = 20, 300, 2000


def note_call(subject: str, call: Call, result: Result, report: Report) -> None:
    """`subject` has no secret in it."""
    subject = one_line(subject, _MAX_LENGTH)
    note_refusals(subject, result, report)
    if call.tool == "run":
        report.last_command = subject


def note_refusals(subject: str, result: Result, report: Report) -> None:
    for verdict in result.refused:
        line = one_line(f"{subject}: {verdict.reason} ({verdict.rule})", 2 * _MAX_LENGTH)
        if line not in report.refused:
            report.refused = [*report.refused, line][-_MAX_REFUSED:]


def note_reported_refusal(draft: NamedDraft, call: Call, verdict: Verdict) -> None:
    draft.note(partial(note_refusals, one_line(call.subject, _MAX_LENGTH), Result("", refused=(verdict,))))


def note_journal(conversation: str, report: Report) -> None:
    report.wrapped = [*report.wrapped, conversation]


def note_start(task: str, report: Report) -> None:
    """The first task says what the draft is for. A later one follows it up."""
    report.task, report.ended, report.answer = report.task or one_line(task, _MAX_TEXT), "", ""


def note_end(reason: str, answer: str, report: Report) -> None:
    report.ended, report.answer = reason, one_line(answer, _MAX_TEXT)
