"""The work that is to be merged, and what comes of it."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from msgspec import Struct

from rig.core.basics.changes import Change, Entry
from rig.core.git.program import Git, Programs
from rig.core.git.values import GitChange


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


class Merged(Struct):
    was_needed: bool = False
    # The paths and refs on which the two sides disagree, and those of them that cannot be kept twice.
    clashing: list[str] = []
    unkept: list[str] = []
    # What else the user should know.
    said: list[str] = []
