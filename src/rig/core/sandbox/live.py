"""The draft of a background job, which goes on changing, and which has to keep up with the real files.

What is judged is a copy, because a job could write to its own draft between the verdict and the landing.
An overlay does not notice changes below it, so those are written through the job's own view. That is also what
makes a development server reload.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from rig.core.basics.changes import is_within, parent, parents
from rig.core.basics.files import Files
from rig.core.basics.side_files import with_side_files
from rig.core.sandbox.draft import MAX_CHANGES, MAX_DEPTH, Draft
from rig.core.sandbox.layer import Layer

# A file that the job can already see is written again only so that its watchers hear of it.
_MAX_ANNOUNCED = 1 << 20
_HOLDS_GITS_VALUES = re.compile(
    r"(?s)(\.\.|(.*/)?\.git)/(.*/)?(HEAD|(shared)?index.*|packed-refs|(refs|reftable|logs)/.*)"
)
_Stamp = tuple[int, ...]


class _View(Files):
    def __init__(self, descriptor: int) -> None:
        super().__init__(Path("/"), Path(f"/proc/self/fd/{descriptor}"))

    def _locate(self, path: str) -> tuple[str, ...]:
        return () if path == "." else tuple(path.split("/"))

    def _note(self, names: tuple[str, ...], status: os.stat_result, gained: int) -> None:
        """The view goes with this process, so its modes need no notes."""


class LiveDraft:
    """`view` is a descriptor of the work tree as the job sees it. `new_draft` makes one with the same stand-ins."""

    def __init__(self, draft: Draft, view: int, new_draft: Callable[[], Draft]) -> None:
        self._layer, self._view, self._new_draft = draft.files, view, new_draft
        # Each path in the job's layer that has been judged, or that rig wrote itself.
        self._settled: dict[str, _Stamp] = {}

    def _scan(self) -> dict[str, os.stat_result]:
        found: dict[str, os.stat_result] = {}
        self._layer.relock()
        for root in self._layer.roots:
            for path in self._layer.walk(root):
                if len(found) > MAX_CHANGES or path.count("/") > MAX_DEPTH:
                    raise OSError("the job's changes are too large or too deep to judge")
                if status := self._layer.status(path):
                    found[path] = status
        self._layer.relock()
        return found

    def has_changed(self) -> bool:
        with contextlib.suppress(OSError):
            return {path: _stamp(status) for path, status in self._scan().items()} != self._settled
        return True

    def copy(self) -> Draft:
        """What the job has changed since last time, where it cannot change it further. The job should be paused."""
        with contextlib.ExitStack() as on_error:
            draft = on_error.enter_context(self._new_draft())
            self._copy_changes(draft.files)
            on_error.pop_all()
        return draft

    def _copy_changes(self, copy: Layer) -> None:
        now, made_anew = self._scan(), list[str]()
        # The gate leaves out a database that was only read, though its files differ. So all of it is copied.
        changed = [path for path, status in now.items() if _stamp(status) != self._settled.get(path)]
        wanted = {each for path in (*changed, *(self._settled.keys() - now.keys())) for each in with_side_files(path)}
        # Git's values are read from all of their files together.
        if any(map(_HOLDS_GITS_VALUES.fullmatch, wanted)):
            wanted.update(filter(_HOLDS_GITS_VALUES.fullmatch, now))
        for path, status in now.items():
            earlier = self._settled.get(path)
            if path not in wanted and not any(is_within(path, folder) for folder in made_anew):
                continue
            copy.copy(path, self._layer, status)
            is_another = not earlier or earlier[0] != status.st_ino
            if stat.S_ISDIR(status.st_mode) and path in copy.roots:
                copy.set_folder_mode(path, stat.S_IMODE(status.st_mode))
            elif stat.S_ISDIR(status.st_mode) and is_another and (earlier or self._layer.is_opaque(path)):
                copy.make_opaque(path)
                made_anew += [path] if earlier else []
        # What the job made, and removed after it had landed, leaves no mark in its layer.
        for path in self._settled.keys() - now.keys():
            above = now.get(parent(path))
            if above and stat.S_ISDIR(above.st_mode) and not stat.S_ISCHR(self._settled[path][1]):
                copy.mark_removed(path, self._layer)
        self._layer.relock()
        copy.relock()
        self._settled = {path: _stamp(status) for path, status in now.items()}

    def catch_up(self, paths: Iterable[str], real: Files, stand_ins: Mapping[str, bytes], quiet: set[str]) -> list[str]:
        """Make the job see these paths as they really are. Returns those for which it does now.

        What the job has changed itself is left alone. Watchers need not hear of the paths in `quiet`.
        """
        done = []
        with _View(self._view) as view:
            for path in sorted(paths):
                status = self._layer.status(path)
                # The view and the layer have the same folders, so only one of them may have any opened up.
                self._layer.relock()
                if status and not stat.S_ISDIR(status.st_mode) and _stamp(status) != self._settled.get(path):
                    continue
                with contextlib.suppress(OSError):
                    _show(view, path, real, stand_ins.get(path), announce=path not in quiet)
                    done.append(path)
                view.relock()
                self._settle(path)
        self._layer.relock()
        return done

    def _settle(self, path: str) -> None:
        self._layer.relock()
        if not self._layer.is_folder(path) and stat.S_ISDIR(self._settled.get(path, (0, 0))[1]):
            self._settled = {each: stamp for each, stamp in self._settled.items() if not is_within(each, path)}
        self._settled.pop(path, None)
        for each in (path, *parents(path)):
            if each not in self._settled and (status := self._layer.status(each)):
                self._settled[each] = _stamp(status)

    def remove(self) -> None:
        self._layer.remove()


def _stamp(status: os.stat_result) -> _Stamp:
    if stat.S_ISDIR(status.st_mode) or stat.S_ISCHR(status.st_mode):  # All marks of removal share one inode.
        return status.st_ino, status.st_mode
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _show(view: Files, path: str, real: Files, stand_in: bytes | None, *, announce: bool) -> None:
    wanted, seen = real.status(path), view.status(path)
    if wanted and seen and not stand_in:
        looks_same = (wanted.st_mode, wanted.st_size, wanted.st_mtime_ns) == (
            seen.st_mode,
            seen.st_size,
            seen.st_mtime_ns,
        )
        if looks_same and not (announce and wanted.st_size <= _MAX_ANNOUNCED):
            return
    # A file is rewritten in place, so that a database which the job has open stays the same file.
    stays = wanted and seen and stat.S_IFMT(wanted.st_mode) == stat.S_IFMT(seen.st_mode) != stat.S_IFLNK
    if seen and not stays:
        for each in reversed(list(view.walk(path))):
            remove = os.rmdir if view.is_folder(each) else os.unlink
            folder, name = view.at(each, write=True)
            remove(name, dir_fd=folder)
    if not wanted:
        return
    folder, name = view.at(path, write=True)
    if stat.S_ISDIR(wanted.st_mode) and not stays:
        entry = real.describe(path)  # It has the folder's own mode, even while that is opened up to be read.
        os.mkdir(name, entry.mode if entry else stat.S_IMODE(wanted.st_mode), dir_fd=folder)
    elif stat.S_ISLNK(wanted.st_mode):
        real_folder, _ = real.at(path)
        os.symlink(os.readlink(name, dir_fd=real_folder), name, dir_fd=folder)
    elif stat.S_ISREG(wanted.st_mode):
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(name, flags, 0o600, dir_fd=folder)
        except OSError:  # It is read-only, or a program that is running.
            os.unlink(name, dir_fd=folder)
            descriptor = os.open(name, flags, 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.writelines([stand_in] if stand_in else real.blocks(path))
            file.flush()
            os.fchmod(descriptor, stat.S_IMODE(wanted.st_mode))
            os.utime(descriptor, ns=(wanted.st_atime_ns, wanted.st_mtime_ns))
