"""What is at a path, how it changes, and whose it is.

Every path in the core is relative to the top of the work tree. One in a git directory outside it starts with `..`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

# A package manager writes these anew at every upgrade.
LOCK_FILE = re.compile(r".*[.-]lock(\.json|\.yaml|\.toml|b)?|go\.sum")
# Whose a file is: made by rig, restorable from the baseline commit, or the user's only copy.
Owner = Literal["rig", "restorable", "other"]


class Entry(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "folder", "link", "fifo", "special"]
    mode: int = 0
    # A file's git blob id, or a link's target.
    content: str = ""
    size: int = 0
    mtime: int = 0
    # For git's index: a digest of what it stages.
    staged: str = ""

    @property
    def meaning(self) -> str:
        """A refreshed index is no edit. Any `git status` may rewrite it, so only what it stages counts."""
        return self.staged or self.content


class Change(Struct, frozen=True, array_like=True, gc=False):
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def edits(self) -> bool:
        """Whether a file, link or pipe comes, goes or gets other bytes."""
        before, after = self.before, self.after
        if before and after and before.kind == after.kind:
            return before.content != after.content
        return is_leaf(before) or is_leaf(after)

    @property
    def matters(self) -> bool:
        """Whether anybody could tell the two sides apart, other than by their times."""
        return not is_same(self.before, self.after)

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


class Origin(Struct, frozen=True, array_like=True, gc=False):
    """What rig remembers about a file that it has changed. It holds only while the file still has this content."""

    owner: Owner
    content: str
    # The blob ids of the user's own text, and then of rig's later versions of it.
    versions: tuple[str, ...] = ()
    # Whether rig made the file or moved it here. Such a file is no evidence of anything.
    placed_by_rig: bool = False
    # If the user has edited one of rig's versions: the blob id of the one that they last started from.
    started_from: str = ""


class LedgerUpdate(Struct, frozen=True):
    """What the ledger learns when a change set lands."""

    # None forgets a path.
    origins: dict[str, Origin | None] = {}
    # The commits that rig made, each with whether rig may drop it again.
    commits: dict[str, bool] = {}
    # The blob ids of the user's uncommitted work that now lives only in a stash or a commit.
    shelved: set[str] = set()
    # The blob ids that rig put in an index.
    staged: set[str] = set()


class GitChange(Struct, frozen=True):
    """A change that is only in a commit or in the index, so that no file on disk shows it."""

    place: str
    change: Change


class Taken(Struct, frozen=True, array_like=True):
    """A file that git records as it is on disk: its content, and the blob that git had. Either is empty for no file."""

    path: str
    content: str
    replaces: str


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """What has to match for a path to count as not edited."""
    if one is None or other is None:
        return one is other
    return one.kind == other.kind and one.mode == other.mode and one.meaning == other.meaning


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "file"


def is_leaf(entry: Entry | None) -> bool:
    """Whether there is something that is not a folder."""
    return entry is not None and entry.kind != "folder"


def child(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "."


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def parents(path: str) -> Iterator[str]:
    """The folders above a path, nearest first. The last is `.`, or the top of a path that starts with `..`."""
    while name_of(path) not in (".", ".."):
        path = parent(path)
        yield path


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    if folder == ".":
        return not f"{path}/".startswith("../")
    return f"{path}/".startswith(f"{folder}/")


def below(path: str, folder: str) -> str:
    """The rest of a path that lies within `folder`."""
    return "" if path == folder else path.removeprefix(child(folder, ""))


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Each folder, followed at once by all that is in it."""
    return sorted(changes, key=lambda change: "" if change.path == "." else change.path.replace("/", "\0"))


def net_effect(changes: Iterable[Change]) -> list[Change]:
    """What several changes, oldest first, add up to."""
    net: dict[str, Change] = {}
    for change in changes:
        earlier = net.get(change.path)
        net[change.path] = Change(change.path, earlier.before, change.after) if earlier else change
    return [change for change in net.values() if change.before != change.after]
