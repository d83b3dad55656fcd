"""A file's bytes as the model sees them, and the way back: no BOM, LF for line ends, U+FFFD for an invalid byte."""

import codecs
import re
from typing import NamedTuple

from rig.core.basics.errors import ToolError

BOM, UNKNOWN = "\ufeff", "\ufffd"
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CRLF = re.compile(r"(?<!\r)\r++\n")
_CR = re.compile(r"\r")
# Decoding with "surrogateescape" turns each invalid byte into one of these characters.
_INVALID = re.compile("[\udc80-\udcff]")
_SHOWN_AS_UNKNOWN = re.compile("[\udc80-\udcff\ufffd]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# Past this many lines between an edit's first and last difference, they are paired in order, which takes no search.
_MAX_COMPARED = 400


def unreadable(content: bytes) -> str:
    """Why this is not text for the tools, if it is not."""
    if content.startswith(_WIDE_BOMS):
        name = "UTF-32" if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)) else "UTF-16"
        return f"is {name} text, and the file tools work on UTF-8. Use run, with iconv -f {name} -t UTF-8"
    if b"\0" in content[:8000]:  # The test that git uses.
        return f"is a binary file of {len(content):,} bytes. Use run, with file, strings or od"
    return ""


def with_lf(text: str) -> str:
    return _CRLF.sub("\n", text) if "\r" in text else text


class _LineRun(NamedTuple):
    """Some lines of an edit's old text, and the lines of its new text that take their place."""

    is_same: bool
    old: slice
    new: slice


class Text:
    """A file's content. `view` is what the model sees, and `_raw` is the same text with its own line ends and bytes."""

    def __init__(self, content: bytes) -> None:
        whole = content.decode(errors="surrogateescape")
        self.bom = BOM if whole.startswith(BOM) else ""
        self._raw = whole.removeprefix(BOM)
        # A lone CR ends a line only in a file that has no LF at all.
        self._ends = _CRLF if "\n" in self._raw else _CR
        view = self._ends.sub("\n", self._raw) if "\r" in self._raw else self._raw
        self.view = _INVALID.sub(UNKNOWN, view)

    def rewritten(self, new: str) -> bytes:
        """All new content, with the BOM and the commonest line end of the old."""
        if self._raw.count("\r\n") * 2 > self._raw.count("\n"):
            new = with_lf(new).replace("\n", "\r\n")
        elif self._ends is _CR and "\r" in self._raw:
            new = with_lf(new).replace("\n", "\r")
        if not new:
            return b""
        return (self.bom + new.removeprefix(self.bom)).encode()

    def spliced(self, start: int, stop: int, new: str) -> bytes:
        """The content with `new` in place of `view[start:stop]`. Lines that `new` repeats keep their bytes."""
        raw_start, raw_stop = self._raw_index(start), self._raw_index(stop)
        old_lines, new_lines = _LINE.findall(self.view[start:stop]), _LINE.findall(new)
        raw_lines = self._lines(self._raw[raw_start:raw_stop])
        parts = [self.bom, self._raw[:raw_start]]
        line_end = self._end_near(raw_start)
        for run in _line_runs(old_lines, new_lines):
            olds, raws = old_lines[run.old], raw_lines[run.old]
            written = []
            for number, line in enumerate(new_lines[run.new]):
                # A line takes the end of the line that it replaces. An added line takes that of the one before it.
                if number < len(raws) and olds[number].endswith("\n"):
                    line_end = raws[number][len(olds[number]) - 1 :]
                written.append(line.replace("\n", line_end))
            replaced = "".join(raws)
            parts.append(replaced if run.is_same else _with_bytes_of(replaced, "".join(written)))
        parts.append(self._raw[raw_stop:])
        return "".join(parts).encode(errors="surrogateescape")

    def _lines(self, raw: str) -> list[str]:
        return _LINE.findall(raw) if self._ends is _CRLF else re.findall(r"[^\r]*\r|[^\r]+", raw)

    def _raw_index(self, index: int) -> int:
        """Turns an index into `view` into one into `_raw`, where a line end may be longer."""
        if "\r" not in self._raw:
            return index
        for end in self._ends.finditer(self._raw):
            if end.start() >= index:
                break
            index += len(end[0]) - 1
        return index

    def _end_near(self, index: int) -> str:
        """The end of the line at `index`, or of the last line that has one."""
        if self._ends is _CR:
            return "\r" if "\r" in self._raw else "\n"
        found = self._raw.find("\n", index)
        if found < 0:
            found = self._raw.rfind("\n")
        return "\r\n" if self._raw.endswith("\r", 0, found) else "\n"


def _line_runs(old: list[str], new: list[str]) -> list[_LineRun]:
    """Splits both sides into runs that are the same and runs that differ, in order."""
    from difflib import SequenceMatcher

    head = _count_same_at_start(old, new)
    tail = _count_same_at_start(old[head:][::-1], new[head:][::-1])
    old_stop, new_stop = len(old) - tail, len(new) - tail
    runs = [_LineRun(True, slice(0, head), slice(0, head))]
    if max(old_stop, new_stop) - head > _MAX_COMPARED:
        runs.append(_LineRun(False, slice(head, old_stop), slice(head, new_stop)))
    else:
        matcher = SequenceMatcher(None, old[head:old_stop], new[head:new_stop])
        for kind, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            in_old, in_new = slice(head + old_from, head + old_to), slice(head + new_from, head + new_to)
            runs.append(_LineRun(kind == "equal", in_old, in_new))
    runs.append(_LineRun(True, slice(old_stop, len(old)), slice(new_stop, len(new))))
    return runs


def _count_same_at_start(old: list[str], new: list[str]) -> int:
    differing = (count for count, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _with_bytes_of(raw: str, new: str) -> str:
    """Puts the invalid bytes of `raw` back into `new`, where the model could only repeat them as U+FFFD."""
    if UNKNOWN not in new or not _INVALID.search(raw):
        return new
    originals = _SHOWN_AS_UNKNOWN.findall(raw)
    if len(originals) != new.count(UNKNOWN):
        raise ToolError(f"each {UNKNOWN} stands for a byte that is not UTF-8. Edit the text between them instead.")
    originals.reverse()
    return re.sub(UNKNOWN, lambda _: originals.pop(), new)
