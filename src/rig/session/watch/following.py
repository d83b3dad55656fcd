"""Finds what is new in a work tree's store and journals. It takes no lock, so it never holds an agent up."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from rig.core.basics.errors import RigError
from rig.core.door.addresses import allow_command
from rig.core.policy.remotes import FETCH
from rig.core.policy.rules import Policy
from rig.core.store.records import ChangeSet, State
from rig.core.workspace import Workspace
from rig.journal.chain import JournalRecord
from rig.session.remedies import quoted

_AT_REST: tuple[State, ...] = ("undone", "landed", "held")


class Happening(NamedTuple):
    what: Literal["landed", "undone", "redone", "held"]
    change_set: ChangeSet


class ChangeSetFeed:
    def __init__(self, workspace: Workspace) -> None:
        self._catalogue = workspace.store.catalogue
        self._known = {set_id: state for state in _AT_REST for set_id in self._catalogue.ids(state)}

    def held(self) -> list[ChangeSet]:
        return list(self._loaded(self._catalogue.ids("held")))

    def news(self) -> Iterator[Happening]:
        for state in _AT_REST:
            moved = [set_id for set_id in self._catalogue.ids(state) if self._known.get(set_id) != state]
            earlier = {set_id: self._known.get(set_id) for set_id in moved}
            self._known |= dict.fromkeys(moved, state)
            for change_set in self._loaded(moved[::-1] if state == "undone" else moved):
                if state == "held":
                    yield Happening("held", change_set)
                elif change_set.is_noticeable():
                    if earlier[change_set.id] in (None, "held"):
                        yield Happening("landed", change_set)
                    if state == "undone":
                        yield Happening("undone", change_set)
                    elif earlier[change_set.id] == "undone":
                        yield Happening("redone", change_set)

    def _loaded(self, ids: list[str]) -> Iterator[ChangeSet]:
        for set_id in ids:
            with contextlib.suppress(RigError):  # Another rig may have removed it just now.
                yield self._catalogue.load(set_id)


class JournalFeed:
    """It starts at the journals' ends, apart from those of the `running` conversations."""

    def __init__(self, state: Path, running: set[str]) -> None:
        self._folder = state / "journal"
        self._read = self._sizes(self._names())
        # A project may have thousands of journals, so only these and the new ones are looked at each time.
        self._active = {f"{conversation}.jsonl" for conversation in running}
        self._read |= dict.fromkeys(self._active, 0)

    def _names(self) -> set[str]:
        return set(os.listdir(self._folder)) if self._folder.is_dir() else set()

    def _sizes(self, names: set[str]) -> dict[str, int]:
        sizes = {}
        for name in sorted(names):
            with contextlib.suppress(OSError):
                sizes[name] = (self._folder / name).stat().st_size
        return sizes

    def news(self, running: set[str]) -> Iterator[JournalRecord]:
        self._active |= (self._names() - self._read.keys()) | {f"{conversation}.jsonl" for conversation in running}
        for name, size in self._sizes(self._active).items():
            start = self._read.setdefault(name, 0)
            if size > start:
                with contextlib.suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                    file.seek(start)
                    *lines, _unfinished = file.read().split(b"\n")
                    self._read[name] += sum(len(line) + 1 for line in lines)
                    yield from filter(None, map(_worth_showing, lines))


def _worth_showing(line: bytes) -> JournalRecord | None:
    """Not a fetch that was allowed, which agents make all the time."""
    try:
        record = msgspec.convert(json.loads(line), JournalRecord)
    except ValueError:
        return None
    return None if record.stage == "remote" and record.allowed and record.rule == FETCH else record


def remedy_for(policy: Policy, refused: JournalRecord) -> str:
    """The command that allows a host, if one can."""
    if not refused.host or refused.rule not in ("host.unknown", "host.private") or policy.lock_on_allowing:
        return ""
    host = f"[{refused.host}]" if ":" in refused.host else refused.host
    return allow_command(quoted(f"{host}:{refused.port}"))
