"""Makes a folder's rename work the first time, although an overlay refuses to rename a folder of its lower layers.

Every rename of a command waits until this has answered it. If the overlay refuses a folder, this puts the content into
a fresh folder of the same name, which the overlay can rename, and lets the call go on. Whatever goes wrong here, the
call goes on too, and gets the kernel's own answer.

core/sandbox/renamer.py runs it, with the listener as descriptor 0. It can import only what the keeper has imported.
"""

import contextlib
import ctypes
import errno
import os
import select
import stat
import struct

libc = ctypes.CDLL(None, use_errno=True)
# From seccomp_unotify(2): three requests, and the layouts of `seccomp_notif` and `seccomp_notif_resp`.
_RECEIVE, _SEND, _SET_FLAGS = map(ctypes.c_ulong, (0xC0502100, 0xC0182101, 0x40082104))
_CALL, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_GO_ON, _WAKE_ON_SAME_CPU = 1, 1
_AT_FDCWD, _RENAME_EXCHANGE, _PATH_MAX = -100, 2, 4096
# The calls that core/sandbox/syscalls.py sends here.
_NAMES = {
    "x86_64": {82: "rename", 264: "renameat", 316: "renameat2", 86: "link"},
    "aarch64": {38: "renameat", 276: "renameat2", 37: "linkat"},
    "riscv64": {276: "renameat2", 37: "linkat"},
}[os.uname().machine]
_RENAMEAT2 = next(number for number, name in _NAMES.items() if name == "renameat2")


class Caller:
    """The thread whose call waits. Leaving the `with` block closes what was opened for it."""

    def __init__(self, proc: int, thread: int) -> None:
        self._proc, self._thread, self._opened = proc, thread, list[int]()

    def __enter__(self) -> "Caller":
        return self

    def __exit__(self, *raised: object) -> None:
        for descriptor in self._opened:
            os.close(descriptor)

    def _open(self, path: str | bytes, flags: int, start: int) -> int:
        self._opened.append(os.open(path, flags, dir_fd=start))
        return self._opened[-1]

    def program(self) -> bytes:
        return os.read(self._open(f"{self._thread}/comm", os.O_RDONLY, self._proc), 64).strip()

    def path_at(self, address: int) -> bytes:
        memory = self._open(f"{self._thread}/mem", os.O_RDONLY, self._proc)
        return os.pread(memory, _PATH_MAX, address).partition(b"\0")[0]

    def place(self, start: int, address: int) -> tuple[int, bytes]:
        """The folder and the last name of a path, as the caller means it. `start` is a descriptor of the caller's."""
        path, start = self.path_at(address).rstrip(b"/"), ctypes.c_int(start).value
        for own in (b"/proc/self/fd/", b"/dev/fd/"):
            if path.startswith(own):
                number, _, path = path.removeprefix(own).partition(b"/")
                start = int(number)
        link = "cwd" if start == _AT_FDCWD or path.startswith(b"/") else f"fd/{start}"
        here = self._open(f"{self._thread}/{link}", os.O_PATH, self._proc)
        folder, name = os.path.split(path)
        return self._open(folder, os.O_PATH | os.O_DIRECTORY, here) if folder else here, name

    def mount_of(self, folder: int) -> bytes:
        about = os.read(self._open(f"self/fdinfo/{folder}", os.O_RDONLY, self._proc), 4096)
        return about.partition(b"mnt_id:")[2].split()[0]


def serve(listener: int, proc: int | None) -> None:
    """`proc` is a descriptor of a /proc that has the callers."""
    libc.ioctl(listener, _SET_FLAGS, ctypes.c_ulong(_WAKE_ON_SAME_CPU))  # It is only quicker, and needs Linux 6.6.
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while not poller.poll()[0][1] & (select.POLLHUP | select.POLLNVAL):
        received = ctypes.create_string_buffer(_CALL.size)
        if libc.ioctl(listener, _RECEIVE, received):
            continue  # A signal has taken the call back.
        identity, thread, _, number, _, _, *arguments = _CALL.unpack(received.raw)
        error = None
        if proc is not None:
            with contextlib.suppress(Exception), Caller(proc, thread) as caller:
                error = _answer(caller, _NAMES[number], arguments)
        libc.ioctl(listener, _SEND, _ANSWER.pack(identity, 0, -(error or 0), _GO_ON if error is None else 0))


def _answer(caller: Caller, call: str, arguments: list[int]) -> int | None:
    """The call's error number, 0 if it has been carried out, or None if the kernel is to carry it out."""
    if call in ("rename", "link"):
        arguments = [_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]]
    if call.startswith("link"):
        return errno.EXDEV if _is_git_cloning(caller, arguments[1], arguments[3]) else None
    flags = ctypes.c_uint(arguments[4]).value if call == "renameat2" else 0
    source = caller.place(*arguments[0:2])
    if not flags & _RENAME_EXCHANGE and not _is_folder(*source):
        return None
    target = caller.place(*arguments[2:4])
    moving = [place for place in ((source, target) if flags & _RENAME_EXCHANGE else (source,)) if _is_folder(*place)]
    if not moving or caller.mount_of(source[0]) != caller.mount_of(target[0]):
        return None
    # Only trying shows whether the overlay refuses.
    if libc.syscall(_RENAMEAT2, *source, *target, flags) == 0:
        return 0
    if ctypes.get_errno() != errno.EXDEV:
        return None
    if not flags and _is_folder(*target) and _has_content(*target):
        return errno.ENOTEMPTY
    for folder, name in moving:
        _make_renamable(folder, os.fsdecode(name))
    return None


def _is_git_cloning(caller: Caller, source_address: int, target_address: int) -> bool:
    """A link gives a lower file another inode, which `git clone` takes for an attack. If it cannot link, it copies."""
    source, target = caller.path_at(source_address), caller.path_at(target_address)
    name = source.rpartition(b"/objects/")[2]
    return name != source and target.endswith(b"/objects/" + name) and caller.program() == b"git"


def _is_folder(folder: int, name: str | bytes) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _has_content(above: int, name: bytes) -> bool:
    with contextlib.ExitStack() as stack:
        return bool(os.listdir(_open_folder(above, name, stack)))


def _open_folder(above: int, name: str | bytes, stack: contextlib.ExitStack) -> int:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
    stack.callback(os.close, folder)
    return folder


def _make_renamable(above: int, name: str) -> None:
    """The deepest folders come first. After each of them the files look as they did, so a failure leaves no mess."""
    status, aside = os.lstat(name, dir_fd=above), f".rig-rename-{os.urandom(6).hex()}"
    try:
        os.rename(name, aside, src_dir_fd=above, dst_dir_fd=above)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    else:  # The command made this one, and a process may be working in it.
        os.rename(aside, name, src_dir_fd=above, dst_dir_fd=above)
        return
    with contextlib.ExitStack() as stack:
        os.chmod(name, stat.S_IMODE(status.st_mode) | stat.S_IRWXU, dir_fd=above)
        stack.callback(_set_times, above, name, status)
        stack.callback(os.chmod, name, stat.S_IMODE(status.st_mode), dir_fd=above)
        old = _open_folder(above, name, stack)
        for each in os.listdir(old):
            if _is_folder(old, each):
                _make_renamable(old, each)
            else:  # This has the overlay copy it, which is the slow part, while it is still in its place.
                _set_times(old, each, os.lstat(each, dir_fd=old))
        os.mkdir(aside, 0o700, dir_fd=above)
        fresh = _open_folder(above, aside, stack)
        try:
            for attribute in os.listxattr(old):
                with contextlib.suppress(OSError):
                    os.setxattr(fresh, attribute, os.getxattr(old, attribute))
            _move_content(old, fresh)
            os.rename(aside, name, src_dir_fd=above, dst_dir_fd=above)
        except OSError:
            _move_content(fresh, old)
            os.rmdir(aside, dir_fd=above)
            raise


def _set_times(folder: int, name: str, status: os.stat_result) -> None:
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=folder, follow_symlinks=False)


def _move_content(source: int, target: int) -> None:
    for name in os.listdir(source):
        mode = os.lstat(name, dir_fd=source).st_mode
        # A folder that gets another parent has to be writable.
        is_locked = stat.S_ISDIR(mode) and not mode & stat.S_IWUSR
        if is_locked:
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IWUSR, dir_fd=source)
        now_in = source
        try:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
            now_in = target
        finally:
            if is_locked:
                os.chmod(name, stat.S_IMODE(mode), dir_fd=now_in)


if __name__ == "__main__":
    serve(0, globals()["PROC"])
