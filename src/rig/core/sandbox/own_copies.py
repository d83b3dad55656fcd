"""An overlay cannot change what belongs to another user or group, since the sandbox has only the user's own ids.

So in a project with such folders, a layer directly on top of the real files has the user's own copies. It follows the
real files, and so a command sees no difference.
"""

import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from rig.core.basics.changes import child, parents
from rig.core.basics.files import FILES_CLOCK, Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer

MAX_FILES, MAX_BYTES = 20_000, 256 << 20


class OwnCopies:
    """Files below a folder with a name in `replaced_whole` are not worth copying."""

    def __init__(self, repository: Repository, scratch: Path, replaced_whole: frozenset[str]) -> None:
        self.layer, self._replaced_whole = Layer(repository, scratch), replaced_whole
        self._stamps: dict[str, tuple[int, ...]] = {}

    def refresh(self, real: Files, folders: Collection[str], hidden: Collection[str]) -> None:
        """Call it after the secrets were found, so that it has no copy of one that has gone. Those are `hidden`."""
        paths = (path for path in self._wanted(real, folders) if path not in hidden and path not in self.layer.roots)
        # Before Linux 6.13 a second write within one tick leaves a file's times as they are.
        tick = time.clock_gettime_ns(FILES_CLOCK)
        now = {path: status for path in paths if (status := real.status(path))}
        stamps = {p: (s.st_mode, 0 if stat.S_ISDIR(s.st_mode) else s.st_ctime_ns, s.st_ino) for p, s in now.items()}
        if stale := {path for path, stamp in self._stamps.items() if stamp != stamps.get(path)}:
            for path in sorted((p for p in self._stamps if not stale.isdisjoint((p, *parents(p)))), reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    folder, name = self.layer.at(path, write=True)
                    (os.rmdir if stat.S_ISDIR(self._stamps[path][0]) else os.unlink)(name, dir_fd=folder)
                del self._stamps[path]
        for path in sorted(now.keys() - self._stamps.keys()):
            self._stamps[path] = (now[path].st_mode,)  # If the copy is cut short, the next round removes it.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.layer.copy(path, real, now[path])
            if stamps[path][1] < tick:  # Otherwise the next round copies it again.
                self._stamps[path] = stamps[path]
        for path in filter(self.layer.is_folder, (p for p, status in now.items() if stat.S_ISDIR(status.st_mode))):
            folder, name = self.layer.at(path)
            os.utime(name, ns=(now[path].st_atime_ns, now[path].st_mtime_ns), dir_fd=folder)
        self.layer.relock()

    def _wanted(self, real: Files, folders: Collection[str]) -> Iterator[str]:
        count = size = 0
        yield from {above for folder in folders if real.is_folder(folder) for above in parents(folder)}
        waiting = sorted(folders, key=lambda folder: -folder.count("/"))
        while waiting:
            yield (folder := waiting.pop())
            names = folder.split("/")
            is_gits = ".git" in names
            has_files = self._replaced_whole.isdisjoint(names) and not (is_gits and "objects" in names)
            if not is_gits and not has_files:
                continue
            with contextlib.suppress(OSError), real.open_folder(folder) as opened, os.scandir(opened) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):  # `folders` has none from within a git directory.
                        waiting += [child(folder, entry.name)] if is_gits else []
                    elif has_files and (entry.is_symlink() or entry.is_file()):
                        length = entry.stat(follow_symlinks=False).st_size
                        if count < MAX_FILES and size + length <= MAX_BYTES:
                            count, size = count + 1, size + length
                            yield child(folder, entry.name)
