"""The keeper: a small process that mounts each command's view, starts bubblewrap in it, and ends it.

rig starts it once, as process 1 of new user, mount, network and process namespaces. Mounting needs capabilities
there, so this cannot be done in rig's own process. Commands run in a bay: a child of the keeper with a process
namespace of its own, which takes one command at a time. A background job keeps its bay, and rig opens another.

- When a bay says "ended", no process of the command is left, so its draft can no longer change.
- When rig dies, its socket closes, the keeper exits, and the kernel kills all that it started.
- The network namespace has loopback alone. The only ways out are the sockets that the keeper hands to rig.

It runs as a script, imports only the standard library and three files beside it, and takes orders from rig alone.
"""

import contextlib
import ctypes
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time

if __name__ != "__main__":
    from rig.core.sandbox import meter, mounts, renamer
else:
    sys.path.append(os.path.dirname(__file__))
    import meter  # type: ignore[import-not-found, no-redef]
    import mounts  # type: ignore[import-not-found, no-redef]
    import renamer  # type: ignore[import-not-found, no-redef]

CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
POLL_SECONDS = 0.05
# How long the rest of a command's processes get to end by themselves, before they count as a background job.
GRACE_SECONDS = 0.2
SIGNALS = {b"interrupt": signal.SIGINT, b"terminate": signal.SIGTERM}
Filter = tuple[int, bytes]


def start(orders: socket.socket, view: mounts.Mounts, limits: dict[str, int], renames: Filter) -> None:
    """In the forked child: mount what every command sees, wait for one, add its trees, and become bubblewrap."""
    try:
        try:
            socket.send_fds(orders, [b"."], renamer.listen(*renames))
            mounts.check(mounts.libc.unshare(CLONE_NEWNS), "cannot make a mount namespace")
            mounts.mount("tmpfs", "root", "tmpfs", "mode=755")
            mounts.mount("dev", mounts.mount_point("/dev"))
            mounts.mount("tmpfs", "root/dev/shm", "tmpfs", f"size={limits['memory_mb']}m")
            os.mkdir("root/proc")
            mounts.add_mounts(view)
            mounts.share_root()
            os.makedirs(mounts.work_folder(), exist_ok=True)
            # Bubblewrap will read the variables from this. It has no name, and is in memory.
            options = os.open("root/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
            set_backstops(limits)
        finally:
            # The three streams, a fourth on which bubblewrap reports, and the order. An error needs them too.
            for number, descriptor in enumerate(socket.recv_fds(orders, 1, 5)[1]):
                os.dup2(descriptor, number)
                os.close(descriptor)
        with open(4, "rb", closefd=False) as order:
            trees, argv, variables = marshal.loads(order.read())
        os.pwrite(options, variables, 0)
        os.dup2(options, 4)
        mounts.add_mounts(trees)
        # If the command becomes a job, the keeper adopts these. Only now is the way to them sure.
        targets = [target for kind, target, _, _ in trees[:2] if kind != "added"]
        views = [os.open(mounts.mount_point(target, unlock=False), os.O_PATH) for target in targets]
        # The namespace keeps them mounted until the bay has said "ended", so rig need not wait for the unmounting.
        socket.send_fds(orders, [b"."], [os.open("/proc/self/ns/mnt", os.O_RDONLY), *views])
        mounts.restrict("root", mounts.READ_ONLY, recursive=False)
        os.execve(argv[0], argv, {})
    except BaseException as error:
        os.write(2, os.fsencode(str(getattr(error, "strerror", "") or error)))
    finally:
        os._exit(1)


def command_view(orders: socket.socket) -> list[int]:
    """The command's mount namespace and its trees. The message that has them stays, to be read again."""
    received = orders.recvmsg(1, socket.CMSG_LEN(3 * 4), socket.MSG_PEEK)[1]
    return [descriptor for _, _, data in received for descriptor in memoryview(data).cast("i")]


def show_more(orders: socket.socket, more: bytes) -> None:
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        scratch = os.getcwd()
        mounts.check(mounts.libc.setns(command_view(orders)[0], CLONE_NEWNS), "cannot reach the view")
        mounts.check(mounts.libc.unshare(CLONE_NEWNS), "cannot make a mount namespace")
        os.chdir(scratch)
        mounts.add_while_running(marshal.loads(more))
    finally:
        os._exit(0)


def set_backstops(limits: dict[str, int]) -> None:
    # These stop what could outrun the polling of the meter.
    backstops = {
        resource.RLIMIT_NPROC: 2 * limits["processes"],
        resource.RLIMIT_FSIZE: (limits["disk_mb"] + 1) << 20,
        resource.RLIMIT_CORE: 0,
    }
    for name, value in backstops.items():
        hard = resource.getrlimit(name)[1]
        limit = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(name, (limit, limit))
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)


def signal_all(number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def pass_signal_on(number: int, bubblewrap: int) -> None:
    """Bubblewrap is left out, so that it can still report how the command ended."""
    for pid in set(map(int, meter.processes())) - {bubblewrap}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def end_all() -> None:
    signal_all(signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def supervise(
    child: int, orders: socket.socket, control: socket.socket, alarm: int, renames: list[int], measure: meter.Meter
) -> str:
    """Wait until the command's processes have ended, or have to. Returns the limit that they passed, if any."""
    job_from, poller = float("inf"), select.poll()
    for descriptor in (alarm, control.fileno(), *renames):
        poller.register(descriptor, select.POLLIN)
    while True:
        ready = dict(poller.poll(POLL_SECONDS * 1000))
        for listener in ready.keys() & renames:
            if ready[listener] & select.POLLIN:
                renamer.start(listener)
            poller.unregister(listener)
            os.close(renames.pop())
        if alarm in ready:
            os.read(alarm, 4096)
        try:
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                if ended == child:
                    job_from = time.monotonic() + GRACE_SECONDS
        except ChildProcessError:
            return measure.exceeded_disk()
        if control.fileno() in ready:
            request = control.recv(1 << 17)
            if request == b"pause":
                signal_all(signal.SIGSTOP)
                control.send(b"paused")
            elif request == b"resume":
                signal_all(signal.SIGCONT)
            elif request.startswith(b"show "):
                show_more(orders, request.removeprefix(b"show "))
            elif request in SIGNALS:
                pass_signal_on(SIGNALS[request], child)
            else:  # Anything else from rig, its death included, means stop.
                return ""
        if time.monotonic() > job_from:
            job_from = float("inf")
            view = command_view(orders)
            socket.send_fds(control, [b"job"], view)
            for descriptor in view:
                os.close(descriptor)
        if limit := measure.exceeded_when_due():
            return limit


def serve_bay(control: socket.socket, view: mounts.Mounts, limits: dict[str, int], renames: Filter) -> None:
    if os.getpid() != 1:
        sys.exit("a bay kills every process that it can see, so it must have a namespace of its own")
    # The inner bubblewrap may mount /proc only where one with nothing covered is already visible.
    mounts.mount("proc", "/proc", "proc")
    if devices := [target for kind, target, _, _ in view if kind == "device" and os.path.exists(target)]:
        mounts.make_devices([path.removeprefix("/dev/") for path in devices])
    alarm, ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A named draft is mounted in the scratch folder, so the first of these covers it too.
    writable = [".", *(upper or sources[0] for kind, _, sources, upper in view if upper or kind == "private")]
    while True:
        # The next command's view is mounted while rig is busy with something else.
        orders, theirs = socket.socketpair()
        child = os.fork()
        if not child:
            start(theirs, view, limits, renames)
        theirs.close()
        listeners = socket.recv_fds(orders, 1, 1)[1]
        message, descriptors = b"stop", list[int]()
        while message in (b"stop", b"pause", b"resume", *SIGNALS):  # These came too late for the last command.
            message, descriptors, _, _ = socket.recv_fds(control, 16, 5)
        runs = message in (b"run", b"run a guest")
        with orders:
            if runs:
                measure = meter.Meter(limits, child, writable, message == b"run a guest")
                socket.send_fds(orders, [b"."], descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
                limit = supervise(child, orders, control, alarm, listeners, measure)
            end_all()
            if runs:
                control.send(b"ended " + limit.encode())
        for listener in listeners:
            os.close(listener)
        mounts.remove_work()
        if not message:
            return


def open_bay(control: int, view: mounts.Mounts, limits: dict[str, int], renames: Filter) -> None:
    if not os.fork():
        try:
            os.dup2(control, 0)
            os.close(control)
            mounts.check(mounts.libc.unshare(CLONE_NEWPID | CLONE_NEWNS), "cannot make a process namespace")
            if not os.fork():
                serve_bay(socket.socket(fileno=0), view, limits, renames)
        finally:
            os._exit(0)
    os.close(control)


def prepare(scratch: str, limits: dict[str, int], syscall_filter: bytes) -> bool:
    """Returns whether drafts are on disk. In a container they may have to be in memory."""
    mounts.mount("proc", "/proc", "proc")
    on_disk = True
    try:
        try_overlay(scratch)
    except OSError:
        on_disk = False
        mounts.mount("tmpfs", scratch, "tmpfs", f"mode=700,size={2 * limits['disk_mb']}m")
        try_overlay(scratch)
    mounts.restrict("empty", mounts.READ_ONLY)
    mounts.make_devices([])
    code = ctypes.create_string_buffer(syscall_filter)
    program = (ctypes.c_ulong * 2)(len(syscall_filter) // 8, ctypes.addressof(code))
    mounts.check(mounts.libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0), "cannot filter system calls")
    return on_disk


def try_overlay(scratch: str) -> None:
    os.chdir(scratch)
    for name in ("root", "empty", "dev", "probe"):
        os.mkdir(name)
    mounts.mount("tmpfs", "empty", "tmpfs", "mode=755,size=4k")
    # Without this attribute an overlay still mounts, but cannot replace a folder. tmpfs has it from Linux 6.6.
    marked = mounts.libc.setxattr(b"probe", b"user.overlay.opaque", b"y", ctypes.c_size_t(1), 0)
    mounts.check(marked, "cannot mark an overlay's folder")
    mounts.overlay("root", ["empty"], "probe")
    mounts.check(mounts.libc.umount(b"root"), "cannot unmount")
    mounts.remove_work()


def main() -> None:
    control = socket.socket(fileno=0)
    scratch, limits, syscall_filter, renames = marshal.loads(control.recv(1 << 16))
    try:
        on_disk = prepare(scratch, limits, syscall_filter)
    except OSError as error:
        sys.exit(error.strerror)
    socket.send_fds(control, [bytes([on_disk])], [os.open(".", os.O_PATH)])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then clears away the bays that end.
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 17, 3)
        if not message:
            os._exit(0)
        if len(descriptors) == 1:
            open_bay(descriptors[0], marshal.loads(message), limits, renames)
            continue
        try:
            wish, *details = marshal.loads(message)
            if wish == "socket":
                made = socket.socket(*details).detach()
            elif wish == "terminal":
                made = os.open("dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
            elif wish == "adopt":
                made = mounts.adopt(details[0], *descriptors)
            else:
                made = mounts.mount_for_all(*details)
        except OSError as error:
            control.send(os.fsencode(error.strerror or "it failed"))
        else:
            socket.send_fds(control, [b"."], [made])
            os.close(made)


if __name__ == "__main__":
    main()
