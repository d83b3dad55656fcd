"""How a name stands in one repository, before and after a change set: on disk, in the index and in HEAD."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from msgspec import Struct

from rig.core.basics.changes import child, is_leaf
from rig.core.basics.errors import GitError
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import plain_ids
from rig.core.facts.git import LINK, SUBMODULE, Commit, Difference, Git, Version
from rig.core.facts.history import History
from rig.core.facts.merges import Merges
from rig.core.facts.sources import Sides

# Takes a path, and whether it is a link.
IsWatched = Callable[[str, bool], bool]
MERGE_FILES, PICK_FILES = ("MERGE_HEAD", "SQUASH_MSG"), ("CHERRY_PICK_HEAD", "REBASE_HEAD")
INDEX = "git's index"


class Staged(Struct, frozen=True):
    """A name in the index. It has several versions during a conflict."""

    versions: tuple[Version, ...] = ()
    # Whether git is told to skip it, or to assume that it is unchanged.
    is_overlooked: bool = False

    @property
    def version(self) -> Version | None:
        return self.versions[0] if self.versions else None


class Unseen(Struct, frozen=True):
    place: str
    difference: Difference


class Recording:
    """`work_tree` is None for a repository whose files are not in view."""

    def __init__(self, git: Git, history: History, sides: Sides, work_tree: str | None, is_watched: IsWatched) -> None:
        self.git, self.history, self._sides = git, history, sides
        self.work_tree, self.is_watched = work_tree, is_watched
        self.merges = Merges(git)

    def path(self, name: str) -> str:
        return child(self.work_tree or ".", name)

    def on_disk(self, name: str, *, after: bool) -> set[Version | None]:
        """The versions that the file on disk could be recorded as."""
        if self.work_tree is None:
            return set()
        path = self.path(name)
        entry = self._sides.entry(path, after=after)
        if not entry or not is_leaf(entry):
            return {None}
        mode = LINK if entry.kind == "link" else "100755" if entry.mode & 0o100 else "100644"
        return {Version(mode, blob) for blob in plain_ids(self._sides.files(path, after=after), path, entry)}

    def in_head(self, name: str, *, after: bool) -> Version | None:
        return self.git.tree((self.history.after if after else self.history.before).head, after=after).get(name)

    def _index_rows(self, after: bool) -> set[str]:
        path = child(self.git.folder, "index")
        if not self._sides.exists(path, after=after):
            return set()
        rows = self.git.lines("ls-files", "--stage", "-v", "-z", after=after, end="\0")
        # `git add -N` stages nothing. It only notes a name, with the id of an empty file.
        index = read_index(self._sides.files(path, after=after).whole_index(path, self._sides.real))
        noted = {entry.path for entry in index.entries if entry.is_only_noted} if index else set()
        return {row for row in rows if row.partition("\t")[2] not in noted} if noted else set(rows)

    @cached_property
    def _rows_before(self) -> set[str]:
        return self._index_rows(False)

    @cached_property
    def index_before(self) -> dict[str, Staged]:
        return _read_index(self._rows_before)

    @cached_property
    def index_changes(self) -> dict[str, tuple[Staged, Staged]]:
        """Each name whose entry differs, before and after."""
        index = self._sides.changes.get(child(self.git.folder, "index"))
        if not index or not index.matters:
            return {}
        if index.after and not index.after.staged:
            raise GitError("the index is malformed")
        rows_after = self._index_rows(True)
        old, new = _read_index(self._rows_before - rows_after), _read_index(rows_after - self._rows_before)
        return {name: (old.get(name, Staged()), new.get(name, Staged())) for name in sorted(old | new)}

    def watches(self, difference: Difference) -> bool:
        return self.is_watched(self.path(difference.name), is_link(difference))

    def index_after(self) -> dict[str, Staged]:
        return _read_index(self._index_rows(True))

    def is_merge(self, commit: Commit) -> bool:
        """A stash has several parents too. It counts as a merge once a ref or HEAD reaches it."""
        return len(commit.parents) > 1 and commit.id not in self._mere_stashes

    @cached_property
    def _mere_stashes(self) -> set[str]:
        tips = self.history.after
        return tips.stashes & set(self.history.only(tips.stashes, (tips.named | {tips.head}) - {""}))

    def as_user_left_it(self, name: str) -> set[Version | None]:
        staged = self.index_before.get(name, Staged())
        # In a sparse checkout, a file that is not on disk has not been removed.
        return {staged.version} | (set() if staged.is_overlooked else self.on_disk(name, after=False))

    def being_merged(self, *, after: bool) -> str:
        """A squash leaves no MERGE_HEAD, but its message starts with the newest commit that it takes."""
        head, message = (self._sides.read(child(self.git.folder, name), 200, after=after) for name in MERGE_FILES)
        squashed = re.search(rb"(?m)^commit (\w+)$", message)
        return (squashed[1] if squashed and not head else head).decode(errors="replace").strip()

    def _is_waiting(self, commit: str, *, after: bool) -> bool:
        """Any command can write the files that name one. So it has to be on a branch, and not below HEAD already."""
        tips = self.history.after if after else self.history.before
        if not (commit.isalnum() and tips.head) or self.history.only({commit}, tips.held | {tips.head}, "-1"):
            return False
        return bool(self.history.only({commit}, {tips.head}, "-1"))

    def checked_out(self, name: str, *, after: bool) -> set[Version | None]:
        """What git itself leaves in the work tree: HEAD's version, or the merged one while a merge or a pick waits."""
        head = (self.history.after if after else self.history.before).head
        if self._is_waiting(theirs := self.being_merged(after=after), after=after):
            return self.merges.of_commits(name, head, [theirs])
        versions = {self.in_head(name, after=after)}  # Git may leave REBASE_HEAD behind when it is done.
        for file in PICK_FILES:
            picked = self._sides.read(child(self.git.folder, file), 80, after=after).decode(errors="replace").strip()
            if self._is_waiting(picked, after=after):
                versions |= self.merges.of_pick(name, head, picked)
        return versions


def is_link(difference: Difference) -> bool:
    """A submodule, like a link, decides what is at every path below it."""
    return any(version and version.mode in (LINK, SUBMODULE) for version in (difference.old, difference.new))


def _read_index(rows: set[str]) -> dict[str, Staged]:
    """From the rows of `git ls-files --stage -v`, as in `H 100644 ID 0<tab>name`."""
    versions: dict[str, list[Version]] = defaultdict(list)
    overlooked = set()
    for row in rows:
        about, _, name = row.partition("\t")
        tag, mode, blob, _ = about.split()
        if {"", ".", ".."} & set(name.split("/")):
            raise GitError("the index names a path that git would never write")
        versions[name].append(Version(mode, blob))
        if tag == "S" or tag.islower():
            overlooked.add(name)
    return {name: Staged(tuple(each), name in overlooked) for name, each in versions.items()}
