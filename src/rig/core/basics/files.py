"""Reads and changes files without ever following a link.

Every path is walked one name at a time from a folder descriptor, so swapping a folder for a link redirects nothing.
"""

import contextlib
import fcntl
import hashlib
import os
import signal
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

from msgspec import Struct

from rig.core.basics.changes import Entry, child
from rig.core.basics.modes import Notes, quiet_chmod, quiet_status

# CLOCK_REALTIME_COARSE, by which the kernel stamps files.
FILES_CLOCK = 5
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
# The owner's rights that it takes to pass through a folder, to list one, and to change one.
_ENTER = 0o100 if hasattr(os, "O_PATH") else 0o500
_LIST, _WRITE = 0o500, _ENTER | 0o200
# A process has few descriptors, so only some folders on a deeper way stay open. They keep the way back up short.
_MAX_OPEN, _KEPT_DEPTHS = 16, range(32, 2048, 32)
_BLOCK, _MAX_REMEMBERED = 1 << 18, 16 << 20


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def blob_id_of_start(blocks: Iterable[bytes], size: int) -> str:
    """That of the first `size` bytes."""
    digest = hashlib.sha1(b"blob %d\0" % size)
    for block in blocks:
        digest.update(block[:size])
        if (size := size - len(block)) <= 0:
            break
    return digest.hexdigest()


class Stamp(Struct, frozen=True, gc=False):
    """How a path stood when it was described."""

    inode: int
    mode: int
    size: int
    mtime: int
    ctime: int
    links: int


class _OpenFolder(Struct):
    names: tuple[str, ...]
    rights: int
    descriptor: int
    # Its path with a final slash, if it was reached by one. That spares the next file in it the walk.
    prefix: str | None = None


class Files:
    """The files of a work tree.

    The owner's own folders and files are opened whatever their mode, as a command could open them. Leaving the
    `with` block puts the modes back.
    """

    def __init__(self, top: Path, anchor: Path = Path("/")) -> None:
        self.top, self._anchor = top, os.open(anchor, _FOLDER & ~os.O_NOFOLLOW)
        self.stamps: dict[str, Stamp] = {}
        # Small content that `describe` has read, by blob id, so that keeping it need not read it again.
        self.contents, self._room = dict[str, bytes](), _MAX_REMEMBERED
        self._is_root = os.geteuid() == 0
        # Open folders on the way to the one that was used last, which is at the end.
        self._way: list[_OpenFolder] = []
        # The kind and mode to put back.
        self._unlocked: dict[tuple[str, ...], int] = {}
        self._notes: Notes | None = None

    def _locate(self, path: str) -> tuple[str, ...]:
        """The names that lead from the anchor to `path`."""
        return tuple(os.path.normpath(f"{self.top}/{path}").split("/")[1:])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.relock()
        finally:
            os.close(self._anchor)

    def relock(self) -> None:
        """Put back the modes of all that was opened up."""
        try:
            while self._unlocked:
                for names, mode in sorted(self._unlocked.items(), reverse=True):
                    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                        folder = self._walk(names[:-1], _ENTER).descriptor
                        if stat.S_IFMT(os.lstat(names[-1], dir_fd=folder).st_mode) == stat.S_IFMT(mode):
                            quiet_chmod(names[-1], stat.S_IMODE(mode), folder)
                    del self._unlocked[names]
        finally:
            notes, self._notes = self._notes, None
            if notes:
                notes.close(settled=not self._unlocked)
            self._keep_only(0)

    def _keep_only(self, count: int) -> None:
        while len(self._way) > count:
            os.close(self._way.pop().descriptor)

    def _has_rights(self, folder: _OpenFolder, rights: int) -> bool:
        return self._is_root or not rights & ~folder.rights

    def _walk(self, names: tuple[str, ...], rights: int) -> _OpenFolder:
        way = self._way
        while way and way[-1].names != names[: len(way[-1].names)]:
            self._keep_only(len(way) - 1)
        if way and way[-1].names == names and not self._has_rights(way[-1], rights):
            self._keep_only(len(way) - 1)
        if not way:
            way.append(_OpenFolder((), _LIST | _WRITE, os.dup(self._anchor)))
        for depth in range(len(way[-1].names) + 1, len(names) + 1):
            above, wanted = way[-1].descriptor, rights if depth == len(names) else _ENTER
            if not self._is_root:
                self._unlock(names[:depth], above, wanted, stat.S_IFDIR)
            way.append(_OpenFolder(names[:depth], wanted, os.open(names[depth - 1], _FOLDER, dir_fd=above)))
            if len(way) > _MAX_OPEN and len(way[-2].names) not in _KEPT_DEPTHS:
                os.close(way.pop(-2).descriptor)
        return way[-1]

    def _unlock(self, names: tuple[str, ...], parent: int, rights: int, kind: int) -> None:
        status = os.lstat(names[-1], dir_fd=parent)
        if stat.S_IFMT(status.st_mode) == kind and ~status.st_mode & rights and status.st_uid == os.geteuid():
            self._notes = self._notes or Notes()
            self._notes.add("/" + "/".join(names), status, rights)
            self._unlocked.setdefault(names, status.st_mode)
            quiet_chmod(names[-1], stat.S_IMODE(status.st_mode) | rights, parent)

    def at(self, path: str, *, write: bool = False) -> tuple[int, str]:
        """The folder that holds `path`, and its name there. The descriptor lasts until a call about another."""
        rights, cut = _WRITE if write else _ENTER, path.rfind("/") + 1
        last = self._way[-1] if self._way else None
        is_plain = path[cut:] not in (".", "..", "") and not path.startswith("../")
        if is_plain and last and last.prefix == path[:cut] and self._has_rights(last, rights):
            return last.descriptor, path[cut:]
        names = self._locate(path)
        folder = self._walk(names[:-1], rights)
        folder.prefix = path[:cut] if is_plain else None
        return folder.descriptor, names[-1]

    def status(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.at(path)
            return quiet_status(name, folder)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_folder(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def is_file(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISREG(status.st_mode)

    def set_folder_mode(self, path: str, mode: int) -> None:
        folder, name = self.at(path)
        self._unlocked.pop(self._locate(path), None)
        os.chmod(name, mode, dir_fd=folder)

    @contextlib.contextmanager
    def open_folder(self, path: str) -> Iterator[int]:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=self._walk(self._locate(path), _LIST).descriptor)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def children(self, path: str) -> list[str]:
        with self.open_folder(path) as folder:
            return [child(path, name) for name in sorted(os.listdir(folder))]

    def walk(self, path: str) -> Iterator[str]:
        """`path` and all below it, each folder before its content."""
        waiting = [path]
        while waiting:
            path = waiting.pop()
            yield path
            if self.is_folder(path):
                waiting += reversed(self.children(path))

    def _open_to_read(self, path: str) -> int:
        folder, name = self.at(path)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            return os.open(name, flags, dir_fd=folder)
        except PermissionError:
            names = self._locate(path)
            self._unlock(names, folder, 0o400, stat.S_IFREG)
            if names not in self._unlocked:
                raise
            try:
                return os.open(name, flags, dir_fd=folder)
            finally:
                quiet_chmod(name, stat.S_IMODE(self._unlocked[names]), folder)
                del self._unlocked[names]

    def open(self, path: str) -> BinaryIO:
        return open(self._open_to_read(path), "rb")

    def blocks(self, path: str) -> Iterator[bytes]:
        """A file's content, a piece at a time."""
        descriptor = self._open_to_read(path)
        try:
            while block := os.read(descriptor, _BLOCK):
                yield block
        finally:
            os.close(descriptor)

    def read_small(self, path: str, size: int) -> bytes:
        """For a file that has just been described. If it has grown since, a byte too many is returned."""
        descriptor = self._open_to_read(path)
        try:
            return os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)

    def read(self, path: str, limit: int = -1) -> bytes:
        """The content of an ordinary file. Anything else has none."""
        if not self.is_file(path):
            return b""
        with self.open(path) as file:
            return file.read(limit)

    def sha256(self, path: str) -> str:
        digest = hashlib.sha256()
        for block in self.blocks(path):
            digest.update(block)
        return digest.hexdigest()

    def _remember(self, path: str, size: int) -> str:
        blob = blob_id(content := self.read_small(path, size))
        if self._room > 0:
            self.contents[blob], self._room = content, self._room - size
        return blob

    def describe(self, path: str) -> Entry | None:
        status = self.status(path)
        if not status:
            self.stamps.pop(path, None)
            return None
        self.stamps[path] = Stamp(
            status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink
        )
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISREG(status.st_mode):
            size = status.st_size
            content = self._remember(path, size) if size < _BLOCK else blob_id_of_start(self.blocks(path), size)
            return Entry("file", mode, content, size, status.st_mtime_ns)
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", stat.S_IMODE(self._unlocked.get(self._locate(path), mode)))
        if stat.S_ISLNK(status.st_mode):
            folder, name = self.at(path)
            return Entry("link", content=os.readlink(name, dir_fd=folder))
        return Entry("fifo" if stat.S_ISFIFO(status.st_mode) else "special", mode)

    def is_as_described(self, path: str) -> bool:
        """A quick look at whether a path has changed since `describe` saw it."""
        status, stamp = self.status(path), self.stamps.get(path)
        if not status or not stamp:
            return not status and not stamp
        if stat.S_ISDIR(status.st_mode):
            return status.st_ino == stamp.inode
        now = (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns)
        return now == (stamp.inode, stamp.mode, stamp.size, stamp.mtime)

    def is_open_for_writing(self, path: str) -> bool:
        """Whether another program would lose its next write if the file were replaced. Linux tells only the owner."""
        try:
            descriptor = self._open_to_read(path)
        except OSError:
            return False
        try:
            # If someone opens the file during the lease, the signal that says so must be a harmless one.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except (OSError, AttributeError) as error:
            return isinstance(error, BlockingIOError)
        finally:
            os.close(descriptor)
        return False
