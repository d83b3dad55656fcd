"""Where rig keeps what it stores: under XDG state, owner-only, one folder for each work tree."""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.errors import DiskFull, RigError

# Where the system's own programs are. The user's PATH may lead into the workspace.
_SYSTEM = "/usr/bin:/bin:/run/current-system/sw/bin"


def is_disk_full(error: object) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_room(folder: Path | int, size: int = 1 << 20, files: int = 64) -> bool:
    """By default, whether the disk is short of full. A file system that gives no total has no such limit."""
    stats = os.statvfs(folder)
    has_blocks = not stats.f_blocks or stats.f_bavail * stats.f_frsize >= size
    return has_blocks and (not stats.f_files or stats.f_favail >= files)


def xdg_folder(variable: str, default: str) -> Path:
    # The XDG specification says to ignore a relative value, which here would point into the workspace.
    value = Path(os.environ.get(variable, ""))
    base = value if value.is_absolute() else Path.home() / default
    return base / "rig"


def state_root() -> Path:
    return xdg_folder("XDG_STATE_HOME", ".local/state").resolve()


def state_of(top: Path) -> Path:
    """The state folder of the work tree whose top folder is `top`."""
    name = re.sub(r"[^A-Za-z0-9._-]", "_", top.name)[:40]
    return state_root() / f"{name}-{hashlib.sha256(os.fsencode(top)).hexdigest()[:16]}"


def open_state(top: Path, trees: Iterable[Path] = ()) -> Path:
    """Make a work tree's state folder ready for use. `trees` are further folders that commands can see."""
    root = state_root()
    if any(root.is_relative_to(folder) for folder in (top, *trees)):
        raise RigError(
            f"rig's state ({root}) would be inside the workspace ({top}). "
            "Run rig in a project folder, or point XDG_STATE_HOME elsewhere."
        )
    state = private_folder(state_of(top))
    for folder in (root, state):
        # A restore from a backup, say, may have opened it to others.
        if (status := folder.stat()).st_uid != os.geteuid():
            raise RigError(f"{folder} belongs to another user. Point XDG_STATE_HOME at a folder of your own.")
        if status.st_mode & 0o077:
            folder.chmod(0o700)
    _clear_dead_scratch(state / "scratch")  # Before anything is written, since it may be what fills the disk.
    return state


def private_folder(path: Path) -> Path:
    try:
        if not path.parent.exists():
            private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(path.parent) from error
        raise RigError(
            f"cannot create {path}: {error.strerror}. Point XDG_STATE_HOME at a folder that you can write to."
        ) from error
    return path


def new_id() -> str:
    """A name that sorts by time."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds)) + f"-{nanoseconds:09d}"


def short_id(set_id: str, others: Iterable[str] = ()) -> str:
    """What a person or a model is shown of a change set's id: its last six characters, or enough to tell it apart."""
    rest = [other for other in others if other != set_id]
    ends = (set_id[-length:] for length in range(6, len(set_id)))
    return next((end for end in ends if end[0] != "-" and not any(x.endswith(end) for x in rest)), set_id)


@contextlib.contextmanager
def scratch_folder(state: Path) -> Iterator[Path]:
    """A folder for one process's work in progress. Those of dead processes are cleared away."""
    parent = private_folder(state / "scratch")
    _clear_dead_scratch(parent)
    with contextlib.ExitStack() as stack:
        try:
            with locked(parent / "lock"):
                folder = private_folder(parent / new_id())
                stack.enter_context(locked(folder / "lock"))
        except OSError as error:
            if is_disk_full(error):
                raise DiskFull(state) from error
            raise
        try:
            yield folder
        finally:
            remove_tree(folder)


def _clear_dead_scratch(parent: Path) -> None:
    for old in list(parent.glob("*-*")):
        # The first lock waits for a process that has made its folder, but not yet locked it.
        with contextlib.suppress(OSError), locked(parent / "lock"), locked(old / "lock", wait=False):
            remove_tree(old)


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[int]:
    """An exclusive lock, which the kernel lets go of if the process dies."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


def remove_tree(path: Path) -> None:
    """Remove one of rig's own folders, whatever modes and depth a command left in it."""
    import shutil
    import subprocess

    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # By name, because the parent may be reachable only through one of this process's descriptors.
        name = f"./{path.name}"
        # Only folders are opened up, because a file here may be a hard link to one of the user's.
        open_up = ["find", name, "-type", "d", "!", "-perm", "-700", "-execdir", "chmod", "u+rwx", "{}", ";"]
        for command in (open_up, ["rm", "-rf", name]):
            subprocess.run(command, cwd=path.parent, capture_output=True, env={"PATH": _SYSTEM})


def folder_size(path: Path) -> int:
    """Of one of rig's own folders. A command cannot hide bytes from it by locking a folder."""
    size, folders = 0, [os.fspath(path)]
    with contextlib.ExitStack() as relock:
        while folders:
            folder = folders.pop()
            with contextlib.suppress(OSError):
                if not os.access(folder, os.R_OK | os.X_OK):
                    mode = stat.S_IMODE(os.lstat(folder).st_mode)
                    os.chmod(folder, mode | 0o500)
                    relock.callback(os.chmod, folder, mode)
                with os.scandir(folder) as entries:
                    for entry in entries:
                        size += entry.stat(follow_symlinks=False).st_size
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
    return size


def write_whole(file: Path, content: bytes, *, sync: bool = True) -> None:
    partial = file.with_name(f"{file.name}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as target:
            target.write(content)
            target.flush()
            if sync:
                disk.sync_file(target.fileno())
        partial.rename(file)
    except OSError as error:
        partial.unlink(missing_ok=True)
        if is_disk_full(error):
            raise DiskFull(file.parent) from error
        raise
    if sync:
        disk.sync_path(file.parent)
