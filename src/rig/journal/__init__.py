"""The record of every decision: one file of JSON lines per conversation."""

import os
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from rig.core.basics import disk
from rig.core.basics.errors import RigError
from rig.core.basics.known_secrets import Secrets
from rig.core.basics.state import private_folder
from rig.journal.chain import VERSION, hash_of, sealed

# These hold only rig's own words and names. Secrets are taken out of every other field.
_OWN = {"workspace", "policy", "stage", "decision", "rule", "rules", "by", "refused", "change_set", "landed", "held"}


class JournalError(RigError):
    """The journal cannot be written."""


class Journal:
    def __init__(self, state: Path, conversation: str) -> None:
        self.path = private_folder(state / "journal") / f"{conversation}.jsonl"
        self.conversation = conversation
        self.secrets = Secrets(os.environ)
        self._lock = threading.Lock()  # The proxy writes from threads of its own.
        # The last hash, and the count of records and of bytes. They are one value, so that Ctrl-C cannot part them.
        self._end = ("", 0, 0)
        self._is_on_disk = False

    @property
    def head(self) -> str:
        """The last record's hash, which vouches for all before it."""
        return self._end[0]

    def without_secrets(self, command: str) -> str:
        return self.secrets.hide_in_command(command)

    def write(self, event: str, **facts: object) -> None:
        """Append a record, or raise: what cannot be recorded must not happen."""
        facts = {name: value if name in _OWN else self._cleaned(value) for name, value in facts.items()}
        try:
            with self._lock, open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                head, count, size = self._catch_up(file)
                now = datetime.now(UTC).isoformat(timespec="milliseconds")
                place = {"version": VERSION, "conversation": self.path.stem, "seq": count, "prev": head, "time": now}
                line = sealed(place | {"event": event} | facts)
                file.write(line)
                file.flush()
                if "change_set" in facts:  # No power cut may leave a change set that landed without its record.
                    self._sync(file)
                self._end = (hash_of(line), count + 1, size + len(line))
        except OSError as error:
            # A result is the one record that comes after its act.
            done = "The last call's changes did land" if facts.get("landed") else "The last call is over"
            fate = f"{done}, but nothing more runs" if event == "result" else "Nothing runs"
            raise JournalError(f"cannot write the journal {self.path}: {error.strerror}. {fate} without it.") from error

    def _sync(self, file: BinaryIO) -> None:
        disk.sync_file(file.fileno())
        if not self._is_on_disk:
            disk.sync_path(self.path.parent)
            disk.sync_path(self.path.parent.parent)
            self._is_on_disk = True

    def _catch_up(self, file: BinaryIO) -> tuple[str, int, int]:
        """Carry on the same chain after a resume, or after a write that was cut short."""
        head, count, size = self._end
        if file.seek(0, os.SEEK_END) < size:
            raise JournalError(f"the journal {self.path} was cut short while in use. Nothing runs without it.")
        file.seek(size)
        for line in file:
            if not line.endswith(b"\n"):  # Its writer failed, and so never acted on it.
                file.truncate(size)
                break
            head, count, size = hash_of(line), count + 1, size + len(line)
        return head, count, size

    def _cleaned(self, value: object) -> object:
        if isinstance(value, list) and value:  # Paths, which hold no NUL. One pass is far quicker than one for each.
            return self.secrets.hide("\0".join(value)).split("\0")
        return self.secrets.hide_in_command(value) if isinstance(value, str) else value
