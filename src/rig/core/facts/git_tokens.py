"""Finds the files in a work tree's git directories that hold a token."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.changes import child, name_of, parent
from rig.core.basics.credentials import hide_in_git_file, is_log
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository, git_folders
from rig.core.facts.survey import Survey

_MAY_HOLD_A_TOKEN = re.compile(r"config.*|.*credentials.*|FETCH_HEAD")
_INCLUDE = re.compile(r'(?im)^\s*path\s*=\s*"?([^"\n]+?)"?\s*$')
_SIGNS = re.compile(rb"(?im)^\s*(gpgsign|forcesignannotated)\s*(=\s*(true|yes|on|1)\s*)?$")


class GitTokens:
    def __init__(self, repository: Repository, survey: Survey) -> None:
        self._repository, self._survey = repository, survey
        # The git directories that were found last time.
        self.folders: list[str] = []
        # How each file stood when it was read, and what was found in it.
        self._stamps: dict[str, object] = {}
        self._with_token: set[str] = set()
        self._includes: dict[str, list[str]] = {}
        # The files of settings that ask for signed commits or tags.
        self.signing: set[str] = set()

    def files(self, real: Files) -> set[str]:
        self.folders = sorted({each for top in self._outermost() for each in _with_inner_ones(real, top)})
        for folder in self.folders:
            paths = [path for path in real.children(folder) if _MAY_HOLD_A_TOKEN.fullmatch(name_of(path))]
            changed = [path for path in paths if self._read_if_changed(real, path)]
            logs = [child(folder, "logs/HEAD"), child(folder, "logs/refs/stash")]
            # There may be thousands of reflogs. A URL gets into one by a fetch, which also writes FETCH_HEAD.
            if changed and real.is_folder(child(folder, "logs/refs")):
                logs += real.walk(child(folder, "logs/refs"))
            for path in logs:
                self._read_if_changed(real, path)
        for path in {*self._with_token, *(path for paths in self._includes.values() for path in paths)}:
            self._read_if_changed(real, path)
        return set(self._with_token)

    def _outermost(self) -> set[str]:
        repository = self._repository
        found = {repository.relative(repository.common)}
        for top in self._survey.repositories - {"."}:
            place = repository.absolute(child(top, ".git"))
            is_ordinary = os.path.isdir(place) and not os.path.islink(place)
            found.update(self._in_trees(place if is_ordinary else git_folders(place.parent).common))
        return found

    def _in_trees(self, place: Path) -> list[str]:
        return [self._repository.relative(place)] if any(map(place.is_relative_to, self._repository.trees)) else []

    def _read_if_changed(self, real: Files, path: str) -> bool:
        status = real.status(path)
        stamp = (status.st_ino, status.st_ctime_ns, status.st_size) if status and stat.S_ISREG(status.st_mode) else None
        if stamp == self._stamps.get(path):
            return False
        content = b""
        with contextlib.suppress(PermissionError):  # What rig cannot read, a command cannot read either.
            content = real.read(path)
        self._stamps[path] = stamp
        self._with_token.discard(path)
        self.signing.discard(path)
        if (b"://" in content or not is_log(path)) and hide_in_git_file(path, content) != content:
            self._with_token.add(path)
        if not is_log(path):
            if _SIGNS.search(content):
                self.signing.add(path)
            folder = self._repository.absolute(parent(path))
            named = [folder / os.path.expanduser(name) for name in _INCLUDE.findall(os.fsdecode(content))]
            self._includes[path] = [each for place in named for each in self._in_trees(Path(os.path.realpath(place)))]
            for included in self._includes[path]:
                self._read_if_changed(real, included)
        return True


def _with_inner_ones(real: Files, folder: str) -> Iterator[str]:
    """A git directory, and those of its submodules and linked work trees."""
    if not real.is_folder(folder):
        return
    yield folder
    waiting = [child(folder, "modules"), child(folder, "worktrees")]
    while waiting:
        path = waiting.pop()
        if real.is_file(child(path, "HEAD")) or real.is_file(child(path, "config")):
            yield from _with_inner_ones(real, path)
        elif real.is_folder(path):  # A submodule's name can have slashes.
            waiting += real.children(path)
