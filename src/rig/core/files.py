"""Reads and changes files without ever following a link.

Every path is walked one name at a time from a folder descriptor, so swapping a folder for a link redirects nothing.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from rig.core.modes import Notes, quiet_chmod, quiet_status
from rig.core.types import Entry

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_ENTER = 0o100 if hasattr(os, "O_PATH") else 0o500


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def child(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def parents(path: str) -> Iterator[str]:
    """Nearest first. The last is `.`, or the top of a path that starts with `..`."""
    while path.rpartition("/")[2] not in (".", ".."):
        path = path.rpartition("/")[0] or "."
        yield path


class Files:
    """The real files, by their paths from the workspace.

    The owner's own folders and files are opened whatever their mode, as a command could open them. Leaving the
    `with` block puts the modes back.
    """

    def __init__(self, workspace: Path, anchor: Path = Path("/")) -> None:
        self._workspace, self._anchor = workspace, os.open(anchor, _FOLDER & ~os.O_NOFOLLOW)
        # The folder that was walked to last, the rights that it was opened up for, and its descriptor.
        self._last: tuple[tuple[str, ...], int, int] | None = None
        # The kind and mode to put back.
        self._unlocked: dict[tuple[str, ...], int] = {}
        self._notes: Notes | None = None

    def _locate(self, path: str) -> list[str]:
        """The names that lead from the anchor to `path`."""
        return os.path.normpath(f"{self._workspace}/{path}").split("/")[1:]

    def child(self, folder: str, name: str) -> str:
        """Each path has one spelling: from above the workspace, the way down into it leads to `.`."""
        if folder.rpartition("/")[2] == "..":
            return os.path.relpath(f"{self._workspace}/{folder}/{name}", self._workspace)
        return child(folder, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.relock()
        finally:
            os.close(self._anchor)

    def relock(self) -> None:
        try:
            while self._unlocked:
                for names, mode in sorted(self._unlocked.items(), reverse=True):
                    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                        folder = self._walk(names[:-1])
                        if stat.S_IFMT(os.lstat(names[-1], dir_fd=folder).st_mode) == stat.S_IFMT(mode):
                            quiet_chmod(names[-1], stat.S_IMODE(mode), folder)
                    del self._unlocked[names]
        finally:
            notes, self._notes = self._notes, None
            if notes:
                notes.close(settled=not self._unlocked)
            self._leave()

    def _leave(self) -> None:
        last, self._last = self._last, None
        if last:
            os.close(last[2])

    def _walk(self, names: tuple[str, ...], needed: int = _ENTER) -> int:
        if self._last and self._last[0] == names and not (needed & ~self._last[1] and os.geteuid()):
            return self._last[2]
        here = os.dup(self._anchor)
        try:
            for depth, name in enumerate(names, 1):
                if os.geteuid():
                    self._unlock(names[:depth], here, needed if depth == len(names) else _ENTER, stat.S_IFDIR)
                here, above = os.open(name, _FOLDER, dir_fd=here), here
                os.close(above)
        except OSError:
            os.close(here)
            raise
        self._leave()
        self._last = (names, needed, here)
        return here

    def _unlock(self, names: tuple[str, ...], parent: int, needed: int, kind: int) -> None:
        status = os.lstat(names[-1], dir_fd=parent)
        if stat.S_IFMT(status.st_mode) == kind and ~status.st_mode & needed and status.st_uid == os.geteuid():
            self._note(names, status, needed)
            self._unlocked.setdefault(names, status.st_mode)
            quiet_chmod(names[-1], stat.S_IMODE(status.st_mode) | needed, parent)

    def _note(self, names: tuple[str, ...], status: os.stat_result, gained: int) -> None:
        self._notes = self._notes or Notes()
        self._notes.add("/" + "/".join(names), status, gained)

    def at(self, path: str, *, write: bool = False) -> tuple[int, str]:
        """The folder that holds `path`, and its name there. The descriptor lasts until a call about another."""
        *names, name = self._locate(path)
        return self._walk(tuple(names), _ENTER | 0o200 if write else _ENTER), name

    def status(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.at(path)
            return quiet_status(name, folder)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_folder(self, path: str) -> bool:
        return bool((status := self.status(path)) and stat.S_ISDIR(status.st_mode))

    def set_folder_mode(self, path: str, mode: int) -> None:
        folder, name = self.at(path)
        self._unlocked.pop(tuple(self._locate(path)), None)
        os.chmod(name, mode, dir_fd=folder)

    @contextlib.contextmanager
    def open_folder(self, path: str) -> Iterator[int]:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=self._walk(tuple(self._locate(path)), 0o500))
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def children(self, path: str) -> list[str]:
        with self.open_folder(path) as folder:
            return [self.child(path, name) for name in sorted(os.listdir(folder))]

    def walk(self, path: str) -> Iterator[str]:
        """`path` and all below it, each folder before its content."""
        yield path
        for below in self.children(path) if self.is_folder(path) else ():
            yield from self.walk(below)

    def open(self, path: str) -> BinaryIO:
        folder, name = self.at(path)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            return open(os.open(name, flags, dir_fd=folder), "rb")
        except PermissionError:
            names = tuple(self._locate(path))
            self._unlock(names, folder, 0o400, stat.S_IFREG)
            if names not in self._unlocked:
                raise
            try:
                return open(os.open(name, flags, dir_fd=folder), "rb")
            finally:
                quiet_chmod(name, stat.S_IMODE(self._unlocked[names]), folder)
                del self._unlocked[names]

    def read(self, path: str, limit: int = -1) -> bytes:
        """The content of an ordinary file. Anything else has none."""
        if not (status := self.status(path)) or not stat.S_ISREG(status.st_mode):
            return b""
        with self.open(path) as file:
            return file.read(limit)

    def describe(self, path: str) -> Entry | None:
        if not (status := self.status(path)):
            return None
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", stat.S_IMODE(self._unlocked.get(tuple(self._locate(path)), mode)))
        if stat.S_ISLNK(status.st_mode):
            folder, name = self.at(path)
            return Entry("link", content=os.readlink(name, dir_fd=folder))
        if not stat.S_ISREG(status.st_mode):
            return Entry("fifo" if stat.S_ISFIFO(status.st_mode) else "special", mode)
        digest = hashlib.sha1(b"blob %d\0" % status.st_size)
        with self.open(path) as file:
            while block := file.read(1 << 18):
                digest.update(block)
        return Entry("file", mode, digest.hexdigest(), status.st_size, status.st_mtime_ns)
