"""Writes merged files and folders to a new draft.

A folder that the work removed stays if anything in it stays, or lands in it. What the user has is never pushed aside:
where one side needs a file and the other a folder, the work's goes beside theirs, as `NAME.rig-version`.
"""

import itertools
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from rig.core.basics.changes import Entry, is_folder, is_leaf, parent, parents
from rig.core.basics.files import Files
from rig.core.sandbox.draft import Draft

# What the user has at a path.
Now = Callable[[str], Entry | None]


class Target(NamedTuple):
    entry: Entry
    content: Iterable[bytes] = ()


class Targets(Struct, frozen=True):
    """None is for a removal. A path that changes its kind is in both `leaves` and `folders`."""

    # Files, links and pipes.
    leaves: dict[str, Target | None] = {}
    folders: dict[str, Entry | None] = {}
    # The work's side of a conflict, where there can be no markers.
    rivals: dict[str, Target] = {}

    def landing(self) -> list[tuple[str, Target]]:
        leaves = [(path, target) for path, target in self.leaves.items() if target]
        return leaves + [(path, Target(entry)) for path, entry in self.folders.items() if entry]


def folders_above(paths: Iterable[str]) -> set[str]:
    return {above for folder in set(map(parent, paths)) for above in (folder, *parents(folder))}


def write_out(targets: Targets, now: Now, real: Files, draft: Draft) -> list[str]:
    """Returns the paths at which something of the user's was in the way."""
    landing = targets.landing()
    emptied = _emptied_folders(targets, now, real, folders_above([*dict(landing), *targets.rivals]))

    def stays_a_folder(path: str) -> bool:
        return is_folder(now(path)) and path not in emptied

    @cache
    def blocking(folder: str) -> str | None:
        """The file that keeps this from being a folder: at its own path, or at one above."""
        above = next(parents(folder), None)
        is_a_leaf = bool(targets.leaves[folder]) if folder in targets.leaves else is_leaf(now(folder))
        return (above and blocking(above)) or (folder if is_a_leaf and not stays_a_folder(folder) else None)

    def in_the_way(path: str, entry: Entry) -> str | None:
        if is_folder(entry):
            return blocking(path)
        return blocking(parent(path)) or (path if stays_a_folder(path) else None)

    @cache
    def beside(path: str) -> str:
        numbered = (f"{path}.rig-version-{number}" for number in itertools.count(2))
        names = itertools.chain([f"{path}.rig-version"], numbered)
        return next(name for name in names if not now(name) and name not in targets.leaves)

    places = [(path, target, in_the_way(path, target.entry)) for path, target in landing]
    places += [(path, target, blocking(parent(path)) or path) for path, target in targets.rivals.items()]
    placed = {beside(taken) + path.removeprefix(taken) if taken else path: target for path, target, taken in places}

    removed = emptied | {path for path, target in targets.leaves.items() if not target}
    for path in sorted(removed - placed.keys() - folders_above(placed)):
        if parent(path) not in removed:
            draft.files.mark_removed(path, real)
    for path in sorted(placed):
        _put(draft, path, *placed[path], real)
    draft.files.relock()
    return [taken for _, _, taken in places if taken]


def _emptied_folders(targets: Targets, now: Now, real: Files, needed: set[str]) -> set[str]:
    """Of the folders that the work removed, those that will have nothing in them."""
    gone = {path for path, target in targets.leaves.items() if not target}
    emptied: set[str] = set()
    removed = [path for path, entry in targets.folders.items() if not entry and path not in needed]
    for path in sorted(removed, key=len, reverse=True):
        if is_folder(now(path)) and all(each in gone or each in emptied for each in real.children(path)):
            emptied.add(path)
    return emptied


def _put(draft: Draft, path: str, entry: Entry, content: Iterable[bytes], real: Files) -> None:
    """Make a path what an entry describes."""
    files = draft.files
    files.add_folder(path if entry.kind == "folder" else parent(path), real)
    if entry.kind == "folder":
        files.set_mode_at_relock(path, entry.mode)
        return
    folder, name = files.at(path, write=True)
    if entry.kind == "link":
        os.symlink(entry.content, name, dir_fd=folder)
    elif entry.kind == "file":
        with files.create(path, real) as file:
            file.writelines(content)
            file.flush()
            os.fchmod(file.fileno(), entry.mode)
            os.utime(file.fileno(), ns=(entry.mtime, entry.mtime))
    else:
        os.mkfifo(name, entry.mode, dir_fd=folder)
