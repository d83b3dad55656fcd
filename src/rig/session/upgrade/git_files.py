"""The files of git directories that old change sets hold, and scratch repositories in which git can read them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from rig.core.basics.changes import Change, Entry, child, is_file, name_of, parent
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.state import remove_tree
from rig.core.git.program import Git, new_repository
from rig.core.git.values import HEAD
from rig.core.sandbox.reader import Reader
from rig.core.store.blobs import Blobs
from rig.core.store.records import ChangeSet
from rig.session.upgrade.looking import GitCannotRun
from rig.session.upgrade.old_records import OldChangeSet

_OBJECT_FILES = r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[^/]+\.(pack|idx))"
# The files of a git directory, by their names there.
Entries = Mapping[str, Entry | None]


class OldFiles:
    """The releases did not always keep what a landing wrote. It may still be on disk, or a later one has kept it."""

    def __init__(
        self, repository: Repository, olds: Iterable[OldChangeSet], blobs: Blobs, real: Files, reader: Reader
    ) -> None:
        self.repository, self._blobs, self.real, self.reader = repository, blobs, real, reader
        self.hash_name, self.objects = cache(self._find_hash_name), cache(self._gather_objects)
        self._versions: dict[str, list[Entry]] = defaultdict(list)
        # For each index, by its blob id: the digest of what it stages.
        self.digests: dict[str, str] = {}
        for old in olds:
            for path, *sides in (change for change in old.changes if old.whole.git_folder_of(change[0])):
                for side in (each for each in sides if each and each[0] == "file"):
                    self._versions[path].append(entry := Entry(*side[:5]))
                    if any(side[5:]):
                        self.digests[entry.content] = side[5]

    def has(self, path: str, entry: Entry) -> bool:
        return self._is_kept(entry) or ((now := self.real.describe(path)) is not None and now.content == entry.content)

    def _is_kept(self, entry: Entry) -> bool:
        return bool(self._blobs.present([entry.content]))

    def blocks(self, path: str, entry: Entry) -> Iterator[bytes]:
        if not self.has(path, entry):
            raise GitError(f"the earlier rig did not keep that version of {path}")
        return self._blobs.blocks(entry.content) if self._is_kept(entry) else self.real.blocks(path)

    def kept_versions(self, path: str) -> list[Entry]:
        return list(filter(self._is_kept, self._versions.get(path, ())))

    def any_version(self, path: str) -> bytes:
        return self.real.read(path) or b"".join(b"".join(self.blocks(path, e)) for e in self.kept_versions(path)[-1:])

    def _only_in_store(self, folder: str, pattern: str) -> dict[str, Entry]:
        """For files that never change once they have their name."""
        inside = re.compile(f"{re.escape(child(folder, ''))}({pattern})")
        names = {found[1]: path for path in self._versions if (found := inside.fullmatch(path))}
        gone = {name: self.kept_versions(path) for name, path in names.items() if not self.real.is_file(path)}
        return {name: versions[0] for name, versions in gone.items() if versions}

    def lasting_files(self, folder: str, pattern: str) -> Entries:
        """All that a git directory has ever had of a kind that never changes, as far as they can be had."""
        real, above = self.real, child(folder, parent(pattern)).removesuffix("/.")
        paths = real.children(above) if real.is_folder(above) else ()
        names = (path.removeprefix(child(folder, "")) for path in paths)
        on_disk = {name: real.describe(child(folder, name)) for name in names if re.fullmatch(pattern, name)}
        return {**self._only_in_store(folder, pattern), **on_disk}

    def require_git(self) -> None:
        """Call it after a GitError. No change set is given up for a fault that is not its own."""
        try:
            self._empty.run("--version")
        except GitError as error:
            raise GitCannotRun(
                "an earlier rig stored git work for this project, and to convert it git has to run in the sandbox: "
                f"{str(error).rstrip('.')}. Nothing is lost. Try again once that is mended."
            ) from error

    @cached_property
    def _empty(self) -> Git:
        return new_repository(self.reader, is_sha256=False, lenders=[])

    def setting(self, folder: str, key: str) -> str:
        text = self.any_version(child(folder, "config"))
        return self._empty.run("config", "--file", "-", key, given=text, fine=(0, 1)).decode(errors="replace").strip()

    def _find_hash_name(self, common: str) -> str:
        return self.setting(common, "extensions.objectformat") or "sha1"

    def real_objects(self, common: str) -> Git:
        """A repository with no refs, that has the objects which the real one has now."""
        objects = child(common, "objects")
        lenders = [str(self.repository.absolute(objects))] if self.real.is_folder(objects) else []
        return new_repository(self.reader, is_sha256=self.hash_name(common) == "sha256", lenders=lenders)

    def _gather_objects(self, common: str) -> Git:
        """One that also has the objects which only the store has."""
        return self._filled(self.real_objects(common), common, self._only_in_store(common, _OBJECT_FILES))

    @contextlib.contextmanager
    def copy_of(self, folder: str, common: str, entries: Entries) -> Iterator[Git]:
        """A repository with these files of a git directory, and all of the objects."""
        lenders = [f"{self.objects(common).folder}/objects"]
        git = new_repository(self.reader, is_sha256=self.hash_name(common) == "sha256", lenders=lenders)
        try:
            yield self._filled(git, folder, entries)
        finally:
            remove_tree(_outside(git))

    def _filled(self, git: Git, folder: str, entries: Entries) -> Git:
        for name, entry in entries.items():
            if entry:
                write(git, name, self.blocks(child(folder, name), entry))
        return git


def write(git: Git, name: str, blocks: Iterable[bytes]) -> None:
    """Put a file into a scratch repository."""
    file = _outside(git) / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    with file.open("xb") as opened:
        opened.writelines(blocks)


def _outside(git: Git) -> Path:
    return git.programs.scratch / Path(git.folder).name


class Touched:
    """What one change set does in one git directory. `changes` go by their names there."""

    def __init__(self, files: OldFiles, folder: str, changes: dict[str, Change]) -> None:
        self.files, self.folder, self.changes = files, folder, changes
        self.is_new = HEAD in changes and not changes[HEAD].before
        self.is_gone = HEAD in changes and not changes[HEAD].after
        self.common = parent(parent(folder)) if name_of(parent(folder)) == "worktrees" else folder

    def edited(self, pattern: str) -> list[str]:
        return [name for name, change in self.changes.items() if change.edits and re.fullmatch(pattern, name)]

    def file(self, name: str, *, after: bool) -> Entry | None:
        change = self.changes.get(name)
        entry = (change.after if after else change.before) if change else None
        return entry if is_file(entry) else None

    def read(self, name: str, *, after: bool) -> bytes:
        """Empty if there is none to be had."""
        path, entry = child(self.folder, name), self.file(name, after=after)
        return b"".join(self.files.blocks(path, entry)) if entry and self.files.has(path, entry) else b""

    def copy(self, entries: Entries) -> contextlib.AbstractContextManager[Git]:
        return self.files.copy_of(self.folder, self.common, entries)


def touched_by(change_set: ChangeSet, files: OldFiles) -> list[Touched]:
    changes: dict[str, dict[str, Change]] = defaultdict(dict)
    for change in change_set.changes:
        if folder := change_set.git_folder_of(change.path):
            changes[folder][change_set.git_name(change.path) or ""] = change
    return [Touched(files, folder, each) for folder, each in sorted(changes.items())]
