"""A layer: what one overlay holds on top of the real files."""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

from rig.core.files import Files, parents
from rig.core.repository import Repository
from rig.core.state import DiskFull, is_disk_full, remove_tree, state_root

OPAQUE = "user.overlay.opaque"


class Layer(Files):
    """A folder with one numbered subfolder for each of the repository's trees. Leaving it removes it."""

    def __init__(self, repository: Repository, scratch: Path) -> None:
        import tempfile  # Late, because the first request needs no layer.

        self.path = scratch / os.path.basename(tempfile.mkdtemp(prefix="layer", dir=scratch))
        self.repository, self.made = repository, self.path.stat().st_mtime_ns
        self._trees = [f"{tree}/" for tree in repository.trees]
        self.roots = [repository.relative(tree) for tree in repository.trees]
        for number, tree in enumerate(repository.trees):
            (self.path / str(number)).mkdir()
            (self.path / str(number)).chmod(tree.stat().st_mode)
        super().__init__(repository.workspace, self.path)

    def _locate(self, path: str) -> list[str]:
        full = os.path.normpath(f"{self.repository.workspace}/{path}") + "/"
        for number, tree in enumerate(self._trees):
            if full.startswith(tree):
                return [str(number), *full[len(tree) :].split("/")[:-1]]
        raise FileNotFoundError(path)

    def __exit__(self, *raised: object) -> None:
        try:
            self._unlocked.clear()
            super().__exit__()
        finally:
            remove_tree(self.path)
        if any(map(is_disk_full, raised)):
            raise DiskFull(state_root())

    def _note(self, names: tuple[str, ...], status: os.stat_result, gained: int) -> None:
        """A dead process's layers are removed, so their modes need no notes."""

    def add_folder(self, path: str, real: Files) -> None:
        """A layer's folders hide the modes of the real ones, so each is made with the same."""
        absolute = self.repository.absolute(path)
        for step in reversed((absolute, *absolute.parents)):
            name = self.repository.relative(step)
            if f"{step}/".startswith(tuple(self._trees)) and not self.status(name):
                folder, last = self.at(name, write=True)
                os.mkdir(last, dir_fd=folder)
                if (entry := real.describe(name)) and entry.kind == "folder":
                    # It takes effect at `relock`, because it may lock the folder.
                    self._unlocked[tuple(self._locate(name))] = stat.S_IFDIR | entry.mode

    def create(self, path: str, real: Files) -> BinaryIO:
        """A new file, with the mode of the real one if there is one."""
        self.add_folder(next(parents(path)), real)
        folder, name = self.at(path, write=True)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        if status := real.status(path):
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        return open(descriptor, "wb")

    def is_opaque(self, path: str) -> bool:
        """Whether the folder replaces the real one, in place of adding to it."""
        with self.open_folder(path) as folder, contextlib.suppress(AttributeError):
            return OPAQUE in os.listxattr(folder) and os.getxattr(folder, OPAQUE) == b"y"
        return False

    def after(self, path: str, real: Files) -> Files | None:
        """Which of the two has `path` as a command sees it, if either does."""
        if status := self.status(path):
            return None if stat.S_ISCHR(status.st_mode) else self
        if not real.status(path):
            return None
        for above in map(self.repository.relative, self.repository.absolute(path).parents):
            if self.status(above) and (not self.is_folder(above) or self.is_opaque(above)):
                return None
        return real
