"""Compares change sets with the files as they are now, so that nobody else's edit is overwritten."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from rig.core.basics.changes import Change, Entry, in_order, is_file, is_folder, is_leaf, is_same, parent
from rig.core.basics.files import Files
from rig.core.git.values import HOLDS_VALUES, GitChange
from rig.core.store.records import ChangeSet
from rig.core.store.transition import open_elsewhere

# The files in which SQLite keeps part of a database, each with the bytes that it starts with while it does.
_SIDE_FILES = {"-wal": b"\x37\x7f\x06", "-journal": b"\xd9\xd5\x05\xf9"}


class Plan(Struct, frozen=True):
    # The changes that can be made, each starting from what is there now.
    steps: list[Change]
    # The paths that are left out: first those that somebody edited, then those that only depend on them.
    edited: list[str]
    # What it does to git's values. That is all or nothing, together with git's files.
    git: list[GitChange] = []
    # The paths that are left out because their content has been dropped.
    not_kept: list[str] = []


class Planner:
    """Plans one change set after another. Each sees the files as the plans before it will leave them."""

    def __init__(self, real: Files) -> None:
        self._real = real
        self._expected: dict[str, Entry | None] = {}

    def forward(self, change_set: ChangeSet, in_the_way: Collection[str] = (), *, interrupted: bool = False) -> Plan:
        in_the_way = [*change_set.clashes, *in_the_way]
        return self._plan(change_set, change_set.changes, change_set.git, in_the_way, interrupted)

    def backward(self, change_set: ChangeSet, in_the_way: Collection[str], *, interrupted: bool = False) -> Plan:
        # LFS's new objects stay, as git's own do, because a later commit of the user's may need them.
        changes = (
            c for c in change_set.changes if c.before or not (change_set.git_name(c.path) or "").startswith("lfs")
        )
        git = [change.reversed() for change in change_set.git]
        return self._plan(change_set, [change.reversed() for change in changes], git, in_the_way, interrupted)

    def _plan(
        self,
        change_set: ChangeSet,
        wanted: list[Change],
        git: list[GitChange],
        in_the_way: Iterable[str],
        interrupted: bool,
    ) -> Plan:
        """After an interruption, a path may also be anywhere on the way between its two sides."""
        by_path, really_edited = {change.path: change for change in wanted}, set(in_the_way)
        # A git directory goes as it is, unless the user has put something in it that is not one of its values.
        for folder in (each.place.folder for each in git if each.is_removal and each.place.folder in by_path):
            for path in self._walk(folder):
                name = change_set.git_name(path) or ""
                if HOLDS_VALUES.fullmatch(name) or change_set.is_minor(path) or (name and is_folder(self.entry(path))):
                    by_path[path] = Change(path, self.entry(path), None)
                elif path not in by_path and name:
                    really_edited.add(path)
        steps: dict[str, Change] = {}
        for change in by_path.values():
            if change.path not in really_edited and (step := self._from_now(change, interrupted)):
                steps[change.path] = step
            else:
                really_edited.add(change.path)
        really_edited |= self._databases_in_use(change_set, steps, by_path)
        really_edited.update(open_elsewhere(self._real, (s for s in steps.values() if change_set.is_minor(s.path))))
        left_out = set(really_edited)
        while True:
            steps = {path: step for path, step in steps.items() if path not in left_out}
            edited = {p for p in left_out if not change_set.is_minor(p) and (p not in by_path or by_path[p].matters)}
            dependants = self._dependants(change_set, steps, [by_path[p] for p in edited if p in by_path], edited)
            if not dependants:
                break
            left_out |= dependants
        self._expected |= {path: step.after for path, step in steps.items()}
        return Plan(
            in_order(step for step in steps.values() if step.before != step.after),
            sorted(edited, key=lambda path: (path not in really_edited, path)),
            [] if any(map(change_set.git_folder_of, edited)) else git,
        )

    def entry(self, path: str) -> Entry | None:
        """What is at a path once the plans so far are carried out."""
        if path not in self._expected:
            self._expected[path] = self._real.describe(path)
        return self._expected[path]

    def _children(self, folder: str) -> list[str]:
        paths = set(self._real.children(folder) if self._real.is_folder(folder) else ())
        paths |= {path for path in self._expected if path != folder and parent(path) == folder}
        return sorted(filter(self.entry, paths))

    def _walk(self, top: str) -> Iterator[str]:
        paths = {*self._real.walk(top), *(path for path in self._expected if path.startswith(f"{top}/"))}
        return filter(self.entry, sorted(paths))

    def _from_now(self, change: Change, interrupted: bool) -> Change | None:
        """The step from what is there now, or None if that is somebody's edit."""
        path, before, after = change.path, change.before, change.after
        now = self.entry(path)
        stay, go_on = Change(path, now, now), Change(path, now, after)
        if after and after.kind == "special":  # A socket or a device cannot be made again.
            return self._from_now(Change(path, before, None), interrupted)
        if is_folder(now) and is_folder(after) and not is_same(now, before):
            # A folder that somebody else made, or gave a mode, serves as it is, unless we wanted another mode.
            is_contested = is_folder(before) and change.matters and not is_same(now, after)
            return None if is_contested else stay
        if is_folder(now) and is_folder(before):
            return go_on
        if is_same(now, before):
            # A mere refresh is not worth taking back, and after a crash a new time is somebody else's.
            has_new_time = interrupted and now != before
            return stay if not change.matters and (change.edits or has_new_time) else go_on
        if is_same(now, after):
            # A file that changes in place gets its mode first, and then its time.
            lacks_time = interrupted and now and before and not change.edits and now.mtime == before.mtime
            return go_on if lacks_time else stay
        if interrupted and not now and is_folder(before) != is_folder(after):
            return go_on
        return None

    def _databases_in_use(self, change_set: ChangeSet, steps: dict[str, Change], wanted: dict[str, Change]) -> set[str]:
        """A database and its side files are one thing. These are the ones whose other part somebody has written to."""
        found = set()
        for path, step in steps.items():
            if not step.edits:
                continue
            for ending, start in _SIDE_FILES.items():
                side, main = path + ending, path.removesuffix(ending)
                if is_file(step.before) and side not in steps and self._real.read(side, len(start)) == start:
                    if self.entry(side):
                        found.add(path)
                elif main != path and main not in steps and (entry := self.entry(main)):
                    was_written = main in wanted or entry.mtime > change_set.time * 1e9
                    if was_written and self._real.read(main, 6) == b"SQLite":
                        found.add(path)
        return found | ({path + ending for path in found for ending in _SIDE_FILES} & steps.keys())

    def _dependants(
        self, change_set: ChangeSet, steps: dict[str, Change], left_out: list[Change], edited: set[str]
    ) -> set[str]:
        """The steps that cannot be taken, or would do harm, without those that are left out."""
        stranded = {change.after.content for change in left_out if change.edits and change.after} - {""}
        # Git's files and values make sense only together.
        leaves_git = any(map(change_set.git_folder_of, edited))
        found = set()
        for path, step in steps.items():
            before, after = step.before, step.after
            if before == after:
                continue
            above = parent(path)
            lacks_folder = not before and not is_folder(steps[above].after if above in steps else self.entry(above))
            is_in_the_way = (
                is_folder(before)
                and is_leaf(after)
                and any(each not in steps or steps[each].after for each in self._children(path))
            )
            is_half_a_move = before is not None and step.edits and before.content in stranded
            is_in_repository = leaves_git and change_set.git_folder_of(path)
            if lacks_folder or is_in_the_way or is_half_a_move or is_in_repository:
                found.add(path)
        return found
