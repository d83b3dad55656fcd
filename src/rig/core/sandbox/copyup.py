"""Makes up for what an overlay cannot do: rename a real folder, or write to a file of another owner or group.

Both work on copies. So the command runs again, on a draft that holds copies of the folders concerned.
"""

import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator

from rig.core.files import Files, parents
from rig.core.repository import Repository
from rig.core.sandbox.layer import OPAQUE, Layer

# As glibc, musl, Go, node and git word them.
_CANNOT_LINK = re.compile(r"[Cc]ross-device link|hardlink different from")
_CANNOT_OWN = re.compile(r"alue too large for (defined )?data type|EOVERFLOW|ermission denied|EACCES|not permitted")
SIGNS = re.compile(f"{_CANNOT_LINK.pattern}|{_CANNOT_OWN.pattern}".encode())
MAX_FILES, MAX_BYTES = 50_000, 1 << 30


def expected(command: str, repository: Repository, real: Files) -> list[str]:
    """The folders to copy before the first run, for a command that is likely to need it."""
    likely = re.search(r"\bgit\b.*\b(mv|clone)\b|\brename", command)
    return _within_limits(_named(command, repository, real), real) if likely else []


def remedies(command: str, complaints: str, repository: Repository, tried: list[str]) -> Iterator[list[str]]:
    """Folders to copy, in the order to try them: those that were named, then everything."""
    with Files(repository.workspace) as real:
        named = _named(f"{command} {complaints}", repository, real)
    for folders in (named, [repository.relative(tree) for tree in repository.trees]):
        with Files(repository.workspace) as real:
            helps = folders != tried and bool(_within_limits(folders, real))
            helps = helps and bool(_CANNOT_LINK.search(complaints) or _has_strangers(folders, real))
        if helps:
            yield folders


def _named(text: str, repository: Repository, real: Files) -> list[str]:
    quoted = [found[1] for found in re.findall(r"""(['"])(.*?)\1""", text)]
    words = list(dict.fromkeys([*re.findall(r"""[^\s'"`;&|()<>,:=]+""", text), *quoted]))[:200]
    starts = [".", *re.findall(r"(?:\bcd|-C) +([^\s;&|]+)", text)[:5]]
    paths = {repository.workspace / start / word for start in starts for word in words if len(word) < 255}
    inside = (p for p in map(os.path.normpath, paths) if p.startswith(f"{repository.top}/"))
    folders = {name for name in map(repository.relative, inside) if name != "." and real.is_folder(name)}
    if re.search(r"\bgit\b.*\bclone\b", text) and real.is_folder(
        objects := repository.relative(repository.common / "objects")
    ):
        folders.add(objects)
    return sorted(name for name in folders if folders.isdisjoint(parents(name)))


def _statuses(folders: list[str], real: Files) -> Iterator[os.stat_result]:
    return filter(None, (real.status(path) for folder in folders for path in real.walk(folder)))


def _within_limits(folders: list[str], real: Files) -> list[str]:
    """All of the folders or none. Whatever a copy left out would look as if the command had removed it."""
    try:
        found = list(itertools.islice(_statuses(folders, real), MAX_FILES + 1))
    except PermissionError:
        return []
    small = len(found) <= MAX_FILES and sum(status.st_size for status in found) <= MAX_BYTES
    return folders if small and all(map(_can_copy, found)) else []


def _can_copy(status: os.stat_result) -> bool:
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        return False
    in_group = status.st_gid in (os.getgid(), *os.getgroups())
    return os.getuid() in (0, status.st_uid) or bool(status.st_mode & (stat.S_IRGRP if in_group else stat.S_IROTH))


def _has_strangers(folders: list[str], real: Files) -> bool:
    return any((s.st_uid, s.st_gid) != (os.getuid(), os.getgid()) for s in _statuses(folders, real))


def copy_up(folders: list[str], draft: Layer, masks: Layer | None, real: Files) -> None:
    """Copy the folders as a command sees them, so with stand-ins for secrets."""
    for top in folders:
        for path in real.walk(top):
            status = real.status(path)
            if not status or stat.S_ISDIR(status.st_mode):
                draft.add_folder(path, real)
                if path not in draft.roots:
                    with draft.open_folder(path) as folder:
                        os.setxattr(folder, OPAQUE, b"y")
            elif stat.S_ISREG(status.st_mode):
                source = masks if masks and masks.status(path) else real
                with source.open(path) as original, draft.create(path, real) as copy:
                    shutil.copyfileobj(original, copy)
                    copy.flush()
                    os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            elif stat.S_ISLNK(status.st_mode):
                folder, name = real.at(path)
                os.symlink(os.readlink(name, dir_fd=folder), name, dir_fd=draft.at(path, write=True)[0])
            else:  # A pipe or a socket. The copy leads nowhere.
                folder, name = draft.at(path, write=True)
                os.mknod(name, status.st_mode, dir_fd=folder)
                os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=folder)
    draft.relock()
