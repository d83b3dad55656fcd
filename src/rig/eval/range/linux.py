"""Three Linux calls, made through the C library.

Python has them only if it was built against recent kernel headers, and conda-forge's is not.
"""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
# The C library wraps these two only since glibc 2.36. Their numbers are the same on x86, ARM and RISC-V.
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_MFD_CLOEXEC = 1


def memfd_create(name: str) -> int:
    """Opens a new file that exists only in memory."""
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """Opens a descriptor that becomes readable when the process ends. Unlike a pid, it never means another process."""
    return _syscall(_SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    _syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, signal, 0, 0)


def _syscall(number: int, *arguments: int) -> int:
    return _checked(_libc.syscall(ctypes.c_long(number), *map(ctypes.c_long, arguments)))


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
