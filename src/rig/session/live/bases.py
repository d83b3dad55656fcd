"""Remembers the version that both sides of a file started from, so that two edits can be merged.

It is the one that last landed from the view or was written through it. Before any of those, it is what the user had
when the run began: in git's index, or else in a copy. Where none is known, two edits are a conflict.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git.program import Git, joined, pathspecs
from rig.core.workspace import Workspace
from rig.session.live.paths import is_in_git

_MAX_TEXT, _MAX_TEXTS, _MAX_UNREAD = 1 << 20, 64 << 20, 200
Look = tuple[int, ...]


def look_of(status: os.stat_result | None) -> Look:
    """What a landing leaves as it is in the view, and an edit does not."""
    if not status or stat.S_ISCHR(status.st_mode):
        return ()
    return (status.st_mode, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else (status.st_mode,)


class Base(NamedTuple):
    look: Look
    text: bytes | None = None


class _Unread(NamedTuple):
    # Of the view's copy of the user's version, even once that has been replaced.
    descriptor: int
    earlier: Base | None


class Bases:
    def __init__(self, workspace: Workspace, began: int) -> None:
        self._workspace, self._began = workspace, began
        self.known: dict[str, Base] = {}
        self._sizes: dict[str, int] = {}
        self._room = _MAX_TEXTS
        self._unread: dict[str, _Unread] = {}
        # Git's index at the start, and the files that differed from it.
        self._index = b""
        self._edited: dict[str, Base | None] = {}

    def read(self, files: Files, path: str, status: os.stat_result | None) -> Base:
        """This does not count as reading the file."""
        is_worth_it = self._workspace.policy.builtin.dependencies.isdisjoint(path.split("/"))
        if status and stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_TEXT and is_worth_it:
            with contextlib.suppress(OSError):
                folder, name = files.at(path)
                flags = os.O_RDONLY | os.O_NOATIME | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(name, flags, dir_fd=folder), "rb", buffering=0) as file:
                    text = file.read(status.st_size)
                    return Base(look_of(status), text if look_of(os.fstat(file.fileno())) == look_of(status) else None)
        return Base(look_of(status))

    def note(self, path: str, base: Base) -> None:
        self._close(path)
        self._keep(path, base)

    def _keep(self, path: str, base: Base) -> None:
        self._room += self._sizes.pop(path, 0)
        self.known[path] = base
        if base.text:
            self._sizes[path], self._room = len(base.text), self._room - len(base.text)
        while self._room < 0:
            oldest = next(iter(self._sizes))
            self._room += self._sizes.pop(oldest)
            self.known[oldest] = Base(self.known[oldest].look)

    def note_users_version(self, layer: Files, path: str, base: Base) -> None:
        """It has been written through the view. Until something there reads it, a write starts from the one before."""
        earlier = self._unread[path].earlier if self._is_unread(path) else self.known.get(path)
        self.note(path, base)
        if base.text is not None:
            with contextlib.suppress(OSError):
                folder, name = layer.at(path)
                self._unread[path] = _Unread(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder), earlier)
        if len(self._unread) > _MAX_UNREAD:
            self._close(next(iter(self._unread)))

    def _is_unread(self, path: str) -> bool:
        return path in self._unread and not os.fstat(self._unread[path].descriptor).st_atime_ns

    def _close(self, path: str) -> None:
        if unread := self._unread.pop(path, None):
            os.close(unread.descriptor)

    def step_back(self, written: Collection[str]) -> list[str]:
        """Call it before these are read. Returns those that started from an earlier version, which is now their base.

        A build writes its output without reading it, so what git ignores is left out.
        """
        earlier = {path: self._unread[path].earlier for path in written if self._is_unread(path)}
        for path in self._unread.keys() & written:
            self._close(path)
        if not earlier:
            return []
        with contextlib.suppress(GitError):
            source = set(self._listed("--cached", "--others", *pathspecs(earlier))).intersection(earlier)
            found = earlier | self._at_start(path for path in source if not earlier[path])
            bases = {path: base for path in source if (base := found[path]) and base.text is not None}
            for path, base in bases.items():
                self._keep(path, base)
            return list(bases)
        return []

    def _listed(self, *options: str) -> list[str]:
        repository = self._workspace.repository
        with contextlib.closing(self._workspace.store.git.readers.on_real_files()) as reader:
            there = ("-C", str(repository.top), "--work-tree=.")
            git = Git(reader, str(repository.git_folder))
            return git.fields(*there, "ls-files", "-z", "--exclude-standard", *options)

    def remember_the_start(self) -> None:
        repository, room = self._workspace.repository, _MAX_TEXTS
        with contextlib.suppress(GitError, OSError), Files(repository.top) as real:
            if not (index := real.read(child(repository.relative(repository.git_folder), "index"))):
                return
            for path in self._listed("--modified", "--others"):
                status = real.status(path) if room > 0 and not self._workspace.policy.is_secret(path) else None
                base = self.read(real, path, status) if status and status.st_ctime_ns < self._began else None
                self._edited[path], room = base, room - len((base and base.text) or b"")
            self._index = index

    def _at_start(self, paths: Iterable[str]) -> dict[str, Base]:
        """No copy is made of what git ignores, so it is not known how that was, or whether it was there."""
        paths = set(paths)
        found = {path: base for path in paths if (base := self._edited.get(path)) and base.text is not None}
        if not self._index or not (paths := paths - self._edited.keys()):
            return found
        readers = self._workspace.store.git.readers
        with contextlib.suppress(GitError), contextlib.closing(readers.on_real_files()) as reader:
            (index := reader.scratch / "index").write_bytes(self._index)
            git = Git(reader, str(self._workspace.repository.git_folder)).on_index(reader.inside(index))
            rows = (row.split(maxsplit=3) for row in git.fields("ls-files", "-zs", "--full-name", *pathspecs(paths)))
            listed = {row[3]: row for row in rows if row[3] in paths}
            found |= dict.fromkeys(self._not_ignored(git, paths - listed.keys()), Base(()))
            staged = {path: row for path, row in listed.items() if row[0].startswith("100") and row[2] == "0"}
            texts = dict(git.contents(row[1] for row in staged.values()))
            found |= {path: Base((int(row[0], 8),), texts[row[1]]) for path, row in staged.items() if row[1] in texts}
        return found

    def _not_ignored(self, git: Git, paths: set[str]) -> set[str]:
        there = ("-C", str(self._workspace.repository.top), "--work-tree=.")
        given = joined((f"./{path}" for path in paths if not is_in_git(path)), "\0")  # No name is read as magic.
        with contextlib.suppress(GitError):
            ignored = git.run(*there, "check-ignore", "-z", "--no-index", "--stdin", given=given, fine=(0, 1))
            return paths - {path.removeprefix("./") for path in os.fsdecode(ignored).split("\0")}
        return set()

    def of(self, paths: Collection[str]) -> dict[str, Base]:
        """Those that are known well enough for a merge."""
        found = {path: self.known[path] for path in paths if path in self.known}
        usable = {path: base for path, base in found.items() if base.text is not None or not base.look}
        return usable | self._at_start(set(paths) - found.keys())

    def close(self) -> None:
        for path in list(self._unread):
            self._close(path)
