"""A layer: what one overlay holds on top of the real files."""

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO

from rig.core.basics.changes import parent, parents
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.state import remove_tree

_OPAQUE = "user.overlay.opaque"


def write_like(folder: int, name: str, content: BinaryIO, like: os.stat_result | None) -> None:
    """A new file, with the mode and the times of another."""
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        if like:
            os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
            os.utime(file.fileno(), ns=(like.st_atime_ns, like.st_mtime_ns))


class Layer(Files):
    """A folder with one numbered subfolder for each of the repository's trees. One with a `name` may exist already."""

    def __init__(self, repository: Repository, scratch: Path, name: str = "") -> None:
        self.path = scratch / (name or os.path.basename(tempfile.mkdtemp(prefix="layer", dir=scratch)))
        if not self.path.exists():
            self.path.mkdir()
        self.made = self.path.stat().st_mtime_ns
        self._trees = [f"{tree}/" for tree in repository.trees]
        self.roots = [repository.relative(tree) for tree in repository.trees]
        for number, tree in enumerate(repository.trees):
            if not (self.path / str(number)).exists():
                (self.path / str(number)).mkdir()
                (self.path / str(number)).chmod(tree.stat().st_mode)
        super().__init__(repository.top, self.path)

    def _locate(self, path: str) -> tuple[str, ...]:
        full = os.path.normpath(f"{self.top}/{path}") + "/"
        for number, tree in enumerate(self._trees):
            if full.startswith(tree):
                return (str(number), *full[len(tree) :].split("/")[:-1])
        raise FileNotFoundError(path)

    def place_of(self, path: str) -> str:
        return "/".join((str(self.path), *self._locate(path)))

    def remove(self) -> None:
        try:
            self._unlocked.clear()
            self.__exit__()
        finally:
            remove_tree(self.path)

    def _note(self, names: tuple[str, ...], status: os.stat_result, gained: int) -> None:
        """A dead process's layers are removed, so their modes need no notes."""

    def add_folder(self, path: str, like: Files) -> None:
        """A layer's folders hide the modes of the real ones, so each is made with the same."""
        missing = []
        while not self.status(path):
            missing.append(path)
            path = parent(path)
        for path in reversed(missing):
            folder, name = self.at(path, write=True)
            os.mkdir(name, dir_fd=folder)
            if like.is_folder(path) and (entry := like.describe(path)):
                self.set_mode_at_relock(path, entry.mode)

    def set_mode_at_relock(self, folder: str, mode: int) -> None:
        """No sooner, because it may lock the folder."""
        self._unlocked[self._locate(folder)] = stat.S_IFDIR | mode

    def place_for(self, path: str, like: Files) -> tuple[int, str]:
        """As `at`, for something new. The folders above it are made."""
        self.add_folder(parent(path), like)
        return self.at(path, write=True)

    def create(self, path: str, like: Files) -> BinaryIO:
        """A new file, with the mode that it has in `like`, if it is there."""
        folder, name = self.place_for(path, like)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        if status := like.status(path):
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        return open(descriptor, "wb")

    def copy(self, path: str, source: Files, status: os.stat_result) -> None:
        """Copy what is at a path. A copied pipe or socket leads nowhere, and a folder comes without its content."""
        if stat.S_ISDIR(status.st_mode):
            self.add_folder(path, source)
            return
        folder, name = self.place_for(path, source)
        if stat.S_ISREG(status.st_mode):
            with source.open(path) as original:
                write_like(folder, name, original, status)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=source.at(path)[0]), name, dir_fd=folder)
        else:
            os.mknod(name, status.st_mode, dir_fd=folder)
            if not stat.S_ISCHR(status.st_mode):
                os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=folder)

    def link(self, path: str, source: Files) -> None:
        """For a file that is only ever replaced, and for a layer that lies below what commands write to."""
        (target, name), folder = self.place_for(path, source), source.at(path)[0]
        try:
            os.link(name, name, src_dir_fd=folder, dst_dir_fd=target, follow_symlinks=False)
        except OSError:  # It is on another disk, or is someone else's.
            if status := source.status(path):
                self.copy(path, source, status)

    def mark_removed(self, path: str, like: Files) -> None:
        """An overlay marks a removal with a device that has the number 0."""
        folder, name = self.place_for(path, like)
        os.mknod(name, stat.S_IFCHR, dir_fd=folder)

    def is_opaque(self, path: str) -> bool:
        """Whether the folder replaces the real one, in place of adding to it."""
        with self.open_folder(path) as folder, contextlib.suppress(AttributeError):
            return _OPAQUE in os.listxattr(folder) and os.getxattr(folder, _OPAQUE) == b"y"
        return False

    def covers(self, path: str) -> bool:
        """Whether nothing below this layer shows at a path."""
        above = (folder for folder in parents(path) if self.status(folder))
        return bool(self.status(path)) or any(not self.is_folder(each) or self.is_opaque(each) for each in above)

    def make_opaque(self, path: str) -> None:
        with self.open_folder(path) as folder:
            os.setxattr(folder, _OPAQUE, b"y")
