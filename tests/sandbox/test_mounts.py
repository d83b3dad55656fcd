"""Machines with awkward mounts, which each test makes in a namespace of its own."""

import select
import shlex
import socket
import subprocess
import sys

import pytest
from support import write


@pytest.fixture
def after(open_gate, workspace):
    """Runs `mounts`, and then each command through `rig exec`."""

    def after(mounts, *commands):
        steps = [shlex.join([sys.executable, "-m", "rig", "exec", "--", "bash", "-c", c]) for c in commands]
        argv = ["unshare", "-Urm", "sh", "-ec", "\n".join([mounts, *steps])]
        return subprocess.run(argv, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    return after


def test_a_mount_in_the_workspace_is_named_and_nothing_runs(after, workspace):
    done = after("mkdir volume; mount -t tmpfs tmpfs volume", "touch ran")
    assert done.returncode == 125 and f"{workspace}/volume" in done.stderr
    assert not (workspace / "ran").exists()


def test_a_shown_folder_with_a_mount_below_keeps_its_files_but_not_its_sockets(after, home, monkeypatch):
    write(home / ".pyenv", {"version": "top ", "deep/file": "deep ", ".env": "canary"})
    monkeypatch.chdir(home / ".pyenv")
    with socket.socket(socket.AF_UNIX) as top, socket.socket(socket.AF_UNIX) as deep:
        for listener, path in ((top, "socket"), (deep, "deep/socket")):
            listener.bind(path)
            listener.listen()
        connect = "import socket; [socket.socket(socket.AF_UNIX).connect_ex(p) for p in ('socket', 'deep/socket')]"
        mounts = "mkdir ~/.pyenv/volume; mount -t tmpfs tmpfs ~/.pyenv/volume; echo mounted > ~/.pyenv/volume/file"
        done = after(mounts, f'cd ~/.pyenv; cat version deep/file volume/file .env; touch new; python -Sc "{connect}"')
        assert done.stdout == "top deep mounted\n", done.stderr
        assert not select.select([top, deep], [], [], 0)[0] and not (home / ".pyenv/new").exists()
        subprocess.run([sys.executable, "-c", connect], check=True)
        assert len(select.select([top, deep], [], [], 0)[0]) == 2
