"""Reads and writes git's index, as gitformat-index(5) describes it."""

import hashlib
import os
import struct
from collections.abc import Container, Mapping
from functools import cached_property, lru_cache

from msgspec import Struct
from msgspec.structs import replace

_HAS_MORE_FLAGS, _NAME_LENGTH, _SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0xFFF, 0x4000, 0x2000
# An entry starts with ten numbers about the file on disk. The seventh is the mode that is staged.
_STATUS_SIZE, _MODE_AT = 40, 24
_HASHES = {20: hashlib.sha1, 32: hashlib.sha256}


class IndexEntry(Struct, frozen=True, gc=False):
    """What is staged under one name."""

    name: bytes
    mode: int
    id: bytes
    # The upper bits of the first word of flags, which hold the stage of a conflict, and the second word.
    flags: int
    more_flags: int

    @property
    def path(self) -> str:
        return os.fsdecode(self.name)

    @property
    def is_only_noted(self) -> bool:
        return bool(self.more_flags & _INTENT_TO_ADD)


class CachedTree(Struct, frozen=True, gc=False):
    entries: int
    id: bytes


class Index(Struct, frozen=True, dict=True):
    version: int
    hash_size: int
    entries: list[IndexEntry]
    # Each entry as it is stored, with the file's times and so on.
    stored: list[bytes]
    # By signature. One that starts with a capital letter is optional: git works without it.
    extensions: dict[bytes, bytes]

    def required_extensions(self) -> dict[bytes, bytes]:
        return {name: data for name, data in self.extensions.items() if not name[:1].isupper()}

    def digest(self) -> str:
        """Stands for what is staged, without the file times that git refreshes."""
        stored = list(map(spelled_out, self.entries, self.stored)) if self.version == 4 else self.stored
        staged = b"".join([entry[_MODE_AT : _MODE_AT + 4] + entry[_STATUS_SIZE:] for entry in stored])
        return hashlib.sha256(staged + repr(self.required_extensions()).encode()).hexdigest()

    def without_doubtful_caches(self) -> "Index":
        """Git trusts what an index has cached. It commits a cached tree unchecked, so that could hide any change."""
        kept = self.required_extensions() | {name: data for name, data in self.extensions.items() if name == b"REUC"}
        is_split = b"link" in kept  # Then most of its entries are in another file.
        if b"TREE" in self.extensions and not is_split and self._has_true_tree_cache():
            kept[b"TREE"] = self.extensions[b"TREE"]
        return self if kept == self.extensions else replace(self, extensions=kept)

    def _has_true_tree_cache(self) -> bool:
        data, at, waiting = self.extensions[b"TREE"], 0, [b""]
        try:
            while waiting:
                name_end, line_end = data.index(0, at), data.index(b"\n", data.index(0, at))
                folder = waiting.pop() + data[at:name_end] + (b"/" if at else b"")
                count, subfolders = map(int, data[name_end + 1 : line_end].split(b" "))
                at = line_end + 1
                if subfolders > len(data):
                    return False
                waiting += [folder] * subfolders
                if count >= 0:  # Otherwise git will work this tree out again.
                    if self.trees.get(folder) != CachedTree(count, data[at : at + self.hash_size]):
                        return False
                    at += self.hash_size
        except ValueError:
            return False
        return at == len(data)

    @cached_property
    def trees(self) -> dict[bytes, CachedTree]:
        """The trees that git would write for the entries, by their paths with a final slash. The top's is empty."""
        found: dict[bytes, CachedTree] = {}
        # The folders on the way to the current entry, each with its first entry's number and its rows so far.
        opened: list[tuple[bytes, int, list[bytes]]] = [(b"", 0, [])]

        def close_folder(end: int) -> None:
            folder, start, rows = opened.pop()
            body = b"".join(rows)
            found[folder] = CachedTree(
                end - start, _HASHES[self.hash_size](b"tree %d\0%b" % (len(body), body)).digest()
            )
            if opened:
                opened[-1][2].append(b"40000 %b\0%b" % (folder[:-1].rpartition(b"/")[2], found[folder].id))

        folder, _, rows = opened[-1]
        for number, entry in enumerate(self.entries):
            above, slash, name = entry.name.rpartition(b"/")
            if above + slash != folder:
                while not entry.name.startswith(opened[-1][0]):
                    close_folder(number)
                while (end := entry.name.find(b"/", len(opened[-1][0]))) >= 0:
                    opened.append((entry.name[: end + 1], number, []))
                folder, _, rows = opened[-1]
            rows.append(b"%o %b\0%b" % (entry.mode, name, entry.id))
        while opened:
            close_folder(len(self.entries))
        return found

    def with_skipped(self, names: Container[bytes], is_skipped: bool) -> "Index":
        """Set or clear skip-worktree for these names."""
        entries, stored, flags_at = list(self.entries), list(self.stored), _STATUS_SIZE + self.hash_size
        for number, entry in enumerate(self.entries):
            if entry.name not in names:
                continue
            more_flags = entry.more_flags | _SKIP_WORKTREE if is_skipped else entry.more_flags & ~_SKIP_WORKTREE
            flags = entry.flags | _HAS_MORE_FLAGS if more_flags else entry.flags & ~_HAS_MORE_FLAGS
            start = stored[number][:flags_at] + struct.pack(">H", flags | min(len(entry.name), _NAME_LENGTH))
            if more_flags:
                start += struct.pack(">H", more_flags)
            if self.version == 4:
                stored[number] = start + stored[number][flags_at + (4 if entry.flags & _HAS_MORE_FLAGS else 2) :]
            else:
                stored[number] = start + entry.name + bytes(8 - len(start + entry.name) % 8)
            entries[number] = replace(entry, flags=flags, more_flags=more_flags)
        # Version 2 has no second word of flags. Git goes back to it when it can.
        return replace(self, version=max(self.version, 3), entries=entries, stored=stored)

    def noted_size(self, number: int) -> int:
        """The size that an entry's file had when git last found it unchanged."""
        return int.from_bytes(self.stored[number][_STATUS_SIZE - 4 : _STATUS_SIZE])

    def with_statuses(self, statuses: Mapping[bytes, os.stat_result]) -> "Index":
        """Note how these files stand on disk, so that git takes them for unchanged without reading them."""
        stored = list(self.stored)
        for number, entry in enumerate(self.entries):
            if status := statuses.get(entry.name):
                times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
                owner = (status.st_uid, status.st_gid)
                numbers = (*times, status.st_dev, status.st_ino, entry.mode, *owner, status.st_size)
                start = struct.pack(">10I", *(each & 0xFFFFFFFF for each in numbers))
                stored[number] = start + stored[number][_STATUS_SIZE:]
        return replace(self, stored=stored)

    def to_bytes(self) -> bytes:
        parts = [struct.pack(">4sII", b"DIRC", self.version, len(self.stored)), *self.stored]
        for name, data in self.extensions.items():
            parts += [struct.pack(">4sI", name, len(data)), data]
        body = b"".join(parts)
        return body + _HASHES[self.hash_size](body).digest()


def spelled_out(entry: IndexEntry, stored: bytes) -> bytes:
    """An entry as versions 2 and 3 store it, with the file times of `stored`."""
    start = stored[:_STATUS_SIZE] + entry.id + struct.pack(">H", entry.flags | min(len(entry.name), _NAME_LENGTH))
    if entry.flags & _HAS_MORE_FLAGS:
        start += struct.pack(">H", entry.more_flags)
    return start + entry.name + bytes(8 - len(start + entry.name) % 8)


@lru_cache(maxsize=3)
def read_index(data: bytes) -> Index | None:
    """None unless it is a well-formed index."""
    for hash_size, hasher in _HASHES.items():
        body, checksum = data[:-hash_size], data[-hash_size:]
        # With index.skipHash, git writes zeros in place of the checksum.
        if checksum in (hasher(body).digest(), bytes(hash_size)):
            try:
                return _parse(body, hash_size)
            except (ValueError, IndexError, struct.error):
                continue
    return None


@lru_cache(maxsize=3)
def staged_digest(data: bytes) -> str:
    """Empty if it is not an index."""
    index = read_index(data)
    return index.digest() if index else ""


def _parse(body: bytes, hash_size: int) -> Index:
    signature, version, count = struct.unpack_from(">4sII", body)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    fields = struct.Struct(f">{_MODE_AT}xI12x{hash_size}sHH")
    entries, stored, at, name = [], [], 12, b""
    for _ in range(count):
        mode, object_id, flags, more_flags = fields.unpack_from(body, at)
        name_at = at + fields.size
        if not flags & _HAS_MORE_FLAGS:
            more_flags, name_at = 0, name_at - 2
        if version == 4:  # It says how much of the name before it to drop, and what to add.
            dropped, name_at = _variable_number(body, name_at)
            end = body.index(0, name_at)
            name, following = name[: len(name) - dropped] + body[name_at:end], end + 1
        else:
            end = body.index(0, name_at)
            name, following = body[name_at:end], end + 8 - (end - at) % 8
        # Git trusts the length in the flags. If it were wrong, git and rig would read different entries.
        if flags & _NAME_LENGTH != len(name) and flags & _NAME_LENGTH != min(len(name), _NAME_LENGTH):
            raise ValueError("wrong length")
        entries.append(IndexEntry(name, mode, object_id, flags & ~_NAME_LENGTH, more_flags))
        stored.append(body[at:following])
        at = following
    extensions = {}
    while at < len(body):
        signature, size = struct.unpack_from(">4sI", body, at)
        if signature in extensions:
            raise ValueError("an extension comes twice")
        extensions[signature] = body[at + 8 : at + 8 + size]
        at += 8 + size
    if at != len(body):
        raise ValueError("cut short")
    return Index(version, hash_size, entries, stored, extensions)


def _variable_number(body: bytes, at: int) -> tuple[int, int]:
    """Git's numbers of variable width. Returns the number, and where it ends."""
    number = body[at] & 0x7F
    while body[at] & 0x80 and number < 1 << 32:
        at += 1
        number = ((number + 1) << 7) | (body[at] & 0x7F)
    return number, at + 1
