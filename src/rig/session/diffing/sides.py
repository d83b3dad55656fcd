"""One side of a path, as a diff shows it."""

from typing import Protocol

from msgspec import Struct

from rig.core.basics.changes import Change, Entry
from rig.core.basics.files import Files, blob_id
from rig.core.basics.text import visible
from rig.core.store.records import MAX_SHOWN

# A NUL any further into a script must not be a way to keep it out of the diff.
_START_OF_BINARY = 80


class Content(Protocol):
    def read(self, blob: str, limit: int) -> bytes | None: ...


class Side(Struct, frozen=True):
    kind: str
    mode: int
    # Two sides of one kind have the same bytes if this is the same.
    content: str
    size: int
    # None if it is binary or large, or is no longer there.
    text: bytes | None


class Edit(Struct, frozen=True):
    path: str
    old: Side | None
    new: Side | None
    # Where git has it, if the files do not.
    place: str = ""

    def has_other_bytes(self) -> bool:
        old, new = self.old, self.new
        if old and new and old.kind == new.kind:
            return old.content != new.content
        return any(side and side.kind != "folder" for side in (old, new))

    def texts(self) -> tuple[bytes, bytes] | None:
        """None if the two sides cannot be compared by their lines."""
        old = self.old.text if self.old else b""
        new = self.new.text if self.new else b""
        return None if old is None or new is None else (old, new)


class OnlyInGit(Struct, frozen=True):
    edits: list[Edit]
    # Those that were too many to read. They have no text.
    unread: list[Edit]
    # Why git could not say, if it could not.
    errors: list[str]


def as_text(data: bytes | None) -> bytes | None:
    if data is None or (b"\0" in data[:_START_OF_BINARY] and not data.startswith(b"#!")):
        return None
    return data


def link_to(target: str, mode: int = 0) -> Side:
    return Side("link", mode, target, len(target), f"{visible(target)}\n".encode())


class Sources:
    """Finds the bytes of a change set's files: where they are kept, or else on disk."""

    def __init__(self, kept: Content, real: Files) -> None:
        self._kept, self.real = kept, real

    def read(self, path: str, entry: Entry, limit: int = MAX_SHOWN) -> bytes | None:
        """None if it is larger than `limit`, or is neither kept nor on disk."""
        if entry.size > limit:
            return None
        data = self._kept.read(entry.content, limit)
        if data is not None:
            return data
        on_disk = self.real.read(path, limit)
        return on_disk if blob_id(on_disk) == entry.content else None

    def side(self, path: str, entry: Entry | None) -> Side | None:
        if not entry:
            return None
        if entry.kind == "link":
            return link_to(entry.content, entry.mode)
        text = as_text(self.read(path, entry)) if entry.kind == "file" else b""
        return Side(entry.kind, entry.mode, entry.content, entry.size, text)

    def edit(self, change: Change) -> Edit:
        return Edit(change.path, self.side(change.path, change.before), self.side(change.path, change.after))
