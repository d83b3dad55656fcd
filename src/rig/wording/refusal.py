"""What the model is told when the answer is no, and how that reads to the person."""

from collections.abc import Sequence

from msgspec.structs import replace

from rig.core.basics.text import visible
from rig.core.basics.types import Result, Verdict

REFUSED = 125
COMMENTED = "The user said no, and added: "
# A note is written for the model. What the person can do stands on a line of its own, which starts like this.
USER_CAN = "The user can "
# A line that starts like this tells the model how to use the job tool, which a person does not have.
JOB_TOOL = "job(number="
_TO_PERSON = {USER_CAN: "You can ", COMMENTED: "You said no, and added: "}


def refusal(verdicts: Sequence[Verdict], consequence: str, held: str = "") -> Result:
    lines = []
    for verdict in verdicts:
        # A file's name must not be able to add a line of its own.
        lines.append(f"Refused: {visible(verdict.reason) if verdict.paths else verdict.reason} ({verdict.rule}).")
        if len(verdict.paths) > 2:
            more = ", ..." if len(verdict.paths) > 10 else ""
            lines.append(visible(f"Paths: {', '.join(verdict.paths[:10])}{more}"))
    note = "\n".join([*lines, consequence])
    return Result(with_note("", note), REFUSED, tuple(verdicts), held=held, note=note)


def for_person(note: str) -> str:
    """The note, addressed to the user. Only the start of a line changes, so a command in it stays as it is."""
    return "\n".join(_line_for_person(line) for line in note.split("\n") if not line.startswith(JOB_TOOL))


def _line_for_person(line: str) -> str:
    for about_user, to_user in _TO_PERSON.items():
        if line.startswith(about_user):
            return to_user + line.removeprefix(about_user)
    return line


def with_note(output: str, note: str) -> str:
    return f"{output.rstrip()}\n[rig] {note}".lstrip("\n") if note else output


def noting(result: Result, note: str) -> Result:
    """The result with one more thing that rig has to say."""
    if not note:
        return result
    if result.note:
        return replace(result, output=f"{result.output}\n{note}", note=f"{result.note}\n{note}")
    return replace(result, output=with_note(result.output, note), note=note)
