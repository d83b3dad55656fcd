"""What facts are read from. None of these can write."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from rig.core.basics.changes import Change, Entry, Origin, is_file, is_folder, parent
from rig.core.basics.files import Files
from rig.core.basics.gitobjects import may_hold


class Remembered(Protocol):
    """The reading half of the ledger."""

    def origins(self, paths: Iterable[str]) -> dict[str, Origin]: ...
    def rigs_commits(self) -> dict[str, bool]: ...
    def shelved(self, blobs: Iterable[str]) -> set[str]: ...
    def staged_by_rig(self, blobs: Iterable[str]) -> set[str]: ...
    def baseline(self) -> str: ...


class KeptContent(Protocol):
    def read(self, blob: str, limit: int) -> bytes | None: ...


class Programs(Protocol):
    """Runs a program where it can see both sides and change neither. Raises GitError if it fails."""

    def place(self, path: Path, *, after: bool) -> str: ...
    def run(
        self, argv: Sequence[str], given: bytes = b"", *, alone: bool = False, fine: Sequence[int] = (0,)
    ) -> bytes: ...


class Sides:
    """The files before a change set, and as they would be after it. `draft` has the content of what it edits."""

    def __init__(self, changes: Iterable[Change], real: Files, draft: Files) -> None:
        self.changes = {change.path: change for change in changes}
        self.real, self._draft = real, draft
        self._unchanged: dict[str, Entry | None] = {}
        self._in_git: dict[tuple[str, str], bool] = {}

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

    def git_may_have(self, git_directory: str, blob: str) -> bool:
        """False if the repository surely lacked this object before."""
        if (git_directory, blob) not in self._in_git:
            self._in_git[git_directory, blob] = may_hold(self.real, git_directory, blob)
        return self._in_git[git_directory, blob]

    def files(self, path: str, *, after: bool) -> Files:
        change = self.changes.get(path)
        return self._draft if after and change and change.edits else self.real

    def read(self, path: str, limit: int = -1, *, after: bool) -> bytes:
        """The content of an ordinary file. Anything else has none."""
        if path in self.changes and not is_file(self.entry(path, after=after)):
            return b""
        return self.files(path, after=after).read(path, limit)
