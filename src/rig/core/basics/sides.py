"""The two sides of a change set."""

from collections.abc import Iterable

from rig.core.basics.changes import Change, Entry, is_file, is_folder, parent
from rig.core.basics.files import Files


class Sides:
    """The files before a change set, and as they would be after it. `draft` has the content of what it edits."""

    def __init__(self, changes: Iterable[Change], real: Files, draft: Files) -> None:
        self.changes = {change.path: change for change in changes}
        self.real, self._draft = real, draft
        self._unchanged: dict[str, Entry | None] = {}

    def entry(self, path: str, *, after: bool) -> Entry | None:
        if change := self.changes.get(path):
            return change.after if after else change.before
        if path not in self._unchanged:
            self._unchanged[path] = self.real.describe(path) if self._may_be_unchanged(path) else None
        return self._unchanged[path]

    def exists(self, path: str, *, after: bool) -> bool:
        """Unlike `entry`, this reads no file."""
        if path in self.changes:
            return self.entry(path, after=after) is not None
        return self._may_be_unchanged(path) and self.real.status(path) is not None

    def _may_be_unchanged(self, path: str) -> bool:
        above = self.changes.get(parent(path))
        return not above or (is_folder(above.before) and is_folder(above.after))

    def files(self, path: str, *, after: bool) -> Files:
        change = self.changes.get(path)
        return self._draft if after and change and change.edits else self.real

    def read(self, path: str, limit: int = -1, *, after: bool) -> bytes:
        """The content of an ordinary file. Anything else has none."""
        if path in self.changes and not is_file(self.entry(path, after=after)):
            return b""
        return self.files(path, after=after).read(path, limit)
