"""The work that is to be merged, and what comes of it."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from msgspec import Struct

from rig.core.basics.changes import Change, Entry, below, is_within
from rig.core.git.program import Git, Programs
from rig.core.git.values import GitChange
from rig.session.errors import MergeClash


class Versions(Protocol):
    """The two sides of the work."""

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        """None if it is no longer kept."""

    def added_by_user(self) -> Iterable[str]:
        """The real files that were not there when the work began, as far as that is known."""


class GitWork(Struct, frozen=True):
    # Each work tree that it changed names the commit that it started from, moved or not.
    changes: list[GitChange]
    # By repository: what its refs named when the work began, as far as that is known.
    tips: dict[str, set[str]]
    # Takes a repository's git directory and the real one's folder of objects, if any. Gives a scratch repository
    # that has the objects of both sides.
    objects: Callable[[Programs, str, list[str], bool], Git]
    doubts: Collection[str] = ()


class Work(Struct, frozen=True):
    # To files, which include those of git's that cross as files.
    changes: list[Change]
    versions: Versions
    git: GitWork
    git_folders: list[str]
    rebuildable: dict[str, str]
    caches: Collection[str]
    # The paths that the user has changed, and whose start is not known.
    baseless: Collection[str]
    # In nanoseconds.
    began: int
    # A check needs all of the work, also what a landing would leave on a branch of its own.
    is_for_check: bool = False

    def git_folder_of(self, path: str) -> str | None:
        return max((folder for folder in self.git_folders if is_within(path, folder)), key=len, default=None)

    def git_name(self, path: str) -> str:
        """Its name within a git directory. Empty for any other path."""
        folder = self.git_folder_of(path)
        return below(path, folder) if folder else ""

    def text(self, change: Change, *, after: bool) -> bytes | None:
        """None unless that side is a file whose content is kept."""
        entry = change.after if after else change.before
        if not entry or entry.kind != "file":
            return None
        blocks = self.versions.content(change.path, entry, after=after)
        return None if blocks is None else b"".join(blocks)


class Merged(Struct):
    was_needed: bool = False
    # The paths and refs on which the two sides disagree, and those of them that cannot be kept twice.
    clashing: list[str] = []
    unkept: list[str] = []
    # Why they disagree, where the path does not tell.
    reasons: list[str] = []
    # What else the user should know.
    said: list[str] = []
    # For a check: the branches with commits of the work that the merge lacks.
    unchecked: list[str] = []

    def conflict(self) -> MergeClash | None:
        return _ExplainedClash(self.clashing, self.reasons) if self.clashing else None


class _ExplainedClash(MergeClash):
    def __init__(self, paths: list[str], reasons: list[str]) -> None:
        self.why = "; ".join(dict.fromkeys([MergeClash.why, *reasons]))
        super().__init__(paths)
