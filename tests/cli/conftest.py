import contextlib
import os
import subprocess
import sys

import pexpect
import pytest
from cli.emulator import PATIENCE, Terminal
from fake_model import FakeModel


@pytest.fixture
def rig(workspace):
    """Run rig with nobody there."""

    def run(*args, code=0, given=b""):
        done = subprocess.run([sys.executable, "-m", "rig", *args], cwd=workspace, input=given, capture_output=True)
        assert done.returncode == code, done.stderr
        assert b"Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def terminal(workspace, monkeypatch):
    """Run rig, or a shell line in which `rig` works, on a terminal of 24 by 80."""
    monkeypatch.setenv("NO_COLOR", "1")
    children = []

    def spawn(*args, shell=None):
        argv = [sys.executable, "-m", "rig", *args]
        if shell:
            argv = ["bash", "-c", f'rig() {{ "$0" -m rig "$@"; }}; {shell}', sys.executable]
        children.append(pexpect.spawn(argv[0], argv[1:], cwd=workspace, encoding="utf-8", timeout=PATIENCE))
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


@pytest.fixture
def chat(workspace):
    with contextlib.ExitStack() as stack:

        def start(replies, *args, columns=80, **more):
            model = stack.enter_context(FakeModel(replies))
            environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
            environment |= {"RIG_BASE_URL": model.url, "RIG_MODEL": "scripted", "TERM": "xterm", "PYTHONUTF8": "1"}
            options = {"cwd": workspace, "env": environment | more, "encoding": "utf-8", "dimensions": (200, columns)}
            child = pexpect.spawn(sys.executable, ["-m", "rig", *args], **options)
            child.delaybeforesend = None
            stack.callback(child.close, force=True)
            terminal = Terminal(child, columns)
            if args[:1] != ("run",):
                terminal.prompts()
            return terminal, model

        yield start
