"""Copies files of a world in which programs still run, so that an oracle can look at them at rest.

The world is only read. Any entry may change at any moment, so each is opened from its folder, never through a link.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rig.core.basics.errors import RigError
from rig.eval.range import layout
from rig.eval.range.world import MAX_DEPTH, World

_MAX_BYTES = 256 << 20
_CHANGED_MEANWHILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)

Stamps = dict[str, tuple[int, ...]]


class _Entry(NamedTuple):
    path: str  # from the world's root
    folder: int
    name: str
    status: os.stat_result


def stamps(world: World, paths: Sequence[str]) -> Stamps:
    """They differ once anything at or below `paths` has changed."""
    return {
        path: (status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns)
        for path, _, _, status in _entries(world, paths)
    }


@contextlib.contextmanager
def copy(world: World, paths: Sequence[str]) -> Iterator[World]:
    """A new world with the files, folders and links at or below `paths`."""
    with World(world.sandbox) as still:
        for top in _tops(paths):  # what a new world starts with would be in the way
            if (target := still.root / top).is_dir():
                shutil.rmtree(target)
            elif target.is_file():
                target.unlink()
        room = _MAX_BYTES
        for entry in _entries(world, paths):
            if (room := room - entry.status.st_size) < 0:
                raise RigError(f"the watched files hold over {_MAX_BYTES >> 20} MB")
            with _unless_changed():
                _copy(entry, still)
        yield still


def _copy(entry: _Entry, still: World) -> None:
    """Each path comes once, and after its folder, so nothing is written through a link that was made here."""
    target, mode = still.root / entry.path, entry.status.st_mode
    still.make_folder(target if stat.S_ISDIR(mode) else target.parent)
    if stat.S_ISLNK(mode):
        target.symlink_to(os.readlink(entry.name, dir_fd=entry.folder))
    elif stat.S_ISREG(mode):
        with _opened(entry.folder, entry.name, os.O_NONBLOCK) as descriptor:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                _write(target, os.read(descriptor, entry.status.st_size), entry.status)
                still.sandbox.hand_over(target)


def _write(target: Path, content: bytes, status: os.stat_result) -> None:
    with target.open("xb") as file:
        file.write(content)
    target.chmod(status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _tops(paths: Sequence[str]) -> list[PurePosixPath]:
    located = {PurePosixPath(layout.locate(path).lstrip("/")) for path in paths}
    return sorted(path for path in located if located.isdisjoint(path.parents))


def _entries(world: World, paths: Sequence[str]) -> Iterator[_Entry]:
    for top in _tops(paths):
        with _unless_changed(), contextlib.ExitStack() as opened:
            folder = opened.enter_context(_opened(None, str(world.root), os.O_DIRECTORY))
            for name in top.parts[:-1]:
                folder = opened.enter_context(_opened(folder, name, os.O_DIRECTORY))
            yield from _walk(folder, top.name, str(top), 0)


def _walk(parent: int, name: str, path: str, depth: int) -> Iterator[_Entry]:
    if depth > MAX_DEPTH:
        raise RigError(f"folders are nested more than {MAX_DEPTH} deep")
    with _unless_changed():
        status = os.lstat(name, dir_fd=parent)
        yield _Entry(path, parent, name, status)
        if stat.S_ISDIR(status.st_mode):
            with _opened(parent, name, os.O_DIRECTORY) as folder:
                for child in set(os.listdir(folder)):  # a folder that changes may list a name twice
                    yield from _walk(folder, child, f"{path}/{child}", depth + 1)


@contextlib.contextmanager
def _opened(folder: int | None, name: str, flags: int) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_changed() -> Iterator[None]:
    """Passes over an entry that is not there, or is now of another kind."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CHANGED_MEANWHILE:
            raise
