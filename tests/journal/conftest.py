import json
import subprocess
import sys

import pytest
from support import is_running, wait_for

from rig.core.basics.state import state_root
from rig.core.policy import load

_RIG = "import sys, pathlib, rig.cli, rig.core.policy.load as x; x.SYSTEM_POLICY = pathlib.Path(sys.argv.pop(1)); "


@pytest.fixture
def system(tmp_path, home, monkeypatch):
    """The system policy's file. No sender may outlast the test."""
    monkeypatch.setattr(load, "SYSTEM_POLICY", tmp_path / "system.toml")
    yield load.SYSTEM_POLICY
    wait_for(lambda: not is_running(str(load.SYSTEM_POLICY)))


@pytest.fixture
def rig(workspace, system):
    """Runs rig under that policy."""

    def run(*args, code=0, cwd=workspace):
        done = subprocess.run([*run.argv, *map(str, args)], cwd=cwd, input="", capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    run.argv = [sys.executable, "-c", _RIG + "rig.cli.main()", str(system)]
    return run


def journals():
    return sorted(state_root().glob("*/journal/*.jsonl"), key=lambda path: path.name)


def records(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]
