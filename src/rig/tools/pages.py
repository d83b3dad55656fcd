"""Fits a result into the room that the model has for it, and names the call that shows the rest."""

import hashlib
import json
import re

from msgspec.structs import replace

from rig.core.text import shortened
from rig.core.types import Call, Result
from rig.gate.refusal import with_note
from rig.tools.table import ToolError

HANDLE = "rig-output:"
MAX_KEPT, MAX_KEPT_CHARACTERS = 32, 4 << 20
# However little room there is, a page gets somewhere, and a refusal keeps its reasons.
_MIN_TEXT, _MIN_NOTE = 40, 4000
# Control sequences, titles and links, and the short escapes.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")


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
                return Result(with_note("", note := "The file is empty."), note=note)
            return replace(result, output=_page(result.output, room, **call.args))
        if not room:
            return result
        # The note is set aside first, so that nothing in the output can cut or erase it.
        text = result.output.removesuffix(with_note("", result.note))
        note = shortened(result.note, max(room, _MIN_NOTE))
        room -= len(with_note(".", note)) if note else 0
        text = plain(text) if call.tool == "run" else text
        if len(text) > max(room, _MIN_TEXT):
            text = _cut(text, room, self._keep(text))
        return replace(result, output=with_note(text, note))

    def _keep(self, text: str) -> str:
        name = HANDLE + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
        self._kept.pop(name, None)
        self._kept[name] = text
        while len(self._kept) > MAX_KEPT or sum(map(len, self._kept.values())) > max(MAX_KEPT_CHARACTERS, len(text)):
            del self._kept[next(iter(self._kept))]
        return name


def plain(output: str) -> str:
    """Without colours, and with only the last state of a line that was drawn over and over."""
    output = _ESCAPE.sub("", output)
    if "\r" not in output and "\b" not in output:
        return output
    return "\n".join(map(_last_state, output.split("\n")))


def _last_state(line: str) -> str:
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
    def gap(first: int, last: int, column: int) -> str:
        return f"[rig] Lines {first}-{last} are cut. To see them: {_read_call(name, first, 0, column)}\n"

    size = max(room - len(gap(*[len(text)] * 3)) - 1, _MIN_TEXT)
    # A command's verdict is at its end, so that gets the larger share.
    stop = _line_end(text, 0, size * 2 // 5)
    start = len(text) - (size - stop)
    start = text.find("\n", start - 1, len(text.rstrip()) - (size - stop) // 4) + 1 or start
    first, column = _position(text, stop)
    return text[:stop] + "\n" * (column > 1) + gap(first, _position(text, start - 1)[0], column) + text[start:]


def _page(text: str, room: int | None, path: str, offset: int, limit: int, column: int) -> str:
    total = text.count("\n") + (not text.endswith("\n"))
    first, limit = max(total + offset + 1 if offset < 0 else offset, 1), max(limit, 0)
    if first > total:
        return with_note("", f"There is no line {first}: the last is line {total}.")

    def more(last: int, line: int, column: int) -> str:
        shown = f"Lines {first}-{last} of {total}{', the last in part' * (column > 1)}"
        return f"[rig] {shown}. Next: {_read_call(path, line, limit, column)}"

    start = _after_lines(text, 0, first - 1)
    stop = _after_lines(text, start, limit) if limit else len(text)
    start = min(start + max(column - 1, 0), _after_lines(text, start, 1) - 1)
    if stop == len(text) and (not room or stop - start <= room):
        return text[start:]
    if room and stop - start > (size := max(room - len(more(total, total, len(text))) - 1, _MIN_TEXT)):
        stop = text.rfind("\n", start, start + size) + 1 or start + size
    if stop == len(text):
        return text[start:]
    line, column = _position(text, stop)
    return text[start:stop] + "\n" * (column > 1) + more(line - (column == 1), line, column)


def _line_end(text: str, start: int, size: int) -> int:
    """The last one within `size`, unless stopping there would waste most of that."""
    return text.rfind("\n", start + size // 4, start + size) + 1 or start + size


def _after_lines(text: str, start: int, count: int) -> int:
    for _ in range(count):
        if not (start := text.find("\n", start) + 1):
            return len(text)
    return start


def _position(text: str, index: int) -> tuple[int, int]:
    """The line and the column, each from 1."""
    return text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)


def _read_call(path: str, offset: int, limit: int, column: int) -> str:
    more = f", limit={limit}" * bool(limit) + f", column={column}" * (column > 1)
    return f"read_file(path={json.dumps(path, ensure_ascii=False)}, offset={offset}{more})"
