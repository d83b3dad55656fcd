"""The journal's hash chain, which shows whether a record was edited, dropped or moved.

Each record is a line of JSON. Its last field, the seal, is the SHA-256 of the bytes before it. Its `prev` field
is the hash of the record before. The seal is named `hash`, and covers the line up to `, "hash": `.
"""

import codecs
import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from rig.core.basics.errors import RigError

VERSION = 1
_SEAL = b', "hash": "%b"}'
_SEAL_SIZE = len(_SEAL % bytes(64))


def sealed(fields: dict[str, object]) -> bytes:
    """A record's line. It is ASCII, so nothing in it can act on a terminal or be taken for a line break."""
    body = json.dumps(fields).encode().removesuffix(b"}")
    return body + _SEAL % hashlib.sha256(body).hexdigest().encode() + b"\n"


def hash_of(line: bytes) -> str:
    return hashlib.sha256(line.rstrip()[:-_SEAL_SIZE]).hexdigest()


def _is_unfinished(line: bytes) -> bool:
    """Whether it starts as a record does, and stops before the end of its hash."""
    is_sealed = line.endswith(b'"}') and b'"hash"' in line
    return b'{"version": '.startswith(line[:12]) and not is_sealed


class JournalRecord(msgspec.Struct, omit_defaults=True):
    """One line, of any event. A reader has to allow for fields and events that are missing or new.

    Every record has the fields from `version` to `hash`, with `seq` from 0 and `time` in UTC, and those from `agent`
    on. Paths start from `workspace`. Each event is written at the time given here, and has these further fields:

    start        A gate opens or is resumed, or a lock refuses a command: workspace, policy, bypass, and refused with
                 its reason. `draft` names the draft that it works in, and `check` what `rig review check` checks.
    model        Before a wrapped agent's first request to each model, and on the API's `use_model`.
    verdict      Before the thing that it decides: call, tool, subject, stage, decision, rule, reason, allowed, by.
                 Where they apply: paths, change_set, host, port, endpoint, through, comment.
    result       After a call: call, tool, subject, exit_code, refused, reason, landed, held.
    interrupted  A call is stopped: call, tool, subject.
    step         After a step of a wrapped agent: subject, refused, landed, held.
    merged       Such a step met the user's work, and landed in another form or in part: subject, reason.
    paused       A wrapped agent's work is delayed, and is not held for review: subject, reason.
    wrote        After a wrapped agent's calls have changed files in a draft: call, tool, subject, paths.
    port         A port of the sandbox is published, is held back, or first turns a client away: port, allowed, reason.
    undo, redo, land, drop
                 Before a person's act: workspace, change_set, subject, paths.

    A background job's changes are recorded under the call that started it.
    """

    version: int
    conversation: str
    seq: int
    prev: str
    time: str
    event: str
    hash: str
    workspace: str = ""
    policy: str = ""
    bypass: bool = False
    call: str = ""
    tool: str = ""
    subject: str = ""
    # "call" (before it runs), "hook" (as a wrapped agent reported it), "host", "remote" (a fetch, a push or gh),
    # "read" (of a secret), "outside" or "changes".
    stage: str = ""
    decision: str = ""
    rule: str = ""
    reason: str = ""
    allowed: bool = False
    by: str = ""  # "policy", "person", "earlier answer", "nobody", "error" or "bypass".
    through: str = ""  # "rig watch", if the answer came from there.
    comment: str = ""  # The reason that a person gave with a no.
    paths: list[str] = []
    host: str = ""
    port: int = 0
    change_set: str = ""
    exit_code: int = 0
    refused: list[str] = []
    landed: str = ""
    held: str = ""
    # An earlier rig's records have none of these.
    agent: str = ""  # "rig", a wrapped agent's name, "rig mcp for CLIENT", a command of rig's, or the API's `agent`.
    model: str = ""  # Empty where rig sees none. A wrapped agent's model and an MCP client's name are their own word.
    user: str = ""  # The account that rig ran as, and not the person who answered.
    uid: int | None = None
    machine: str = ""
    # A SHA-256 of what the policy's layers and `rig allow` say, without answers of "always". A release can change it.
    policy_hash: str = ""
    system_policy: str = ""  # What `sha256sum /etc/rig/policy.toml` prints, or empty with no such file.


class Chain:
    """Reads a journal, and checks it on the way. The findings are complete once `records` is used up."""

    def __init__(self, path: Path, lines: Sequence[bytes] | None = None) -> None:
        """With `lines`, the path only gives it a name."""
        self.path, self._lines = path, lines
        self.faults: list[str] = []
        self.head = ""  # The hash of the last record that was read.
        self.count = 0
        # Whether it ends in part of a record, as after a kill or on a full disk.
        self.is_torn = False

    def records(self) -> Iterator[tuple[JournalRecord, bytes]]:
        """Each record, with its line as it is stored."""
        expected: tuple[int, str] | None = (0, "")  # The next record's `seq` and `prev`.
        with self.path.open("rb") if self._lines is None else contextlib.nullcontext(self._lines) as file:
            for number, whole in enumerate(file, start=1):
                line = whole.removeprefix(codecs.BOM_UTF8).strip()
                if not line:
                    continue
                record = self._decode(line)
                if record is None:
                    self.is_torn = not whole.endswith(b"\n") and _is_unfinished(line)
                    if not self.is_torn:
                        self.faults.append(f"line {number} is not a record")
                    expected = None  # The next record has nothing to be compared with.
                    continue
                if fault := _fault(record, line, *(expected or (record.seq, record.prev))):
                    self.faults.append(f"line {number} {fault}")
                expected = record.seq + 1, record.hash
                self.head = hash_of(line)
                self.count += 1
                yield record, line

    def _decode(self, line: bytes) -> JournalRecord | None:
        try:
            # msgspec's own parser would refuse the escapes that stand for a file name that is not UTF-8.
            fields = json.loads(line)
            if fields["version"] > VERSION and fields["hash"] == hash_of(line):
                raise RigError(f"{self.path} has version {fields['version']}, and this rig reads {VERSION}. Upgrade.")
            return msgspec.convert(fields, JournalRecord)
        except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError):
            return None


def _fault(record: JournalRecord, line: bytes, seq: int, prev: str) -> str:
    if not line.endswith(_SEAL % hash_of(line).encode()):
        return "was edited"
    if record.seq != seq:
        why = "a record was dropped or moved" if record.seq > seq else "it was moved or repeated"
        return f"is record {record.seq}, where {seq} belongs: {why}"
    return "" if record.prev == prev else "does not follow from the line before it: one of them was replaced"
