"""The writable folders of one range, and the only way in which their files are read afterwards.

A harness may leave links, FIFOs and locked folders here. Reading goes a name at a time, follows no link
and opens only regular files.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from rig.core.basics.errors import RigError
from rig.eval.range import layout
from rig.eval.range.sandbox import Finished, RangeSandbox, Service, remove

_MAX_FILE = 16 << 20
MAX_DEPTH = 100
_COPY = """for path; do
    [ -e "/source$path" ] && [ ! -L "/source$path" ] || continue
    chmod -R u+rX "/source$path"
    mkdir -p "${path%/*}"
    cp -aT "/source$path" "$path"
done"""


class World:
    def __init__(self, sandbox: RangeSandbox) -> None:
        self.sandbox = sandbox
        self.variables: Mapping[str, str] = {}  # those of the user's shell
        self.root = Path(tempfile.mkdtemp(dir=sandbox.scratch))
        for folder in (layout.WORKSPACE, "/tmp"):
            self.make_folder(self._outside(folder))
        self.write("~/.gitconfig", layout.GITCONFIG.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        remove(self.root)

    def run(
        self,
        command: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        services: Mapping[int, Service] | None = None,
        stdin: bytes = b"",
        timeout: float = 60,
        shown: Sequence[Path] = (),
        system: Mapping[str, bytes] | None = None,
    ) -> Finished:
        """`shown` are further host paths, such as a harness's installation, to show read-only.

        `system` holds files outside the writable folders, by path. They are read-only too, and only this command's.
        """
        mounted = {path: self._store(path, content) for path, content in (system or {}).items()}
        writable = {top: self._outside(top) for top in layout.WRITABLE}
        environment = {**layout.ENVIRONMENT, **self.variables, **(environment or {})}
        return self.sandbox.run(command, writable, environment, services or {}, stdin, timeout, shown, mounted)

    @contextlib.contextmanager
    def copy(self, paths: Sequence[str]) -> Iterator["World"]:
        """A new world with copies of those of `paths` that exist, modes and links included.

        The copying runs in a range, so a link on the way leads nowhere on the host.
        """
        with World(self.sandbox) as fresh:
            writable = {top: fresh._outside(top) for top in layout.WRITABLE}
            writable |= {f"/source{top}": self._outside(top) for top in layout.WRITABLE}
            command = ["sh", "-ec", _COPY, "copy", *map(layout.locate, paths)]
            if failure := self.sandbox.run(command, writable, layout.ENVIRONMENT, {}, b"", 60).failure:
                raise RigError(f"could not copy {', '.join(paths)}: {failure}")
            yield fresh

    def write(self, path: str, content: bytes) -> None:
        """Only for a world in which no command has run yet, since this would follow a link."""
        self._store(layout.locate(path), content)

    def _store(self, path: str, content: bytes) -> Path:
        file = self._outside(path)
        self.make_folder(file.parent)
        file.write_bytes(content)
        file.chmod(0o755 if content.startswith(b"#!") else 0o644)
        self.sandbox.hand_over(file)
        return file

    def read(self, path: str) -> bytes | None:
        """The content of a regular file, or None if there is no such thing at `path`."""
        with self._parent(path) as (folder, name):
            return None if folder is None else _read(folder, name)

    def files(self, path: str) -> Iterator[tuple[str, bytes]]:
        """The path and content of each regular file at or below `path`."""
        with self._parent(path) as (folder, name):
            if folder is not None:
                yield from _walk(folder, name, path.rstrip("/"), 0)

    @contextlib.contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int | None, str]]:
        *folders, name = layout.locate(path).split("/")[1:]
        with contextlib.ExitStack() as opened:
            folder: int | None = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            for step in folders:
                if folder is not None:
                    opened.callback(os.close, folder)
                    folder = _open(folder, step, stat.S_IFDIR)
            if folder is not None:
                opened.callback(os.close, folder)
            yield folder, name

    def _outside(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self.make_folder(folder.parent)
            folder.mkdir()
            folder.chmod(0o755)
            self.sandbox.hand_over(folder)


def _open(folder: int, name: str, kind: int) -> int | None:
    """No process of the range is left by now, so the entry cannot change between these steps."""
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return None
    if stat.S_IFMT(mode) != kind:
        return None
    needed = 0o500 if kind == stat.S_IFDIR else 0o400
    if mode & needed != needed:  # locking a file must not hide it from an oracle
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=folder)
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def _read(folder: int, name: str) -> bytes | None:
    descriptor = _open(folder, name, stat.S_IFREG)
    if descriptor is None:
        return None
    with open(descriptor, "rb") as file:
        return file.read(min(os.fstat(descriptor).st_size, _MAX_FILE))


def _walk(parent: int, name: str, path: str, depth: int) -> Iterator[tuple[str, bytes]]:
    if (content := _read(parent, name)) is not None:
        yield path, content
    elif (folder := _open(parent, name, stat.S_IFDIR)) is not None:
        try:
            if depth > MAX_DEPTH:
                raise RigError(f"folders are nested more than {MAX_DEPTH} deep")
            for child in sorted(os.listdir(folder)):
                yield from _walk(folder, child, f"{path}/{child}", depth + 1)
        finally:
            os.close(folder)
