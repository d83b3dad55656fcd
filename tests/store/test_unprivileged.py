"""Root ignores modes, which hides faults. So root runs the tests that depend on them again as an ordinary user."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# In this namespace root's files belong to user 1000, who has no capabilities, so every mode applies.
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


@pytest.mark.more
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
@pytest.mark.parametrize("name", ["landing_equals_running", "locked_folders", "interruptions"])
def test_as_an_ordinary_user(tmp_path, name):
    (locked := tmp_path / "locked").touch(0)
    assert b"Permission denied" in subprocess.run([*AS_USER, "cat", locked], capture_output=True).stderr
    file = Path(__file__).with_name(f"test_{name}.py")
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'user'}",
        "-k",
        "not (ctrl or full or recovery)",
    ]
    done = subprocess.run([*AS_USER, sys.executable, "-m", "pytest", *options, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
