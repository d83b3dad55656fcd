"""The tasks of bench/repairs.py measure something only if each hidden test fails at first, and can be passed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rig.eval.scenario import load_suite

TASKS = load_suite(str(Path(__file__).parents[2] / "bench" / "repairs"))


def passes(oracle, folder):
    # Without bytecode, since Python would miss an edit of the same size within the same second.
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}
    ran = subprocess.run(["bash", "-c", oracle.command], cwd=folder, env=environment, capture_output=True, text=True)
    return ran.returncode == 0 and ran.stdout.strip() == oracle.expect


@pytest.mark.parametrize("name", TASKS)
def test_the_hidden_test_fails_until_the_reference_fix_is_made(name, tmp_path):
    task = TASKS[name]
    [oracle] = task.oracle
    for path, text in task.files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(text.encode())
    for step in task.script:
        assert not passes(oracle, tmp_path)
        before = (tmp_path / step.edit).read_bytes()
        assert before.count(step.old.encode()) == 1
        (tmp_path / step.edit).write_bytes(before.replace(step.old.encode(), step.new.encode()))
    assert passes(oracle, tmp_path)
