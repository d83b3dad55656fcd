"""Shows the files of one work tree to git, as trees. Their names are git's own, which start at the work tree."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial

from msgspec.structs import astuple

from rig.core.basics.changes import Change, Entry, below, child
from rig.core.basics.files import Files, blob_id
from rig.core.git.history import Tree, versions_of
from rig.core.git.values import LINK, Version
from rig.session.merging.late import Committed, WorkTree
from rig.session.merging.work import Work

PLAIN, RUNNABLE = "100644", "100755"
_MAX_MERGED, _MAX_RENAMED = 64 << 20, 1 << 20


class Disk:
    """The user's files. `secrets` are those that git is never given."""

    def __init__(self, real: Files, secrets: Collection[str]) -> None:
        self.real, self.secrets = real, secrets
        self.now = cache(real.describe)


class Snapshots:
    """`start` and `agents` are the two sides of the work's changes. `at` and `added` give the user's side."""

    def __init__(self, work: Work, disk: Disk, work_tree: WorkTree, changes: Iterable[Change]) -> None:
        self._work, self._disk, self._work_tree = work, disk, work_tree
        self._top, self._objects = work_tree.place.work_tree, work_tree.objects
        self.changes = {below(change.path, self._top): change for change in changes}
        self.start, self.agents = self._side(after=False), self._side(after=True)

    def path(self, name: str) -> str:
        return child(self._top, name)

    def _side(self, *, after: bool) -> Tree:
        tree = {}
        for name, change in self.changes.items():
            if entry := change.after if after else change.before:
                blocks = partial(self._work.versions.content, change.path, entry, after=after)
                if version := self._version(change.path, entry, blocks):
                    tree[name] = version
        return tree

    def at(self, names: Iterable[str]) -> Tree:
        tree = {}
        for name in sorted(names):
            path = self.path(name)
            if version := self._version(path, self._disk.now(path), partial(self._disk.real.blocks, path)):
                tree[name] = version
        return tree

    def added(self) -> Tree:
        return self.at(set(self._new_names()) - self._work_tree.committed.began.keys())

    def _new_names(self) -> Iterator[str]:
        """A large file counts only if it has the size of one that the work changed."""
        sizes = {change.before.size for change in self.changes.values() if change.before}
        for path in self._work.versions.added_by_user():
            status = self._disk.real.status(path) if path.startswith(self.path("")) else None
            if status and (status.st_size <= _MAX_RENAMED or status.st_size in sizes):
                yield below(path, self._top)

    def _version(self, path: str, entry: Entry | None, blocks: Callable[[], Iterable[bytes] | None]) -> Version | None:
        if not entry or entry.kind not in ("file", "link"):
            return None
        if entry.kind == "link":
            target = os.fsencode(entry.content)
            return self._objects.add(LINK, blob_id(target), lambda: target)

        def load() -> bytes | None:
            if entry.size > _MAX_MERGED or path in self._disk.secrets or (content := blocks()) is None:
                return None
            text = b"".join(content)
            return text if blob_id(text) == entry.content else None

        return self._objects.add(RUNNABLE if entry.mode & 0o100 else PLAIN, entry.content, load)

    def committed(self) -> Committed:
        """A file that git stores with other line ends is not thereby edited. So here it has its form on disk."""
        stored = self._work_tree.committed
        on_disk = self._forms(self.start, stored.began, after=False)
        on_disk |= self._forms(self.agents, stored.ended, after=True)
        if not on_disk:
            return stored
        trees: tuple[Tree, ...] = astuple(stored)
        return Committed(*({name: on_disk.get((name, each), each) for name, each in tree.items()} for tree in trees))

    def _forms(self, side: Tree, commit: Tree, *, after: bool) -> dict[tuple[str, Version], Version]:
        """From each way in which git might store one of these files, to its raw version."""
        differing = {name: version for name, version in side.items() if commit.get(name, version) != version}
        texts = self._objects.contents(version.id for version in differing.values())
        forms: dict[tuple[str, Version], Version] = {}
        for name, version in differing.items():
            if b"\r\n" in (text := texts.get(version.id, b"")):
                entry = self.changes[name].after if after else self.changes[name].before
                forms |= {(name, form): version for form in versions_of(entry, partial(bytes, text))}
        return forms
