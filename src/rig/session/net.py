"""The net effect of a draft: how its files differ from what they were at the start.

No promise rests on this. What it finds is merged onto a new draft of the real files, and that is what is judged.
"""

import contextlib
import fnmatch
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from rig.core.basics.changes import (
    Change,
    Entry,
    child,
    is_file,
    is_folder,
    is_leaf,
    is_same,
    is_within,
    name_of,
    parent,
    parents,
)
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.draft import MAX_CHANGES, MAX_DEPTH, MAX_PATH, Draft
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.session.named.base import DraftBase
from rig.session.named.folder import NamedDraft, Setup

# The search for a file that the user has moved ends after this many new paths. They may have installed a lot.
_MAX_SEARCHED = 20_000


@contextlib.contextmanager
def net_effect_of(
    repository: Repository, draft: NamedDraft, base: DraftBase, spare: Draft | None = None
) -> Iterator["NetEffect"]:
    """`spare` is an empty draft with today's stand-ins. Without one, the result only tells whether there is work."""
    with Files(repository.top) as real, Layer(repository, draft.path, "work") as work:
        snapshot = spare.files if spare and draft.is_in_use() else None
        yield NetEffect(draft.setup(), base, work, real, spare.masks if spare else Masks(), snapshot)


class NetEffect:
    """With `snapshot`, each changed file is copied there first, because a command may still be writing to it."""

    def __init__(
        self, setup: Setup, base: DraftBase, work: Layer, real: Files, masks: Masks, snapshot: Layer | None
    ) -> None:
        self._setup, self._base, self._work, self._real, self._masks = setup, base, work, real, masks
        self._snapshot, self.files = snapshot, snapshot or work
        self._shown, self._objects = set(setup.shown_through), set(setup.object_folders)
        self._at_start: dict[str, list[str]] = defaultdict(list)
        for path in (*base.files, *self._shown, *self._objects):
            if path not in work.roots:
                self._at_start[parent(path)].append(path)
        self.changes: list[Change] = []
        # The paths that showed through and that the user has changed since, so that the draft's start is not known.
        self.baseless: set[str] = set()
        for root in reversed(work.roots):
            self._visit(root, work.status(root), shows=False, is_covered=False)

    def relock(self) -> None:
        """Put back the modes of all that was opened up to be read."""
        self._real.relock()
        self._work.relock()

    def _visit(self, path: str, status: os.stat_result | None, *, shows: bool, is_covered: bool) -> None:
        """`shows` says that the path was not copied. `is_covered` says that the real one no longer shows there."""
        if len(path) > MAX_PATH or path.count("/") > MAX_DEPTH or len(self.changes) > MAX_CHANGES:
            raise RigError("the draft's changes are too many or too deep to judge")
        if status and any(fnmatch.fnmatchcase(path, pattern) for pattern in self._setup.own_files):
            return
        shows, copied = shows or path in self._shown or path in self._objects, self._base.files.get(path)
        if (copied and status and copied.is_untouched(status)) or (shows and not status and not is_covered):
            return
        after = self._after(path, status) if status else None
        before = self._before(path, shows)
        if before and is_file(after) and after and after.content == self._stand_in(path, shows):
            after = replace(before, mode=after.mode)
        elif copied and copied.stand_in and is_file(after) and path not in self._masks.hidden:
            self.baseless.add(path)  # It is an edit of a stand-in, and the gate no longer takes the file for a secret.
        if not is_same(before, after) and not self._is_git_routine(path, before, after):
            self.changes.append(Change(path, before, after))
        elif not is_folder(after):
            self.baseless.discard(path)
        if not is_folder(before) and not is_folder(after):
            return
        is_covered = is_covered or not is_folder(after) or self._is_opaque(path)
        in_work = set(self._children(self._work, path)) if is_folder(after) else set()
        covered = self._children(self._real, path) if shows and is_covered else []
        children = {*in_work, *self._at_start.get(path, ()), *covered}
        # Git itself finds the objects that the draft's refs and index need. LFS's cross as files.
        if path in self._objects and is_folder(after) and not path.endswith("/lfs/objects"):
            children &= {child(path, "info")}
        for each in sorted(children):
            self._visit(each, self._work.status(each) if each in in_work else None, shows=shows, is_covered=is_covered)

    def _children(self, files: Files, path: str) -> list[str]:
        try:
            return files.children(path)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _is_opaque(self, path: str) -> bool:
        try:
            return self._work.is_opaque(path)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _before(self, path: str, shows: bool) -> Entry | None:
        if path in self._base.files or not shows:
            return self._base.entry(path)
        entry = self._real.describe(path)
        if is_leaf(entry) and not self._is_object(path) and self._was_changed_outside(path):
            self.baseless.add(path)
        return entry

    def _was_changed_outside(self, path: str) -> bool:
        """uv and pnpm link each file from a cache. Its change time then moves with every install in any project."""
        stamp, folder, made = self._real.stamps[path], self._real.status(parent(path)), self._setup.made
        is_only_linked = stamp.links > 1 and stamp.mtime <= made and folder and folder.st_mtime_ns <= made
        # A folder that was renamed into place brings files whose own times are old.
        known, folders = self._setup.inodes, ((each, self._real.status(each)) for each in parents(path))
        is_in_another = any(
            status and (known.get(each) != status.st_ino if known else status.st_ctime_ns > made)
            for each, status in folders
            if not self._shown.isdisjoint((each, *parents(each)))
        )
        return is_in_another or (stamp.ctime > made and not is_only_linked)

    def _stand_in(self, path: str, shows: bool) -> str | None:
        copied = self._base.files.get(path)
        return copied.stand_in if copied else self._masks.hidden.get(path) if shows else None

    def _after(self, path: str, status: os.stat_result) -> Entry | None:
        source = self._work
        if self._snapshot and stat.S_ISREG(status.st_mode):
            source = self._snapshot
            try:
                source.copy(path, self._work, status)
            except FileNotFoundError:
                return None
            folder, name = source.at(path)
            os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=folder)
        entry = source.describe(path)
        # A device marks a removal, and a socket dies with its process.
        return entry if entry and entry.kind != "special" else None

    def _is_object(self, path: str) -> bool:
        return not self._objects.isdisjoint((path, *parents(path)))

    def _is_git_routine(self, path: str, before: Entry | None, after: Entry | None) -> bool:
        """Git's locks are of a command that was cut off or still runs. What it prunes in `objects` stays."""
        if not before and name_of(path).endswith(".lock") and (".git" in path.split("/") or path.startswith("../")):
            return True
        folder = next((each for each in self._objects if is_within(path, each)), None) if before else None
        return folder is not None and self._work.is_folder(folder)

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        if after:
            return self.files.blocks(path)
        if path in self._base.files:
            return self._base.text(path)
        return self._real.blocks(path)

    def as_left(self, path: str) -> bytes:
        return self._work.read(path)

    def added_by_user(self) -> Iterator[str]:
        waiting, left = ["."], _MAX_SEARCHED
        while waiting and left > 0:
            with contextlib.suppress(PermissionError):
                for path in self._children(self._real, waiting.pop(0)):
                    if path in self._shown or name_of(path) == ".git":
                        continue
                    is_new = not self._base.files.get(path)
                    left -= is_new
                    if self._real.is_folder(path):
                        waiting.append(path)
                    elif is_new:
                        yield path

    def digest(self, paths: Iterable[str]) -> str:
        """It differs whenever the draft's version of one of these paths does."""
        found = [(path, self._meanings.get(path)) for path in paths]
        return hashlib.sha256(ascii(found).encode()).hexdigest()

    @cached_property
    def _meanings(self) -> dict[str, str]:
        return {c.path: f"{c.after.kind} {c.after.mode} {c.after.content}" if c.after else "gone" for c in self.changes}
