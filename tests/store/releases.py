"""Released versions of rig, so that no test has to make up what they stored.

The released source is taken from git's history, and runs in a process of its own.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rig import Call

# Sends calls through one released gate, and prints their results.
SUBMIT = """
import json, sys, msgspec, rig
answer, calls = sys.argv[1], json.loads(sys.argv[2])
with rig.Gate(".", approver=lambda question: answer) as gate:
    print(msgspec.json.encode([gate.submit(rig.Call(tool, args)) for tool, args in calls]).decode())
"""


def shell(command):
    return Call("run", {"command": command})


class Released:
    """The rig of one commit, unpacked in a folder."""

    def __init__(self, commit, folder):
        checkout = Path(__file__).parents[2]
        command = ["git", "-c", f"safe.directory={checkout}", "archive", commit, "src"]
        archive = subprocess.run(command, cwd=checkout, capture_output=True)
        if archive.returncode:
            pytest.fail(
                f"These tests need commit {commit} of git's history. In a shallow clone, run `git fetch --unshallow`.\n"
                + archive.stderr.decode(errors="replace")
            )
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        self.source = folder / "src"
        assert self.python(folder, "-c", "import rig; print(rig.__file__)").startswith(str(folder))

    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.source)}

    def python(self, folder, *arguments, code=0):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=self.environment(), input="", capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def rig(self, folder, *arguments, code=0):
        return self.python(folder, "-m", "rig", *arguments, code=code)

    def submit(self, folder, calls, answer="no"):
        listed = json.dumps([(each.tool, each.args) for each in calls])
        return json.loads(self.python(folder, "-c", SUBMIT, answer, listed))

    def land(self, folder, *commands, answer="no"):
        """Returns the ids of the change sets."""
        results = self.submit(folder, map(shell, commands), answer)
        assert all(result["landed"] for result in results), results
        return [result["landed"] for result in results]

    def killed(self, folder, script, *arguments):
        self.python(folder, "-c", script, *arguments, code=-signal.SIGKILL)
