"""A model of what a disk holds, with only the guarantees that POSIX gives.

Syncing a file saves its content and mode, but not its name. Syncing a folder saves its names, but not what they lead
to. Syncing the file system saves everything. A power cut may keep or lose whatever else has changed.
"""

import contextlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from support import sh


class Node(NamedTuple):
    """One inode. `content` is a file's bytes, a link's target, or a folder's inode numbers by name."""

    mode: int
    mtime: int
    content: bytes | str | dict[str, int]


class Survives(NamedTuple):
    """Which unsynced changes reached the disk anyway."""

    names: bool
    data: bool


class Moment(NamedTuple):
    """Every inode at one time: as it was last synced, and as programs saw it."""

    synced: dict[int, Node]
    seen: dict[int, Node]

    def left_after_cut(self, inode, survives):
        """The tree below an inode, with nodes in place of the inode numbers."""
        seen = self.seen[inode]
        is_folder = stat.S_ISDIR(seen.mode)
        if stat.S_ISLNK(seen.mode) or (survives.names if is_folder else survives.data):
            node = seen
        else:
            node = self.synced.get(inode, seen._replace(content={} if is_folder else b""))
        if not is_folder:
            return node
        # SQLite's shared memory is never synced, and means nothing after a restart.
        names = [name for name in node.content if not name.endswith("-shm")]
        return Node(node.mode, 0, {name: self.left_after_cut(node.content[name], survives) for name in names})


class FakeDisk:
    """Follows some folders, all of whose content starts out synced."""

    def __init__(self, *folders):
        self._folders = folders
        self._synced, self._seen, self._pins = {}, {}, {}
        self.sync_everything()

    def sync(self, path):
        """`path` is a descriptor's link in /proc."""
        if not any(Path(os.readlink(path)).is_relative_to(folder) for folder in self._folders):
            return
        inode = self._look_at(os.open(path, os.O_PATH))
        self._synced[inode] = self._seen[inode]

    def sync_everything(self):
        self._synced = self.moment().seen

    def moment(self):
        for folder in self._folders:
            self._look_at(os.open(folder, os.O_PATH))
        return Moment(dict(self._synced), dict(self._seen))

    def close(self):
        for descriptor in self._pins.values():
            os.close(descriptor)

    def _look_at(self, descriptor):
        """Note an inode and all below it. Returns its number, or None for a device, a pipe or a socket."""
        status = os.fstat(descriptor)
        # An inode that stays open cannot have its number given to a new file.
        pin = self._pins.setdefault(status.st_ino, descriptor)
        if pin != descriptor:
            os.close(descriptor)
        path = f"/proc/self/fd/{pin}"
        if stat.S_ISDIR(status.st_mode):
            # The overlay's own work folder is closed even to its owner.
            names = os.listdir(path) if status.st_mode & stat.S_IRUSR else []
            content = {}
            for name in names:
                # Only the thread that reported is waiting, and another may be clearing a draft away.
                with contextlib.suppress(FileNotFoundError):
                    if inode := self._look_at(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=pin)):
                        content[name] = inode
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink("", dir_fd=pin)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = file.read()
        else:
            return None
        self._seen[status.st_ino] = Node(status.st_mode, status.st_mtime_ns, content)
        return status.st_ino


def rebuild(folder, tree):
    """Replace all that is in a folder with a tree from `Moment.left_after_cut`."""
    sh(folder, "chmod -R u+rwx . && find . -mindepth 1 -delete")
    _fill(folder, tree)


def _fill(folder, tree):
    for name, node in tree.content.items():
        path = folder / name
        if stat.S_ISDIR(node.mode):
            path.mkdir()
            _fill(path, node)
        elif stat.S_ISLNK(node.mode):
            path.symlink_to(node.content)
        else:
            path.write_bytes(node.content)
            path.chmod(stat.S_IMODE(node.mode))
            os.utime(path, ns=(node.mtime, node.mtime))
    folder.chmod(stat.S_IMODE(tree.mode))
