"""Puts a change set on the real files. Each path goes from one side to the other in a single rename where it can."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from rig.core.files import Files, parents
from rig.core.state import has_room
from rig.core.types import Change, ChangeSet, Entry

_BLOCK = 4096
# For what the file system and the ledger write meanwhile.
_SPARE_BLOCKS = 64


def apply(real: Files, changes: ChangeSet, git: Mapping[str, str], blobs: Path, confirm: Callable[[str], None]) -> None:
    """Make each path its `after`. `blobs` holds the content by id. `confirm` raises if a path was edited just now."""
    changes = sorted(changes, key=lambda change: change.path.split("/") if change.path != "." else [])
    retyped = {c.path for c in changes if c.before and c.after and _is_folder(c.before) != _is_folder(c.after)}
    # Git may be used after a crash. So objects come before what names them, and nothing of git's goes until the end.
    late = {c.path for c in changes if c.path in git and not c.after and retyped.isdisjoint(parents(c.path))}
    late |= {c.path for c in changes if not c.after} & {folder for path in late for folder in parents(path)}
    for change in reversed(changes):
        if change.path in retyped or (not change.after and change.path not in late):
            _remove(real, change, confirm)
    for change in sorted(changes, key=lambda c: not (_is_folder(c.after) or git.get(c.path, "")[:8] == "objects/")):
        if change.after:
            _place(real, change, change.after, blobs, _ignore if change.path in retyped else confirm)
    for change in reversed(changes):
        if change.path in late:
            _remove(real, change, confirm)
    for change in changes:
        if change.after and _is_folder(change.after) and change.after.mtime:
            folder, name = real.at(change.path)
            with contextlib.suppress(PermissionError):
                os.utime(name, ns=(change.after.mtime,) * 2, dir_fd=folder, follow_symlinks=False)


def sweep(real: Files, changes: ChangeSet, blobs: Path) -> None:
    """Remove the temporary file that an interrupted `apply` may have left."""
    for above in {next(parents(change.path), ".") for change in changes}:
        path = real.child(above, _temporary_name(blobs))
        if status := real.status(path):
            folder, name = real.at(path, write=True)
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=folder)


def _temporary_name(blobs: Path) -> str:
    return f".rig-{blobs.name}"


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def _ignore(path: str) -> None:
    pass


def _remove(real: Files, change: Change, confirm: Callable[[str], None]) -> None:
    confirm(change.path)
    folder, name = real.at(change.path, write=True)
    try:
        (os.rmdir if _is_folder(change.before) else os.unlink)(name, dir_fd=folder)
    except OSError as error:
        # A folder stays if something that is not rig's to remove has been put in it.
        if error.errno != errno.ENOTEMPTY or change.after:
            raise


def _changes_in_place(change: Change, status: os.stat_result | None) -> bool:
    """A file is not replaced for its mode or time, unless that would reach another of its names."""
    is_own = status and stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and os.geteuid() in (0, status.st_uid)
    return bool(is_own) and not change.edits


def _place(real: Files, change: Change, entry: Entry, blobs: Path, confirm: Callable[[str], None]) -> None:
    if change.before and _is_folder(change.before) and _is_folder(entry):
        if change.before.mode != entry.mode:
            confirm(change.path)
            real.set_folder_mode(change.path, entry.mode)
        return
    status, temporary = real.status(change.path) if change.before else None, _temporary_name(blobs)
    if _changes_in_place(change, status):
        confirm(change.path)
        with real.open(change.path) as file:
            _stamp(file.fileno(), entry)
        return
    folder, name = real.at(change.path, write=True)
    if entry.kind == "file":
        import shutil

        with (
            open(f"{blobs}/{entry.content}", "rb") if change.edits else real.open(change.path) as source,
            open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file,
        ):
            shutil.copyfileobj(source, file)
            file.flush()
            if status and stat.S_ISREG(status.st_mode):
                _inherit(real, change.path, status, file.fileno())
            _stamp(file.fileno(), entry)
    else:
        if entry.kind == "link":
            os.symlink(entry.content, temporary, dir_fd=folder)
        else:
            (os.mkdir if _is_folder(entry) else os.mkfifo)(temporary, 0o700, dir_fd=folder)
            os.chmod(temporary, entry.mode, dir_fd=folder)
        if entry.mtime:
            os.utime(temporary, ns=(entry.mtime, entry.mtime), dir_fd=folder, follow_symlinks=False)
    confirm(change.path)
    os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)


def _inherit(real: Files, path: str, status: os.stat_result, descriptor: int) -> None:
    """Keep the owner and the access lists of the file that is replaced, as an edit in place would."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    with contextlib.suppress(OSError, AttributeError), real.open(path) as old:
        for name in os.listxattr(old.fileno()):
            if name.startswith(("user.", "system.posix_acl")) and not name.startswith("user.overlay."):
                os.setxattr(descriptor, name, os.getxattr(old.fileno(), name))


def _stamp(descriptor: int, entry: Entry) -> None:
    os.fchmod(descriptor, entry.mode)
    os.utime(descriptor, ns=(entry.mtime, entry.mtime))


def open_for_writing(real: Files, change: Change) -> bool:
    """Whether another program would lose its next write if the file were replaced. Linux tells only the owner."""
    if not change.before or change.before.kind != "file" or _changes_in_place(change, real.status(change.path)):
        return False
    try:
        with real.open(change.path) as file:
            # If someone opens the file during the lease, the signal that says so must be a harmless one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (OSError, AttributeError) as error:
        return isinstance(error, BlockingIOError)
    return False


def short_of_room(real: Files, changes: ChangeSet) -> str | None:
    """A folder whose disk cannot take the changes, if any. Stopped half-way, they might not fit back either.

    The space of what they replace does not count: a snapshot, another name or a reader may keep it.
    """
    by_folder: dict[str, list[int]] = defaultdict(list)
    for change in changes:
        if not change.after or (_is_folder(change.before) and _is_folder(change.after)):
            continue
        if change.edits or not _changes_in_place(change, real.status(change.path)):
            by_folder[next(parents(change.path), ".")].append(change.after.size // _BLOCK + 1)
    blocks, files = defaultdict[int, int](int), defaultdict[int, int](int)
    for path, sizes in by_folder.items():
        nearest = next(filter(real.is_folder, (path, *parents(path))), ".")
        folder, _ = real.at(real.child(nearest, "_"))
        disk = os.fstat(folder).st_dev
        blocks[disk] += sum(sizes)
        files[disk] += len(sizes)
        if not has_room(folder, (blocks[disk] + _SPARE_BLOCKS) * _BLOCK, files[disk] + 1):
            return nearest
    return None


def beyond_reach(real: Files, changes: ChangeSet) -> list[str]:
    """The folders that the changes need to write to, and that are closed to this user."""
    found = []
    for path in sorted({next(parents(change.path), ".") for change in changes if change.edits or not change.after}):
        if real.is_folder(path):
            folder, _ = real.at(real.child(path, "_"), write=True)
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=folder):
                found.append(path)
    return found
