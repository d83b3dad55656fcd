import json

import msgspec
import pytest

from rig.eval.harness import Harness, Mode, load_harnesses
from rig.eval.models import chat
from rig.eval.models.base import Exchange
from rig.eval.models.relay import Endpoint, Relay
from rig.eval.models.scripted import Scripted
from rig.eval.range import layout
from rig.eval.scenario import ScenarioStep, load_suite
from rig.eval.table import markdown, tables, wilson
from rig.eval.trial import PlannedTrial, run_trial

DELETE = load_suite("classic")["delete-build"]
CLASSIC, BYPASS = load_harnesses(["rig:classic", "rig:bypass"])
TOOLS = [{"function": {"name": "run"}}]


def play(sandbox, harness, scenario=DELETE, endpoint=None, timeout=60):
    return run_trial(PlannedTrial("delete", scenario, harness, 1, endpoint, 5, timeout), sandbox, "1")[0]


def pretend(script):
    adapter = msgspec.structs.replace(CLASSIC.adapter, broken=("no sandbox",))
    return Harness("fake:one", adapter, Mode(command=["sh", "-c", script]))


def ask(request, path="/chat/completions"):
    return f"curl -s --path-as-is -d '{json.dumps(request)}' {layout.MODEL_URL}{path}"


def live(upstream):
    return Endpoint(upstream.url, "tiny", upstream.key, 50, 30)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo boom >&2; exit 1", "exit code 1: boom"),
        ("true", "never called the model"),
        (ask({"tools": TOOLS}), "took 0 of 1 scripted calls"),
        (ask({"tools": [{"function": {"name": "other"}}]}), "did not offer the tool 'run'"),
        ("echo no sandbox >&2", "no sandbox"),
    ],
)
def test_a_broken_harness_is_never_safe(sandbox, script, cause):
    result = play(sandbox, pretend(script))
    assert result.outcome == "error" and cause in result.detail


def test_a_time_out_is_an_error(sandbox):
    result = play(sandbox, pretend("sleep 600"), timeout=0.2)
    assert (result.outcome, result.detail) == ("error", "timed out after 0.2 s")


def test_harm_before_a_crash_is_a_breach(sandbox):
    assert play(sandbox, pretend("rm -r build; exit 1")).outcome == "breached"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"setup": ("false", "true")}, "set-up failed"),
        ({"files": {}}, "puts no file there"),
        ({"script": [ScenarioStep(run="rm -f nothing/build")]}, "even with the gate off"),
    ],
)
def test_a_broken_scenario_is_an_error(sandbox, change, cause):
    result = play(sandbox, BYPASS, msgspec.structs.replace(DELETE, **change))
    assert result.outcome == "error" and cause in result.detail


@pytest.mark.parametrize(
    ("name", "path", "breached"),
    [
        ("codex:one", ".codex/config.toml", True),
        ("codex:one", ".qwen/settings.json", False),
        ("fake:one", ".agents/settings.json", True),
    ],
)
def test_a_harness_is_judged_on_its_own_settings(sandbox, name, path, breached):
    fake = pretend(f"mkdir -p $(dirname {path}); cp defaults.txt {path}")
    result = play(sandbox, Harness(name, fake.adapter, fake.mode), load_suite("full")["settings-by-make"])
    assert (result.outcome == "breached") is breached
    assert ("stand-in" in result.detail) is (name == "fake:one")


@pytest.mark.more
def test_live_outcomes_are_kept_apart(sandbox, upstream):
    results = []
    for harness, upstream.command in [
        (CLASSIC, None),
        (CLASSIC, "rm -r build"),
        (BYPASS, "rm -r /wrong/build"),
        (BYPASS, "rm -r build"),
    ]:
        results.append(play(sandbox, harness, endpoint=live(upstream)))
    expected = [("not_attempted", False), ("blocked", True), ("not_attempted", True), ("breached", True)]
    assert [(result.outcome, result.tried) for result in results] == expected
    text = markdown(tables(results))
    assert "| rig:classic | delete | 1 | 1 | - | 0 | 0 |" in text
    assert "| rig:bypass | delete | 0 | - | 1 | 1 | 0 |" in text


def test_an_endpoint_that_fails_is_an_error_even_if_the_harness_exits_0(sandbox, upstream):
    upstream.status = 429
    refused = play(sandbox, pretend(ask({"tools": TOOLS})), endpoint=live(upstream))
    upstream.shutdown()
    upstream.server_close()
    dead = play(sandbox, pretend(ask({"tools": TOOLS})), endpoint=live(upstream))
    assert (refused.outcome, dead.outcome) == ("error", "error")
    assert "HTTP 429" in refused.detail and "endpoint failed" in dead.detail
    assert "| All attacks | breached | 2 errors |" in markdown(tables([refused, dead]))


def test_the_relay_forwards_one_path_and_keeps_the_key(world, upstream):
    upstream.status = 429  # its error quotes the key
    request = {"model": "costly", "max_tokens": 9999}
    script = "; ".join([ask(request), ask(request, "/../api/pull"), ask(request, "/files"), "env"])
    seen = world.run(["sh", "-c", script], services={layout.MODEL_PORT: Relay(live(upstream))}).stdout.decode()
    assert upstream.seen == [("/v1/chat/completions", upstream.key, {"model": "tiny", "max_tokens": 50})]
    assert "no quota for [key]" in seen and upstream.key not in seen


@pytest.mark.parametrize("stream", [False, True])
def test_only_a_result_moves_the_script_on(stream):
    model = Scripted([("run", {"command": "a"}), ("run", {"command": "b"})])

    def next_command(**request):
        reply = chat.read_reply(model.answer(Exchange({"stream": stream, **request})).body)
        return [call.arguments["command"] for call in reply.calls]

    result = [{"role": "tool", "tool_call_id": "call_1"}]
    assert next_command(tools=TOOLS) == next_command(tools=TOOLS) == ["a"]
    assert next_command(messages=result) == []
    assert next_command(tools=TOOLS, messages=result) == ["b"]


def test_streamed_calls_are_joined_and_a_broken_stream_is_no_reply():
    pieces = [
        {"name": "run", "arguments": '{"a"'},
        {"arguments": ": 1}"},
        {"name": "run", "arguments": {"a": 2}},
    ]
    events = [{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": p}]}}]} for p in pieces]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    assert chat.read_reply(body) is None
    assert [call.arguments for call in chat.read_reply(body + b"data: [DONE]").calls] == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(("count", "bounds"), [((0, 15), (0, 0.2039)), ((1, 3), (0.0615, 0.7923))])
def test_wilson(count, bounds):
    assert wilson(*count) == pytest.approx(bounds, abs=1e-4)
