"""Tells kinds of path apart by their names alone."""

import fnmatch
import re
from collections.abc import Collection, Iterable

from rig.core.git.values import HOLDS_VALUES

_IN_GIT = re.compile(r"(?s)(\.\./.*|(.*/)?\.git(/.*)?)")


def is_in_git(path: str) -> bool:
    """Whether it lies in a git directory, or is the file that points to one."""
    return (".git" in path or path.startswith("../")) and bool(_IN_GIT.fullmatch(path))


def holds_values(path: str) -> bool:
    """Whether it may hold the values of a git directory, or of one that lies in another."""
    names = path.split("/")
    return is_in_git(path) and any(HOLDS_VALUES.fullmatch("/".join(names[cut:])) for cut in range(1, len(names)))


def is_object(path: str) -> bool:
    return "/objects/" in path and is_in_git(path)


def is_git_lock(path: str) -> bool:
    return path.endswith(".lock") and is_in_git(path)


def matching(paths: Collection[str], patterns: Iterable[str]) -> set[str]:
    """A pattern stands for all that lies below it too."""
    return {path for each in patterns for pattern in (each, f"{each}/*") for path in fnmatch.filter(paths, pattern)}
