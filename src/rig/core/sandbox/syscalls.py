"""A filter for the few system calls that reach past namespaces.

The kernel's keyrings hold the user's credentials, a vsock reaches a virtual machine's host, and io_uring can open
sockets unseen. Nothing else is filtered, because wider filters break ordinary programs.
"""

import errno
import struct

# By machine: its audit number, then socket, add_key, request_key and keyctl.
_NUMBERS = {
    "x86_64": (0xC000003E, 41, 248, 249, 250),
    "aarch64": (0xC00000B7, 198, 217, 218, 219),
    "riscv64": (0xC00000F3, 198, 217, 218, 219),
}
_IO_URING_SETUP, _AF_VSOCK, _X32_CALLS = 425, 40, 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def syscall_filter(machine: str) -> bytes | None:
    """A classic BPF program, or None for an unknown machine. Each step is (what, skip if true, if false, value)."""
    if machine not in _NUMBERS:
        return None
    architecture, socket, *keyring = _NUMBERS[machine]
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _REFUSE]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _REFUSE]
    for number in (*keyring, _IO_URING_SETUP):
        steps += [(_IF_EQUAL, 0, 1, number), _REFUSE]
    steps += [(_IF_EQUAL, 1, 0, socket), _ALLOW]
    steps += [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 0, 1, _AF_VSOCK), _REFUSE, _ALLOW]
    return b"".join(struct.pack("HBBI", *step) for step in steps)
