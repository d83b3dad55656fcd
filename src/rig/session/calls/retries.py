"""Makes up for what an overlay cannot do: rename a real folder, or write to a file of another owner or group.

Both work on copies. So a command that failed that way runs again, on a draft that holds copies of the folders.
"""

import itertools
import os
import re
import stat
from collections.abc import Iterator

from rig.core.basics.changes import parents
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository

# As glibc, musl, Go, node and git word them.
_CANNOT_LINK = re.compile(r"[Cc]ross-device link|hardlink different from")
_CANNOT_OWN = re.compile(r"alue too large for (defined )?data type|EOVERFLOW|ermission denied|EACCES|not permitted")
SIGNS = re.compile(f"{_CANNOT_LINK.pattern}|{_CANNOT_OWN.pattern}")
MAX_FILES, MAX_BYTES = 50_000, 1 << 30


class Attempts:
    """The runs of one command, each on a draft that holds more copies than the last."""

    def __init__(self, command: str, repository: Repository) -> None:
        self._command, self._repository = command, repository
        with Files(repository.top) as real:
            self._tried = [expected(command, repository, real)]

    @property
    def copies(self) -> list[str]:
        return self._tried[-1]

    def plan_another(self, output: str) -> bool:
        """After a failure: whether more copies may help."""
        signs = itertools.islice(SIGNS.finditer(output), 10)
        if not (complaints := " ".join(output[max(0, each.start() - 400) : each.end() + 400] for each in signs)):
            return False
        with Files(self._repository.top) as real:
            self._tried.append(_remedy(self._command, complaints, self._repository, real, self._tried))
        return bool(self.copies)


def expected(command: str, repository: Repository, real: Files) -> list[str]:
    """The folders to copy before the first run, for a command that is likely to need it."""
    if not re.search(r"\bgit\b.*\b(mv|clone)\b|\brename", command):
        return []
    named = _named(command, repository, real)
    return named if _can_copy_all(named, real) else []


def _remedy(command: str, complaints: str, repository: Repository, real: Files, tried: list[list[str]]) -> list[str]:
    """The folders to copy next, if that may help: first those that were named, then everything."""
    everything = [repository.relative(tree) for tree in repository.trees]
    if everything in tried:
        return []
    choices = [everything] if len(tried) > 1 else [_named(f"{command} {complaints}", repository, real), everything]
    for folders in choices:
        is_possible = bool(folders) and folders not in tried and _can_copy_all(folders, real)
        if is_possible and (_CANNOT_LINK.search(complaints) or _has_foreign_owned(folders, real)):
            return folders
    return []


def _named(text: str, repository: Repository, real: Files) -> list[str]:
    """The real folders that some word of the text may mean."""
    quoted = [inside for _, inside in re.findall(r"""(['"])(.*?)\1""", text)]
    words = list(dict.fromkeys([*re.findall(r"""[^\s'"`;&|()<>,:=]+""", text), *quoted]))[:200]
    starts = [".", *re.findall(r"(?:\bcd|-C) +([^\s;&|]+)", text)[:5]]
    paths = {repository.workspace / start / word for start in starts for word in words if len(word) < 255}
    inside = {repository.relative(p) for p in map(os.path.normpath, paths) if p.startswith(f"{repository.top}/")}
    inside.discard(repository.folder)
    if re.search(r"\bgit\b.*\bclone\b", text):
        inside.add(repository.relative(repository.common / "objects"))
    folders = set(filter(real.is_folder, inside))
    return sorted(path for path in folders if folders.isdisjoint(parents(path)))


def _statuses(folders: list[str], real: Files) -> Iterator[os.stat_result]:
    return filter(None, (real.status(path) for folder in folders for path in real.walk(folder)))


def _can_copy_all(folders: list[str], real: Files) -> bool:
    """It is all or nothing. Whatever a copy left out would look as if the command had removed it."""
    try:
        found = list(itertools.islice(_statuses(folders, real), MAX_FILES + 1))
    except PermissionError:
        return False
    is_small = len(found) <= MAX_FILES and sum(status.st_size for status in found) <= MAX_BYTES
    return is_small and all(map(_can_copy, found))


def _can_copy(status: os.stat_result) -> bool:
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        return False
    in_group = status.st_gid in (os.getgid(), *os.getgroups())
    return os.getuid() in (0, status.st_uid) or bool(status.st_mode & (stat.S_IRGRP if in_group else stat.S_IROTH))


def _has_foreign_owned(folders: list[str], real: Files) -> bool:
    return any((s.st_uid, s.st_gid) != (os.getuid(), os.getgid()) for s in _statuses(folders, real))
