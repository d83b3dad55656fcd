"""Whose a file is: rig's, restorable from the baseline commit, or the user's only copy."""

import contextlib
from functools import cached_property

from rig.core.changes import Entry, Origin, is_file
from rig.core.errors import GitError
from rig.core.facts.git import Git, Tree
from rig.core.facts.sources import KeptContent, Remembered, Sides
from rig.core.facts.texts import MAX_COMPARED, plain_ids

MADE_BY_RIG = Origin("rig", "", (), True)


class Owners:
    def __init__(self, sides: Sides, ledger: Remembered, kept: KeptContent, git: Git) -> None:
        self._sides, self._ledger, self._kept, self._git = sides, ledger, kept, git
        existing = [path for path, change in sides.changes.items() if change.before]
        self._rows: dict[str, Origin | None] = {**dict.fromkeys(existing), **ledger.origins(existing)}

    @cached_property
    def baseline(self) -> Tree:
        """Without git's word, nothing counts as restorable."""
        with contextlib.suppress(GitError):
            return self._git.tree(self._ledger.baseline(), after=False)
        return {}

    def remembered(self, path: str) -> Origin | None:
        """The ledger's row, whether or not the file is still as rig left it."""
        if path not in self._rows:
            self._rows[path] = self._ledger.origins([path]).get(path)
        return self._rows[path]

    def of(self, path: str, entry: Entry) -> Origin:
        row, committed = self.remembered(path), self.baseline.get(path)
        if row and row.content != entry.content:
            row = None  # The user has changed it since.
        if row and not committed:
            return row
        ids = plain_ids(self._sides.real, path, entry)
        if committed and committed.id in ids:
            return Origin("restorable", entry.content, ids)
        if row and committed and row.owner == "other" and committed.id in row.versions:
            return Origin("restorable", row.content, row.versions)  # The user has committed their text since.
        return row or Origin("other", entry.content, ids)

    def users_text(self, path: str) -> bytes | None:
        """A file as it was before rig edited it. None if rig put it there, or if that text cannot be had."""
        entry = self._sides.entry(path, after=False)
        if not entry or not is_file(entry):
            return None
        origin = self.of(path, entry) if self.remembered(path) else Origin("other", entry.content, (entry.content,))
        if origin.placed_by_rig or not origin.versions:
            return None
        if origin.versions[0] == entry.content:
            return self._sides.read(path, MAX_COMPARED, after=False)
        if (text := self._kept.read(origin.versions[0], MAX_COMPARED)) is not None:
            return text
        with contextlib.suppress(GitError):
            return self._git.content(
                self.baseline[path].id if path in self.baseline else origin.versions[0], after=False
            )
        return None
