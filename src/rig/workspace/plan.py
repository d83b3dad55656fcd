"""Compares a change set with the files as they are now, so that nobody else's edit is overwritten."""

import os
import stat
from pathlib import Path

from rig.core.errors import RigError
from rig.core.files import Files, parents
from rig.core.types import Change, ChangeSet, Entry
from rig.workspace.git import staged
from rig.workspace.record import Record

EDITED = "changed outside rig"


class Conflict(RigError):
    """The files are no longer as the change set expects. Nothing was changed."""

    def __init__(self, paths: list[str], why: str) -> None:
        more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
        super().__init__(f"{', '.join(paths[:5])}{more}: {why}")
        self.paths = paths


class Plan:
    """`changes` are those that can be made, each starting from what is there now. `edited` are the paths left out.

    After an interruption, a path may also be anywhere on the way between its two sides.
    """

    def __init__(
        self, real: Files, record: Record, blobs: Path, wanted: ChangeSet, theirs: list[str], interrupted: bool = False
    ) -> None:
        self._real, self._record, self._blobs, self._interrupted = real, record, blobs, interrupted
        self._stamps: dict[str, object] = {}
        steps: dict[str, Change] = {}
        skipped = set(theirs)
        for change in wanted:
            self._stamps[change.path] = _stamp(real.status(change.path))
            if change.path not in skipped and (step := self._from_now(change)):
                steps[change.path] = step
            else:
                skipped.add(change.path)
        by_path = {change.path: change for change in wanted}
        while True:
            edited = {path for path in skipped if self._counts(path, by_path.get(path))}
            if not (more := self._dependants(steps, [by_path[p] for p in edited if p in by_path], edited)):
                break
            skipped |= more
            steps = {path: step for path, step in steps.items() if path not in more}
        self.changes = [step for step in steps.values() if step.before != step.after]
        # The paths that were really edited come first, ahead of those that only depend on them.
        first = {*theirs, *(p for p in edited if p in by_path and not self._from_now(by_path[p]))}
        self.edited = sorted(edited, key=lambda path: (path not in first, path))

    def confirm(self, path: str) -> None:
        """A last look just before a path changes, because a large change set takes a while to check and apply."""
        if _stamp(self._real.status(path)) != self._stamps[path]:
            raise Conflict([path], EDITED)

    def _from_now(self, change: Change) -> Change | None:
        """The step from what is there now, or None if that is somebody's edit."""
        path, before, after = change.path, change.before, change.after
        now = self._real.describe(path)
        after = None if after and after.kind == "special" else after
        if now and _is_folder(now) and (_is_folder(before) or _is_folder(after)):
            if not after or not _is_folder(after) or (before and now.mode == before.mode and _is_folder(before)):
                return Change(path, now, after)
            # A folder that somebody else made, or gave a mode, serves as it is.
            rival = before and _is_folder(before) and before.mode != after.mode != now.mode
            return None if rival else Change(path, now, now)
        if _shape(now) == _shape(before):
            if self._interrupted and now and before and not change.matters and now.mtime != before.mtime:
                return Change(path, now, now)
            return Change(path, now, after)
        if _shape(now) == _shape(after):
            # A file that changes in place gets its mode first, and then its time.
            late = self._interrupted and now and before and not change.edits and now.mtime == before.mtime
            return Change(path, now, after if late else now)
        if self._interrupted and not now and _is_folder(before) != _is_folder(after):
            return Change(path, None, after)
        if now and change.edits and self._record.git.get(path) == "index":
            # An editor's `git status` refreshes the index all the time.
            for side, target in ((before, after), (after, now)):
                blob = self._blobs / (side.content if side else "")
                if blob.is_file() and staged(self._real.read(path)) == staged(blob.read_bytes()):
                    return Change(path, now, target)
        return None

    def _counts(self, path: str, change: Change | None) -> bool:
        """Whether leaving a path out is worth stopping for."""
        if change and change.after and change.edits and path in self._record.git and not self._real.status(path):
            return True  # An object that refs may need.
        return not self._record.is_minor(path) and (not change or change.matters)

    def _dependants(self, steps: dict[str, Change], left_out: ChangeSet, edited: set[str]) -> set[str]:
        """The steps that cannot be taken, or would do harm, without those that are left out."""
        real, git, found = self._real, self._record.git, set()
        stranded = {(c.after.kind, c.after.content) for c in left_out if c.edits and c.after and c.after.content}
        # A git directory's files make sense only together.
        homes = {self._git_directory(path) for path in edited} - {None} if git else set()
        for path, step in steps.items():
            before, after = step.before, step.after
            if before == after:
                continue
            above = next(parents(path), path)
            has_home = _is_folder(steps[above].after) if above in steps else real.is_folder(above)
            gives_way = _is_folder(before) and after and not _is_folder(after)
            if (
                (after and not has_home and not before)
                or (gives_way and any(p not in steps or steps[p].after for p in real.children(path)))
                or (homes and self._git_directory(path) in homes)
                # One half of a move would lose the file.
                or (before and step.edits and (before.kind, before.content) in stranded)
            ):
                found.add(path)
        return found

    def _git_directory(self, path: str) -> str | None:
        git = self._record.git
        known = next((p for p in (path, *parents(path)) if p in git), None)
        return known and (known.removesuffix(git[known]).rstrip("/") or ".")


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def _shape(entry: Entry | None) -> tuple[object, ...] | None:
    """What must match for a path to count as not edited."""
    return (entry.kind, entry.mode, entry.content) if entry else None


def _stamp(status: os.stat_result | None) -> object:
    if status and stat.S_ISDIR(status.st_mode):
        return status.st_ino
    return status and (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns)
