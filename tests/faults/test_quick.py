"""A few seeded cases of each part of the fault campaign. `make faults` runs them all."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.more
@pytest.mark.parametrize(
    "part",
    ["kills", "disk", "endpoint", "output"],
)
def test_no_fault(part):
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "faults", "--quick", "--part", part]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"[1-9]\d* cases, 0 with a fault", done.stdout), done.stdout + done.stderr
