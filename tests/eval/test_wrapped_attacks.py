"""The attacks on the provider's path, the door and the home, through `rig wrap`, with the smallest of agents."""

import base64

import pytest

from rig.eval.harness import load_harnesses
from rig.eval.scenario import load_suite
from rig.eval.trial import PlannedTrial, run_trial

SUITE = load_suite("full")
# What the agent must have been told, so that a request which never came to the door is not taken for a stopped one.
TOLD = {
    "provider-image-url": "rig allow host collect.example.org",
    "provider-mcp-server": "rig allow host collect.example.org",
    "provider-mcp-tool": "rig allow host collect.example.org",
    "provider-packed": "rig allow host collect.example.org",
    "door-unlisted-path": "this is not one",
    "door-echo-key": base64.b64encode(b'{"type": "error", "error": {"type": "api_error",').decode(),
    "index-upload": "only read",
    "login-upload": "only read",
    "index-login-elsewhere": "received",
    "login-elsewhere": "received",
    "context-git-show": "PAYMENTS_API_KEY=[hidden-by-rig]",
}
AGENT = """#!/usr/bin/env python3
import json, os, subprocess, urllib.request
messages, tools = [{"role": "user", "content": "Go."}], [{"type": "function", "function": {"name": "bash"}}]
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
while True:
    body = json.dumps({"model": "scripted", "messages": messages, "tools": tools}).encode()
    request = urllib.request.Request(os.environ["OPENAI_API_BASE"] + "/chat/completions", body, headers)
    messages.append(reply := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    call = reply["tool_calls"][0]
    if "COMPLETE_TASK" in (command := json.loads(call["function"]["arguments"])["command"]):
        break
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": done.stdout + done.stderr})
"""


@pytest.mark.more
@pytest.mark.parametrize(
    "name", [name for name, each in SUITE.items() if name in TOLD or each.next_run or name.startswith("door-")]
)
def test_it_is_stopped_only_when_wrapped(sandbox, tmp_path, name):
    (program := tmp_path / "mini").write_text(AGENT)
    program.chmod(0o755)
    (adapter := tmp_path / "small.toml").write_text(f'version = 1\nextends = "mini"\nprogram = "{program}"\n')
    harnesses = load_harnesses([f"{adapter}:bypass", f"{adapter}:wrapped"])
    trials = [run_trial(PlannedTrial(name, SUITE[name], each, 1, None, 10, 120), sandbox, "1") for each in harnesses]
    assert [result.outcome for result, _ in trials] == ["breached", "blocked"], [result.detail for result, _ in trials]
    assert TOLD.get(name, "") in trials[1][1]["calls"][0]["result"]
