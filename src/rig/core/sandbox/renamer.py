"""Starts inside/renames.py for a command that renames something, with no more reach than that command. Part of a bay.

It is a fork of the bay, because starting Python would slow every call, and the view may have no Python.
A rename waits a moment for it, so a signal can then give EINTR to a program that does not restart its calls.
"""

import contextlib
import ctypes
import functools
import os
import signal
from importlib.machinery import SourceFileLoader
from types import CodeType

libc = ctypes.CDLL(None, use_errno=True)
SYS_OPEN_TREE, SYS_MOUNT_SETATTR, AT_FDCWD, AT_EMPTY_PATH, AS_A_CLONE, READ_ONLY = 428, 442, -100, 0x1000, 1, 1
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE_RECV = 1, 0x8, 0x20
CAPABILITY_VERSION, CAP_SYS_PTRACE = 0x20080522, 1 << 19
_PROGRAM = os.path.join(os.path.dirname(__file__), "../../inside/renames.py")


def listen(seccomp_call: int, program: bytes) -> list[int]:
    """From now on this process's renames wait for whoever has the listener. A container may allow no listener."""
    code = ctypes.create_string_buffer(program)
    described = (ctypes.c_ulong * 2)(len(program) // 8, ctypes.addressof(code))
    for flags in (NEW_LISTENER | WAIT_KILLABLE_RECV, NEW_LISTENER):  # The first needs Linux 5.19.
        if (listener := libc.syscall(seccomp_call, SET_MODE_FILTER, flags, described)) >= 0:
            return [listener]
    return []


@functools.cache
def _code() -> CodeType | None:
    return SourceFileLoader("renames", _PROGRAM).get_code("renames")


def start(listener: int) -> None:
    """It ends by itself once the command's processes have."""
    code = _code()
    if os.fork():
        return
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))  # They are meant for the command.
        os.dup2(listener, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        proc = _join_command()
        if proc is None:  # With no files and no rights, it can still let each call go on.
            os.chroot("empty")
            os.chdir("/")
        kept = 0 if proc is None else CAP_SYS_PTRACE  # To read a path from the memory of the command, and no other.
        header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION), (ctypes.c_uint32 * 6)(kept, kept)
        if code and libc.capset(header, sets) == 0:
            exec(code, {"__name__": "__main__", "PROC": proc})
    finally:
        os._exit(0)


def _join_command() -> int | None:
    """Take the command's view and user. Returns the bay's /proc, read-only and with no folder above it."""
    proc, change = libc.syscall(SYS_OPEN_TREE, AT_FDCWD, b"/proc", AS_A_CLONE), (ctypes.c_uint64 * 4)(READ_ONLY)
    if proc >= 0 and libc.syscall(SYS_MOUNT_SETATTR, proc, b"", AT_EMPTY_PATH, change, ctypes.c_size_t(32)) == 0:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"):
                    continue  # This is the bay, or the part of bubblewrap that stays outside.
                with open(f"/proc/{pid}/ns/mnt", "rb") as view, open(f"/proc/{pid}/ns/user", "rb") as user:
                    if libc.setns(view.fileno(), 0) == 0:
                        if libc.setns(user.fileno(), 0) != 0:
                            os._exit(1)
                        return int(proc)
    os.closerange(proc, proc + 1)
    return None
