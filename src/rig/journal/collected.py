"""Puts journals together from a collector's files, where they lie mingled, repeated, in parts and in any order."""

import bisect
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.journal.chain import Chain

_START = re.compile(r'\{"(version|part)": \d')


def collected_chains(files: Sequence[Path]) -> list[Chain]:
    """Only exact repeats are dropped, so two records that claim one place show as a fault."""
    journals: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
    parts: defaultdict[tuple[str, int, str, int], set[tuple[int, str]]] = defaultdict(set)
    whole, fragments = list[str](), dict[str, str]()
    for place, message in (found for file in files for found in _messages(file)):
        try:
            fields = json.loads(message)
            name, seq = str(fields["conversation"]), int(fields["seq"])
            if "part" in fields:
                parts[name, seq, str(fields["of"]), int(fields["parts"])].add(
                    (int(fields["part"]), str(fields["text"]))
                )
            else:
                journals[name].add((seq, message))
            whole.append(message)
        except (ValueError, LookupError, TypeError, RecursionError, OverflowError):
            fragments[place] = message
    # A send that was cut off leaves the start of a message, and the next try brings all of it.
    whole.sort()
    damaged = [f"{place} is not a whole record" for place, text in fragments.items() if not _begins_one(text, whole)]
    for (name, seq, _, _), pieces in parts.items():
        journals[name].add((seq, "".join(text for _, text in sorted(pieces))))
    chains = [
        Chain(Path(f"{name}.jsonl"), [line.encode(errors="replace") + b"\n" for _, line in sorted(lines)])
        for name, lines in sorted(journals.items())
    ]
    if damaged:
        chains.append(Chain(Path("unreadable"), []))
        chains[-1].faults += damaged
    return chains


def _begins_one(start: str, in_order: list[str]) -> bool:
    at = bisect.bisect_left(in_order, start)
    return at < len(in_order) and in_order[at].startswith(start)


def _messages(file: Path) -> Iterator[tuple[str, str]]:
    """A line is a syslog message, a bare record, or a request in OTLP's JSON. Other programs' are passed over."""
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            for text in _bodies(line) or [line]:
                start = _START.search(text)
                is_ours = start and (not start.start() or re.search(r"\brig\b", text[: start.start()]))
                if start and is_ours and '"conversation": ' in text:
                    yield f"line {number} of {file}", text[start.start() :].strip()


def _bodies(line: str) -> list[str]:
    try:
        scopes = (scope for logs in json.loads(line)["resourceLogs"] for scope in logs.get("scopeLogs", ()))
        records = (record for scope in scopes for record in scope.get("logRecords", ()))
        return [str(record.get("body", {}).get("stringValue", "")) for record in records]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
