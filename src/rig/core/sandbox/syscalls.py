"""A filter for the few system calls that reach past namespaces.

The kernel's keyrings hold the user's credentials, a vsock reaches a virtual machine's host, and io_uring can open
sockets unseen. Nothing else is filtered, because wider filters break ordinary programs.
"""

import errno
import struct
from typing import NamedTuple


class _CallNumbers(NamedTuple):
    architecture: int  # The kernel's AUDIT_ARCH value.
    socket: int
    keyring: tuple[int, ...]  # add_key, request_key and keyctl.
    seccomp: int
    renames: tuple[int, ...]  # Each way to rename, and the call with which git makes a hard link.


class _Instruction(NamedTuple):
    """One step of a classic BPF program. A comparison says how many of the next steps to skip."""

    operation: int
    value: int
    skip_if_true: int = 0
    skip_if_false: int = 0


_NUMBERS = {
    "x86_64": _CallNumbers(0xC000003E, socket=41, keyring=(248, 249, 250), seccomp=317, renames=(82, 264, 316, 86)),
    "aarch64": _CallNumbers(0xC00000B7, socket=198, keyring=(217, 218, 219), seccomp=277, renames=(38, 276, 37)),
    "riscv64": _CallNumbers(0xC00000F3, socket=198, keyring=(217, 218, 219), seccomp=277, renames=(276, 37)),
}
_IO_URING_SETUP, _AF_VSOCK, _X32_CALLS = 425, 40, 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
# Where each fact is in the kernel's description of a call, `struct seccomp_data`.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW = _Instruction(_RETURN, 0x7FFF0000)
_REFUSE = _Instruction(_RETURN, 0x00050000 | errno.ENOSYS)
_NOTIFY = _Instruction(_RETURN, 0x7FC00000)


def syscall_filter(machine: str) -> bytes | None:
    """A seccomp program, or None for an unknown machine."""
    if machine not in _NUMBERS:
        return None
    numbers = _NUMBERS[machine]
    # Another architecture, or x32, has other numbers for the same calls, so all of its calls are refused.
    steps = [_Instruction(_LOAD, _ARCHITECTURE), _Instruction(_IF_EQUAL, numbers.architecture, skip_if_true=1), _REFUSE]
    steps += [_Instruction(_LOAD, _NUMBER), _Instruction(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), _REFUSE]
    for number in (*numbers.keyring, _IO_URING_SETUP):
        steps += [_Instruction(_IF_EQUAL, number, skip_if_false=1), _REFUSE]
    # Of the other calls, only one that opens a vsock is refused.
    steps += [_Instruction(_IF_EQUAL, numbers.socket, skip_if_true=1), _ALLOW]
    steps += [_Instruction(_LOAD, _FIRST_ARGUMENT), _Instruction(_IF_EQUAL, _AF_VSOCK, skip_if_false=1), _REFUSE]
    return _program([*steps, _ALLOW])


def rename_filter(machine: str) -> tuple[int, bytes]:
    """The call that installs it, and a program that has renames wait for renamer.py. A refusal by the first wins."""
    steps = [_Instruction(_LOAD, _NUMBER)]
    for number in _NUMBERS[machine].renames:
        steps += [_Instruction(_IF_EQUAL, number, skip_if_false=1), _NOTIFY]
    return _NUMBERS[machine].seccomp, _program([*steps, _ALLOW])


def _program(steps: list[_Instruction]) -> bytes:
    return b"".join(
        struct.pack("HBBI", step.operation, step.skip_if_true, step.skip_if_false, step.value) for step in steps
    )
