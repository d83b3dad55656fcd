"""Merges the work's files with the user's, and writes what comes of that to a new draft."""

import itertools
import os
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, below, child, is_file, is_folder, is_leaf, is_same, parents
from rig.core.basics.files import Files, blob_id
from rig.core.basics.side_files import with_side_files
from rig.core.git.history import Tree, versions_of
from rig.core.git.values import LINK, Version
from rig.core.sandbox.draft import Draft
from rig.session.merging.snapshots import UNKNOWN, Commits, Snapshots
from rig.session.merging.work import Merged, Work

_MAX_MERGED, _MAX_RENAMED = 64 << 20, 1 << 20

# What a path becomes, with its content.
_Target = tuple[Entry | None, Iterable[bytes]]


class FileMerge:
    """`is_output` says that a change is to a tool's output, and `secrets` are the files that git is never given."""

    def __init__(
        self, work: Work, real: Files, merged: Merged, secrets: Collection[str], outputs: Collection[str]
    ) -> None:
        self._work, self._real, self._merged, self._secrets, self._outputs = work, real, merged, secrets, outputs
        self._changes, self._now = {change.path: change for change in work.changes}, dict[str, Entry | None]()
        self._targets: dict[str, _Target] = {}
        self._time = time.time_ns()

    def now(self, path: str) -> Entry | None:
        if path not in self._now:
            self._now[path] = self._real.describe(path)
        return self._now[path]

    def is_contested(self, change: Change) -> bool:
        now = self.now(change.path)
        if is_folder(now) and is_folder(change.after or change.before) and not is_leaf(change.before or change.after):
            return False
        return not is_same(now, change.after) and (
            change.path in self._work.baseless or not is_same(now, change.before)
        )

    def take(self, changes: Iterable[Change]) -> None:
        """As the work left them."""
        for change in changes:
            if not is_same(self.now(change.path), change.after):
                self._targets[change.path] = self._works(change, change.after)

    def _works(self, change: Change, entry: Entry | None) -> _Target:
        if not entry or not change.after or not is_file(entry):
            return entry, ()
        # Source has to be newer than what the user has built meanwhile, and output older than what they have edited.
        if change.path in self._outputs:
            entry = replace(entry, mtime=min(entry.mtime, self._work.began))
        elif change.path not in self._work.rebuildable:
            entry = replace(entry, mtime=self._time)
        return entry, self._lazily(change.path, change.after)

    def _lazily(self, path: str, entry: Entry) -> Iterable[bytes]:
        is_as_now = (now := self.now(path)) and now.content == entry.content
        yield from self._real.blocks(path) if is_as_now else self._work.versions.content(path, entry, after=True) or ()

    def merge(self, work_tree: str, changes: list[Change], snapshots: Snapshots, heads: Commits) -> None:
        """`heads` have git's own names, which start at the work tree."""
        for change in (each for each in changes if is_folder(each.after) or is_folder(each.before)):
            is_as_left = is_same(self.now(change.path), change.before) or not is_folder(self.now(change.path))
            if is_as_left and not is_leaf(change.after) and (change.after or is_folder(self.now(change.path))):
                self._targets[change.path] = (change.after, ())
        for change in (
            each for each in changes if "fifo" in (each.before and each.before.kind, each.after and each.after.kind)
        ):
            self.take([] if self.is_contested(change) else [change])
        name, load = partial(below, folder=work_tree), self._work.versions.content
        start, agents = Tree(), Tree()
        for change in changes:
            for tree, entry, after in ((start, change.before, False), (agents, change.after, True)):
                if entry and (
                    version := self._version(
                        snapshots, change.path, entry, partial(load, change.path, entry, after=after)
                    )
                ):
                    tree[name(change.path)] = version
            if change.path in self._work.baseless or self._is_part_of_a_contested_database(change):
                start[name(change.path)] = UNKNOWN
        yours = Tree()

        def users(names: Iterable[str]) -> Tree:
            paths = {each: child(work_tree, each) for each in names}
            found = {
                each: self._version(snapshots, p, self.now(p), partial(self._real.blocks, p))
                for each, p in paths.items()
            }
            yours.update({each: version for each, version in found.items() if version})
            return {each: yours[each] for each in paths if each in yours}

        def added() -> Tree:
            sizes = {change.before.size for change in changes if change.before}
            statuses = ((path, self._real.status(path)) for path in self._work.versions.added_by_user())
            fitting = (path for path, s in statuses if s and (s.st_size <= _MAX_RENAMED or s.st_size in sizes))
            return users(
                name(path)
                for path in fitting
                if path.startswith(child(work_tree, "")) and name(path) not in heads.began
            )

        outcome = snapshots.late(
            start, users, agents, self._as_on_disk(heads, changes, work_tree, start, agents, snapshots), added
        )
        wanted = {
            each: outcome.tree.get(each)
            for each in {*outcome.tree, *yours}
            if outcome.tree.get(each) != yours.get(each)
        }
        for each, version in outcome.conflicts.items():
            self._merged.clashing.append(child(work_tree, each))
            wanted |= {name(self._beside(child(work_tree, each))): version} if version else {}
        works = {agents[name(c.path)].id: c for c in changes if name(c.path) in agents}
        texts = snapshots.contents(version.id for version in wanted.values() if version and version.id not in works)
        for each, version in wanted.items():
            path = child(work_tree, each)
            if version:
                own = self._changes.get(path) if agents.get(each) == version else None
                self._targets[path] = self._target(path, version, own or works.get(version.id), texts)
            elif path not in self._targets:
                self._targets[path] = (None, ())
        for change in (
            each for each in changes if each.path not in self._targets and is_file(each.after) and is_file(each.before)
        ):
            if (
                (now := self.now(change.path))
                and is_file(now)
                and (mode := self._mode(change.path, now.mode)) != now.mode
            ):
                self._targets[change.path] = (replace(now, mode=mode), self._real.blocks(change.path))
        if left := [
            c.path
            for c in changes
            if c.edits
            and c.path not in self._targets
            and name(c.path) not in outcome.conflicts
            and is_same(self.now(c.path), c.before)
            and heads.taken is heads.ended
        ]:
            self._merged.said.append(
                f"You have committed {', '.join(left[:5])} since, so its change to that is left out."
            )

    def _version(
        self, snapshots: Snapshots, path: str, entry: Entry | None, blocks: Callable[[], Iterable[bytes] | None]
    ) -> Version | None:
        if entry and entry.kind == "link":
            target = os.fsencode(entry.content)
            return snapshots.add(LINK, blob_id(target), lambda: target)
        if not entry or not is_file(entry):
            return None

        def load() -> bytes | None:
            content = blocks() if entry.size <= _MAX_MERGED and path not in self._secrets else None
            text = None if content is None else b"".join(content)
            return text if text is not None and blob_id(text) == entry.content else None

        return snapshots.add("100755" if entry.mode & 0o100 else "100644", entry.content, load)

    def _is_part_of_a_contested_database(self, change: Change) -> bool:
        """A log must not land beside another version of its database."""
        main, *side_files = with_side_files(change.path)
        if not change.after or (
            change.path == main
            and not any(map(self._real.status, side_files))
            and self._changes.keys().isdisjoint(side_files)
        ):
            return False
        others = (path for path in (main, *side_files) if path != change.path and not path.endswith("-shm"))
        statuses = (self._real.status(path) for path in others)
        is_database = self._real.read(main, 6) == b"SQLite"
        return is_database and any(
            status and status.st_size and status.st_mtime_ns > self._work.began for status in statuses
        )

    def _as_on_disk(
        self, heads: Commits, changes: list[Change], work_tree: str, start: Tree, agents: Tree, snapshots: Snapshots
    ) -> Commits:
        """A file that git stores with other line ends is not thereby edited."""
        if heads.began is heads.now and heads.ended is heads.taken:
            return heads
        raw: dict[tuple[str, Version], Version] = {}
        for tree, after in ((start, False), (agents, True)):
            pairs = ((below(c.path, work_tree), c.after if after else c.before) for c in changes)
            differing = {
                name: entry
                for name, entry in pairs
                if name in tree and (heads.ended if after else heads.began).get(name) not in (None, tree[name])
            }
            texts = snapshots.contents(tree[name].id for name in differing)
            for name, entry in differing.items():
                if b"\r\n" in (text := texts.get(tree[name].id, b"")):
                    raw |= {(name, form): tree[name] for form in versions_of(entry, partial(bytes, text))}
        if not raw:
            return heads
        trees = {
            id(tree): {name: raw.get((name, v), v) for name, v in tree.items()}
            for tree in (heads.began, heads.now, heads.ended, heads.taken)
        }
        return Commits(*(trees[id(tree)] for tree in (heads.began, heads.now, heads.ended, heads.taken)))

    def _target(self, path: str, version: Version, works: Change | None, texts: dict[str, bytes]) -> _Target:
        if works and works.after:
            return self._works(works, replace(works.after, mode=self._mode(path, works.after.mode)))
        text = texts[version.id]
        if version.mode == LINK:
            return Entry("link", content=os.fsdecode(text)), ()
        now = self.now(path)
        mode = now.mode if now and is_file(now) else 0o644
        mode = (
            mode | (mode & 0o444) >> 2
            if version.mode == "100755" and not mode & 0o100
            else mode
            if version.mode == "100755"
            else mode & ~0o111
        )
        return Entry("file", self._mode(path, mode), blob_id(text), len(text), self._time), [text]

    def _mode(self, path: str, otherwise: int) -> int:
        """That of the side which changed it."""
        change, now = self._changes.get(path), self.now(path)
        if not (change and change.before and change.after and now and is_file(now) and is_file(change.before)):
            return otherwise
        return now.mode if change.before.mode == change.after.mode else change.after.mode

    def _beside(self, path: str) -> str:
        names = (f"{path}.rig-version" + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
        return next(name for name in names if not self._real.status(name) and name not in self._targets)

    def write(self, draft: Draft) -> None:
        self._keep_folders_in_use()
        moved: dict[str, str] = {}
        for path in sorted(self._targets, key=lambda path: path.split("/")):
            entry, content = self._targets[path]
            if not entry:
                if all(is_folder(self._final(above)) for above in parents(path)):
                    draft.files.mark_removed(path, self._real)
                continue
            if blocked := self._in_the_way(path, entry):
                if blocked not in moved:
                    self._merged.clashing.append(blocked)
                    moved[blocked] = self._beside(blocked)
                path = moved[blocked] + path.removeprefix(blocked)
            draft.files.put(path, entry, content, self._real)
        draft.files.relock()

    def _final(self, path: str) -> Entry | None:
        return self._targets[path][0] if path in self._targets else self.now(path)

    def _keep_folders_in_use(self) -> None:
        """A folder stays if anything in it does, and comes back if anything lands in it."""
        self._staying: set[str] = set()
        needed = {above for path, (entry, _) in self._targets.items() if entry for above in parents(path)}
        for path in sorted(self._targets, key=len, reverse=True):
            entry = self._targets[path][0]
            if is_folder(self.now(path)) and not is_folder(entry):
                children = self._real.children(path)
                if path in needed or any(
                    each not in self._targets or self._targets[each][0] or each in self._staying for each in children
                ):
                    self._staying.add(path)
                    if not entry:
                        del self._targets[path]

    def _in_the_way(self, path: str, entry: Entry) -> str | None:
        """The outermost path at which the user has a file where the work needs a folder, or the other way round."""
        for each in reversed([path, *parents(path)]):
            now = self.now(each)
            is_replaced = each in self._changes and is_same(now, self._changes[each].before)
            if is_leaf(now) and (each != path or is_folder(entry)) and not is_replaced and self._final(each):
                return each
        return (
            path
            if path in self._staying or (is_folder(self.now(path)) and is_leaf(entry) and path not in self._targets)
            else None
        )
