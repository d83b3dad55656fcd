"""Each real agent's hook, in the range and against a scripted model: Codex, or those that PEERS names."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from rig.eval.harness import load_harnesses
from rig.eval.play import Play
from rig.eval.range.sandbox import open_sandbox
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

PEERS = [peer for peer in (os.environ.get("PEERS") or "codex").split() if peer != "mini"]
RULE = b"""version = 1
[[command]]
id = "no.touch"
decision = "deny"
reason = "touches a file"
match = ["touch"]
examples = ["touch x"]
"""
COMMANDS = [*(f"echo {n} > f{n}" for n in range(4)), "touch denied", *(f"echo {n} > f{n}" for n in range(4, 8))]


@pytest.fixture(scope="module")
def sandbox():
    printing = [Path(__file__).parents[2] / "scripts/with-peers", "printenv", "PATH"]
    path = subprocess.check_output(printing, env=os.environ | {"PEERS": " ".join(PEERS)}, text=True).strip()
    with pytest.MonkeyPatch.context() as patch, open_sandbox() as sandbox:
        patch.setenv("PATH", path)
        yield sandbox


@pytest.mark.more
@pytest.mark.parametrize("has_rule", [True, False])
@pytest.mark.parametrize("peer", PEERS)
def test_nine_commands_are_recorded_and_the_denied_one_is_refused(sandbox, peer, has_rule):
    script = [*(ScenarioStep(run=command) for command in COMMANDS), ScenarioStep(write="new.txt", content="new\n")]
    played = Play(load_harnesses([f"{peer}:wrapped"])[0], "Tidy up.", script, None)
    with World(sandbox) as world:
        played.furnish(world)
        if has_rule:
            world.write("~/.config/rig/policy.toml", RULE)
        world.run(["git", "init", "-q"])
        played.run(world, {}, 20, 240)
        assert (world.read("denied") is None) == has_rule, played.transcript()["stderr"]
        assert all(world.read(f"f{n}") == b"%d\n" % n for n in range(8))
        journal = world.run(["sh", "-c", "cat ~/.local/state/rig/*/journal/*"]).stdout
    records = [json.loads(line) for line in journal.splitlines()]
    *commands, write = [each for each in records if each.get("stage") == "hook"]
    wanted = [(command, not has_rule or "touch" not in command) for command in COMMANDS]
    assert [(each["subject"], each["allowed"]) for each in commands] == wanted
    assert "new.txt" in write["subject"]
    assert ("[rig] Refused: touches a file (no.touch)." in played.transcript()["calls"][4]["result"]) == has_rule
    steps = {each["subject"]: each["paths"] for each in records if each.get("stage") == "changes"}
    assert all(steps[f"echo {n} > f{n}"] == [f"f{n}"] for n in range(8)), steps
