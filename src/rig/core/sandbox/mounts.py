"""Builds a command's view of the files, under the folder `root`. Part of the keeper, which alone may mount."""

import contextlib
import ctypes
import os
import stat

libc = ctypes.CDLL(None, use_errno=True)
MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_RECURSIVE_BIND, MS_RECURSIVE_SHARED = 0x2, 0x4, 0x20, 0x5000, 0x104000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, READ_ONLY, NO_DEVICES = 442, -100, 0x8000, 0x1, 0x4
SYS_OPEN_TREE, SYS_MOVE_MOUNT, AT_EMPTY_PATH, OPEN_TREE_CLONE, FROM_DESCRIPTOR = 428, 429, 0x1000, 0x1, 0x4
MNT_DETACH, UMOUNT_NOFOLLOW = 0x2, 0x8
# (kind, target, sources, upper), as in view.py.
Mounts = list[tuple[str, str, list[str], str]]


def check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: str, kind: str = "", options: str = "") -> None:
    flags = {"": MS_RECURSIVE_BIND, "devpts": MS_NOSUID}.get(kind, MS_NOSUID | MS_NODEV)
    result = libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())
    check(result, f"cannot mount {kind or source}")


def by_descriptor(path: str) -> str:
    """A name for `path` with no comma or colon, which mount options would misread."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def mount_point(target: str, *, folder: bool = True, unlock: bool = True) -> str:
    """Make `target` under the new root, following no link: a command can plant them in its home and /tmp."""
    names = target.strip("/").split("/")
    file_name = "" if folder else names.pop()
    here = os.open("root", os.O_PATH)
    for name in names:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o755, dir_fd=here)
            below = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=here)
        except NotADirectoryError:
            os.unlink(name, dir_fd=here)
            os.mkdir(name, 0o755, dir_fd=here)
            below = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=here)
        os.close(here)
        here = below
        if unlock and not os.stat(here).st_mode & stat.S_IXUSR:  # It can also lock the way to the workspace.
            with contextlib.suppress(OSError):
                os.chmod(f"/proc/self/fd/{here}", 0o755)
    return f"/proc/self/fd/{here}" if folder else f"/proc/self/fd/{here}/{file_name}"


def work_folder() -> str:
    """Where the overlays of this bay have their temporary files."""
    return f"work-{os.stat('/proc/self/ns/pid').st_ino}"


def remove_work() -> None:
    """The kernel leaves folders of mode 0 there, which rig's own process cannot enter."""
    for folder, folders, files in os.walk(work_folder(), topdown=False):
        with contextlib.suppress(OSError):
            for name in files + [name for name in folders if os.path.islink(f"{folder}/{name}")]:
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def overlay(target: str, lowers: list[str], upper: str = "") -> None:
    options = "userxattr,lowerdir=" + ":".join(map(by_descriptor, lowers))
    if upper:
        work = f"{work_folder()}/{os.stat(upper).st_ino}"
        os.makedirs(work)
        # Without `volatile`, unmounting waits for every unflushed write on the same disk.
        # Without `index=off`, some kernels let only one rig at a time mount a named draft.
        options += f",volatile,index=off,upperdir={by_descriptor(upper)},workdir={by_descriptor(work)}"
    elif len(lowers) == 1:
        options += ":empty"
    mount("overlay", target, "overlay", options)


def mount_for_all(mounts: Mounts, again: bool) -> int:
    """Mount overlays in the scratch folder, where every later bay can bind them. Returns the folder that holds them."""
    for _, target, sources, upper in mounts:
        if again:  # Remounting changes nothing, but makes the kernel drop the names that it has looked up.
            flags = MS_REMOUNT | MS_NOSUID | MS_NODEV
            check(libc.mount(None, os.fsencode(target), None, flags, None), "cannot refresh the draft")
        else:
            os.makedirs(target)
            overlay(target, sources, upper)
    return os.open(os.path.dirname(mounts[0][1]), os.O_PATH)


def adopt(place: str, namespace: int, *trees: int) -> int:
    """Mount a job's trees in the scratch folder too. Returns the folder that holds them."""
    with contextlib.ExitStack() as cleanup:
        own, here = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open(".", os.O_PATH)
        for descriptor in (own, here, namespace, *trees):
            cleanup.callback(os.close, descriptor)
        check(libc.setns(namespace, 0), "cannot reach the job's view")
        copies = [libc.syscall(SYS_OPEN_TREE, tree, b"", AT_EMPTY_PATH | OPEN_TREE_CLONE) for tree in trees]
        if libc.setns(own, 0):
            os._exit(1)
        os.fchdir(here)
        for number, copy in enumerate(copies):
            os.makedirs(target := f"{place}/{number}")
            check(libc.syscall(SYS_MOVE_MOUNT, copy, b"", AT_FDCWD, os.fsencode(target), FROM_DESCRIPTOR), target)
            os.close(copy)
    return os.open(place, os.O_PATH)


def restrict(path: str, attributes: int, *, recursive: bool = True, lift: int = 0) -> None:
    change = (ctypes.c_uint64 * 4)(attributes, lift)
    size = ctypes.c_size_t(ctypes.sizeof(change))
    flags = AT_RECURSIVE if recursive else 0
    check(libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), flags, change, size), path)


def bind_read_only(source: str, target: str) -> None:
    mount(source, mount_point(target))
    restrict(mount_point(target), READ_ONLY | NO_DEVICES)


def overlay_parts(target: str, source: str, parts: list[str], upper: str) -> None:
    """Only these folders of `source` show. One overlay and a bind for each cost far less than an overlay for each."""
    overlay("probe", [source], upper)
    try:
        for part in parts:
            if os.path.isdir(f"probe/{part}") and not os.path.islink(f"probe/{part}"):
                place = mount_point(f"{target}/{part}")
                mount(f"probe/{part}", place)
                os.close(int(os.path.basename(place)))
    finally:
        libc.umount2(b"probe", MNT_DETACH)


def show_copy(text: str, folder: str, target: str) -> None:
    """A file that a command may write. It starts with this text, and is kept in `folder`."""
    with contextlib.suppress(FileExistsError), open(f"{folder}/copy", "xb") as file:
        file.write(os.fsencode(text))
    bind_file(f"{folder}/copy", target)


def show_file(source: str, target: str) -> None:
    mount(source, source)
    restrict(source, READ_ONLY)  # A bind of this is read-only from the start.
    bind_file(source, target)


def bind_file(source: str, target: str) -> None:
    """`target` may be in the sandbox's home, where a command can plant a link or move a folder at any time."""
    place = mount_point(target, folder=False)
    if os.path.islink(place):
        os.unlink(place)
    elif os.path.isfile(place) and not os.lstat(place).st_nlink:  # It shows a file that the user has since replaced.
        libc.umount2(os.fsencode(place), MNT_DETACH | UMOUNT_NOFOLLOW)
    if not os.path.lexists(place):
        os.mknod(place, stat.S_IFREG)  # It outlasts the mount, and must not pass for an empty file then.
    mount(source, f"/proc/self/fd/{os.open(place, os.O_PATH | os.O_NOFOLLOW)}")


def add_file(source: str, target: str) -> None:
    """No mount point can be made in a read-only folder. So it is made anew in memory, of just what it shows already."""
    folder = os.path.dirname(target)
    while not os.path.isdir(f"root{folder}"):
        folder = os.path.dirname(folder)
    if not os.statvfs(f"root{folder}").f_flag & os.ST_RDONLY:
        show_file(source, target)
        return
    old = mount_point(folder)
    mount("tmpfs", old, "tmpfs", "mode=755")
    new = mount_point(folder)
    for entry in os.scandir(old):
        place = f"{new}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry), place)
        else:
            (os.mkdir if entry.is_dir() else os.mknod)(place)
            mount(entry.path, place)
    show_file(source, target)
    restrict(new, READ_ONLY, recursive=False)


def hide(target: str) -> None:
    mount("empty" if os.path.isdir(target) else "dev/null", mount_point(target, folder=False))


def show(target: str, *, bound: bool = False) -> None:
    """Show a host folder read-only. A host's socket is connectable through a bind, but not through an overlay."""
    with contextlib.suppress(OSError):
        overlay(mount_point(target), [target])
        return
    # The kernel refuses to overlay a folder that has mounts below it, as /etc has in a container.
    if not bound:
        bind_read_only(target, target)
    if not os.access(target, os.R_OK | os.X_OK):
        hide(target)
        return
    if target.startswith("/sys/"):
        return
    for name in os.listdir(target):
        path = f"{target}/{name}"
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            show(path, bound=True)
        elif stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            hide(path)


def add_mounts(mounts: Mounts) -> None:
    for kind, target, sources, upper in mounts:
        if kind == "overlay":
            try:
                overlay(mount_point(target), sources, upper)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror} on {target}") from None
        elif kind == "parts":
            with contextlib.suppress(OSError):  # The tool then finds nothing installed, and says so.
                overlay_parts(target, sources[0], sources[1:], upper)
        elif kind == "copy":
            with contextlib.suppress(OSError):
                show_copy(sources[0], upper, target)
        elif kind == "bind":
            mount(sources[0], mount_point(target))
        elif kind == "private":
            os.chmod(sources[0], 0o700)  # The last command may have locked itself out.
            mount(sources[0], mount_point(target))
        elif kind == "empty":
            mount("tmpfs", mount_point(target), "tmpfs", "mode=700,size=64m")
        elif kind == "own":
            bind_read_only(sources[0], target)
        elif kind == "file":
            with contextlib.suppress(OSError):  # The file that it replaces may have gone.
                show_file(sources[0], target)
        elif kind == "added":
            add_file(sources[0], target)
        elif kind == "link":
            with contextlib.suppress(OSError):
                os.symlink(sources[0], mount_point(target, folder=False))
        elif kind == "hide":
            if os.path.exists(target):
                hide(target)
        elif kind == "show" and os.path.isdir(target):
            show(target)


def share_root() -> None:
    """What is mounted in it later reaches the command too. Nothing goes the other way."""
    check(libc.mount(None, b"root", None, MS_RECURSIVE_SHARED, None), "cannot share the view")


def add_while_running(mounts: Mounts) -> None:
    """For a copy of a running command's mount namespace. A folder is made up aside, so that no secret ever shows."""
    restrict("root", 0, recursive=False, lift=READ_ONLY)
    mount("tmpfs", "probe", "tmpfs")
    os.chdir("probe")
    os.mkdir("root")
    os.symlink("../empty", "empty")
    os.symlink("../dev", "dev")
    add_mounts([each for each in mounts if each[0] in ("show", "hide")])
    os.chdir("..")
    for kind, target, sources, upper in mounts:
        with contextlib.suppress(OSError):  # The command may have blocked this one place.
            if kind == "show":
                mount(f"probe/root{target}", mount_point(target))
            elif kind != "hide":
                add_mounts([(kind, target, sources, upper)])


def make_devices(more: list[str]) -> None:
    """One /dev for all commands. Read-only, or a command run by root could chmod the host's /dev/null."""
    mount("tmpfs", "dev", "tmpfs", "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty", *more):
        os.makedirs(os.path.dirname(f"dev/{name}"), exist_ok=True)
        os.close(os.open(f"dev/{name}", os.O_CREAT))
        mount(f"/dev/{name}", f"dev/{name}")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"dev/{name}")
    os.symlink("/proc/self/fd", "dev/fd")
    os.symlink("pts/ptmx", "dev/ptmx")
    os.mkdir("dev/shm")
    os.mkdir("dev/pts")
    restrict("dev", READ_ONLY)
    mount("devpts", "dev/pts", "devpts", "newinstance,ptmxmode=0666,mode=620")
