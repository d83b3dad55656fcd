"""The keeper: a small process that mounts each command's view, starts bubblewrap in it, and ends it.

rig starts it once, as process 1 of new user, mount, network and process namespaces. Mounting needs
capabilities there, so this cannot be done in rig's own process. It also gives three guarantees:

- When it answers, no process of the command is left, so the change set can no longer change.
- When rig dies, its socket closes, it exits, and the kernel kills all that it started.
- The network namespace has loopback alone. The only ways out are the listeners that it hands to rig.

It runs as a script, imports only the standard library and meter.py, and takes orders from rig alone.
"""

import contextlib
import ctypes
import marshal
import os
import resource
import select
import signal
import socket
import stat
import sys

if __name__ != "__main__":
    from rig.core.sandbox.meter import Meter
else:
    sys.path.append(os.path.dirname(__file__))
    from meter import Meter  # type: ignore[import-not-found, no-redef]

libc = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MS_NOSUID, MS_NODEV, MS_RECURSIVE_BIND = 0x20000, 0x2, 0x4, 0x5000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, READ_ONLY, NO_DEVICES = 442, -100, 0x8000, 0x1, 0x4
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
POLL_SECONDS = 0.05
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


def mount_point(target: str, *, folder: bool = True) -> str:
    """Make `target` under the new root, following no link: a command can plant them in its home and /tmp."""
    *parents, last = target.strip("/").split("/")
    here = os.open("root", os.O_PATH)
    for name in [*parents, last] if folder else parents:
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
        if not os.stat(here).st_mode & stat.S_IXUSR:  # It can also lock itself out of the way to the workspace.
            with contextlib.suppress(OSError):
                os.chmod(f"/proc/self/fd/{here}", 0o755)
    return f"/proc/self/fd/{here}" + ("" if folder else f"/{last}")


def overlay(target: str, lowers: list[str], upper: str = "") -> None:
    options = "userxattr,lowerdir=" + ":".join(map(by_descriptor, lowers))
    if upper:
        os.makedirs(work := f"work/{os.stat(upper).st_ino}")
        # Without `volatile`, unmounting waits for every unflushed write on the same disk.
        options += f",volatile,upperdir={by_descriptor(upper)},workdir={by_descriptor(work)}"
    elif len(lowers) == 1:
        options += ":empty"
    mount("overlay", target, "overlay", options)


def restrict(path: str, attributes: int, *, recursive: bool = True) -> None:
    change = (ctypes.c_uint64 * 4)(attributes)
    size = ctypes.c_size_t(ctypes.sizeof(change))
    check(libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), AT_RECURSIVE * recursive, change, size), path)


def bind_read_only(source: str, target: str) -> None:
    mount(source, mount_point(target))
    restrict(mount_point(target), READ_ONLY | NO_DEVICES)


def hide(target: str) -> None:
    mount("empty" if os.path.isdir(target) else "dev/null", mount_point(target, folder=False))


def show(target: str, *, bound: bool = False) -> None:
    """Show a host folder read-only. A host's socket is connectable through a bind, but not through an overlay."""
    with contextlib.suppress(OSError):
        return overlay(mount_point(target), [target])
    # The kernel refuses to overlay a folder that has mounts below it, as /etc has in a container.
    if not bound:
        bind_read_only(target, target)
    if not os.access(target, os.R_OK | os.X_OK):
        return hide(target)
    for path in () if target.startswith("/sys/") else (f"{target}/{name}" for name in os.listdir(target)):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            show(path, bound=True)
        elif stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            hide(path)
    return None


def add_mounts(mounts: Mounts) -> None:
    for kind, target, sources, upper in mounts:
        if kind == "overlay":
            try:
                overlay(mount_point(target), sources, upper)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror} on {target}") from None
        elif kind == "private":
            os.chmod(sources[0], 0o700)  # The last command may have locked itself out.
            mount(sources[0], mount_point(target))
        elif kind == "own":
            bind_read_only(sources[0], target)
        elif kind == "link":
            with contextlib.suppress(OSError):
                os.symlink(sources[0], mount_point(target, folder=False))
        elif kind == "hide":
            if os.path.exists(target):
                hide(target)
        elif os.path.isdir(target):
            show(target)


def start(orders: socket.socket, view: Mounts, limits: dict[str, int]) -> None:
    """In the forked child: mount what every command sees, wait for one, add its trees, and become bubblewrap."""
    try:
        try:
            check(libc.unshare(CLONE_NEWNS), "cannot make a mount namespace")
            mount("tmpfs", "root", "tmpfs", "mode=755")
            mount("dev", mount_point("/dev"))
            mount("tmpfs", "root/dev/shm", "tmpfs", f"size={limits['memory_mb']}m")
            os.mkdir("root/proc")
            add_mounts(view)
        finally:
            # The three streams, a fourth on which bubblewrap reports, and the order. An error needs them too.
            for number, descriptor in enumerate(socket.recv_fds(orders, 1, 5)[1]):
                os.dup2(descriptor, number)
                os.close(descriptor)
        trees, argv, variables = marshal.loads(os.pread(4, os.fstat(4).st_size, 0))
        os.ftruncate(4, 0)  # The same descriptor gives bubblewrap the variables.
        os.pwrite(4, variables, 0)
        add_mounts(trees)
        restrict("root", READ_ONLY, recursive=False)
        # Backstops for what could outrun the polling of the meter.
        backstops = {
            resource.RLIMIT_NPROC: 2 * limits["processes"],
            resource.RLIMIT_FSIZE: (limits["disk_mb"] + 1) << 20,
        }
        for name, value in (backstops | {resource.RLIMIT_CORE: 0}).items():
            hard = resource.getrlimit(name)[1]
            resource.setrlimit(name, (value if hard < 0 else min(value, hard),) * 2)
        with open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(argv[0], argv, {})
    except BaseException as error:
        os.write(2, os.fsencode(str(getattr(error, "strerror", "") or error)))
    finally:
        os._exit(1)


def supervise(child: int, control: socket.socket, meter: Meter) -> str:
    """Wait for the command. Returns the limit that it passed, if any."""
    ended, limit = os.pidfd_open(child), ""
    # Anything from rig, its death included, means stop.
    while not limit and not select.select([ended, control.fileno()], [], [], POLL_SECONDS)[0]:
        limit = meter.exceeded()
    os.close(ended)
    return limit or meter.exceeded_disk()


def end_all() -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def remove_work() -> None:
    """The kernel leaves folders of mode 0 there, which rig's own process cannot enter."""
    for folder, folders, files in os.walk("work", topdown=False):
        with contextlib.suppress(OSError):
            for name in files + [name for name in folders if os.path.islink(f"{folder}/{name}")]:
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def make_devices() -> None:
    """One /dev for all commands. Read-only, or a command run by root could chmod the host's /dev/null."""
    mount("tmpfs", "dev", "tmpfs", "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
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


def prepare(scratch: str, limits: dict[str, int], syscall_filter: bytes) -> bool:
    """Returns whether the upper layers are on disk. In a container they may have to be in memory."""
    # The inner bubblewrap may mount /proc only where one with nothing covered is already visible.
    mount("proc", "/proc", "proc")
    for on_disk in (True, False):
        if not on_disk:
            mount("tmpfs", scratch, "tmpfs", f"mode=700,size={2 * limits['disk_mb']}m")
        os.chdir(scratch)
        for name in ("root", "empty", "dev", "probe"):
            os.mkdir(name)
        mount("tmpfs", "empty", "tmpfs", "mode=755,size=4k")
        try:
            os.setxattr("probe", "user.overlay.opaque", b"y")
            overlay("root", ["empty"], "probe")
            check(libc.umount(b"root"), "cannot unmount")
            remove_work()
            break
        except OSError:
            if not on_disk:
                raise
    restrict("empty", READ_ONLY)
    make_devices()
    code = ctypes.create_string_buffer(syscall_filter)
    program = (ctypes.c_ulong * 2)(len(syscall_filter) // 8, ctypes.addressof(code))
    check(libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0), "cannot filter system calls")
    return on_disk


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the keeper kills every process that it can see, so it must have a namespace of its own")
    control = socket.socket(fileno=0)
    scratch, limits, syscall_filter, addresses = marshal.loads(control.recv(1 << 16))
    try:
        on_disk = prepare(scratch, limits, syscall_filter)
        listeners = [
            socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
            for address in addresses
        ]
    except OSError as error:
        sys.exit(error.strerror)
    socket.send_fds(control, [bytes([on_disk])], [os.open(".", os.O_PATH), *(s.fileno() for s in listeners)])
    view = marshal.loads(control.recv(1 << 17) or marshal.dumps([]))
    writable = [".", *(upper or sources[0] for kind, _, sources, upper in view if upper or kind == "private")]
    while True:
        ours, theirs = socket.socketpair()
        if not (child := os.fork()):
            start(theirs, view, limits)
        theirs.close()
        message, descriptors, _, _ = socket.recv_fds(control, 16, 5)
        if not message:
            os._exit(0)
        with ours:
            if message == b"run":
                meter = Meter(limits, child, writable)
                socket.send_fds(ours, [b"."], descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
                limit = supervise(child, control, meter)
            end_all()
        if message == b"run":
            control.send(b"ended " + limit.encode())
        remove_work()


if __name__ == "__main__":
    main()
