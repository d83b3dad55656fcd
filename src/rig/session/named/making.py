"""Makes a named draft from the work tree as it stands.

Source files and git's state are copied, so that they hold still. Git's objects never change, so they are only linked.
Large ignored folders are not copied at all: the draft sees the real ones, copy-on-write.
"""

import contextlib
import os
import stat
import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from rig.core.basics.changes import child, name_of, parent
from rig.core.basics.errors import DiskFull
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.state import has_room, is_disk_full, remove_tree
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.private_git import Skipping
from rig.session.named.base import BaseFile, Texts, base_file, save_first
from rig.session.named.folder import VERSION, NamedDraft, Setup

# An ignored folder or file beyond these shows through, and so does any one file beyond the last.
_MAX_IGNORED_FILES, _MAX_IGNORED_BYTES, _MAX_FILE_BYTES = 300, 16 << 20, 256 << 20
_BLOCK = 1 << 20
_TO_READ, _TO_CREATE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Files are stamped by a clock that lags this far behind.
_CLOCK_NANOSECONDS = 10_000_000


def make_draft(
    draft: NamedDraft,
    repository: Repository,
    real: Files,
    masks: Masks,
    skipping: Skipping,
    ignored: Collection[str],
    inodes: Mapping[str, int],
    policy: str | None,
) -> None:
    """If it fails, it leaves nothing behind. `inodes` are those of the real folders."""
    _clear(draft)
    made = time.time_ns()
    try:
        with (
            Layer(repository, draft.path, "work") as work,
            Layer(repository, draft.path, "objects") as objects,
            contextlib.closing(Texts(draft)) as texts,
        ):
            copier = _Copier(real, work, objects, texts, masks, ignored)
            for root in work.roots:
                copier.copy_tree(root)
            for index in filter(work.status, skipping.indexes):
                os.unlink(work.place_of(index))
                with work.create(index, real) as file:
                    file.write(skipping.indexes[index])
            copied = time.monotonic_ns()
        save_first(draft, copier.files)
        # An edit in the very tick in which its file was copied would look like no edit.
        time.sleep(max(0, copied + _CLOCK_NANOSECONDS - time.monotonic_ns()) / 1e9)
        found = (copier.shown_through, copier.object_folders, list(masks.hidden), sorted(skipping.paths))
        shown = tuple(f"{path}/" for path in copier.shown_through)
        inodes = {path: inode for path, inode in inodes.items() if f"{path}/".startswith(shown)}
        draft.save_setup(Setup(VERSION, made, *found, repository.folder, policy, inodes=inodes))
        draft.is_new = True
    except BaseException as error:
        _clear(draft)
        if is_disk_full(error):
            raise DiskFull(draft.path.parent) from error
        raise


def _clear(draft: NamedDraft) -> None:
    for name in set(os.listdir(draft.path)) - {"in-use", "private"}:
        if (draft.path / name).is_dir():
            remove_tree(draft.path / name)
        else:
            (draft.path / name).unlink()


class _Copier:
    def __init__(
        self, real: Files, work: Layer, objects: Layer, texts: Texts, masks: Masks, ignored: Collection[str]
    ) -> None:
        self._real, self._work, self._objects, self._texts = real, work, objects, texts
        self._masks, self._ignored = masks, ignored
        self._masked = set(masks.hidden)
        self.files: dict[str, BaseFile] = {}
        self.shown_through: list[str] = []
        self.object_folders: list[str] = []

    def copy_tree(self, root: str) -> None:
        waiting = [root]
        while waiting:
            folder = waiting.pop()
            try:
                waiting += self._copy_folder(folder)
            except PermissionError:  # It belongs to someone else. The draft has the rights there that the user has.
                self.shown_through.append(folder)
            except (FileNotFoundError, NotADirectoryError):  # It went while the rest was copied.
                continue

    def _copy_folder(self, folder: str) -> list[str]:
        """Returns its subfolders."""
        subfolders, ordinary_files = [], {}
        with self._real.open_folder(folder) as source, os.scandir(source) as entries:
            self._work.add_folder(folder, self._real)
            if entry := self._real.describe(folder):
                self.files[folder] = base_file(entry, self._texts, None)
            for each in entries:
                path = child(folder, each.name)
                if path in self._ignored and self._is_large(path):
                    self.shown_through.append(path)
                elif each.is_file(follow_symlinks=False) and path not in self._masked:
                    ordinary_files[path] = each.name
                elif not each.is_dir(follow_symlinks=False):
                    self._copy_other(path)
                elif self._holds_objects(path):
                    self._link_objects(path)
                else:
                    subfolders.append(path)
            if ordinary_files:
                self._copy_files(ordinary_files, source)
        return subfolders

    def _is_large(self, top: str) -> bool:
        """A folder's names are counted before any is looked at, which settles most folders of dependencies at once."""
        waiting, count, size = [top], 1, 0
        with contextlib.suppress(OSError):
            while count <= _MAX_IGNORED_FILES and size <= _MAX_IGNORED_BYTES:
                if not waiting:
                    return False
                path = waiting.pop()
                if status := self._real.status(path):
                    children = self._real.children(path) if stat.S_ISDIR(status.st_mode) else []
                    waiting += children
                    count, size = count + len(children), size + status.st_size
        return True

    def _holds_objects(self, path: str) -> bool:
        if name_of(path) != "objects":
            return False
        git_folder = parent(parent(path)) if name_of(parent(path)) == "lfs" else parent(path)
        is_in_git = ".git" in path.split("/") or path.startswith("../")
        return is_in_git and all(self._real.is_file(child(git_folder, name)) for name in ("HEAD", "config"))

    def _link_objects(self, top: str) -> None:
        """They go below the draft's files, where a command that writes to one gets a copy, and not the user's."""
        self.object_folders.append(top)
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            self._objects.add_folder(folder, self._real)
            with contextlib.suppress(FileNotFoundError), self._real.open_folder(folder) as source:
                for each in list(os.scandir(source)):
                    path = child(folder, each.name)
                    if each.is_dir(follow_symlinks=False):
                        waiting.append(path)
                    else:
                        self._objects.link(path, self._real)

    def _copy_other(self, path: str) -> None:
        """A secret, a link or a pipe."""
        try:
            if path in self._masked and self._masks.layer:
                self._copy_masked(path, self._masks.layer)
            elif (entry := self._real.describe(path)) and entry.kind != "special":
                self._work.put(path, entry, (), self._real)
                self.files[path] = base_file(entry, self._texts, None)
        except PermissionError:
            self.shown_through.append(path)
        except FileNotFoundError:
            pass

    def _copy_masked(self, path: str, masks: Layer) -> None:
        """No secret is copied, not even to the base."""
        entry, status = self._real.describe(path), masks.status(path)
        if entry and status:
            self._work.copy(path, masks, status)
            self.files[path] = replace(base_file(entry, self._texts, None), stand_in=self._masks.hidden[path])

    def _copy_files(self, names: dict[str, str], source: int) -> None:
        """`names` has the ordinary files of one folder, by path."""
        target, _ = self._work.at(next(iter(names)), write=True)
        for path, name in names.items():
            try:
                self._copy_file(path, name, source, target)
            except PermissionError:
                self.shown_through.append(path)
            except FileNotFoundError:
                continue

    def _copy_file(self, path: str, name: str, source: int, target: int) -> None:
        """This runs for every source file, so it makes as few system calls as it can."""
        original = os.open(name, _TO_READ, dir_fd=source)
        try:
            status, offset = os.fstat(original), self._texts.end
            if status.st_size > _MAX_FILE_BYTES or not stat.S_ISREG(status.st_mode):
                self.shown_through.append(path)
                return
            if status.st_size > _BLOCK and not has_room(self._work.path, 2 * status.st_size):
                raise DiskFull(self._work.path.parent.parent)
            mode, left = stat.S_IMODE(status.st_mode), status.st_size
            copy = os.open(name, _TO_CREATE, mode, dir_fd=target)
            try:
                # To ask for a whole block would map and unmap that much memory for each small file.
                while left and (block := os.read(original, min(left, _BLOCK))):
                    left -= len(block)
                    self._texts.add(block)
                    while block:
                        block = block[os.write(copy, block) :]
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
                copied = os.fstat(copy)
                if copied.st_mode != status.st_mode:  # The umask took something away.
                    os.fchmod(copy, mode)
                    copied = os.fstat(copy)
            finally:
                os.close(copy)
        finally:
            os.close(original)
        size = self._texts.end - offset
        self.files[path] = BaseFile("file", mode, size, copied.st_mtime_ns, offset, copied.st_ino, copied.st_ctime_ns)
