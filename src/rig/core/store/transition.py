"""The only code that changes the real files. Landing, undo, redo and recovery all take these three steps.

1. `stage_content` puts all that is new beside its target under a temporary name, and waits for the disk. If the disk
   is full, it is here, and nothing of the user's has changed.
2. `swap_in` takes each path from one side to the other, with a single rename where it can.
3. `sync_folders` waits for the disk again.

So after a kill or a power cut, each path is whole, and on one side or the other.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Mapping
from typing import Protocol

from rig.core.basics import disk
from rig.core.basics.changes import Change, Entry, child, is_file, is_folder, name_of, parent
from rig.core.basics.errors import EditedOutside
from rig.core.basics.files import Files

# Beyond this many, one sync of the whole disk is quicker than a sync of each file.
MANY = 64


class ContentSource(Protocol):
    """Where new content comes from."""

    def content(self, path: str, entry: Entry) -> Iterable[bytes]: ...

    def move(self, path: str, inside: list[Change], folder: int, name: str) -> bool:
        """Hand over a file or a whole folder as `name` in `folder`, if that takes no copying."""


def stage_content(real: Files, steps: list[Change], source: ContentSource, set_id: str) -> dict[str, str]:
    """`steps` has each folder before its content. Returns the temporary name of each path that is to be renamed."""
    staged: dict[str, str] = {}
    sync_each, moved = len(steps) <= MANY, list[str]()
    for number, (step, inside) in enumerate(_with_content_of_new_folders(steps)):
        if not step.after or changes_in_place(real, step):
            continue
        temporary = staged[step.path] = child(parent(step.path), f"{_temporary_prefix(set_id)}-{number}")
        places = {temporary + each.path.removeprefix(step.path): each for each in (step, *inside)}
        is_movable = is_folder(step.after) or (is_file(step.after) and step.edits)
        if is_movable and source.move(step.path, inside, *real.at(temporary, write=True)):
            if is_file(step.before) and is_file(step.after):
                with real.open(temporary) as file:
                    _inherit(real, step.path, file.fileno())
                    _set_mode_and_time(file.fileno(), step.after, sync=False)
            moved += places if sync_each else ()
            continue
        for place, each in places.items():
            _create(real, place, each, source, sync_each)
        # A folder gets its mode last, because that may lock it.
        for place, each in reversed(places.items()):
            if each.after and is_folder(each.after):
                with real.open_folder(place) as folder:
                    os.fchmod(folder, each.after.mode)
                    if sync_each:
                        disk.sync_file(folder)
    _sync_each(real, moved)
    if not sync_each:
        _sync_disks(real, {parent(path) for path in staged})
    real.relock()  # A folder that was opened up under its temporary name could not be found again under its own.
    return staged


def swap_in(real: Files, steps: list[Change], staged: Mapping[str, str]) -> None:
    """Raises EditedOutside at the first path that has changed since `real` described it."""
    retyped = {s.path for s in steps if s.before and s.after and is_folder(s.before) != is_folder(s.after)}
    for step in reversed(steps):
        if step.path in retyped or not step.after:
            _confirm(real, step.path)
            _remove(real, step)
    for step in (step for step, _ in _with_content_of_new_folders(steps) if step.after):
        if step.path not in retyped:
            _confirm(real, step.path)
        if step.path in staged:
            folder, name = real.at(step.path, write=True)
            os.rename(name_of(staged[step.path]), name, src_dir_fd=folder, dst_dir_fd=folder)
        else:
            _change_in_place(real, step, sync=len(steps) <= MANY)
    for step in steps:
        if step.after and is_folder(step.after) and step.after.mtime:
            folder, name = real.at(step.path)
            with contextlib.suppress(PermissionError):
                os.utime(name, ns=(step.after.mtime, step.after.mtime), dir_fd=folder, follow_symlinks=False)


def sync_folders(real: Files, steps: list[Change]) -> None:
    folders = {parent(step.path) for step in steps} | {step.path for step in steps if is_folder(step.after)}
    if len(steps) > MANY:
        _sync_disks(real, folders)
    else:
        _sync_each(real, filter(real.is_folder, folders))


def remove_temporaries(real: Files, steps: list[Change], set_id: str) -> None:
    """Clear away what an interrupted transition had staged."""
    for above in filter(real.is_folder, {parent(step.path) for step in steps}):
        for temporary in real.children(above):
            if name_of(temporary).startswith(_temporary_prefix(set_id)):
                for path in reversed(list(real.walk(temporary))):
                    remove = os.rmdir if real.is_folder(path) else os.unlink
                    folder, name = real.at(path, write=True)
                    remove(name, dir_fd=folder)


def changes_in_place(real: Files, step: Change) -> bool:
    """A folder is never replaced for its mode or time. Nor is a file, unless that would reach another of its names."""
    if is_folder(step.before) and is_folder(step.after):
        return True
    if step.edits or not is_file(step.before):
        return False
    status = real.status(step.path)
    return status is not None and status.st_nlink == 1 and os.geteuid() in (0, status.st_uid)


def open_elsewhere(real: Files, steps: Iterable[Change]) -> list[str]:
    """The files that would be replaced while another program has them open for writing."""
    replaced = (step.path for step in steps if is_file(step.before) and not changes_in_place(real, step))
    return list(filter(real.is_open_for_writing, replaced))


def closed_folders(real: Files, steps: Iterable[Change]) -> list[str]:
    """The folders that the steps have to change, and that this user cannot write to."""
    closed = []
    for path in sorted({parent(step.path) for step in steps if step.edits or not step.after}):
        if real.is_folder(path):
            folder, _ = real.at(child(path, "_"), write=True)
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=folder):
                closed.append(path)
    return closed


def _temporary_prefix(set_id: str) -> str:
    return f".rig-{set_id}"


def _with_content_of_new_folders(steps: list[Change]) -> list[tuple[Change, list[Change]]]:
    """Each step that is not inside a new folder, with those that are inside it. A new folder arrives as a whole."""
    groups: list[tuple[Change, list[Change]]] = []
    new_folder = ""
    for step in steps:
        if new_folder and step.path.startswith(new_folder):
            groups[-1][1].append(step)
        else:
            groups.append((step, []))
            new_folder = f"{step.path}/" if is_folder(step.after) and not is_folder(step.before) else ""
    return groups


def _create(real: Files, place: str, step: Change, source: ContentSource, sync: bool) -> None:
    entry = step.after
    if not entry:
        return
    folder, name = real.at(place, write=True)
    if entry.kind == "folder":
        os.mkdir(name, 0o700, dir_fd=folder)
    elif entry.kind == "file":
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            file.writelines(source.content(step.path, entry) if step.edits else real.blocks(step.path))
            file.flush()
            if is_file(step.before):
                _inherit(real, step.path, file.fileno())
            _set_mode_and_time(file.fileno(), entry, sync)
    else:
        if entry.kind == "link":
            os.symlink(entry.content, name, dir_fd=folder)
        else:
            os.mkfifo(name, 0o600, dir_fd=folder)
            os.chmod(name, entry.mode, dir_fd=folder)
        if entry.mtime:
            os.utime(name, ns=(entry.mtime, entry.mtime), dir_fd=folder, follow_symlinks=False)


def _inherit(real: Files, path: str, descriptor: int) -> None:
    """Keep the owner and the access lists of the file that is replaced, as an edit in place would."""
    with contextlib.suppress(OSError, AttributeError), real.open(path) as old:
        status = os.fstat(old.fileno())
        with contextlib.suppress(OSError):
            os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        for name in os.listxattr(old.fileno()):
            if name.startswith(("user.", "system.posix_acl")):
                os.setxattr(descriptor, name, os.getxattr(old.fileno(), name))


def _set_mode_and_time(descriptor: int, entry: Entry, sync: bool) -> None:
    os.fchmod(descriptor, entry.mode)
    os.utime(descriptor, ns=(entry.mtime, entry.mtime))
    if sync:
        disk.sync_file(descriptor)


def _change_in_place(real: Files, step: Change, sync: bool) -> None:
    if step.after and is_file(step.after):
        with real.open(step.path) as file:
            _set_mode_and_time(file.fileno(), step.after, sync)
    elif step.after and step.matters:
        real.set_folder_mode(step.path, step.after.mode)


def _confirm(real: Files, path: str) -> None:
    """A last look just before a path changes, because a large change set takes a while to check and apply."""
    if not real.is_as_described(path):
        raise EditedOutside([path])


def _remove(real: Files, step: Change) -> None:
    folder, name = real.at(step.path, write=True)
    if not is_folder(step.before):
        os.unlink(name, dir_fd=folder)
        return
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        # A folder stays if something that is not rig's to remove has been put in it.
        if error.errno != errno.ENOTEMPTY or step.after:
            raise


def _sync_each(real: Files, paths: Iterable[str]) -> None:
    for path in paths:
        if real.is_folder(path):
            with real.open_folder(path) as folder:
                disk.sync_file(folder)
        elif real.is_file(path):
            with real.open(path) as file:
                disk.sync_file(file.fileno())


def _sync_disks(real: Files, folders: Iterable[str]) -> None:
    on_each_disk = {
        status.st_dev: path for path in folders if (status := real.status(path)) and stat.S_ISDIR(status.st_mode)
    }
    for path in on_each_disk.values():
        with real.open_folder(path) as folder:
            disk.sync_file_system(folder)
