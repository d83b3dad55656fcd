"""Tells the desktop that something waits. It is trusted because it starts a program outside the sandbox."""

import html
import os
import subprocess
from pathlib import Path

from rig.core.basics.text import one_line
from rig.core.basics.users_machine import UsersMachine

_DESKTOP_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "HOME", "LANG")


def notify(title: str, text: str, trees: list[Path]) -> subprocess.Popen[bytes] | None:
    """`title` is rig's own words. In the text, notify-send would act on backslashes, and the desktop on markup."""
    machine = UsersMachine(trees)
    if not (program := machine.program("notify-send")):
        return None
    environment = {name: os.environ[name] for name in _DESKTOP_VARIABLES if name in os.environ}
    body = html.escape(one_line(text), quote=False).replace("\\", "\\\\")
    return subprocess.Popen(
        [program, "--app-name=rig", "--", title, body],
        cwd="/",
        env=environment | {"PATH": machine.variables["PATH"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
