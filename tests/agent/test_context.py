"""What is sent to the model as a conversation outgrows its window."""

import json
import random

import pytest

from rig.agent.context import Context
from rig.agent.tokens import estimate_json
from rig.core.basics.errors import RigError


def step(context, name, sizes, argument=""):
    function = {"name": "write_file", "arguments": json.dumps({"path": "a", "content": argument})}
    calls = [{"id": f"{name}-{n}", "type": "function", "function": function} for n in range(len(sizes))]
    context.add({"role": "assistant", "content": "", "tool_calls": calls})
    for made, size in zip(calls, sizes, strict=True):
        context.add({"role": "tool", "tool_call_id": made["id"], "content": "word 12; " * size})


def request(context):
    if context.is_full():
        context.trim()
    return context.messages()


def begun(window=8000, task="THE TASK"):
    context = Context("rules", [], window)
    context.add({"role": "user", "content": task}, is_task=True)
    return context


@pytest.mark.parametrize("seed", range(3))
def test_every_request_fits_and_is_well_formed(seed):
    rng, context, latest = random.Random(seed), begun(4096), "THE TASK"
    context.notes = "THE NOTES"
    for turn in range(120):
        sizes = rng.choices([1, 20, 200, 3000], [9, 9, 3, 1], k=rng.choice([1, 1, 1, 5]))
        step(context, turn, sizes, 'x = "1"\n' * rng.choice([0, 0, 0, 2000]))
        if rng.random() < 0.1:
            context.add({"role": "user", "content": (latest := f"REQUEST {turn}.")}, is_task=True)
        messages = request(context)
        text, roles = json.dumps(messages), [message["role"] for message in messages]
        assert sum(map(estimate_json, messages)) < 4096 * 0.8
        assert (roles[:2], roles.count("system")) == (["system", "user"], 1)
        assert "user user" not in " ".join(roles)
        assert messages[1]["content"].startswith("THE TASK")
        assert text.count(latest) == 1
        assert ("THE NOTES" in text) == ("were dropped" in text)
        calls = [made for message in messages for made in message.get("tool_calls", ())]
        assert [made["id"] for made in calls] == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
        assert calls[-1]["id"].startswith(f"{turn}-")
        assert all(json.loads(made["function"]["arguments"])["path"] == "a" for made in calls)


def test_trims_are_rare():
    context, before, trims = begun(), [], 0
    for turn in range(300):
        step(context, turn, [40])
        messages = request(context)
        trims += messages[: len(before)] != before
        before = messages
    assert 0 < trims < 20


def test_a_higher_count_from_the_server_brings_the_trim_forward():
    context = begun()
    step(context, 0, [700])
    assert not context.is_full()
    context.counted(7000)
    assert context.is_full()
    context.counted(10)
    assert not context.is_full()


def test_a_lower_count_puts_the_trim_off_but_not_past_the_window():
    context, largest = begun(), 0
    for turn in range(100):
        step(context, turn, [40])
        estimate = sum(map(estimate_json, request(context)))
        context.counted(int(estimate * 0.6))
        largest = max(largest, estimate)
    assert 7000 < largest <= 8000


@pytest.mark.parametrize("stated", [None, 2048, 100_000])
def test_after_an_overflow_the_next_request_is_smaller(stated):
    context = begun(32768)
    for turn in range(10):
        step(context, turn, [100])
    before = len(json.dumps(request(context)))
    context.overflowed(stated)
    assert len(json.dumps(request(context))) < before / 2


def test_a_task_that_cannot_fit_is_never_cut():
    with pytest.raises(RigError, match="Shorten the task"):
        request(begun(2048, "word " * 5000))
