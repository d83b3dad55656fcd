"""Makes a named draft from the work tree as a call would see it now. inside/fill.py copies the files."""

import contextlib
import errno
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from rig.core.basics import disk
from rig.core.basics.changes import child, name_of
from rig.core.basics.errors import DiskFull, GitError, RigError
from rig.core.basics.files import Files
from rig.core.basics.state import is_disk_full, remove_tree
from rig.core.calls.commands import CommandRunner
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.reader import FILLING, Reader
from rig.core.workspace import Workspace
from rig.session.inside import run_inside
from rig.session.named.base import BaseFile, save_first, secret_in_base
from rig.session.named.folder import VERSION, NamedDraft, Setup
from rig.session.named.ignored import ignored_paths

# Files are stamped by a clock that lags this far behind.
_CLOCK_NANOSECONDS = 10_000_000
_MAX_WORKERS = 4
# The one folder that the program can write to, as the core makes it in the draft's folder.
_FILLING = "filling"


class _Filled(NamedTuple):
    files: dict[str, BaseFile]
    shown_through: list[str]
    object_folders: list[str]


def make_draft(workspace: Workspace, runner: CommandRunner, draft: NamedDraft) -> None:
    """If it fails, it leaves nothing behind."""
    _clear(draft)
    runner.inspector.secrets.shows_values = False
    try:
        _make(workspace, runner, draft)
    except BaseException as error:
        _clear(draft)
        if is_disk_full(error):
            raise DiskFull(draft.path.parent) from error
        raise
    finally:
        runner.inspector.secrets.shows_values = True


def _clear(draft: NamedDraft) -> None:
    for name in set(os.listdir(draft.path)) - {"in-use", "private", "homes"}:
        if (draft.path / name).is_dir():
            remove_tree(draft.path / name)
        else:
            (draft.path / name).unlink()


def _make(workspace: Workspace, runner: CommandRunner, draft: NamedDraft) -> None:
    repository, made = workspace.repository, time.time_ns()
    with Files(repository.top) as real:
        runner.start(real)
        with runner.draft_to_read(real) as source, source.reader(workspace.store.git.readers, draft.name) as reader:
            masks, ignored = source.masks, _ignored(workspace, runner, reader, real)
            real.relock()
            filled = _fill(workspace, reader, ignored, draft)
            copied = time.monotonic_ns()
        for path, original in masks.originals(real, masks.hidden.keys() & filled.files.keys()).items():
            filled.files[path] = secret_in_base(original, masks.hidden[path])
        with Layer(repository, draft.path, "objects") as objects:
            _link_objects(real, objects, filled.object_folders)
    disk.sync_path(draft.path / "base.texts")
    save_first(draft, filled.files)
    # An edit in the very tick in which its file was copied would look like no edit.
    time.sleep(max(0, copied + _CLOCK_NANOSECONDS - time.monotonic_ns()) / 1e9)
    found = (filled.shown_through, filled.object_folders, list(masks.hidden), sorted(source.private.skipped))
    shown = tuple(f"{path}/" for path in filled.shown_through)
    inodes = {path: inode for path, inode in runner.survey.inodes.items() if f"{path}/".startswith(shown)}
    draft.save_setup(Setup(VERSION, made, *found, repository.folder, workspace.policy_choice, inodes=inodes))
    draft.is_new = True


def _ignored(workspace: Workspace, runner: CommandRunner, reader: Reader, real: Files) -> set[str]:
    try:
        return ignored_paths(workspace.repository, reader, runner.survey.repositories, runner.inspector.global_ignores)
    except GitError:  # Without git's word, only the usual names tell what is no source.
        return {path for path in real.children(".") if name_of(path) in workspace.policy.builtin.dependencies}


def _fill(workspace: Workspace, reader: Reader, ignored: set[str], draft: NamedDraft) -> _Filled:
    repository, filling = workspace.repository, draft.path / _FILLING
    for name in ("work", "texts"):
        (filling / name).mkdir()
    order = {
        "top": str(repository.top),
        "trees": [(repository.relative(tree), f"{FILLING}/work/{n}") for n, tree in enumerate(repository.trees)],
        "ignored": ignored,
        "texts": f"{FILLING}/texts",
        "workers": min(_MAX_WORKERS, len(os.sched_getaffinity(0)), workspace.policy.limits.processes // 4),
        "max_bytes": workspace.policy.limits.disk_mb << 20,
    }
    try:
        fields: list[Any] = run_inside(reader, "fill", order)
    except GitError as error:
        if str(error).startswith((os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))):
            raise DiskFull(draft.path.parent) from error
        raise RigError(f"the project could not be copied into the draft {draft.name}: {error}") from error
    (filling / "work").rename(draft.path / "work")
    filled, start = _Filled({}, [], []), 0
    for path, kind, numbers, target in zip(*(fields[first::4] for first in range(4)), strict=True):
        if kind == "file":
            mode, size, mtime, offset, inode, ctime = map(int, numbers.split())
            filled.files[path] = BaseFile(kind, mode, size, mtime, start + offset, inode, ctime)
        elif kind == "part":
            start = _add_part(filling / "texts" / path, draft.path / "base.texts")
        elif kind == "shown":
            filled.shown_through.append(path)
        elif kind == "objects":
            filled.object_folders.append(path)
        else:
            filled.files[path] = BaseFile(kind, int(numbers), content=os.fsencode(target))
    remove_tree(filling)
    return filled


def _add_part(part: Path, whole: Path) -> int:
    """Returns where it starts."""
    if not whole.exists():
        part.rename(whole)
        return 0
    with part.open("rb") as source, whole.open("r+b") as target:
        start = target.seek(0, os.SEEK_END)
        while os.sendfile(target.fileno(), source.fileno(), None, 1 << 30):
            pass
    part.unlink()
    return start


def _link_objects(real: Files, objects: Layer, folders: list[str]) -> None:
    """They go below the draft's files, where a command that writes to one gets a copy, and not the user's.

    No link can be made from inside the sandbox, where the project and the draft are different mounts.
    """
    waiting = list(folders)
    while waiting:
        objects.add_folder(folder := waiting.pop(), real)
        with contextlib.suppress(FileNotFoundError), real.open_folder(folder) as source:
            for each in list(os.scandir(source)):
                if each.is_dir(follow_symlinks=False):
                    waiting.append(child(folder, each.name))
                else:
                    objects.link(child(folder, each.name), real)
