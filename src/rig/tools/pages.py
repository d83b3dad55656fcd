"""Fits a result into the room that the model has for it, and names the call that shows the rest."""

import hashlib
import json
import re
from typing import NamedTuple

from msgspec.structs import replace

from rig.core.basics.errors import ToolError
from rig.core.basics.types import Call, Result
from rig.wording.refusal import with_note
from rig.wording.short import shortened

HANDLE = "rig-output:"
MAX_KEPT, MAX_KEPT_CHARACTERS = 32, 4 << 20
# However little room there is, a page shows some text, and a refusal keeps its reasons.
_MIN_TEXT, _MIN_NOTE = 40, 4000
# Control sequences, titles and links, and the short escapes.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")


class _Position(NamedTuple):
    """Both count from 1."""

    line: int
    column: int


class Pages:
    """Keeps the outputs that were cut lately. Each is named after its content, so a name never means another."""

    def __init__(self) -> None:
        self._kept: dict[str, str] = {}

    def read(self, call: Call) -> Result:
        if call.tool != "read_file":
            raise ToolError(f"a path that starts with {HANDLE} is a command's output, and can only be read.")
        if call.args["path"] not in self._kept:
            raise ToolError("that output is no longer kept. If it is safe to, run the command again.")
        return Result(self._kept[call.args["path"]])

    def fit(self, call: Call, result: Result, room: int | None) -> Result:
        if call.tool == "read_file" and not result.exit_code:
            if not result.output:
                note = "The file is empty."
                return Result(with_note("", note), note=note)
            return replace(result, output=_page(result.output, room, **call.args))
        if not room:
            return result
        # The note is set aside first, so that nothing in the output can cut or erase it.
        text = result.output.removesuffix(with_note("", result.note))
        note = shortened(result.note, max(room, _MIN_NOTE))
        if note:
            room -= len(with_note(".", note))  # The dot stands for the output, so that the line break counts too.
        if call.tool == "run":
            text = plain(text)
        if len(text) > max(room, _MIN_TEXT):
            text = _cut(text, room, self._keep(text))
        return replace(result, output=with_note(text, note))

    def _keep(self, text: str) -> str:
        name = HANDLE + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
        self._kept.pop(name, None)  # The oldest comes first, so an output that is seen again moves to the end.
        self._kept[name] = text
        max_characters = max(MAX_KEPT_CHARACTERS, len(text))
        while len(self._kept) > MAX_KEPT or sum(map(len, self._kept.values())) > max_characters:
            oldest = next(iter(self._kept))
            del self._kept[oldest]
        return name


def plain(output: str) -> str:
    """Without colours, and with only the last state of a line that was drawn over and over."""
    output = _ESCAPE.sub("", output)
    if "\r" not in output and "\b" not in output:
        return output
    return "\n".join(map(_last_state, output.split("\n")))


def _last_state(line: str) -> str:
    """What is left of a line after its carriage returns and backspaces."""
    line = next((state for state in reversed(line.split("\r")) if state.strip()), "")
    if "\b" not in line:
        return line
    shown: list[str] = []
    for char in line:
        if char == "\b":
            del shown[-1:]
        else:
            shown.append(char)
    return "".join(shown)


def _cut(text: str, room: int, name: str) -> str:
    """The start and the end of a text, with a line between them that says how to read the rest."""

    def gap(first: int, last: int, column: int) -> str:
        return f"[rig] Lines {first}-{last} are cut. To see them: {_read_call(name, first, 0, column)}\n"

    longest_gap = gap(len(text), len(text), len(text))
    size = max(room - len(longest_gap) - 1, _MIN_TEXT)
    # A command says at its end whether it worked, so the end gets the larger share.
    head_stop = _line_end(text, size * 2 // 5)
    tail_size = size - head_stop
    tail_start = len(text) - tail_size
    # The end starts with a whole line, unless that would waste most of its share.
    line_break = text.find("\n", tail_start - 1, len(text.rstrip()) - tail_size // 4)
    if line_break >= 0:
        tail_start = line_break + 1
    first_cut, last_cut = _position(text, head_stop), _position(text, tail_start - 1)
    head = text[:head_stop]
    if first_cut.column > 1:
        head += "\n"
    return head + gap(first_cut.line, last_cut.line, first_cut.column) + text[tail_start:]


def _page(text: str, room: int | None, path: str, offset: int, limit: int, column: int) -> str:
    """Up to `limit` lines from line `offset`, which counts from the end if it is negative. A limit of 0 means all."""
    total = text.count("\n")
    if not text.endswith("\n"):
        total += 1
    first = max(total + offset + 1 if offset < 0 else offset, 1)
    limit = max(limit, 0)
    if first > total:
        return with_note("", f"There is no line {first}: the last is line {total}.")

    def footer(following: _Position) -> str:
        if following.column > 1:
            shown = f"Lines {first}-{following.line} of {total}, the last in part"
        else:
            shown = f"Lines {first}-{following.line - 1} of {total}"
        return f"[rig] {shown}. Next: {_read_call(path, following.line, limit, following.column)}"

    line_start = _after_lines(text, 0, first - 1)
    stop = _after_lines(text, line_start, limit) if limit else len(text)
    last_of_line = _after_lines(text, line_start, 1) - 1
    start = min(line_start + max(column - 1, 0), last_of_line)
    if stop == len(text) and (not room or stop - start <= room):
        return text[start:]
    if room:
        longest_footer = footer(_Position(total, len(text)))
        size = max(room - len(longest_footer) - 1, _MIN_TEXT)
        if stop - start > size:
            line_break = text.rfind("\n", start, start + size)
            stop = line_break + 1 if line_break >= 0 else start + size
    if stop == len(text):
        return text[start:]
    following = _position(text, stop)
    page = text[start:stop]
    if following.column > 1:
        page += "\n"
    return page + footer(following)


def _line_end(text: str, size: int) -> int:
    """The end of the last whole line within `size`, or `size` itself if stopping there would waste most of it."""
    line_break = text.rfind("\n", size // 4, size)
    return line_break + 1 if line_break >= 0 else size


def _after_lines(text: str, start: int, count: int) -> int:
    for _ in range(count):
        line_break = text.find("\n", start)
        if line_break < 0:
            return len(text)
        start = line_break + 1
    return start


def _position(text: str, index: int) -> _Position:
    return _Position(line=text.count("\n", 0, index) + 1, column=index - text.rfind("\n", 0, index))


def _read_call(path: str, offset: int, limit: int, column: int) -> str:
    arguments = f"path={json.dumps(path, ensure_ascii=False)}, offset={offset}"
    if limit:
        arguments += f", limit={limit}"
    if column > 1:
        arguments += f", column={column}"
    return f"read_file({arguments})"
