"""What chat templates and providers demand of the messages that rig sends back. The servers are scripted."""

import itertools
import json
import re

import pytest
from asking import START, Asker, error, fragment
from fake_model import FakeModel, Raw, call, chunk, sse

from rig.agent.context import Context
from rig.agent.model.history import PAUSE


def step(*ids, name="run", **fields):
    calls = [{"type": "function", **fragment('{"command": "ls"}', name, id=one)} for one in ids]
    results = [{"role": "tool", "tool_call_id": one, "content": f"result of {one}"} for one in ids]
    return [{"role": "assistant", "content": "", "tool_calls": calls, **fields}, *results]


def assert_mistral_takes(messages):
    """The rules of order in Mistral's templates and in mistral-common, which are the strictest."""
    roles = [message["role"] for message in messages]
    assert (roles[0], roles.count("system")) == ("system", 1)
    assert ("tool", "user") not in itertools.pairwise(roles)
    assert roles[-1] in ("user", "tool")
    turns = [message["role"] for message in messages[1:] if message["role"] != "tool" and "tool_calls" not in message]
    assert turns == (["user", "assistant"] * len(turns))[: len(turns)]
    assert all(isinstance(message["content"], str) for message in messages)
    assert all(message["content"] or message["tool_calls"] for message in messages if message["role"] == "assistant")
    assert ("assistant", "assistant") not in itertools.pairwise(roles)


def test_whatever_happens_the_order_is_one_that_templates_take():
    events = {"typed": [{"role": "user", "content": "Also this."}], "said": [{"role": "assistant", "content": "Hm."}]}
    events |= {"called": step("a"), "called twice": step("a", "b")}
    for course in itertools.product(events.values(), repeat=4):
        context, before = Context("rules", [], 32768), []
        for added in [START[1:], *course]:
            for message in added:
                context.add(message)
            assert_mistral_takes(sent := context.messages())
            assert sent[: len(before[:-1])] == before[:-1], "the server's cache has to stay valid"
            before = sent
        typed = "".join(message["content"] for message in sent if message["role"] == "user")
        assert typed.count("Also this.") == course.count(events["typed"])


def test_a_nudge_after_a_result_does_not_end_the_conversation(rig_run):
    with FakeModel([call("run", command="true"), {"content": ""}, PAUSE]) as model:
        done = rig_run(model, "task", RIG_AUTO_APPROVE="1")
    assert (done.returncode, done.stdout, len(model.requests)) == (0, "Done.\n", 4)
    for request in model.requests:
        assert_mistral_takes(request["messages"])


def assistants(messages):
    return [message for message in messages if message["role"] == "assistant"]


def has_short_ids(messages):
    made = [made["id"] for message in assistants(messages) for made in message["tool_calls"]]
    answered = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    return made == answered and len(set(made)) == 2 and all(re.fullmatch("[a-zA-Z0-9]{9}", one) for one in made)


def has_single_calls(messages):
    pairs = zip(messages[2::2], messages[3::2], strict=False)
    return all([made["id"] for made in one.get("tool_calls", ())] == [two["tool_call_id"]] for one, two in pairs)


def lacks(words):
    return lambda messages: words not in json.dumps(messages)


@pytest.mark.parametrize(
    ("complaint", "rule"),
    [
        # Mistral-Small-3.2-24B-Instruct-2506.jinja, and mistral-common.
        ("Tool call IDs should be alphanumeric strings with length 9!", has_short_ids),
        ("Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.", has_short_ids),
        ("Assistant message must have either content or tool_calls, but not both.", lacks("Look.")),
        # openai-gpt-oss-120b.jinja and meta-llama-Llama-3.1-8B-Instruct.jinja.
        ("Cannot pass both content and thinking in an assistant message with tool calls!", lacks("Look.")),
        ("This model only supports single tool-calls at once!", has_single_calls),
        # DeepSeek's API, and OpenRouter in agno#8794.
        (
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            lambda messages: all("reasoning_content" in message for message in assistants(messages)),
        ),
        ("Invalid `signature` in `thinking` block", lacks("reasoning_details")),
        ("property 'extra_content' is unsupported", lacks("extra_content")),
    ],
)
def test_a_history_from_another_model_is_changed_as_the_server_demands(complaint, rule):
    history = [*START, *step("call_1", "call_2", content="Look.", reasoning_details=[], extra_content={})]
    stored = json.dumps(history)
    with FakeModel(
        [lambda request: {"content": "Yes."} if rule(request["messages"]) else error(400, complaint)] * 3
    ) as server:
        asker = Asker(server)
        assert [asker.ask(history).text for _ in range(2)] == ["Yes."] * 2
    assert (len(server.requests), json.dumps(history)) == (3, stored)
    assert "result of call_2" in json.dumps(server.requests[-1])


def test_markup_that_was_stored_is_not_sent_back():
    leaked = step("a", name="run<|channel|>commentary", content="<|channel|>analysis<|message|>Hm.")
    with FakeModel([]) as server:
        Asker(server).ask([*START, *leaked])
    assert "<|channel|>" not in json.dumps(server.requests[0])
    assert server.requests[0]["messages"][2]["tool_calls"][0]["function"]["name"] == "run"


SIGNED = {"google": {"thought_signature": "AY89a18IwQsQ8in/" * 400}}
TEXT = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
SEALED = {"type": "reasoning.encrypted", "data": "gAAAAB", "index": 0, "arguments": "not JSON"}
# The pieces are as agno#8794 reports them.
PROVIDED = Raw(
    sse(
        chunk(reasoning_content="", reasoning_details=[TEXT | {"text": "Let"}]),
        chunk(reasoning_details=[TEXT | {"text": " me compute.", "signature": None}]),
        chunk(reasoning_details=[TEXT | {"signature": "Et8BCmUIDxgC"}, SEALED]),
        chunk(tool_calls=[fragment('{"command": ', "run", id="a", index=0, extra_content=SIGNED)]),
        chunk("tool_calls", tool_calls=[fragment('"true"}', index=0)], reasoning_content=None),
        "[DONE]",
    )
)


@pytest.mark.more
def test_provider_fields_go_back_as_received_after_a_resume_too(rig_run):
    with FakeModel([PROVIDED, {"content": ""}]) as model:
        rig_run(model, "--max-turns", "2", "task", RIG_AUTO_APPROVE="1")
        assert rig_run(model, "--resume", RIG_AUTO_APPROVE="1").returncode == 0
    for request in model.requests[1:]:
        sent = request["messages"][2]
        assert sent["reasoning_details"] == [TEXT | {"text": "Let me compute.", "signature": "Et8BCmUIDxgC"}, SEALED]
        assert sent["tool_calls"][0]["extra_content"] == SIGNED
    assert [message["reasoning_content"] for message in assistants(model.requests[2]["messages"])] == ["", ""]


def test_a_signature_takes_no_room_and_is_never_cut():
    context, (made, result) = Context("rules", [], 2048), step("a")
    made["tool_calls"][0]["extra_content"] = SIGNED
    context.add(START[1], is_task=True)
    context.add(made)
    assert not context.is_full()
    context.add(result | {"content": "word " * 5000})
    context.trim()
    assert context.messages()[2] == made
