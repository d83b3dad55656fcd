"""Advice for a path that names no file. It is made from the names in the workspace alone, never from content."""

import contextlib
import os
from collections import deque

from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.policy.rules import Policy

_MAX_NAMES, _MAX_COMPARED, _MAX_LISTED = 10_000, 100, 20
# `Files` would open up a locked folder, which advice is not worth.
_LIST = os.R_OK | os.X_OK


def advice(path: str, repository: Repository, policy: Policy) -> str:
    workspace = repository.workspace
    wanted = os.path.relpath(workspace / path, workspace)
    names = [repository.from_workspace(name) for name in _names(repository, policy)]
    prefix = "" if wanted == "." else f"{wanted}/"
    below = (name.removeprefix(prefix).partition("/") for name in names if name.startswith(prefix))
    if inside := list(dict.fromkeys(first + slash for first, slash, _ in below)):
        more = ", ..." if len(inside) > _MAX_LISTED else ""
        return visible(f"It holds: {', '.join(inside[:_MAX_LISTED])}{more}")
    said = f"Paths start from {workspace}."
    if similar := _similar(wanted, names):
        return visible(f"{said} Similar files: {', '.join(similar)}")
    return visible(f"{said} To see what is there, run ls or find.")


def _similar(path: str, names: list[str]) -> list[str]:
    from difflib import SequenceMatcher, get_close_matches

    by_last: dict[str, list[str]] = {}
    for name in names:
        by_last.setdefault(name.rpartition("/")[2].lower(), []).append(name)
    last = path.replace("\\", "/").rpartition("/")[2].lower()[:_MAX_COMPARED]
    stem = os.path.splitext(last)[0]
    close = [last] if last in by_last else [name for name in by_last if os.path.splitext(name)[0] == stem]
    # Comparing is slow, so it is kept for the names that have most letters in common.
    likely = sorted(by_last, key=lambda name: len(set(name) ^ set(last)))[:200]
    close = close or get_close_matches(last, likely, cutoff=0.75)
    found = [name for key in close for name in by_last[key]][:200]
    tail = path[-_MAX_COMPARED:]
    return sorted(found, key=lambda name: -SequenceMatcher(None, tail, name[-_MAX_COMPARED:]).ratio())[:3]


def _names(repository: Repository, policy: Policy) -> list[str]:
    """Files that a command could list too, shallowest first. `Files` follows no link."""
    names: list[str] = []
    waiting, seen = deque([repository.folder]), 0
    with Files(repository.top) as real:
        while waiting and seen < _MAX_NAMES:
            folder = waiting.popleft()
            with contextlib.suppress(OSError), real.open_folder(folder) as opened, os.scandir(opened) as entries:
                for _, entry in zip(range(_MAX_NAMES - seen), entries, strict=False):
                    name, seen = child(folder, entry.name), seen + 1
                    if not entry.is_dir(follow_symlinks=False):
                        if not (policy.may_be_secret(entry.name) and policy.is_secret(name)):
                            names.append(name)
                    elif _is_worth_listing(name, entry.name, policy) and os.access(entry.name, _LIST, dir_fd=opened):
                        waiting.append(name)
    return sorted(names, key=lambda name: (name.count("/"), name))


def _is_worth_listing(path: str, name: str, policy: Policy) -> bool:
    is_noise = name == ".git" or name in policy.builtin.dependencies or policy.disposable_folder(f"{path}/_")
    return not is_noise and not policy.is_secret(f"{path}/_")
