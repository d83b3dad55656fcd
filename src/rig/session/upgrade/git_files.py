"""The files of git directories that old change sets hold, and where their bytes can still be had."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from rig.core.basics.changes import Change, Entry, child, is_file, is_folder, name_of, parent
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git.values import HEAD, HOLDS_VALUES
from rig.core.store.blobs import Blobs
from rig.core.store.records import ChangeSet
from rig.session.upgrade.old_records import OldChangeSet

# What a new git directory needs before git can put values in it.
_FRAME = re.compile(r"objects(/pack)?|refs(/heads|/tags)?|reftable")


class Touched:
    """What one change set does in one git directory. `changes` go by their names there."""

    def __init__(self, folder: str, changes: dict[str, Change]) -> None:
        self.folder, self.changes = folder, changes
        head = changes.get(HEAD)
        self.is_new = head is not None and not head.before
        self.is_gone = head is not None and not head.after
        self.common = parent(parent(folder)) if name_of(parent(folder)) == "worktrees" else folder

    def edited(self, pattern: str) -> list[str]:
        return [name for name, change in self.changes.items() if change.edits and re.fullmatch(pattern, name)]

    def file(self, name: str, *, after: bool) -> Entry | None:
        if not (change := self.changes.get(name)):
            return None
        entry = change.after if after else change.before
        return entry if is_file(entry) else None

    def replaced_by_values(self) -> list[Change]:
        """A git directory that goes is kept as any other folder is."""
        if self.is_gone:
            return []
        holding = {name: change for name, change in self.changes.items() if HOLDS_VALUES.fullmatch(name)}
        return [change for name, change in holding.items() if not (self.is_new and _is_frame(name, change))]


def _is_frame(name: str, change: Change) -> bool:
    return name == HEAD or (is_folder(change.after) and bool(_FRAME.fullmatch(name)))


def touched_by(change_set: ChangeSet) -> list[Touched]:
    changes: dict[str, dict[str, Change]] = defaultdict(dict)
    for change in change_set.changes:
        if folder := change_set.git_folder_of(change.path):
            changes[folder][change_set.git_name(change.path) or ""] = change
    return [Touched(folder, each) for folder, each in sorted(changes.items())]


class OldFiles:
    """The releases did not always keep what a landing wrote. It may still be on disk, or a later one has kept it."""

    def __init__(self, change_sets: Iterable[OldChangeSet], blobs: Blobs, real: Files) -> None:
        self._blobs, self.real = blobs, real
        self._versions: dict[str, list[Entry]] = defaultdict(list)
        # For each index, by its blob id: the digest of what it stages.
        self.digests: dict[str, str] = {}
        self._times_touched = Counter[str]()
        for old in change_sets:
            self._times_touched.update(old.git_folders())
            inside = tuple(child(folder, "") for folder in old.git_folders())
            for change in (each for each in old.changes if each.path.startswith(inside)):
                for side in (each for each in (change.before, change.after) if each and each.kind == "file"):
                    self._versions[change.path].append(side.entry())
                    if side.staged:
                        self.digests[side.content] = side.staged

    def is_touched_again(self, folder: str) -> bool:
        return self._times_touched[folder] > 1

    def is_kept(self, entry: Entry) -> bool:
        return bool(self._blobs.present([entry.content]))

    def has(self, path: str, entry: Entry) -> bool:
        if self.is_kept(entry):
            return True
        now = self.real.describe(path)
        return now is not None and now.content == entry.content

    def blocks(self, path: str, entry: Entry) -> Iterator[bytes]:
        if not self.has(path, entry):
            raise GitError(f"the earlier rig did not keep that version of {path}")
        return self._blobs.blocks(entry.content) if self.is_kept(entry) else self.real.blocks(path)

    def read(self, path: str, entry: Entry | None) -> bytes:
        """Empty if there is none to be had."""
        return b"".join(self.blocks(path, entry)) if entry and self.has(path, entry) else b""

    def kept_versions(self, path: str) -> list[Entry]:
        return list(filter(self.is_kept, self._versions.get(path, ())))

    def any_version(self, path: str) -> bytes:
        return self.real.read(path) or self.read(path, next(reversed(self.kept_versions(path)), None))

    def only_in_store(self, folder: str, pattern: str) -> dict[str, Entry]:
        """For files that never change once they have their name. They go by their names in the folder."""
        inside = re.compile(f"{re.escape(child(folder, ''))}({pattern})")
        names = {found[1]: path for path in self._versions if (found := inside.fullmatch(path))}
        gone = {name: self.kept_versions(path) for name, path in names.items() if not self.real.is_file(path)}
        return {name: versions[0] for name, versions in gone.items() if versions}
