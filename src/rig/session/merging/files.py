"""Decides what each of the work's files and folders becomes, given what the user has at that path now.

| The work changed                     | If the user has changed it too                                        |
| a file or a link                     | git merges them. Each permission is that of the side which changed it |
| a database, or a log beside one      | a conflict, whichever of its files they wrote to                      |
| git's settings, by adding sections   | those go after the user's                                             |
| a folder's mode, or a pipe           | the user's stays                                                      |
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from rig.advice.side_files import main_file, with_side_files
from rig.core.basics.changes import Change, Entry, is_file, is_folder, is_leaf, is_same, parent
from rig.core.basics.errors import NotKept
from rig.core.basics.files import Files, blob_id
from rig.core.git.values import LINK, Version
from rig.session.merging.late import Edits, WorkTree, merge_late
from rig.session.merging.layout import Target, Targets, folders_above
from rig.session.merging.snapshots import PLAIN, RUNNABLE, Disk, Snapshots
from rig.session.merging.trees import UNKNOWN, Objects
from rig.session.merging.work import Work

_SMALLEST_PAGE = 512


class FileMerge:
    """Gathers `targets`. `outputs` are the files that a tool has built."""

    def __init__(self, work: Work, disk: Disk, outputs: Collection[str]) -> None:
        self._work, self._disk, self._now, self._outputs = work, disk, disk.now, outputs
        self._time = time.time_ns()
        self.targets = Targets()

    def is_contested(self, change: Change) -> bool:
        """Whether the user has changed it too, and not to the same."""
        now = self._now(change.path)
        is_of_folder = not is_leaf(change.before) and not is_leaf(change.after)
        if is_same(now, change.after) or (is_of_folder and is_folder(now)):
            return False
        return change.path in self._work.baseless or not is_same(now, change.before)

    def take(self, changes: Iterable[Change]) -> None:
        """As the work left them."""
        for change in changes:
            path, after, now = change.path, change.after, self._now(change.path)
            if is_same(now, after):
                continue
            if is_leaf(now) or is_leaf(after):
                self.targets.leaves[path] = self._as_left(path, after) if after and is_leaf(after) else None
            if is_folder(now) or is_folder(after):
                self.targets.folders[path] = after if is_folder(after) else None

    def merge(self, work_tree: WorkTree, changes: list[Change]) -> Edits:
        of_databases = _of_databases_written_to(changes, self._disk.real, self._work.began)
        changes = [change for change in changes if change.path not in of_databases or _has_data(change)]
        self.take(change for change in changes if _is_of_pipe(change) and not self.is_contested(change))
        self._add_settings(change for change in changes if change.path.endswith("/config"))

        rest = (change for change in changes if change.path not in self.targets.leaves)
        snapshots = Snapshots(self._work, self._disk, work_tree, rest)
        start = dict(snapshots.start)
        for name, change in snapshots.changes.items():
            has_content = is_leaf(change.before) or is_leaf(change.after)
            if has_content and (change.path in self._work.baseless or change.path in of_databases):
                start[name] = UNKNOWN
        edits = merge_late(work_tree.objects, start, snapshots, snapshots.agents, snapshots.committed())

        self._add_edits(edits, snapshots, work_tree.objects)
        self._add_modes(snapshots)
        self._add_folders(changes)
        return edits

    def _add_settings(self, changes: Iterable[Change]) -> None:
        """`git branch --track` and `git remote add` each add a section at the end. Git would not merge two of those."""
        for change in changes:
            now = self._now(change.path)
            if self._work.git_name(change.path) != "config" or not (now and is_file(now) and self.is_contested(change)):
                continue
            before, after = self._work.text(change, after=False), self._work.text(change, after=True)
            if before is not None and after is not None and after.startswith(before + b"["):
                yours = self._disk.real.read(change.path).removesuffix(b"\n") + b"\n"
                self.targets.leaves[change.path] = self._new_file(yours + after.removeprefix(before), now.mode)

    def _add_edits(self, edits: Edits, snapshots: Snapshots, objects: Objects) -> None:
        # What the work has as a file is copied from there, since it may be too large for git, or a secret.
        works = {each.id: snapshots.changes[name] for name, each in snapshots.agents.items() if each.mode != LINK}
        wanted = filter(None, (*edits.changes.values(), *edits.conflicts.values()))
        texts = objects.contents(version.id for version in wanted if version.mode == LINK or version.id not in works)

        def target(name: str, version: Version) -> Target:
            if version.mode == LINK:
                return Target(Entry("link", content=os.fsdecode(texts[version.id])))
            now = self._now(snapshots.path(name))
            is_works_own = snapshots.agents.get(name) == version
            source = snapshots.changes[name] if is_works_own else works.get(version.id)
            if source and source.after:
                entry, content = self._as_left(source.path, source.after)
            else:
                entry, content = self._new_file(texts[version.id], now.mode if now and is_file(now) else 0o644)
            mode = _merged_mode(snapshots.changes.get(name), now) or entry.mode
            return Target(replace(entry, mode=_as_git_says(mode, version)), content)

        for name, version in edits.changes.items():
            self.targets.leaves[snapshots.path(name)] = target(name, version) if version else None
        for name, version in edits.conflicts.items():
            if version:
                self.targets.rivals[snapshots.path(name)] = target(name, version)

    def _add_modes(self, snapshots: Snapshots) -> None:
        """Git knows of one permission only, so a change to just another is not among its edits."""
        for name, change in snapshots.changes.items():
            path, now = change.path, self._now(change.path)
            if now and path not in self.targets.leaves and (merged := _merged_mode(change, now)):
                mode = _as_git_says(merged, snapshots.at([name])[name])
                if mode != now.mode:
                    self.targets.leaves[path] = Target(replace(now, mode=mode), self._disk.real.blocks(path))

    def _add_folders(self, changes: list[Change]) -> None:
        """A new folder comes if something lands in it, or if the work left it empty."""
        filled = {parent(change.path) for change in changes if change.after}
        empty = [change.path for change in changes if is_folder(change.after) and change.path not in filled]
        landing = [path for path, target in self.targets.leaves.items() if target]
        needed = {*empty, *folders_above([*empty, *landing])}
        for change in changes:
            path, now = change.path, self._now(change.path)
            if is_folder(now) and is_same(now, change.before):
                self.targets.folders[path] = change.after if is_folder(change.after) else None
            elif not is_folder(now) and is_folder(change.after) and path in needed:
                self.targets.folders[path] = change.after

    def _as_left(self, path: str, entry: Entry) -> Target:
        if not is_file(entry):
            return Target(entry)
        # Output has to be older than what the user has edited meanwhile, and source newer than what they have built.
        if path in self._outputs:
            entry = replace(entry, mtime=min(entry.mtime, self._work.began))
        elif path not in self._work.rebuildable:
            entry = replace(entry, mtime=self._time)
        return Target(entry, self._content(path, entry))

    def _content(self, path: str, entry: Entry) -> Iterator[bytes]:
        now = self._now(path)
        if now and now.content == entry.content:  # The work may have just a stand-in, with a new mode.
            yield from self._disk.real.blocks(path)
        elif (blocks := self._work.versions.content(path, entry, after=True)) is None:
            raise NotKept([path])
        else:
            yield from blocks

    def _new_file(self, text: bytes, mode: int) -> Target:
        return Target(Entry("file", mode, blob_id(text), len(text), self._time), [text])


def _is_of_pipe(change: Change) -> bool:
    return any(entry.kind == "fifo" for entry in (change.before, change.after) if entry)


def _merged_mode(change: Change | None, now: Entry | None) -> int | None:
    """The user's, but for the permissions that the work changed. None unless all three are files."""
    before, after = (change.before, change.after) if change else (None, None)
    if not (before and after and now and before.kind == after.kind == now.kind == "file"):
        return None
    return mode_of_both(before.mode, now.mode, after.mode)


def mode_of_both(start: int, yours: int, agents: int) -> int:
    changed = start ^ agents
    return (yours & ~changed) | (agents & changed)


def _as_git_says(mode: int, merged: Version) -> int:
    """Git has the last word on whether a file can be run."""
    if merged.mode == RUNNABLE and not mode & 0o100:
        return mode | 0o100 | (mode & 0o044) >> 2  # By all who may read it.
    if merged.mode == PLAIN and mode & 0o100:
        return mode & ~0o111
    return mode


def _of_databases_written_to(changes: list[Change], real: Files, since: int) -> set[str]:
    """The files of each SQLite database that has a log on either side, and that the user has written to."""
    found, changed = set(), {change.path for change in changes}
    for main in {main_file(change.path) for change in changes if _may_be_of_database(change)}:
        parts = with_side_files(main)
        has_log = any(path in changed or real.status(path) for path in parts if path != main)
        if has_log and real.read(main, 6) == b"SQLite":
            statuses = (real.status(path) for path in parts if not path.endswith("-shm"))
            if any(status and status.st_size and status.st_mtime_ns > since for status in statuses):
                found.update(parts)
    return found


def _may_be_of_database(change: Change) -> bool:
    entry = change.before or change.after
    is_of_whole_pages = bool(entry and entry.size and entry.size % _SMALLEST_PAGE == 0)
    return is_of_whole_pages or main_file(change.path) != change.path


def _has_data(change: Change) -> bool:
    """Merely to read a database leaves its shared memory and an empty log."""
    return not change.path.endswith("-shm") and any(entry and entry.size for entry in (change.before, change.after))
