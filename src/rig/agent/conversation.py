"""A conversation on disk, so that it can go on after a crash: a header, then a line of JSON for each thing said."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from rig.agent.events import Returned
from rig.core.basics.errors import RigError
from rig.core.basics.known_secrets import Secrets
from rig.core.basics.state import locked, private_folder

VERSION = 1


class Header(Struct):
    version: int
    # What `--policy` was, so that a resume does not fall back to a looser one.
    policy: str | None = None
    # The draft that it works in, so that a resume does not go on among the real files.
    draft: str | None = None


class Said(Struct, tag_field="event", tag="said"):
    """The user's words, or rig's in the user's turn."""

    text: str
    is_task: bool = False


class Answered(Struct, tag_field="event", tag="answered"):
    message: dict[str, Any]
    prompt_tokens: int
    completion_tokens: int
    estimated: bool = False
    is_final: bool = False


class Began(Struct, tag_field="event", tag="began"):
    """The next call is about to go to the gate. From here on it is never sent again."""


class Chose(Struct, tag_field="event", tag="chose"):
    """A resume gave another `--policy`, which takes the place of the header's."""

    policy: str


Entry = Said | Answered | Began | Returned | Chose
_DECODER = msgspec.json.Decoder(Entry)


class Conversation:
    """Only one process at a time has it open. Nothing is stored until something is said."""

    def __init__(self, folder: Path, name: str, policy: str | None = None, draft: str | None = None) -> None:
        self.name, self.policy, self.draft = name, policy, draft
        self.path = private_folder(folder) / f"{name}.jsonl"
        self._cleanup = contextlib.ExitStack()
        self._descriptor: int | None = None

    @classmethod
    def latest(cls, files: Iterable[Path], task: str | None, draft: str | None = None) -> Self | None:
        """The last one that was used, in `draft` if that is given. One that began with `task` comes first."""
        paths = sorted(files, key=lambda path: -path.stat().st_mtime_ns)
        begun = [(path, first) for path in paths if (first := _first_said(path, draft))]
        if not begun:
            return None
        wanted = msgspec.json.encode(Said(Secrets(os.environ).hide(task or ""), True))
        path = next((path for path, first in begun if first == wanted), begun[0][0])
        found = cls(path.parent, path.stem)
        found._open()
        with path.open("rb") as file:
            header = found._decode(msgspec.json.Decoder(Header), file.readline(), 1)
        if header.version != VERSION:
            raise RigError(f"{path} has version {header.version}, and this rig reads {VERSION}. Upgrade rig.")
        found.draft = header.draft
        found.policy = [header.policy, *(entry.policy for entry in found.entries() if isinstance(entry, Chose))][-1]
        return found

    def entries(self) -> Iterator[Entry]:
        if self._descriptor is None:
            return
        with self.path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file, start=2):
                if not line.endswith(b"\n"):  # Its writer died, and so never acted on it.
                    os.ftruncate(self._descriptor, file.tell() - len(line))
                elif line.strip():
                    yield self._decode(_DECODER, line, number)

    def append(self, entry: dict[str, Any]) -> None:
        """`entry` is an `Entry` as plain data."""
        descriptor = self._open()
        end = os.lseek(descriptor, 0, os.SEEK_END)
        try:
            data = msgspec.json.Encoder().encode_lines(
                [entry] if end else [Header(VERSION, self.policy, self.draft), entry]
            )
        except UnicodeError:
            raise RigError("the policy's path is not UTF-8, so it cannot be stored. Move the file.") from None
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError as error:
            os.ftruncate(descriptor, end)
            raise RigError(f"cannot write {self.path}: {error.strerror}. Mend that, then use --resume.") from error

    def _open(self) -> int:
        if self._descriptor is None:
            try:
                self._descriptor = self._cleanup.enter_context(locked(self.path, wait=False))
            except BlockingIOError:
                raise RigError(f"another rig is in the conversation {self.name}. Stop it before you resume.") from None
        return self._descriptor

    def _decode(self, decoder: msgspec.json.Decoder[Any], line: bytes, number: int) -> Any:
        try:
            return decoder.decode(line)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise RigError(f"{self.path}:{number} is damaged ({error}). Start again without --resume.") from None

    def close(self) -> None:
        self._cleanup.close()


def _first_said(path: Path, draft: str | None) -> bytes:
    """Nothing, unless it was written whole, and in `draft` if that is given."""
    with path.open("rb") as file, contextlib.suppress(msgspec.DecodeError, UnicodeError):
        header, line = file.readline(), file.readline()
        if line.endswith(b"\n") and (draft is None or msgspec.json.decode(header, type=Header).draft == draft):
            return line[:-1]
    return b""
