"""Has git list what old indexes stage."""

import hashlib
import os
import struct
from functools import lru_cache

from rig.core.basics.changes import Entry, child, is_file
from rig.core.basics.errors import GitError
from rig.core.git.reading import read_index
from rig.core.git.values import Values, lines_of
from rig.session.upgrade.git_files import OldFiles, Touched

_ASSUMED, _HAS_MORE_FLAGS, _LONGEST_NAME = 0x8000, 0x4000, 0xFFF
_MORE_FLAGS = {"S": 0x4000, "N": 0x2000}


class Indexes:
    def __init__(self, files: OldFiles) -> None:
        self._files = files
        # One change set's second index is usually the next one's first.
        self._listed = lru_cache(3)(self._list)

    def sides(self, touched: Touched) -> tuple[Values, Values]:
        """Both are empty if git at most refreshed it."""
        before, after = touched.file("index", after=False), touched.file("index", after=True)
        if not touched.edited("index") or (before and after and self._stage_the_same(before, after)):
            return {}, {}
        return self.values(touched, before), self.values(touched, after)

    def _stage_the_same(self, one: Entry, other: Entry) -> bool:
        digests = self._files.digests
        return one.content in digests and digests[one.content] == digests.get(other.content)

    def values(self, touched: Touched, entry: Entry | None) -> Values:
        """A large index that a landing wrote was not kept. Any other that stages the same will do."""
        if not entry:
            return {}
        path = child(touched.folder, "index")
        equals = (each for each in self._files.kept_versions(path) if self._stage_the_same(entry, each))
        if found := entry if self._files.has(path, entry) else next(equals, None):
            return self._listed(touched.folder, touched.common, found)
        if (now := self._files.real.describe(path)) and is_file(now):
            values = self._listed(touched.folder, touched.common, now)
            if _digest(values) == self._files.digests.get(entry.content):
                return values
        raise GitError(f"the earlier rig did not keep that version of {path}, and other files have been staged since")

    def _list(self, folder: str, common: str, entry: Entry) -> Values:
        shared = self._files.lasting_files(folder, r"sharedindex\.\w+")
        with self._files.copy_of(folder, common, {**shared, "index": entry}) as git:
            return read_index(git)


def _digest(values: Values) -> str:
    """The one that version 3 recorded for an index with these entries, unless it was split or sparse."""
    digest = hashlib.sha256()
    for key, value in values.items():
        name = os.fsencode(key[1:])
        for tag, mode, blob, stage in map(str.split, lines_of(value)):
            more = _MORE_FLAGS.get(tag.upper(), 0)
            flags = int(stage) << 12 | min(len(name), _LONGEST_NAME) | (_ASSUMED if tag.islower() else 0)
            packed_flags = struct.pack(">HH", flags | _HAS_MORE_FLAGS, more) if more else struct.pack(">H", flags)
            row = bytes.fromhex(blob) + packed_flags + name
            digest.update(struct.pack(">I", int(mode, 8)) + row + bytes(8 - len(row) % 8))
    digest.update(b"{}")
    return digest.hexdigest()
