"""Scans a journal, and the conversation that is stored beside it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from rig.agent import conversation
from rig.agent.conversation import Answered, Began, Entry, Header, Said
from rig.agent.events import Returned
from rig.agent.model.reply import calls_of
from rig.audit.detect.scanner import OUT_OF_TIME, Scanner, Where, text_of
from rig.audit.steps import steps
from rig.core.basics.errors import RigError
from rig.core.basics.known_secrets import Secrets
from rig.core.basics.text import one_line
from rig.core.basics.types import Call
from rig.journal.chain import Chain
from rig.wording.refusal import with_note
from rig.wording.short import shortened

MAX_BYTES, MAX_LINES = 50_000_000, 500_000
_MAX_SUBJECT = 2000
_SECRETS = Secrets({})


class Spot(Struct, frozen=True):
    """A call, as the journal has it. It is blank for words that belong to no call."""

    seq: int | None = None
    time: str = ""
    tool: str = ""
    subject: str = ""
    verdict: str = ""
    fate: str = ""


class JournalMatch(Spot, frozen=True, kw_only=True):
    where: Where
    rule: str
    severity: str
    title: str


class JournalScan(Struct):
    journal: str
    conversation: str | None = None
    scanned: dict[Where, int] = {}
    matches: list[JournalMatch] = []
    gaps: list[str] = []


class _Text(NamedTuple):
    place: Spot
    where: Where
    texts: list[str]


def scan_journal(path: Path, scanner: Scanner) -> JournalScan:
    scan, counts, late = JournalScan(str(path)), Counter[Where](), scanner.is_out_of_time
    for place, where, texts in () if late else _texts(path, scan):
        found = [scanner.scan(where, text, place.tool * (where == "call")) for text in dict.fromkeys(texts)]
        place = replace(place, subject=shortened(place.subject, _MAX_SUBJECT))
        rules = {rule.id: rule for part in found for rule in part.rules}.values()
        scan.matches += [
            JournalMatch(*astuple(place), where=where, rule=x.id, severity=x.severity, title=x.title) for x in rules
        ]
        gaps = dict.fromkeys(gap for part in found for gap in part.gaps)
        name = f"the {where} of {one_line(place.subject, 60)}" if place.subject else f"a {where}"
        scan.gaps += [f"{name}: {gap}" for gap in gaps if gap != OUT_OF_TIME]
        if late := OUT_OF_TIME in gaps:
            break
        counts[where] += 1
    scan.scanned = dict(counts)
    scan.gaps += [OUT_OF_TIME] * late
    return scan


def _texts(path: Path, scan: JournalScan) -> Iterator[_Text]:
    """Each call once, whether the journal has it, the conversation or both. What cannot be read becomes a gap."""
    # Ids repeat from turn to turn, so a call pairs with the first record like it that is not yet taken.
    unpaired: defaultdict[tuple[str, ...], deque[Spot]] = defaultdict(deque)
    try:
        chain, has_hook = Chain(_bounded(path)), False
        for step in steps(chain.records()):
            first = step.records[0]
            has_hook |= first.stage == "hook"
            # A wrapped agent's steps and hosts only repeat its calls.
            if first.tool and (first.stage == "hook" or not has_hook):
                place = Spot(first.seq, first.time, first.tool, first.subject, step.decision, step.fate)
                unpaired[_key(first.call, first.tool, first.subject)].append(place)
        if not chain.count:
            raise RigError("it holds no journal record. Name a journal, or the folder of an evaluation")
        scan.gaps += [f"the journal cannot be trusted: {fault}. See `rig log --verify`" for fault in chain.faults[:1]]
        scan.gaps += ["the journal ends in part of a record"] * chain.is_torn
        if (stored := path.resolve().parent.parent / "conversations" / path.name).exists():
            scan.conversation = str(stored)
            yield from _spoken(_entries(_bounded(stored), scan.gaps), unpaired)
    except (RigError, OSError) as error:
        scan.gaps.append(str(error))
    for place in sorted((place for places in unpaired.values() for place in places), key=lambda place: place.seq or 0):
        yield _Text(place, "call", [_arguments(place)])


def _spoken(
    entries: Iterator[tuple[Entry, list[Call]]], unpaired: dict[tuple[str, ...], deque[Spot]]
) -> Iterator[_Text]:
    waiting: deque[Call] = deque()
    place = None

    def take(went_to_gate: bool) -> _Text:
        call = waiting.popleft()
        # The journal hides more of a command than the conversation does.
        subject = _SECRETS.hide_in_command(shortened(call.subject, _MAX_SUBJECT))
        key = _key(call.id, call.tool, subject)
        if went_to_gate and unpaired.get(key):
            recorded = unpaired[key].popleft()
            # Only the journal is sealed, so its text is scanned too. The conversation adds what a file was to hold.
            return _Text(recorded, "call", [_arguments(recorded), text_of(call.args)])
        fate = "not in the journal" if went_to_gate else "never ran"
        return _Text(Spot(tool=call.tool, subject=subject, fate=fate), "call", [text_of(call.args)])

    for entry, calls in entries:
        if isinstance(entry, Said) and entry.is_task:  # The rest are rig's own words.
            yield _Text(Spot(), "prompt", [entry.text])
        elif isinstance(entry, Answered):
            yield from [take(False) for _ in range(len(waiting))]
            waiting += calls
            if said := text_of(entry.message.get("content")):
                yield _Text(Spot(), "reply", [said])
        elif isinstance(entry, Began | Returned) and waiting and not place:
            yield (text := take(isinstance(entry, Began)))
            place = text.place
        # rig's note is stored apart as well, so no output can pass for it.
        if isinstance(entry, Returned) and (output := entry.output.removesuffix(with_note("", entry.note))):
            yield _Text(place or Spot(), "result", [output])
        if not isinstance(entry, Began):
            place = None
    yield from [take(False) for _ in range(len(waiting))]


def _entries(path: Path, gaps: list[str]) -> Iterator[tuple[Entry, list[Call]]]:
    """Not `Conversation.entries`, which locks the file and mends its end. This only reads."""
    damaged, has_header, decoder = [], False, msgspec.json.Decoder(Entry)
    with path.open("rb") as file:
        for number, whole in enumerate(file, start=1):
            if not (line := whole.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                if has_header:
                    entry = decoder.decode(line)
                    calls = calls_of(entry.message) if isinstance(entry, Answered) else []
                    yield entry, [msgspec.convert(asdict(call), Call) for call in calls]
                    continue
                has_header = True
                if (version := msgspec.json.decode(line, type=Header).version) != conversation.VERSION:
                    raise RigError(f"{path} has version {version}, and this rig reads {conversation.VERSION}. Upgrade")
            except (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
                damaged.append(number)
    if damaged:
        gaps.append(f"{len(damaged)} of the conversation's lines cannot be read, from line {damaged[0]}")


def _bounded(path: Path) -> Path:
    if not path.is_file():
        raise RigError(f"{path} is not a regular file")
    if path.stat().st_size > MAX_BYTES or path.read_bytes().count(b"\n") > MAX_LINES:
        raise RigError(f"{path} was not read: it is over {MAX_BYTES // 10**6} MB or {MAX_LINES:,} lines")
    return path


def _key(call: str, tool: str, subject: str) -> tuple[str, ...]:
    return call, tool, subject[:200]


def _arguments(place: Spot) -> str:
    return place.subject if place.tool == "run" else place.subject.removeprefix(place.tool).lstrip()
