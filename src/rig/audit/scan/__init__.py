"""Finds the switches that turn a harness's gate off. It only reads, and reports no text from inside a file."""

import codecs
import io
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import Scan, TooComplex
from rig.audit.scan.readers import read
from rig.audit.scan.switches import SWITCHES, TOOLS, Switch, may_hold, tool_of, tools_in
from rig.audit.scan.words import Word
from rig.core.basics.errors import UsageError

MAX_ENTRIES, MAX_READ, MAX_PARSED = 500_000, 32 << 20, 2 << 20
_NOT_OURS = {".git", ".hg", ".svn", "node_modules", "__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache"}


@dataclass
class ScanFinding:
    path: str
    line: int
    switch: Switch
    spelling: str  # In the table's words, never the file's.
    accepted: str | None = None  # The reason.


@dataclass
class Audit:
    files: int = 0
    findings: list[ScanFinding] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)  # Paths that may hide a finding, and why.
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Paths left out by design, and what they are.

    @property
    def open(self) -> list[ScanFinding]:
        return [finding for finding in self.findings if finding.accepted is None]


def audit(paths: Sequence[str], exclude: Sequence[str] = ()) -> Audit:
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist, or is out of reach. Give a file or a folder.")
    try:
        excluded = GitIgnoreSpec.from_lines(exclude)
    except ValueError as error:
        raise UsageError(f"--exclude takes a pattern as in .gitignore: {error}") from None
    result, seen = Audit(), set[str]()
    stack = [(str(Path(path)), str(Path(path)), True) for path in reversed(paths)]
    while stack:
        path, below, named = stack.pop()
        if (absolute := os.path.abspath(path)) in seen:
            continue
        seen.add(absolute)
        try:
            if not os.path.isdir(path):
                if excluded.match_file(below):
                    result.skipped.append((path, "excluded"))
                else:
                    _file(result, path, named)
            elif not named and (reason := "excluded" if excluded.match_file(f"{below}/") else _left_out(path)):
                result.skipped.append((path, reason))
            else:
                names = sorted(os.listdir(path), reverse=True)
                stack += [(str(Path(path, name)), name if named else f"{below}/{name}", False) for name in names]
        except OSError as error:
            result.problems.append((path, f"cannot be read: {error.strerror}"))
        if len(seen) + len(stack) > MAX_ENTRIES:
            result.problems.append((path, f"stopped here, past {MAX_ENTRIES:,} entries. Audit smaller folders"))
            break
    return result


def _left_out(folder: str) -> str | None:
    if os.path.islink(folder):
        return "link to a folder"
    if os.path.basename(folder) in _NOT_OURS or os.path.isfile(os.path.join(folder, "pyvenv.cfg")):
        return "dependency, cache or history folder"
    return None


def _file(result: Audit, path: str, named: bool) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        return result.skipped.append((path, "broken link"))
    if not stat.S_ISREG(os.stat(path).st_mode):
        return (result.problems if named else result.skipped).append((path, "not a regular file"))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = file.read(8192) or b""
        start = data.decode("utf-8-sig", "replace")
        kind = kind_of(os.path.abspath(path), start)
        if kind == "prose":
            return result.skipped.append((path, "prose or data"))
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return result.problems.append((path, "is UTF-16. Save it as UTF-8"))
        # Only the last part of the name counts here: a.json.gz is binary.
        if b"\0" in data and kind_of(os.path.basename(path).rpartition(".")[2], start) in ("other", "prose"):
            return result.skipped.append((path, "binary"))
        data += file.read(MAX_READ) or b""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    # The folder counts too: .claude/settings.json need not name its tool.
    *folders, name = Path(os.path.abspath(path)).parts[-3:]
    place = "/".join([*(folder for folder in folders if _is_of_a_tool(folder.lstrip("."))), name])
    tools = tools_in(place) | tools_in(text)
    # Settings that name a tool are always parsed, so that broken ones are reported.
    wanted = may_hold(text, tools) or (bool(tools) and kind in ("json", "yaml", "toml") and len(data) <= MAX_PARSED)
    if len(data) > MAX_READ or (len(data) > MAX_PARSED and wanted):
        return result.problems.append((path, f"is over {MAX_PARSED >> 20} MiB, too large to parse"))
    result.files += 1
    if b"\0" in data[:8192]:
        result.problems.append((path, "holds NUL bytes, so it may have been misread. Save it as UTF-8 text"))
    if wanted:
        _search(result, path, Scan(place, text, tools, read), kind, text)
    return None


def _is_of_a_tool(folder: str) -> bool:
    return folder.lower() in TOOLS or bool(tool_of(folder))


def _search(result: Audit, path: str, scan: Scan, kind: str, text: str) -> None:
    try:
        scan.read(kind, Word(text, 1, text.count("\n") + 1))
    except (TooComplex, RecursionError):
        result.problems.append((path, "is too deeply nested or too complex, and was not read to the end"))
    if scan.unparsed:
        result.problems.append((path, f"does not parse at line {min(scan.unparsed)}, and was read line by line there"))
    for (line, id), spelling in sorted(scan.findings().items()):
        result.findings.append(ScanFinding(path, line, SWITCHES[id], spelling))
