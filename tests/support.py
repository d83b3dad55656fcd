"""What the tests of the gate share."""

import contextlib
import os
import secrets
import socket
import stat
import subprocess
import time
from pathlib import Path

from rig import Call


def sh(folder, command):
    """Run a command with no gate: to set a scene, or as the control for a refusal."""
    done = subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return os.fsdecode(done.stdout)


def run(gate, command):
    return gate.submit(Call("run", {"command": command}))


def rules(result):
    return {verdict.rule for verdict in result.refused}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def repository(folder, files):
    """A git repository with `files` in its one commit."""
    write(folder, files)
    sh(folder, "git init -q && git add -A && git commit -qm first")


def snapshot(folder, skip=()):
    """Every path's kind, mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(folder))] = (oct(mode), content)
    return found


def free_port():
    """It lies below the range that the kernel hands out, so that no other test's connection can take it meanwhile."""
    for _ in range(100):
        port = 20_000 + secrets.randbelow(12_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(marker):
    """Whether a process has `marker` as one of its arguments."""
    return any(marker.encode() in _arguments(path) for path in Path("/proc").glob("[0-9]*/cmdline"))


def _arguments(path):
    try:
        return path.read_bytes().split(b"\0")
    except OSError:
        return []


def remedies(result):
    """The lines in which rig names a command for the user."""
    return [line for line in result.note.splitlines() if ": rig " in line]
