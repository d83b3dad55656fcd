"""A file's bytes as the model sees them, and the way back: no BOM, LF for line ends, U+FFFD for an invalid byte."""

import codecs
import re
from itertools import takewhile

from rig.tools.table import ToolError

BOM, UNKNOWN = "\ufeff", "\ufffd"
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CRLF = re.compile(r"(?<!\r)\r++\n")
_CR = re.compile(r"\r")
_INVALID = re.compile("[\udc80-\udcff]")
_STRANGE = re.compile("[\udc80-\udcff\ufffd]")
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


class Text:
    def __init__(self, content: bytes) -> None:
        whole = content.decode(errors="surrogateescape")
        self.bom = BOM * whole.startswith(BOM)
        self._raw = raw = whole.removeprefix(BOM)
        # Beside LF, a lone CR is part of its line.
        self._ends = _CRLF if "\n" in raw else _CR
        self.view = _INVALID.sub(UNKNOWN, self._ends.sub("\n", raw) if "\r" in raw else raw)

    def rewritten(self, new: str) -> bytes:
        """All new content, with the BOM and the commonest line end of the old."""
        if self._raw.count("\r\n") * 2 > self._raw.count("\n"):
            new = with_lf(new).replace("\n", "\r\n")
        elif self._ends is _CR and "\r" in self._raw:
            new = with_lf(new).replace("\n", "\r")
        return (self.bom + new.removeprefix(self.bom) if new else "").encode()

    def spliced(self, start: int, stop: int, new: str) -> bytes:
        """With `new` in place of `view[start:stop]`. Lines that it repeats keep their bytes."""
        raw, first, last = self._raw, self._raw_index(start), self._raw_index(stop)
        old_lines, new_lines = _LINE.findall(self.view[start:stop]), _LINE.findall(new)
        raw_lines = self._lines(raw[first:last])
        parts, end = [self.bom, raw[:first]], self._end_near(first)
        for same, olds, news in _blocks(old_lines, new_lines):
            replaced, lines = raw_lines[olds], []
            for number, line in enumerate(new_lines[news]):
                if number < len(replaced) and old_lines[olds.start + number].endswith("\n"):
                    end = replaced[number][len(old_lines[olds.start + number]) - 1 :]
                lines.append(line.replace("\n", end))
            parts.append("".join(replaced) if same else _with_bytes_of("".join(replaced), "".join(lines)))
        return "".join([*parts, raw[last:]]).encode(errors="surrogateescape")

    def _lines(self, raw: str) -> list[str]:
        return _LINE.findall(raw) if self._ends is _CRLF else re.findall(r"[^\r]*\r|[^\r]+", raw)

    def _raw_index(self, index: int) -> int:
        for end in self._ends.finditer(self._raw) if "\r" in self._raw else ():
            if end.start() >= index:
                break
            index += len(end[0]) - 1
        return index

    def _end_near(self, index: int) -> str:
        """The end of the line at `index`, or of the last line that has one."""
        if self._ends is _CR:
            return "\r" if "\r" in self._raw else "\n"
        found = self._raw.find("\n", index)
        found = found if found >= 0 else self._raw.rfind("\n")
        return "\r\n" if self._raw.endswith("\r", 0, found) else "\n"


def _blocks(old: list[str], new: list[str]) -> list[tuple[bool, slice, slice]]:
    """Runs of lines: whether they are the same, and where they are on each side."""
    from difflib import SequenceMatcher

    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    olds, news = old[head : len(old) - tail], new[head : len(new) - tail]
    runs = [(False, 0, len(olds), 0, len(news))]
    if max(len(olds), len(news)) <= _MAX_COMPARED:
        runs = [(kind == "equal", a, b, c, d) for kind, a, b, c, d in SequenceMatcher(None, olds, news).get_opcodes()]
    runs = [(True, -head, 0, -head, 0), *runs, (True, len(olds), len(olds) + tail, len(news), len(news) + tail)]
    return [(same, slice(head + a, head + b), slice(head + c, head + d)) for same, a, b, c, d in runs]


def _shared(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _with_bytes_of(raw: str, new: str) -> str:
    """The model can only repeat an invalid byte as U+FFFD, which must not take its place."""
    if UNKNOWN not in new or not _INVALID.search(raw):
        return new
    originals = _STRANGE.findall(raw)
    if len(originals) != new.count(UNKNOWN):
        raise ToolError(f"each {UNKNOWN} stands for a byte that is not UTF-8. Edit the text between them instead.")
    originals.reverse()
    return re.sub(UNKNOWN, lambda _: originals.pop(), new)
