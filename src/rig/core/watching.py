"""Puts a question to `rig watch` without waiting for it, and tells the desktop.

A watcher with a person at it listens on a socket in the work tree's state folder, which no sandbox sees. Each
question has a connection of its own, so an answer cannot be taken for another's, and either side withdraws by closing.
"""

import contextlib
import html
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from msgspec import to_builtins

from rig.core.basics.repository import passes_through
from rig.core.basics.text import one_line
from rig.core.basics.types import Answer, Question
from rig.core.sandbox.view import trusted_program

_ANSWERS: dict[bytes, Answer] = {b"once": "once", b"always": "always", b"no": "no"}
_DESKTOP_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "HOME", "LANG")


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


def notify(title: str, text: str, trees: list[Path]) -> subprocess.Popen[bytes] | None:
    """`title` is rig's own words. In the text, notify-send would act on backslashes, and the desktop on markup."""
    if not (program := trusted_program("notify-send", trees)):
        return None
    folders = [each for each in os.get_exec_path() if os.path.isabs(each) and not passes_through(Path(each), trees)]
    environment = {name: os.environ[name] for name in _DESKTOP_VARIABLES if name in os.environ}
    body = html.escape(one_line(text), quote=False).replace("\\", "\\\\")
    return subprocess.Popen(
        [program, "--app-name=rig", "--", title, body],
        cwd="/",
        env=environment | {"PATH": os.pathsep.join(folders)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
