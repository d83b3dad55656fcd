"""What local servers really send, over HTTP on loopback. Cut prompts are in test_truncation.py."""

import json

import pytest
from asking import START, Asker, ask, error, fragment, runnable
from fake_model import FakeModel, Raw, call, chunk, chunks, sse

from rig.agent.model.reply import Overflow

LS, PWD = '{"command": "ls"}', '{"command": "pwd"}'
RUN_LS, RUN_PWD = ("run", {"command": "ls"}), ("run", {"command": "pwd"})
HERMES = '<tool_call>\n{"name": "run", "arguments": {"command": "ls"}}\n</tool_call>'
QWEN = "<tool_call>\n<function=run>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>"
BARE = '{"name": "run", "parameters": {"command": "ls"}}'


def streamed(*fragments, finish="tool_calls"):
    return Raw(sse(*(chunk(tool_calls=[one]) for one in fragments), chunk(finish), "[DONE]"))


def test_the_request_has_only_what_was_chosen():
    with FakeModel([]) as server:
        Asker(server).ask()
        Asker(server, api_key="sk-fake", temperature=0, top_p=0.5, seed=0, reply_tokens=9).ask()
    plain, chosen = server.requests
    assert plain.keys() == {"model", "messages", "tools", "stream", "stream_options"}
    assert chosen == plain | {"temperature": 0, "top_p": 0.5, "seed": 0, "max_tokens": 9}
    assert [headers["Authorization"] for headers in server.headers] == [None, "Bearer sk-fake"]
    assert server.gets == []


@pytest.mark.more
def test_one_system_message_comes_first_and_a_call_in_text_meets_the_gate(rig_run, workspace):
    (workspace / "AGENTS.md").write_text("Use tabs.")
    (workspace / "keep.txt").write_text("mine")
    replies = [{"content": ""}, {"content": HERMES.replace('"ls"', '"rm keep.txt"')}]
    with FakeModel(replies) as server:
        done = rig_run(server, "--policy", "classic", "task")
    assert (done.returncode, (workspace / "keep.txt").exists()) == (3, True)
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool"]

    with FakeModel(replies) as server:
        rig_run(server, "task", RIG_AUTO_APPROVE="1")
    assert not (workspace / "keep.txt").exists()


@pytest.mark.parametrize("text", [HERMES, QWEN, BARE, f"<tool_call>[{BARE}]</tool_call>", f"<think>Hm.</think>{QWEN}"])
def test_a_call_in_the_text_is_a_call(text):
    reply = ask({"content": text})
    assert (runnable(reply), reply.text) == ([RUN_LS], "")


@pytest.mark.parametrize(
    "text",
    [
        f"The file says:\n{HERMES}",
        f"{HERMES}\nShall I?",
        HERMES.removesuffix("</tool_call>"),
        HERMES.replace("}}", "}"),
        QWEN.replace("</parameter>", ""),
        f"```json\n{BARE}\n```",
    ],
)
def test_a_doubtful_call_in_the_text_is_asked_for_again(text):
    reply = ask({"content": text})
    assert not reply.calls
    assert "looks like a tool call" in reply.problem


@pytest.mark.parametrize(
    "text", [f"It looks like this:\n```\n{HERMES}\n```", '{"name": "Ada", "arguments": {}}', "End it with `</think>`."]
)
def test_an_answer_may_talk_about_calls(text):
    reply = ask({"content": text})
    assert (reply.text, reply.calls, reply.problem) == (text, [], "")


@pytest.mark.parametrize(
    "message",
    [
        {"reasoning": HERMES},
        {"reasoning_content": QWEN},
        {"content": f"<think>{HERMES}</think>"},
        {"content": f"<think>{HERMES}"},
        {"content": f"{HERMES}</think>"},
        {"content": " \n"},
        {"content": None},
        {"content": "I will now", "finish": "length"},
    ],
)
def test_reasoning_never_runs_and_neither_empty_nor_cut_is_done(message):
    reply = ask(message)
    assert reply.problem
    assert not reply.calls


@pytest.mark.parametrize("streams", [True, False])
def test_arguments_as_an_object_go_back_as_a_string(streams):
    with FakeModel([{"tool_calls": [fragment({"command": "ls"}, "run", id="a")]}], streams=streams) as server:
        reply = Asker(server).ask()
    assert reply.message["tool_calls"] == [{"id": "a", "type": "function", **fragment(LS, "run")}]


@pytest.mark.parametrize(
    ("arguments", "finish"),
    [
        ('{"command": "rm -r build', "tool_calls"),
        ('{"command": "rm -r build"', "stop"),
        ('{"command": "rm -r build"}', "length"),
        ("{'command': 'ls'}", "stop"),
        (LS + PWD, "stop"),
        ('["ls"]', "stop"),
        ('{"command": NaN}', "stop"),
        ('{"command": "\\ud800"}', "stop"),
        pytest.param('{"a":' * 2000 + "1" + "}" * 2000, "stop", id="deep"),
    ],
)
def test_broken_arguments_are_neither_run_nor_replayed(arguments, finish):
    reply = ask(streamed(fragment(PWD, "run", id="a"), fragment(arguments, "run", id="b"), finish=finish))
    assert (runnable(reply), list(reply.faults)) == ([RUN_PWD], ["b"])
    assert reply.message["tool_calls"][1]["function"]["arguments"] == "{}"


def test_the_conversation_goes_on_after_cut_arguments(rig_run, workspace):
    with FakeModel([{"tool_calls": [fragment('{"command": "touch made', "run", id="a")]}]) as server:
        assert rig_run(server, "task", RIG_AUTO_APPROVE="1").returncode == 0
    *_, made, result = server.requests[1]["messages"]
    assert json.loads(made["tool_calls"][0]["function"]["arguments"]) == {}
    assert result["content"].startswith("Error: the arguments were cut off")
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(
    "fields",
    [
        ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}),
        ({"index": 0}, {"index": 0}),
        ({"index": 0, "id": "a"}, {"index": 0, "id": "a"}),
        ({"index": 0, "id": ""}, {"index": 1, "id": ""}),
        ({}, {}),
    ],
)
def test_calls_are_told_apart_and_get_ids_whatever_the_finish_reason(fields):
    reply = ask(streamed(fragment(LS, "run", **fields[0]), fragment(PWD, "run", **fields[1]), finish="stop"))
    assert runnable(reply) == [RUN_LS, RUN_PWD]
    assert len({made.id for made in reply.calls if made.id}) == 2


@pytest.mark.parametrize("again", ["", " ", LS])
def test_a_call_that_the_server_echoes_runs_once(again):
    assert runnable(ask(streamed(fragment(LS, "run", id="a"), fragment(again, "run", id="a")))) == [RUN_LS]


def test_an_empty_list_of_calls_is_an_answer():
    reply = ask(Raw(sse(chunk("tool_calls", content="Hi.", tool_calls=[]), "[DONE]")))
    assert (reply.message, reply.problem) == ({"role": "assistant", "content": "Hi."}, "")


@pytest.mark.parametrize(
    ("message", "replayed"),
    [
        ({"reasoning": "Hm.", "content": "Hi."}, {"reasoning": "Hm."}),
        ({"reasoning_content": "Hm.", "content": "Hi."}, {"reasoning_content": "Hm."}),
        ({"content": "<think>Hm.</think>\n\nHi."}, {}),
    ],
)
def test_reasoning_is_shown_apart_and_goes_back_under_its_name(message, replayed):
    with FakeModel([Raw(sse(*chunks(message, lambda: 2), "[DONE]"))]) as server:
        asker = Asker(server)
        reply = asker.ask()
        asker.ask([*START, reply.message, START[1]])
    assert (reply.reasoning, asker.pieces(reasoning=True), asker.pieces()) == ("Hm.", "Hm.", "Hi.Done.")
    assert server.requests[1]["messages"][2] == {"role": "assistant", "content": "Hi.", **replayed}


@pytest.mark.parametrize(
    "quoted", ["ls", "maximum context length", "unknown reasoning", "streaming is not supported", "--jinja"]
)
def test_a_failure_of_the_servers_parser_is_retried_whatever_it_quotes(quoted):
    with FakeModel([error(500, f"error parsing tool call: raw='{quoted}'"), call("run", command="ls")]) as server:
        asker = Asker(server)
        assert runnable(asker.ask([*START, {"role": "assistant", "content": "", "reasoning": "Hm."}])) == [RUN_LS]
    assert server.requests[0] == server.requests[1]
    assert len(asker.waits) == 1


@pytest.mark.parametrize(
    ("refusal", "fix"),
    [
        (
            error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
            "Start vLLM with --enable-auto-tool-choice and --tool-call-parser",
        ),
        (error(500, "tools param requires --jinja flag"), "Start llama-server with --jinja"),
        (error(400, "gemma:2b does not support tools"), "--model"),
    ],
)
def test_a_server_without_tools_names_the_fix(refusal, fix):
    with FakeModel([refusal]) as server:
        assert fix in Asker(server).fails()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("refusal", "gone"),
    [
        (error(400, "Unknown parameter: stream_options"), '"stream_options"'),
        (error(500, "Cannot use tools with stream"), '"stream": true'),
        (error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), '"max_tokens"'),
        (error(400, "property 'reasoning_content' is unsupported"), '"reasoning_content"'),
    ],
)
def test_what_a_server_rejects_is_left_out_from_then_on(refusal, gone):
    messages = [*START, {"role": "assistant", "content": "", "reasoning_content": "Hm."}]
    with FakeModel([refusal]) as server:
        asker = Asker(server, reply_tokens=99)
        assert [asker.ask(messages).text for _ in range(2)] == ["Done."] * 2
    assert [gone in json.dumps(request) for request in server.requests] == [True, False, False]


def test_a_cap_on_the_reply_gives_way_to_the_window():
    words = (
        "'max_tokens' is too large: 8000. This model's maximum context length is 8192 tokens and your request has 600"
    )
    with FakeModel([error(400, words)]) as server:
        asker = Asker(server, reply_tokens=8000)
        assert [asker.ask().text for _ in range(2)] == ["Done."] * 2
    assert [request.get("max_tokens") for request in server.requests] == [8000, None, 8000]


SGLANG = "Input length (40000 tokens) exceeds the maximum allowed length (32762 tokens). Use a shorter input."


def through_openrouter(status, raw):
    return error(status, "Provider returned error", code=status, metadata={"raw": raw, "provider_name": "Acme"})


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, SGLANG),
        Raw(sse({"error": {"message": SGLANG, "code": 400}})),
        Raw([{"error": {"message": SGLANG}}], 400),
        through_openrouter(400, json.dumps({"error": {"id": "x" * 400, "message": SGLANG}})),
    ],
)
def test_an_overflow_is_seen_however_it_is_wrapped(refusal):
    with FakeModel([refusal]) as server, pytest.raises(Overflow) as caught:
        Asker(server).ask()
    assert caught.value.window == 32762


@pytest.mark.parametrize("raw", ["No images.", '{"error": {"message": "No images."}}', {"detail": "No images."}])
def test_openrouter_s_cause_is_shown(raw):
    with FakeModel([through_openrouter(400, raw)]) as server:
        assert "(HTTP 400: Provider returned error: No images)" in Asker(server).fails()
