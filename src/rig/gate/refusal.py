"""What the model is told when the answer is no."""

from collections.abc import Sequence

from rig.core.text import visible
from rig.core.types import Result, Verdict

REFUSED = 125


def refusal(verdicts: Sequence[Verdict], consequence: str, output: str = "", held: str = "") -> Result:
    lines = []
    for verdict in verdicts:
        # A file's name must not be able to add a line of its own.
        lines.append(f"Refused: {visible(verdict.reason) if verdict.paths else verdict.reason} ({verdict.rule}).")
        if len(verdict.paths) > 2:
            lines.append(visible(f"Paths: {', '.join(verdict.paths[:10])}{', ...' * (len(verdict.paths) > 10)}"))
    note = "\n".join([*lines, consequence])
    return Result(with_note(output, note), REFUSED, tuple(verdicts), held=held, note=note)


def with_note(output: str, note: str) -> str:
    return f"{output.rstrip()}\n[rig] {note}".lstrip("\n") if note else output
