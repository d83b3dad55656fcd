"""A draft: the work tree as a call has left it, before any of that is real."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Self

from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, is_folder
from rig.core.basics.credentials import put_back
from rig.core.basics.errors import DiskFull, RigError
from rig.core.basics.files import Files
from rig.core.basics.settings_files import hide_values, put_values_back
from rig.core.basics.stand_ins import MAX_READ, is_env_file, put_back_in_env_file
from rig.core.basics.state import folder_size, is_disk_full, state_root
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.layer import Layer, write_like
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.private_git import PrivateGit
from rig.core.sandbox.reader import FILLING, Reader, Readers
from rig.core.sandbox.view import Mount

MAX_PATH, MAX_DEPTH, MAX_CHANGES = 2048, 200, 500_000
_FEW, _FEW_BYTES = 200, 16 << 20
_MAX_GIT_FILE = 64 << 20
# A reader finds the work tree in its usual place as it will be. With these before its path, it finds it as it is now,
# and with the refs and indexes that the call started from.
NOW, START = "/run/rig-now", "/run/rig-start"


class Draft:
    """`files` holds whatever was opened for writing. Leaving the `with` block removes it, or `discard`s a small one."""

    def __init__(self, files: Layer, masks: Masks, private: PrivateGit, discard: Callable[[Layer], None]) -> None:
        self._discard, self._is_small = discard, False
        self.files, self.masks, self.private = files, masks, private
        # A command sees them. A file tool works on the real text, after a yes.
        self.saw_stand_ins = True
        # The env files whose stand-ins were edited, and which have had their secrets put back.
        self.with_secrets_back: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._is_small and not any(raised):
            self._discard(self.files)
        else:
            self.files.remove()
        if any(map(is_disk_full, raised)):
            raise DiskFull(state_root())

    def trees(self, sandbox: Sandbox) -> list[Mount]:
        """What shows it to a command, in the work tree's place."""
        return sandbox.overlays([*self.private.layers, *self.masks.layers], self.files.path)

    def reader(self, readers: Readers, fills: str = "") -> contextlib.closing[Reader]:
        """If it `fills` the named draft, it can write to a new folder of that draft, which it finds at FILLING."""
        more = [Mount("bind", FILLING, [str(readers.new_filling(fills))])] if fills else []

        def mounts(sandbox: Sandbox) -> list[Mount]:
            self.files.relock()
            now = self.masks.layers
            layers = {"": [self.files.path, *self.private.layers, *now], NOW: now, START: [*self.private.layers, *now]}
            return [*(mount for at, each in layers.items() for mount in sandbox.overlays(each, None, at)), *more]

        return contextlib.closing(Reader(readers, mounts))

    def stand_ins_seen(self) -> dict[str, str]:
        """The stand-ins that were all that its writer had to go by, by path."""
        hidden = self.masks.hidden if self.saw_stand_ins else {}
        return {path: blob for path, blob in hidden.items() if path not in self.with_secrets_back}

    def size(self) -> int:
        return folder_size(self.files.path)

    def read_changes(self, real: Files) -> list[Change]:
        """All that differs from the real files, each folder before its content."""
        changes: list[Change] = []

        def visit(path: str, in_real: bool, in_draft: bool, replaces: bool) -> None:
            """`replaces` says that a folder above was made anew, so that what the draft lacks here is gone."""
            if len(path) > MAX_PATH or path.count("/") > MAX_DEPTH or len(changes) > MAX_CHANGES:
                raise RigError("the change set is too large or too deep to judge")
            before = real.describe(path) if in_real else None
            after = self._entry(path, before, real) if in_draft else None
            if before != after:
                changes.append(Change(path, before, after))
            if not is_folder(before) and not is_folder(after):
                return
            drafted = set(self.files.children(path) if is_folder(after) else ())
            replaces = replaces or not is_folder(after) or self.files.is_opaque(path)
            replaced = real.children(path) if replaces and is_folder(before) else []
            for each in sorted({*drafted, *replaced}):
                visit(each, is_folder(before), each in drafted, replaces)

        for root in self.files.roots:
            visit(root, True, True, False)
        stamps = self.files.stamps.values()
        self._is_small = len(stamps) <= _FEW and sum(stamp.size for stamp in stamps) <= _FEW_BYTES
        return changes

    def _entry(self, path: str, before: Entry | None, real: Files) -> Entry | None:
        if path in self.masks.hidden and "/logs/" not in path.partition(".git")[2] and self.files.is_file(path):
            self._put_secrets_back(path, real)
        entry = self.files.describe(path)
        if not entry:
            return None
        if entry.kind == "special":
            # A device marks a removal. A socket dies with its process, unless it is the copy of a real one.
            is_copied_socket = stat.S_ISSOCK(self.files.stamps[path].mode) and before and before.kind == "special"
            return before if is_copied_socket else None
        if entry.kind != "file":
            return replace(entry, mtime=self._chosen_time(path, real))
        if before and self.saw_stand_ins and self.masks.hidden.get(path) == entry.content:
            return replace(before, mode=entry.mode)
        return entry

    def _chosen_time(self, path: str, real: Files) -> int:
        """The time of a folder, link or pipe if the command set one, as `tar` and `cp -a` do. Otherwise 0."""
        mtime, began = self.files.stamps[path].mtime, self.files.made
        if began <= mtime <= time.time_ns():
            return 0
        old, layers = real.stamps.get(path), filter(None, (self.masks.layer, self.private.layer))
        is_of_layer = any((status := layer.status(path)) and status.st_mtime_ns == mtime for layer in layers)
        is_inherited = is_of_layer or (old and (old.ctime >= began or old.mtime == mtime))
        return 0 if is_inherited else mtime

    def _put_secrets_back(self, path: str, real: Files) -> None:
        """No command can read this layer any more: it has ended, and a job's changes are a copy."""
        status = self.files.status(path)
        if not status or status.st_size > _MAX_GIT_FILE or path in self.with_secrets_back:
            return
        edited = self.files.read(path)
        whole: bytes | None = None
        if path in self.masks.with_tokens:
            whole = put_back(path, edited, real.read(path))
        elif self.saw_stand_ins and self.masks.layer:
            shown, original = self.masks.layer.read(path), real.read(path)
            whole = put_back_in_env_file(path, shown, edited, original)
            if not is_env_file(path) and edited != shown == hide_values(path, original[:MAX_READ]):
                whole = put_values_back(path, edited, original)
            self.with_secrets_back.update([] if whole is None else [path])
        if whole is not None and whole != edited:
            folder, name = self.files.at(path, write=True)
            os.unlink(name, dir_fd=folder)  # It may have another name in the draft, so it must not be written to.
            write_like(folder, name, BytesIO(whole), status)

    def content(self, path: str, entry: Entry) -> Iterable[bytes]:
        return self.files.blocks(path)

    def move(self, path: str, inside: list[Change], folder: int, name: str) -> bool:
        """Rename a file or a whole folder out of the draft, if it is just what was judged and is on the same disk."""
        judged = [path, *(change.path for change in inside)]
        stamps, folders = self.files.stamps, {each for each in judged if stat.S_ISDIR(self.files.stamps[each].mode)}
        if any(stamps[each].links > 1 for each in judged if each not in folders):
            return False  # Each name lands as a file of its own.
        if sum(len(self.files.children(each)) for each in folders) != len(inside):
            return False
        self.files.relock()
        start = self.files.place_of(path)
        try:
            if all(_strip_attributes(start + each.removeprefix(path)) for each in judged):
                os.rename(start, name, dst_dir_fd=folder)
                return True
        except OSError:
            pass  # It is on another disk, or a folder in it is locked.
        return False


def _strip_attributes(place: str) -> bool:
    """Remove the overlay's own. Returns whether no other is left, since those are not judged."""
    for name in os.listxattr(place, follow_symlinks=False):
        if name.startswith("user.overlay."):
            os.removexattr(place, name, follow_symlinks=False)
        elif name != "security.selinux":
            return False
    return True
