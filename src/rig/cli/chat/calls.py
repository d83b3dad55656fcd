"""How a call and its result look. A row that starts in the first column is rig's own, and starts with the verdict."""

import itertools
from collections.abc import Iterator

from rig.agent.events import Returned
from rig.agent.session import Session
from rig.cli.terminal.screen import clipped, counted, diff_lines, is_terminal, own_rows, paint, some, wrapped
from rig.core.basics.text import one_line, visible
from rig.tools.next_steps import NEXT
from rig.wording.refusal import for_person

_COLOURS = {"allowed": "green", "approved": "green", "held": "yellow", "refused": "red", "bypassed": "red"}
_SUBJECT_ROWS, _OUTPUT_ROWS, _ERROR_ROWS, _DIFF_ROWS, _DIFF_FILES = 3, 4, 8, 24, 8
_MARGIN = "  | "


def label(tool: str, subject: str) -> str:
    """Line breaks are spelled out, or two commands would read as one."""
    return "$ " * (tool == "run") + visible(subject.strip()[:2000].replace("\n", " \\n "))


def call_rows(verdict: str, text: str) -> list[str]:
    heading = paint(f"{verdict:<9}", _COLOURS.get(verdict, "yellow"), bold=True)
    if not is_terminal():
        return [heading + one_line(text)]
    rows = [row[9:] for row in wrapped(text, " " * 9, " " * 9, words=True)]
    if len(rows) > _SUBJECT_ROWS:
        rows[_SUBJECT_ROWS - 1 :] = [rows[_SUBJECT_ROWS - 1][:-3] + "..."]
    return [heading + rows[0], *(paint("       : ", dim=True) + row for row in rows[1:])]


def result_rows(result: Returned) -> Iterator[str]:
    """The end of a command's output, the start of a tool's error, and what rig has to say."""
    output = result.output.removesuffix(f"[rig] {result.note}") if result.note else result.output
    lines = [line for line in output.replace("\r\n", "\n").split("\n") if line.strip()]
    if result.tool == "run":
        most = _ERROR_ROWS if result.exit_code and not result.refused else _OUTPUT_ROWS
        if len(lines) > most + 1:
            yield left_out_row(len(lines) - most)
            lines = lines[-most:]
        yield from map(output_row, lines)
    elif lines and result.exit_code and not result.refused:
        yield from (paint(row, dim=True) for row in wrapped(one_line(lines[0], 240), _MARGIN, "  : ", words=True))
        yield from map(output_row, lines[1:2])
    if result.tool == "run" and result.exit_code and not result.refused:
        yield paint(f"  exit {result.exit_code}", "red")
    if result.note:
        # The next step is for the model.
        note = "\n".join(line for line in result.note.split("\n") if not line.startswith(NEXT))
        yield from (paint(row, "yellow") for row in own_rows(for_person(note), "  ! "))


def left_out_row(count: int) -> str:
    return paint(clipped(f"  ({counted(count, 'line')} left out)"), dim=True)


def output_row(line: str) -> str:
    return paint(clipped(_MARGIN + visible(line[:500].expandtabs(4))), dim=True)


def change_rows(result: Returned, session: Session) -> list[str]:
    """The start of the diff of what landed. Only the names, if there are many or one may be a secret."""
    diff = session.unasked_diff(result.landed) if result.landed and len(result.changed) <= _DIFF_FILES else ""
    rows = list(itertools.islice(_diff_rows(diff), _DIFF_ROWS + 2))
    if 0 < len(rows) <= _DIFF_ROWS + 1:
        return rows
    more = [*rows[:_DIFF_ROWS], paint(clipped("  (the rest of the diff is left out)"), dim=True)] if rows else []
    return more + [paint(row, dim=True) for row in own_rows(f"changed {some(result.changed)}", "  ")]


def _diff_rows(diff: str) -> Iterator[str]:
    for line, colour in diff_lines(diff):
        in_header = colour == "yellow"
        if in_header and line.startswith(("--- ", "+++ ")):
            continue
        if in_header and line.startswith("diff "):
            line = line[len("diff a/") : (len(line) + len("diff")) // 2]
        text = clipped(_MARGIN + line[:500].expandtabs(4))[len(_MARGIN) :]
        yield paint(_MARGIN, dim=True) + paint(text, colour)
