"""Groups a journal's records into steps, one for each call or act of a person, and filters them."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from glob import escape

from msgspec import Struct

from rig.core.basics.state import short_id
from rig.journal.chain import JournalRecord

DECISIONS = ("allow", "ask", "deny")  # From the mildest to the strictest.
# How a step can end.
FATES = (
    "allowed",
    "reported",
    "wrote",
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
_ASIDES = ("port", "paused", "merged", "model")
# How many later calls may be reported before a call's changes are recorded, for the two to be shown as one.
_MAX_OPEN = 50


class Step(Struct):
    records: list[JournalRecord]
    # The records as they are stored, by their place in the journal.
    lines: dict[int, bytes]
    workspace: str
    # Whether it is a part of a wrapped agent's run, and so can have no result of its own.
    is_wrapped: bool = False

    @property
    def verdicts(self) -> list[JournalRecord]:
        return [record for record in self.records if record.event == "verdict"]

    @property
    def written(self) -> list[str]:
        """The paths that a wrapped agent's call has changed in a draft."""
        return list(dict.fromkeys(path for record in self.records if record.event == "wrote" for path in record.paths))

    @property
    def held(self) -> str:
        """The id by which `rig review` knows the changes, if they were held."""
        return short_id(self.records[-1].held)

    @property
    def fate(self) -> str:
        last, verdicts = self.records[-1], self.verdicts
        if last.event == "start" and last.refused:
            return "refused"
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
        if self.records[0].stage == "hook":
            return "reported" if verdicts[0].decision == "allow" else "approved"
        if last.event == "wrote":
            return "wrote"
        if self.is_wrapped and last.event == "verdict" and last.stage != "changes":
            return "started" if self.records[0].stage == "call" else "allowed"
        if last.event != "result":
            return "stopped"
        if not verdicts or (last.exit_code and last.tool != "run"):
            return "failed"
        if any(verdict.by == "bypass" for verdict in verdicts):
            return "bypassed"
        return "approved" if any(verdict.decision != "allow" for verdict in verdicts) else "allowed"

    @property
    def decision(self) -> str:
        """The strictest that the call met, if any."""
        met = {verdict.decision for verdict in self.verdicts} | ({"ask"} if self.records[-1].refused else set())
        return next((decision for decision in reversed(DECISIONS) if decision in met), "")

    def has_verdict(self, word: str) -> bool:
        """Whatever was held was also refused."""
        return word in (self.decision, self.fate) or (word, self.fate) == ("refused", "held")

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
        hosts = [name for each in self.records if each.host for name in (each.host, f"{each.host}:{each.port}")]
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


def local_time(stamp: str, form: str, otherwise: str = "?") -> str:
    try:
        return datetime.fromisoformat(stamp).astimezone().strftime(form)
    except (ValueError, OverflowError):
        return otherwise


def steps(records: Iterable[tuple[JournalRecord, bytes]]) -> Iterator[Step]:
    """An agent that reports its calls goes on while a step lands, so from its first report the records mingle."""
    recent, workspace, is_wrapped = deque[Step](), "", False
    for place, (record, line) in enumerate(records):
        workspace = record.workspace or workspace
        if is_wrapped := is_wrapped or record.stage == "hook":
            if recent:
                recent[0].is_wrapped = True  # It may be the start of the run itself.
            step = next((each for each in reversed(recent) if _continues(record, each)), None)
        else:
            is_new = record.stage == "call" or record.event in (*_ACTS, *_ASIDES)
            # Only a verdict leaves a step open. Any other record is the last of its step.
            step = recent[0] if recent and recent[0].records[-1].event == "verdict" and not is_new else None
        if step is None:
            while recent and (len(recent) >= _MAX_OPEN if is_wrapped else record.event not in _ASIDES):
                yield recent.popleft()
            recent.append(step := Step([], {}, workspace, is_wrapped))
        step.records.append(record)
        step.lines[place] = line
    yield from recent


def _continues(record: JournalRecord, step: Step) -> bool:
    """Changes are shown with their call if they have only one."""
    last = step.records[-1]
    # A step has only the start and the end of a long command.
    if record.call != last.call or (record.subject != last.subject and step.records[0].stage != "hook"):
        return False
    if record.stage == "changes":
        return last.stage in ("hook", "changes")
    if record.event == "wrote":
        return step.records[0].stage == "hook"
    return record.event == "step" and last.stage == "changes"
