"""A call's private git directories: a layer in which their refs and indexes hold still, whatever the user does.

So a call's values can be compared with those that it started from. Git replaces these files by renames, which is why
a hard link will do for a copy.
"""

import contextlib
import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rig.core.basics.changes import child, parent
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer

# In the order in which git reads them, so that a ref which is being packed is found in one or the other.
_FOLDERS, _FILES = ("refs", "reftable"), ("packed-refs", "HEAD", "index", "logs/refs/stash")
# The user's own locks are on the real files. An overlay that had once seen one would go on showing it.
_LOCKED = ("index", "HEAD", "packed-refs", "config", "shallow", "ORIG_HEAD", "AUTO_MERGE", "CHERRY_PICK_HEAD")


class Skipping(NamedTuple):
    """The tracked secrets, and copies of the indexes that have git skip them, by path."""

    paths: set[str]
    indexes: dict[str, bytes]


def stamp_of_values(real: Files, folder: str) -> list[tuple[str, int, int, int]]:
    """It changes whenever a value of this git directory does."""
    paths, waiting = [child(folder, name) for name in _FILES], [child(folder, name) for name in _FOLDERS]
    while waiting:
        paths.append(path := waiting.pop())
        # A folder's count of links tells whether it has subfolders, on most file systems.
        if (status := real.status(path)) and stat.S_ISDIR(status.st_mode) and status.st_nlink != 2:
            with (
                contextlib.suppress(FileNotFoundError),
                real.open_folder(path) as opened,
                os.scandir(opened) as entries,
            ):
                waiting += [child(path, each.name) for each in entries if each.is_dir(follow_symlinks=False)]
    return [(path, s.st_ino, s.st_mtime_ns, s.st_size) for path in paths if (s := real.status(path))]


class PrivateGit:
    """It never changes once made. Without `fill`, it has nothing."""

    def __init__(self) -> None:
        self.layer: Layer | None = None
        self.folders: Collection[str] = ()
        self.skipped: Collection[str] = ()

    def fill(
        self,
        repository: Repository,
        scratch: Path,
        real: Files,
        folders: Collection[str],
        hidden: Collection[str],
        skipping: Skipping,
    ) -> None:
        """`hidden` are the paths that have stand-ins."""
        if not folders:
            return
        self.layer, self.folders, self.skipped = Layer(repository, scratch), folders, skipping.paths
        for index in (index for index in skipping.indexes if parent(index) in folders):
            with self.layer.create(index, real) as file:
                file.write(skipping.indexes[index])
        for folder in filter(real.is_folder, folders):
            for top in filter(real.is_folder, (child(folder, name) for name in _FOLDERS)):
                _link_all(self.layer, real, top)
            split = (path for path in real.children(folder) if "/sharedindex." in path)
            for path in (*(child(folder, name) for name in _FILES), *split):
                if path not in hidden and not self.layer.status(path):
                    _hold_still(self.layer, real, path)
            for name in _LOCKED:
                self.layer.mark_removed(child(folder, f"{name}.lock"), real)
        self.layer.relock()

    @property
    def layers(self) -> list[Path]:
        return [self.layer.path] if self.layer else []

    def remove(self) -> None:
        if self.layer:
            self.layer.remove()


def _link_all(layer: Layer, real: Files, top: str) -> None:
    waiting = [top]
    while waiting:
        with contextlib.suppress(FileNotFoundError):
            if real.is_folder(path := waiting.pop()):
                layer.add_folder(path, real)
                waiting += real.children(path)
            elif not path.endswith(".lock"):
                layer.link(path, real)
    layer.make_opaque(top)


def _hold_still(layer: Layer, real: Files, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if not (status := real.status(path)):
            if real.is_folder(os.path.dirname(path)):
                layer.mark_removed(path, real)
        elif path.endswith("stash"):  # Git adds to this one in place.
            layer.copy(path, real, status)
        else:
            layer.link(path, real)
