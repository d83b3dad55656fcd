"""Keeps write_file from dropping what someone else has saved since the model last saw the file."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.errors import ToolError
from rig.core.basics.types import Call
from rig.core.calls.actions import MAX_FILE, FileUse


class SeenFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # By real path, the hashes of the versions that hold nothing but what the model has read or made itself.
        # A write may yet be refused, so its version is added and the earlier one stays.
        self._known: dict[str, set[int]] = {}
        self._known_before_command: set[str] = set()

    def watching(self, call: Call, action: FileUse) -> FileUse:
        path = self._real(action.path)
        found: set[int] = set()

        def check(status: os.stat_result | None) -> None:
            if not status or call.tool == "read_file":
                self._known.pop(path, None)
            if status:
                # An untouched file can differ in content: in a draft, a read gets a secret and a write its stand-in.
                found.add(hash((status.st_ino, status.st_size, status.st_ctime_ns)))
            action.check(status)

        def use(content: bytes) -> str | bytes:
            found.add(_hash(content))
            is_known = bool(found & self._known.setdefault(path, found))
            if not is_known and call.tool == "write_file":
                raise ToolError(f"{action.path} has changed since you saw it, so nothing was written. Read it again.")
            outcome = action.use(content)
            if is_known and isinstance(outcome, bytes):
                self._known[path].add(_hash(outcome))
            return outcome

        return replace(action, check=check, use=use)

    def before_command(self) -> None:
        self._known_before_command = {path for path, known in self._known.items() if _on_disk(path) & known}

    def after_command(self, changed: tuple[str, ...]) -> None:
        """What the model's own command made of a version that it knew is known too."""
        if self._known_before_command:
            for path in self._known_before_command.intersection(map(self._real, changed)):
                self._known.setdefault(path, set()).update(_on_disk(path))
        self._known_before_command = set()

    def _real(self, path: str) -> str:
        return os.path.realpath(self._folder / os.path.expanduser(path))


def _hash(content: bytes) -> int:
    return hash(content[:MAX_FILE])


def _on_disk(path: str) -> set[int]:
    """Empty if there is no ordinary file to read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return {_hash(file.read(MAX_FILE))}
    return set()
