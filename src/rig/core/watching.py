"""Puts a question to `rig watch` without waiting for it.

A watcher with a person at it listens on a socket in the work tree's state folder, which no sandbox sees. Each
question has a connection of its own, so an answer cannot be taken for another's, and either side withdraws by closing.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from msgspec import to_builtins

from rig.core.basics.types import Answer, Question

_ANSWERS: dict[bytes, Answer] = {b"once": "once", b"always": "always", b"no": "no"}


@contextlib.contextmanager
def socket_path(state: Path) -> Iterator[str]:
    """By way of a descriptor, because a socket's path may have only 107 bytes."""
    folder = os.open(state, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/watch.socket"
    finally:
        os.close(folder)


def put(state: Path, question: Question) -> socket.socket | None:
    """The connection on which the answer will come. None means that nobody watches."""
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    try:
        with socket_path(state) as path:
            line.connect(path)
        line.send(json.dumps(to_builtins(question)).encode())
    except OSError:
        line.close()
        return None
    return line


def answer_on(line: socket.socket) -> Answer | None:
    """None means that the watcher has gone. Raises BlockingIOError while the question is open."""
    try:
        return _ANSWERS.get(line.recv(16))
    except ConnectionError:
        return None
