"""Reads the project's files as text. It follows no link and runs nothing."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from rig.core.basics.changes import name_of
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.stand_ins import MAX_READ, assignments, is_env_file
from rig.core.facts.env_files import FOR_REAL_USE
from rig.core.policy.rules import Policy
from rig.session.needs.rows import KNOWN

SHELL = "your shell"
_LEVELS, _MAX_FILES, _MAX_VALUE = 4, 50_000, 2000


class VariableSource(NamedTuple):
    """The shell, an env file, or the template of one. A template gives commands no value."""

    name: str
    values: dict[str, str]
    is_template: bool = False


class ProjectFiles:
    def __init__(self, files: Files, policy: Policy, env_files: Iterable[str]) -> None:
        """`env_files` has those that lie deeper than this looks, too. `rig allow env` holds for them all."""
        self._files, self._policy = files, policy
        self._paths = list(islice(self._walk(), _MAX_FILES))
        self._env_files = sorted(filter(is_env_file, {*self._paths, *env_files}))

    def _walk(self) -> Iterator[str]:
        folders = ["."]
        for _ in range(_LEVELS):
            paths = []
            for folder in folders:
                with contextlib.suppress(OSError, RigError):
                    paths += sorted(self._files.children(folder))
            yield from filter(self._files.is_file, paths)
            folders = [path for path in paths if self._files.is_folder(path) and not _fits(path, KNOWN.skipped)]

    def named(self, patterns: Iterable[str]) -> list[str]:
        return [path for path in self._paths if _fits(path, patterns)]

    def text(self, path: str) -> str:
        with contextlib.suppress(OSError, RigError):
            if self._files.is_file(path) and self._policy.may_show_values(path):
                return self._files.read(path, MAX_READ).decode("utf-8-sig", errors="replace")
        return ""

    def sources(self) -> list[VariableSource]:
        found, templates = [VariableSource(SHELL, dict(os.environ))], self.named(KNOWN.templates)
        for path in dict.fromkeys([*self._env_files, *templates]):
            if not FOR_REAL_USE.search(path):
                values: dict[str, str] = {}
                for name, written in assignments(self.text(path)):
                    values[name] = filled_in(written.strip("\"'`"), values)
                found.append(VariableSource(path, values, _fits(path, KNOWN.templates)))
        return found


def _fits(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name_of(path), pattern) for pattern in patterns)


def filled_in(text: str, values: dict[str, str]) -> str:
    """Only from the same file, so that a file can put no value of the shell's into what is shown."""

    def value(found: re.Match[str]) -> str:
        return values.get(found[1] or found[3]) or found[2] or "unknown"

    return re.sub(r"\$\{(\w+)(?::?-([^}]*))?\}|\$([A-Za-z_]\w*)", value, text[:_MAX_VALUE])[:_MAX_VALUE]
