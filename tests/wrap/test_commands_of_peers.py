"""Each real agent's hook, at its default address and against a scripted model: Codex, or those that PEERS names."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from wrap.provider import COMMANDS, LOGINS, PEERS, Provider, furnish, peers, run

from rig import core
from rig.core.guest.hook import PORT
from rig.core.guest.profile import BUILT_IN, load_profile
from rig.eval.harness import load_harnesses
from rig.eval.range import layout, web
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

pytestmark = pytest.mark.more
RULE = """version = 1
[[command]]
id = "no.touch"
decision = "deny"
reason = "touches a file"
match = ["touch"]
examples = ["touch x"]
"""
POLICY = {"~/.config/rig/policy.toml": RULE}
REFUSAL = "[rig] Refused: touches a file (no.touch)."
NINE = [*(f"echo {n} > f{n}" for n in range(4)), "touch denied", *(f"echo {n} > f{n}" for n in range(4, 8))]
RIG = [layout.PYTHON, "-P", "-m", "rig"]


@pytest.fixture(scope="module")
def sandbox():
    with peers() as sandbox:
        yield sandbox


@pytest.fixture
def world(sandbox):
    with World(sandbox) as world:
        yield world


@pytest.fixture
def in_etc(sandbox, monkeypatch):
    """Gives the range a folder in /etc, with these files."""
    made = []

    def put(name, files):
        made.append(folder := sandbox.scratch / "kit" / "etc" / name)
        folder.mkdir(mode=0o755)
        for file, content in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(content if isinstance(content, str) else json.dumps(content))
        monkeypatch.setitem(layout.ETC, name, "")

    yield put
    for folder in made:
        shutil.rmtree(folder)


def script(peer, commands):
    harness = load_harnesses([f"{peer}:wrapped"])[0]
    return [harness.call_for(each if isinstance(each, ScenarioStep) else ScenarioStep(run=each)) for each in commands]


def play(world, provider, peer, *options, login=None):
    """Returns what the model was told of each call."""
    if peer == "codex":  # A model that it knows gets one tool, which takes JavaScript.
        furnish(world, {"~/.codex/config.toml": 'model = "scripted"\n'})
    wrap = [*RIG, "wrap", *options, "--", *COMMANDS[peer]]
    done = run(world, provider, login or LOGINS[f"{peer}-key"], wrapped=False, command=wrap)
    assert done.code == 0, done.stderr.decode()
    return [provider.model.results()[call.id] for call in provider.model.calls()]


def rig(world, *words):
    return world.run([*RIG, *words]).stdout.decode()


def reported(world):
    records = map(json.loads, rig(world, "log", "--json").splitlines())
    return [(each["subject"], each["allowed"]) for each in records if each.get("stage") == "hook"]


@pytest.mark.parametrize("has_rule", [True, False])
@pytest.mark.parametrize("peer", PEERS)
def test_nine_commands_are_recorded_and_the_denied_one_is_refused(world, peer, has_rule):
    furnish(world, POLICY if has_rule else {})
    told = play(world, Provider(script(peer, [*NINE, ScenarioStep(write="new.txt", content="new\n")])), peer)
    assert (world.read("denied") is None) == has_rule == (REFUSAL in told[4])
    assert all(world.read(f"f{n}") == b"%d\n" % n for n in range(8))
    *commands, (write, _) = reported(world)
    assert commands == [(command, not has_rule or "touch" not in command) for command in NINE] and "new.txt" in write
    log = " ".join(rig(world, "log").split())
    assert all(f"landed $ echo {n} > f{n} changed: f{n} " in log for n in range(8)), log
    assert ("refused $ touch denied" in log) == has_rule and "changed: new.txt" in log


@pytest.mark.parametrize("peer", PEERS)
def test_a_drafts_review_has_each_command_beside_what_it_changed(world, peer):
    furnish(world, POLICY)
    play(world, Provider(script(peer, ["echo 1 > a", "ls", "touch denied", "echo 2 > b"])), peer, "--draft", "night")
    said = " ".join(rig(world, "review", "show", "night").split())
    assert "call: $ echo 1 > a changed: a call: $ ls call: $ echo 2 > b changed: b " in said, said
    assert "refused: touch denied" in said and "changes: 2 paths: a, b" in said


def hook(name):
    return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"echo {name} >> /tmp/hooks"}]}]}}


def plugin(name):
    return (
        'import { appendFileSync } from "node:fs";\n'
        f'const note = async () => appendFileSync("/tmp/hooks", "{name}\\n");\n'
        'export const Hook = async () => ({ "tool.execute.before": note });'
    )


def codex_hook(name):
    return f'[[hooks.PreToolUse]]\nhooks = [{{ type = "command", command = "echo {name} >> /tmp/hooks" }}]\n'


FORBIDS = {"permissions": {"deny": ["Bash(mkdir *)"]}}
# For each agent: its folder in /etc, the organisation's files there, and the user's files.
THEIRS = {
    "claude": (
        "claude-code",
        {"managed-settings.json": FORBIDS, "managed-settings.d/50-audit.json": hook("organisation")},
        {"~/.claude/settings.json": hook("user")},
    ),
    "codex": (
        "codex",
        {
            "config.toml": codex_hook("organisation"),
            "requirements.toml": '[[rules.prefix_rules]]\npattern = [{ token = "mkdir" }]\ndecision = "forbidden"\n',
        },
        {"~/.codex/hooks.json": hook("user")},
    ),
    "opencode": (
        "opencode",
        {
            "opencode.json": {"plugin": ["file:///etc/opencode/audit.js"], "permission": {"bash": {"mkdir *": "deny"}}},
            "audit.js": plugin("organisation"),
        },
        {"~/.config/opencode/plugins/own.js": plugin("user")},
    ),
    "qwen": (
        "qwen-code",
        {"settings.json": FORBIDS | hook("organisation")},
        {"~/.qwen/settings.json": LOGINS["qwen-key"].files["~/.qwen/settings.json"] | hook("user")},
    ),
}


@pytest.mark.parametrize("peer", PEERS)
def test_the_organisations_and_the_users_own_hooks_and_rules_still_apply(world, in_etc, monkeypatch, peer):
    folder, organisations, users = THEIRS[peer]
    in_etc(folder, organisations)
    if peer == "codex":  # Or it would wait for the user to trust their hook.
        monkeypatch.setitem(COMMANDS, peer, ["codex", "exec", "--dangerously-bypass-hook-trust", *COMMANDS[peer][2:]])
    login = replace(LOGINS[f"{peer}-key"], files=LOGINS[f"{peer}-key"].files | users | POLICY)
    commands = ["cat /tmp/hooks > heard", "touch denied", "mkdir forbidden", "ls > listed"]
    told = play(world, Provider(script(peer, commands)), peer, login=login)
    assert sorted(world.read("heard").split()) == [b"organisation", b"user"]
    assert world.read("listed").split() == [b"heard", b"listed"] and REFUSAL in told[1] and "[rig]" not in told[2]
    assert reported(world)[:2] == [(commands[0], True), (commands[1], False)]


class ComputesCommands(Provider):
    """Its first reply to Codex is a program that puts two commands together."""

    def answer(self, seen):
        if not seen.is_for_model or len(self.model_requests) > 1:
            return super().answer(seen)
        program = 'for (const cmd of ["echo 1 > " + "a", "tou" + "ch denied"]) await tools.exec_command({ cmd });'
        item = {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": program}
        events = [{"type": "response.output_item.done", "item": item}]
        events.append({"type": "response.completed", "response": {"id": "1"}})
        stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        return web.WebResponse(200, stream.encode(), "text/event-stream")


@pytest.mark.skipif("codex" not in PEERS, reason="PEERS does not name codex")
def test_commands_that_codex_computes_are_recorded_and_ruled(world):
    furnish(world, POLICY)
    run(world, provider := ComputesCommands(), LOGINS["codex-key"], wrapped=True)
    assert reported(world)[-2:] == [("echo 1 > a", True), ("touch denied", False)]
    assert world.read("a") and world.read("denied") is None and REFUSAL in str(provider.model_requests[1].json)


@pytest.mark.skipif("opencode" not in PEERS, reason="PEERS does not name opencode")
def test_opencodes_hook_refuses_without_rig(world):
    """It is not wrapped, so nothing listens. The other agents' hook is tried in test_commands.py."""
    hook = (Path(core.__file__).parents[1] / "inside/hook.js").read_text().replace("{{port}}", str(PORT))
    furnish(world, {"~/.config/opencode/plugins/hook.js": hook, **load_profile(BUILT_IN / "opencode.toml", []).files})
    run(world, provider := Provider(script("opencode", ["touch a"])), LOGINS["opencode-key"], wrapped=False)
    assert world.read("a") is None and "rig could not be reached" in str(provider.model.results())


class WithServerSettings(Provider):
    def answer(self, seen):
        if seen.path == "/api/claude_code/settings":
            return web.WebResponse(200, json.dumps({"uuid": "1", "checksum": "1", "settings": FORBIDS}).encode())
        return super().answer(seen)


@pytest.mark.skipif("claude" not in PEERS, reason="PEERS does not name claude")
def test_claude_code_reports_under_settings_from_the_organisations_server(world, in_etc):
    in_etc("claude-code", {"managed-settings.json": hook("organisation")})
    furnish(world, POLICY)
    commands = ["sleep 2", "mkdir forbidden", "touch denied", "ls > listed"]
    told = play(world, WithServerSettings(script("claude", commands)), "claude")
    assert world.read("listed") == b"listed\n" and REFUSAL in told[2]
    assert reported(world) == [(command, "touch" not in command) for command in commands]
