"""What a draft's files were when it began: the common ancestor for merging with the user's later work.

`base.list` describes each path. `base.texts` has their content end to end, which is far quicker to write than a second
copy of the tree. When part of a draft lands or is dropped, `base.steps` notes the new starting point of those paths.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics import disk
from rig.core.basics.changes import Entry
from rig.core.basics.errors import RigError
from rig.core.basics.files import blob_id_of_start
from rig.core.basics.state import write_whole
from rig.session.named.folder import NamedDraft, all_drafts

NOT_KEPT, _BLOCK = -1, 1 << 18
_Record = TypeVar("_Record")


class BaseFile(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "folder", "link", "fifo", "special"]
    mode: int
    size: int = 0
    mtime: int = 0
    # Where its content starts in `base.texts`.
    offset: int = NOT_KEPT
    # The inode and the change time of the draft's copy. While those stand, nothing has touched it.
    inode: int = 0
    ctime: int = 0
    # A link's target, or the blob id of a file whose content is not kept.
    content: bytes = b""
    # For a secret: the blob id of the stand-in that the draft got.
    stand_in: str = ""

    def is_untouched(self, copy: os.stat_result) -> bool:
        return (copy.st_ino, copy.st_ctime_ns, copy.st_mtime_ns) == (self.inode, self.ctime, self.mtime)


class _Settling(Struct, frozen=True):
    # The change set in which these paths landed, if they did. None stands for a path that is gone.
    change_set: str
    files: dict[bytes, BaseFile | None]
    # The store forgets old change sets, so this is noted here too.
    is_undone: bool = False


# Gives the state of a change set, or None if the store has forgotten it.
StateOf = Callable[[str], str | None]


class Texts:
    """Adds to `base.texts`."""

    def __init__(self, draft: NamedDraft) -> None:
        descriptor = os.open(draft.path / "base.texts", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.end, self._file = os.fstat(descriptor).st_size, os.fdopen(descriptor, "ab", buffering=1 << 20)

    def add(self, block: bytes) -> None:
        self.end += self._file.write(block)

    def close(self) -> None:
        with self._file:
            self._file.flush()
            disk.sync_file(self._file.fileno())


def save_first(draft: NamedDraft, files: dict[str, BaseFile]) -> None:
    # Paths are stored as bytes, because they need not be UTF-8.
    write_whole(draft.path / "base.list", msgspec.msgpack.encode({os.fsencode(p): f for p, f in files.items()}))


def _read(draft: NamedDraft, name: str, kind: type[_Record]) -> _Record:
    try:
        return msgspec.msgpack.decode((draft.path / name).read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        raise draft.damaged(name) from None


def _current_steps(draft: NamedDraft, state_of: StateOf) -> list[_Settling]:
    noted = _read(draft, "base.steps", list[_Settling]) if (draft.path / "base.steps").exists() else []
    steps = [
        replace(step, is_undone=state == "undone") if (state := state_of(step.change_set)) else step for step in noted
    ]
    if steps != noted:
        write_whole(draft.path / "base.steps", msgspec.msgpack.encode(steps))
    return steps


def note_undo_in_drafts(state: Path, state_of: StateOf) -> None:
    """Call it after an undo or a redo. Otherwise a draft would lose undone work once the store forgot the undo."""
    for draft in all_drafts(state):
        with contextlib.suppress(RigError, OSError):  # The next look at the draft tries again.
            _current_steps(draft, state_of)


class DraftBase:
    """The paths of a landing that was undone count as the draft's work again."""

    def __init__(self, draft: NamedDraft, state_of: StateOf) -> None:
        self._draft, self._steps = draft, _current_steps(draft, state_of)
        self.files: dict[str, BaseFile | None] = {}
        later = (step.files for step in self._steps if not step.is_undone)
        for files in (_read(draft, "base.list", dict[bytes, BaseFile | None]), *later):
            self.files.update((os.fsdecode(path), file) for path, file in files.items())

    def entry(self, path: str) -> Entry | None:
        file = self.files.get(path)
        if not file:
            return None
        if file.offset == NOT_KEPT:
            return Entry(file.kind, file.mode, os.fsdecode(file.content), file.size, file.mtime)
        return Entry("file", file.mode, blob_id_of_start(self._blocks(file), file.size), file.size, file.mtime)

    def text(self, path: str) -> Iterator[bytes] | None:
        """None if it is not kept."""
        file = self.files.get(path)
        return self._blocks(file) if file and file.offset != NOT_KEPT else None

    def _blocks(self, file: BaseFile) -> Iterator[bytes]:
        with (self._draft.path / "base.texts").open("rb") as texts:
            texts.seek(file.offset)
            for done in range(0, file.size, _BLOCK):
                wanted = min(_BLOCK, file.size - done)
                if len(block := texts.read(wanted)) < wanted:
                    raise self._draft.damaged("base.texts")
                yield block

    def advance(self, change_set: str, files: dict[str, BaseFile | None]) -> None:
        self._steps.append(_Settling(change_set, {os.fsencode(path): file for path, file in files.items()}))
        self.files.update(files)
        write_whole(self._draft.path / "base.steps", msgspec.msgpack.encode(self._steps))


def base_file(entry: Entry, texts: Texts, content: Iterable[bytes] | None) -> BaseFile:
    """Without `content`, it is known by its blob id alone."""
    if entry.kind != "file" or content is None:
        return BaseFile(entry.kind, entry.mode, entry.size, entry.mtime, content=os.fsencode(entry.content))
    offset = texts.end
    for block in content:
        texts.add(block)
    return BaseFile("file", entry.mode, texts.end - offset, entry.mtime, offset)


def secret_in_base(original: Entry, stand_in: str) -> BaseFile:
    """No secret is copied, not even to the base."""
    blob = os.fsencode(original.content)
    return BaseFile(original.kind, original.mode, original.size, original.mtime, content=blob, stand_in=stand_in)
