"""The values of the project's secret files, on their way to rig's own model."""

import json

import pytest
from fake_model import FakeModel, call
from support import repository

SECRET = "made-up-8c1f0d27b94e66a3"


@pytest.mark.parametrize("bypass", [False, True])
def test_history_a_copy_and_the_instructions_are_masked_unless_the_gate_is_off(rig_run, workspace, bypass):
    repository(workspace, {".env": f"PAY_KEY={SECRET}\n", "copy.txt": f"copy {SECRET}", "AGENTS.md": f"Use {SECRET}"})
    with FakeModel([call("run", command="git show HEAD:.env"), call("read_file", path="copy.txt")]) as model:
        rig_run(model, "task", **({"RIG_AUTO_APPROVE": "1"} if bypass else {}))
    sent, shown = json.dumps(model.requests), SECRET if bypass else "[hidden-by-rig]"
    assert all(start + shown in sent for start in ("PAY_KEY=", "copy ", "Use "))
    assert (SECRET in sent) == bypass
