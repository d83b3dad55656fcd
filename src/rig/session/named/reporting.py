"""Notes in a draft's report what its reviewer will want to know."""

import re
from functools import partial

from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Result, Verdict
from rig.session.named.folder import NamedDraft, Report

_MAX_REFUSED, _MAX_LENGTH, _MAX_TEXT = 20, 300, 2000
# A guess from the command's words, which only chooses what the review shows.
_RUNS_TESTS = re.compile(
    r"(?:^|[;&|(\n]|\s(?:run|exec|-m)\s|\bnpx)\s*(?:\w+=\S*\s+)*(?:\S*/)?"
    r"(?:pytest|unittest|tox|nox|ctest|jest|vitest|mocha|rspec|phpunit|bats|(?:run[-_]?)?tests?\.(?:sh|py)"
    r"|(?:python[\d.]*|sh|bash|node)\s+(?:--test|\S*test\S*|\S*manage\.py\s+test)"
    r"|(?:make|just|npm|pnpm|yarn|bun|deno|cargo|go|mvnw?|gradlew?|dotnet|mix|swift|rake|zig)\b[^;&|\n]*\b(?:test|check|nextest))"
    r"(?![\w/.-])"
)


def note_call(subject: str, call: Call, result: Result, report: Report) -> None:
    """`subject` has no secret in it."""
    subject = one_line(subject, _MAX_LENGTH)
    note_refusals(subject, result, report)
    if call.tool == "run":
        report.last_command = subject
        if _RUNS_TESTS.search(subject):
            report.last_test, report.last_test_code = subject, result.exit_code


def note_refusals(subject: str, result: Result, report: Report) -> None:
    for verdict in result.refused:
        line = one_line(f"{subject}: {verdict.reason} ({verdict.rule})", 2 * _MAX_LENGTH)
        if line not in report.refused:
            report.refused = [*report.refused, line][-_MAX_REFUSED:]


def note_reported_refusal(draft: NamedDraft, call: Call, verdict: Verdict) -> None:
    draft.note(partial(note_refusals, one_line(call.subject, _MAX_LENGTH), Result("", refused=(verdict,))))


def note_journal(conversation: str, report: Report) -> None:
    report.wrapped = [*report.wrapped, conversation]


def runs_tests(command: str) -> bool:
    return bool(_RUNS_TESTS.search(one_line(command, _MAX_LENGTH)))


def note_start(task: str, report: Report) -> None:
    """The first task says what the draft is for. A later one follows it up."""
    report.task, report.ended, report.answer = report.task or one_line(task, _MAX_TEXT), "", ""


def note_end(reason: str, answer: str, report: Report) -> None:
    report.ended, report.answer = reason, one_line(answer, _MAX_TEXT)
