"""Groups a journal's records into steps, one for each call or act of a person, and filters them."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from glob import escape

from msgspec import Struct

from rig.journal.chain import JournalRecord

DECISIONS = ("allow", "ask", "deny")  # From the mildest to the strictest.
# How a step can end.
FATES = (
    "allowed",
    "approved",
    "bypassed",
    "refused",
    "held",
    "failed",
    "stopped",
    "undone",
    "redone",
    "landed",
    "dropped",
    "ended",
)
# The events that are no part of a call, and the word that each is shown with.
_ACTS = {"undo": "undone", "redo": "redone", "land": "landed", "drop": "dropped", "start": "started"}
# These can come in the middle of a call, and are listed after it.
_ASIDES = ("port", "paused", "merged")


class Step(Struct):
    records: list[JournalRecord]
    lines: list[bytes]
    workspace: str

    @property
    def verdicts(self) -> list[JournalRecord]:
        return [record for record in self.records if record.event == "verdict"]

    @property
    def fate(self) -> str:
        last, verdicts = self.records[-1], self.verdicts
        if last.event in (*_ACTS, *_ASIDES):
            return _ACTS.get(last.event, last.event)
        if last.held:
            return "held"
        # A wrapped agent's step may be what was left of a larger one that was refused. The run's result comes last.
        if last.event == "step" and last.landed:
            return "landed"
        if last.event == "result" and last.tool == "run" and not verdicts and not last.refused:
            return "ended"
        if last.refused or not all(verdict.allowed for verdict in verdicts):
            return "refused"
        if last.event != "result":
            return "stopped"
        if not verdicts or (last.exit_code and last.tool != "run"):
            return "failed"
        if any(verdict.by == "bypass" for verdict in verdicts):
            return "bypassed"
        return "approved" if any(verdict.decision != "allow" for verdict in verdicts) else "allowed"

    def has_verdict(self, word: str) -> bool:
        """A call's decision is the strictest that it met. Whatever was held was also refused."""
        if word in DECISIONS:
            met = {verdict.decision for verdict in self.verdicts}
            if self.records[-1].refused:
                met.add("ask")
            strictest = next((decision for decision in reversed(DECISIONS) if decision in met), None)
            return word == strictest
        return word == self.fate or (word == "refused" and self.fate == "held")

    def has_path(self, wanted: str, start: str) -> bool:
        """`wanted` is a file, a folder or a glob, from the folder `start`. A command counts if it names the path."""
        wanted = self._absolute(wanted if wanted.startswith(("~", "$")) else os.path.join(start, wanted))
        # The folder's path is escaped, as it may hold `[` or `*`. A glob such as `*.pem` matches outside it too.
        inner = wanted.removeprefix(f"{start}/")
        glob = inner if inner.startswith(("/", "*")) else f"{escape(start)}/{inner}"
        paths = [path for record in self.records for path in record.paths] + self._words(r"[^\s'\"`;&|<>()=@]+")
        return any(
            f"{path}/".startswith(f"{wanted.rstrip('/')}/") or fnmatchcase(path, glob)
            for path in map(self._absolute, paths)
        )

    def has_host(self, wanted: str) -> bool:
        """`wanted` is a host or a glob, with or without a port. A command counts if it names the host."""
        hosts = []
        for record in self.records:
            if record.host:
                hosts += [record.host, f"{record.host}:{record.port}"]
        # A command names a host in a URL, or after `user@`.
        for named in self._words(r"(?:://(?:[^\s/@]*@)?|\w@)\[?([\w.-]+(?::\d+)?)"):
            hosts += [named, named.partition(":")[0]]
        # A whole URL may be given, so its scheme, path, brackets and final dot are dropped.
        wanted = re.sub(r"^\w+://|/.*|[][]|\.$", "", wanted.lower())
        return any(fnmatchcase(host.lower().removesuffix("."), wanted) for host in hosts)

    def _words(self, pattern: str) -> list[str]:
        """What the pattern finds in the command, if this step ran one."""
        first = self.records[0]
        return re.findall(pattern, first.subject) if first.tool == "run" else []

    def _absolute(self, path: str) -> str:
        path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: os.path.expanduser("~"), path)
        return os.path.normpath(os.path.join(self.workspace, path))


def steps(records: Iterable[tuple[JournalRecord, bytes]]) -> Iterator[Step]:
    step, workspace = None, ""
    asides: list[Step] = []
    for record, line in records:
        workspace = record.workspace or workspace
        if record.event in _ASIDES:
            asides.append(Step([record], [] if step else [line], workspace))
            if step:  # The lines keep the order in which they are stored.
                step.lines.append(line)
            continue
        is_new = record.stage == "call" or record.event in _ACTS
        # Only a verdict leaves a step open. Any other record is the last of its step.
        if step and (is_new or step.records[-1].event != "verdict"):
            yield step
            step = None
        if step is None:
            yield from asides
            asides.clear()
            step = Step(records=[], lines=[], workspace=workspace)
        step.records.append(record)
        step.lines.append(line)
    if step:
        yield step
    yield from asides
