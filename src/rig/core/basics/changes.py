"""What is at a path, and how it changes.

Every path in the core is relative to the top of the work tree. One in a git directory outside it starts with `..`.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct


class Entry(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "folder", "link", "fifo", "special"]
    mode: int = 0
    # A file's git blob id, or a link's target.
    content: str = ""
    size: int = 0
    mtime: int = 0


class Change(Struct, frozen=True, array_like=True, gc=False):
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def edits(self) -> bool:
        """Whether a file, link or pipe comes, goes or gets other bytes."""
        before, after = self.before, self.after
        if before is None or after is None:
            entry = before or after
            return entry is not None and entry.kind != "folder"
        return before.kind != after.kind or before.content != after.content

    @property
    def matters(self) -> bool:
        """Whether anybody could tell the two sides apart, other than by their times."""
        return not is_same(self.before, self.after)

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """What has to match for a path to count as not edited."""
    if one is None or other is None:
        return one is other
    return one.kind == other.kind and one.mode == other.mode and one.content == other.content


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


def names_in(folder: str, paths: Iterable[str]) -> dict[str, str]:
    """Those of the paths that lie in a folder, by their names from there."""
    return {below(path, folder): path for path in paths if is_within(path, folder)}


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
