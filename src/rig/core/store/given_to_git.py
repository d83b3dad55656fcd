"""The user's text that a change set staged or committed, and that its undo would leave nowhere.

Git has the only copy once the user has changed the file. It is read from git's loose object, since undo runs no git.
"""

import zlib
from collections.abc import Callable, Iterator

from rig.core.basics.changes import Entry, child
from rig.core.basics.files import Files
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import plain_ids
from rig.core.basics.repository import Repository
from rig.core.store.blobs import Blobs
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet, OnlyCopy

_MAX_INDEX = 256 << 20


class GivenToGit:
    """Make it before the undo is planned. `entry_at` tells what is at a path once the plans so far are carried out."""

    def __init__(
        self, change_set: ChangeSet, repository: Repository, real: Files, entry_at: Callable[[str], Entry | None]
    ) -> None:
        self._change_set, self._real, self._entry_at = change_set, real, entry_at
        self._objects = child(repository.relative(repository.common), "objects")
        self._index = child(repository.relative(repository.git_folder), "index")
        self._not_on_disk = [copy for copy in change_set.given_to_git if not self._is_on_disk(copy)]

    def _is_on_disk(self, copy: OnlyCopy) -> bool:
        entry = self._entry_at(copy.path)
        return entry is not None and copy.content in plain_ids(self._real, copy.path, entry)

    def _object(self, copy: OnlyCopy) -> str:
        return f"{self._objects}/{copy.content[:2]}/{copy.content[2:]}"

    def in_the_way(self) -> list[str]:
        """Text that git has packed since cannot be saved, so git's index and refs have to stay as they are."""
        needed = map(self._object, self._not_on_disk)
        is_packed = any(path in self._change_set.git and not self._real.is_file(path) for path in needed)
        return [self._index] if is_packed else []

    def left_nowhere(self, plan: Plan, blobs: Blobs) -> dict[str, Iterator[bytes]]:
        """By path, the text that neither the file nor git's index has once `plan` is carried out."""
        if not self._not_on_disk or not any(step.path in self._change_set.git for step in plan.steps):
            return {}
        entry = self._entry_at(self._index)
        stored = blobs.read(entry.content, _MAX_INDEX) if entry else b""
        index = read_index(self._real.whole_index(self._index) if stored is None else stored)
        staged = {each.id.hex() for each in index.entries} if index else set()
        lost = [copy for copy in self._not_on_disk if copy.content not in staged]
        return {copy.path: self._text(copy) for copy in lost if self._real.is_file(self._object(copy))}

    def _text(self, copy: OnlyCopy) -> Iterator[bytes]:
        """A loose object is compressed, and its text follows a header that ends with a zero byte."""
        unpacker, is_in_header = zlib.decompressobj(), True
        for block in self._real.blocks(self._object(copy)):
            text = unpacker.decompress(block)
            yield text.partition(b"\0")[2] if is_in_header else text
            is_in_header = False
