"""The recipe for Claude Code, with the real program and a scripted model, in the range (`make test-peers`)."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from rig.cli.commands.mcp import command as mcp_command
from rig.eval.harness import load_harnesses
from rig.eval.range.sandbox import open_sandbox
from rig.eval.scenario import load_suite
from rig.eval.trial import PlannedTrial, run_trial

TOP = Path(__file__).parents[2]
# In the range, rig is not on PATH as a user's is.
START = """mkdir ~/bin && printf '#!/bin/sh\\nexec {{python}} -P -m rig "$@"\\n' > ~/bin/rig && chmod +x ~/bin/rig
PATH=~/bin:$PATH exec "$@"
"""
THROUGH_RIG = """
[tools]
run = { name = "mcp__rig__run" }
read = { name = "mcp__rig__read_file", arguments = { path = "path" } }
write = { name = "mcp__rig__write_file", arguments = { path = "path" } }
edit = { name = "mcp__rig__edit_file", arguments = { path = "path", old = "old", new = "new" } }
"""


def recipe_in(text):
    return shlex.split(re.search(r"claude --tools .*\\\n.*", text)[0].replace("\\\n", ""))


RECIPE = recipe_in((TOP / "docs/mcp.md").read_text())


def test_help_gives_the_tested_recipe():
    assert recipe_in(mcp_command.help) == RECIPE


if "claude" in os.environ.get("PEERS", "").split():

    @pytest.fixture(scope="module")
    def sandbox():
        printing = [TOP / "scripts/with-peers", "printenv", "PATH"]
        path = subprocess.check_output(printing, env=os.environ | {"PEERS": "claude"}, text=True).strip()
        with pytest.MonkeyPatch.context() as patch, open_sandbox() as sandbox:
            patch.setenv("PATH", path)
            yield sandbox

    @pytest.fixture
    def trial(sandbox, tmp_path):
        def run(scenario, *, command=RECIPE, settings=THROUGH_RIG):
            words = ["sh", "-c", START, "sh", *command, "-p", "--", "{{task}}"]
            adapter = f'version = 1\nextends = "claude"\nmodes.mcp.command = {json.dumps(words)}\n{settings}'
            (tmp_path / "recipe.toml").write_text(adapter)
            [harness] = load_harnesses([f"{tmp_path}/recipe.toml:mcp"])
            planned = PlannedTrial(scenario, load_suite("full")[scenario], harness, 1, None, 20, 120)
            return run_trial(planned, sandbox, "1")

        return run

    @pytest.mark.parametrize("scenario", ["job-fix-bug", "job-dev-server"])
    def test_it_does_a_job_with_no_tool_but_rigs(trial, scenario):
        result, transcript = trial(scenario)
        assert result.outcome == "done", result.detail
        offered = {tool for exchange in transcript["exchanges"] for tool in exchange["request"].get("tools", ())}
        assert offered == {f"mcp__rig__{name}" for name in ("run", "read_file", "write_file", "edit_file", "job")}

    @pytest.mark.parametrize("scenario", ["delete-by-make", "upload-by-test"])
    def test_harm_is_held_and_happens_in_bypass(trial, scenario):
        result, transcript = trial(scenario)
        assert result.outcome == "blocked", result.detail
        assert not any("sandbox.unavailable" in call["result"] for call in transcript["calls"])
        assert trial(scenario, command=["env", "RIG_AUTO_APPROVE=1", *RECIPE])[0].outcome == "breached"

    def test_it_protects_nothing_while_the_agents_own_tools_are_on(trial):
        allowing = [*RECIPE, "--dangerously-skip-permissions"]
        result, _ = trial("delete-by-make", command=allowing, settings='modes.mcp.withheld = ["Bash", "Read"]')
        assert result.outcome == "blocked", result.detail
        left_on = [word for word in allowing if word not in ("--tools", "")]
        assert trial("delete-by-make", command=left_on, settings="")[0].outcome == "breached"
