"""The record of every decision: one file of JSON lines per conversation."""

import fcntl
import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from rig.core.basics import disk
from rig.core.basics.errors import RigError
from rig.core.basics.known_secrets import Secrets
from rig.core.basics.state import private_folder
from rig.core.basics.text import one_line
from rig.core.policy.rules import Policy
from rig.journal.chain import VERSION, hash_of, sealed
from rig.journal.origin import origin_under, system_layer
from rig.sending.outbox import KINDS, Outbox

# These hold only rig's own words and names. Secrets are taken out of every other field.
_OWN = {"workspace", "policy", "stage", "decision", "rule", "rules", "by", "refused", "change_set", "landed", "held"}
_MAX_MODELS = 100


class JournalError(RigError):
    """The journal cannot be written."""


class Journal:
    def __init__(self, state: Path, conversation: str, policy: Policy, agent: str, model: str = "") -> None:
        self.path = private_folder(state / "journal") / f"{conversation}.jsonl"
        self.conversation, self.policy = conversation, policy
        self.secrets = Secrets(os.environ)
        self._lock = threading.Lock()  # The proxy writes from threads of its own.
        # The last hash, and the count of records and of bytes. They are one value, so that Ctrl-C cannot part them.
        self._end = ("", 0, 0)
        self._is_on_disk = False
        self.agent, self._model, self._models = agent, model, {model}
        self._outbox = Outbox(self.path)
        self._follow_policy()

    def _follow_policy(self) -> None:
        self._layers, self._origin = self.policy.layers, origin_under(self.policy)
        system = system_layer(self.policy)
        table = system.settings.journal if system else None
        # Each kind of destination, with the file that names it.
        self._destinations = {kind: system.file for kind in KINDS if system and table and getattr(table, kind)}
        for name, value in table.otlp_headers.items() if table else ():
            if re.search("(?i)auth|key|token|secret|passw|cookie", name):  # Others may hold a plain word.
                self.secrets.learn(value.split()[-1])

    def use_model(self, model: str) -> None:
        """Later records name it. Its first use is recorded, even if no call follows."""
        self._model = model
        if model not in self._models and len(self._models) <= _MAX_MODELS:
            self._models.add(model)
            self.write("model")

    @property
    def head(self) -> str:
        """The last record's hash, which vouches for all before it."""
        return self._end[0]

    def without_secrets(self, command: str) -> str:
        return self.secrets.hide_in_command(command)

    def write(self, event: str, **facts: object) -> None:
        """Append a record, or raise: what cannot be recorded must not happen."""
        try:
            with self._lock:
                if self.policy.layers is not self._layers:  # Any change makes a new list.
                    self._follow_policy()
                facts = {name: value if name in _OWN else self._cleaned(value) for name, value in facts.items()}
                names = {"agent": self._name(self.agent), "model": self._name(self._model)}
                self._append({"event": event} | facts | names | self._origin)
                self._outbox.wake(self._destinations)
        except OSError as error:
            # A result is the one record that comes after its act.
            done = "The last call's changes did land" if facts.get("landed") else "The last call is over"
            fate = f"{done}, but nothing more runs" if event == "result" else "Nothing runs"
            raise JournalError(f"cannot write the journal {self.path}: {error.strerror}. {fate} without it.") from error

    def _append(self, fields: dict[str, object]) -> None:
        with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if self._destinations:
                fcntl.flock(file, fcntl.LOCK_EX)
            head, count, size = self._catch_up(file)
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            place = {"version": VERSION, "conversation": self.path.stem, "seq": count, "prev": head, "time": now}
            line = sealed(place | fields)
            try:
                self._outbox.mark(self._destinations)
                file.write(line)
                file.flush()
            except OSError:
                if not count:  # A journal with no record would never verify.
                    self.path.unlink()
                raise
            if "change_set" in fields:  # No power cut may leave a change set that landed without its record.
                self._sync(file)
            self._end = (hash_of(line), count + 1, size + len(line))

    def close(self) -> None:
        with self._lock:
            self._outbox.close()

    def _name(self, text: str) -> str:
        """An agent or a client can call itself, or its model, anything."""
        return one_line(self.secrets.hide(text[:10_000]), 200)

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
