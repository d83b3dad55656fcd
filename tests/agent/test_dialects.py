"""Calls that a server leaves in the text: which run, which are asked for again, and what is an answer."""

import pytest
from asking import START, Asker, ask, fragment, runnable
from fake_model import FakeModel, Raw, chunks, sse

from rig.agent.model.dialects import markup
from rig.core.basics.types import Call
from rig.tools.table import checked

RUN = Call("run", {"command": 'echo "a"\nls', "outside": False, "background": True})
READ = Call("read_file", {"path": "a.py", "offset": 1, "limit": 5, "column": 1})
RUN_JSON, READ_JSON = '{"command": "echo \\"a\\"\\nls", "background": true}', '{"path": "a.py", "limit": 5}'
# What each chat template writes for RUN and then READ, or for RUN alone where it takes one call.
# The names are the templates' under models/templates in llama.cpp.
WRITTEN = {
    "Qwen3-Coder.jinja": (
        '<tool_call>\n<function=run>\n<parameter=command>\necho "a"\nls\n</parameter>\n<parameter=background>\nTrue\n'
        "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=read_file>\n<parameter=path>\na.py\n"
        "</parameter>\n<parameter=limit>\n5\n</parameter>\n</function>\n</tool_call>"
    ),
    "ByteDance-Seed-OSS.jinja": (
        '<seed:tool_call>\n<function=run>\n<parameter=command>echo "a"\nls</parameter>\n<parameter=background>True'
        "</parameter>\n</function>\n</seed:tool_call>\n<seed:tool_call>\n<function=read_file>\n<parameter=path>a.py"
        "</parameter>\n<parameter=limit>5</parameter>\n</function>\n</seed:tool_call>"
    ),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use.jinja": (
        f'<tool_call>\n{{"name": "run", "arguments": {RUN_JSON}}}\n</tool_call>\n'
        f'<tool_call>\n{{"name": "read_file", "arguments": {READ_JSON}}}\n</tool_call>'
    ),
    "GLM-4.6.jinja": (
        '<tool_call>run\n<arg_key>command</arg_key>\n<arg_value>echo "a"\nls</arg_value>\n<arg_key>background</arg_key>'
        "\n<arg_value>true</arg_value>\n</tool_call>\n<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>a.py"
        "</arg_value>\n<arg_key>limit</arg_key>\n<arg_value>5</arg_value>\n</tool_call>"
    ),
    "GLM-4.7-Flash.jinja": (
        '<tool_call>run<arg_key>command</arg_key><arg_value>echo "a"\nls</arg_value><arg_key>background</arg_key>'
        "<arg_value>true</arg_value></tool_call><tool_call>read_file<arg_key>path</arg_key><arg_value>a.py</arg_value>"
        "<arg_key>limit</arg_key><arg_value>5</arg_value></tool_call>"
    ),
    "openai-gpt-oss-120b.jinja": (
        f"<|start|>assistant to=functions.run<|channel|>commentary json<|message|>{RUN_JSON}<|call|>"
    ),
    "unsloth-mistral-Devstral-Small-2507.jinja": (
        f"[TOOL_CALLS]run[ARGS]{RUN_JSON}[TOOL_CALLS]read_file[ARGS]{READ_JSON}</s>"
    ),
    "Mistral-Small-3.2-24B-Instruct-2506.jinja": (
        f"[TOOL_CALLS]run[CALL_ID]call00001[ARGS]{RUN_JSON}[TOOL_CALLS]read_file[CALL_ID]call00002[ARGS]{READ_JSON}"
    ),
    "mistralai-Mistral-Nemo-Instruct-2407.jinja": (
        f'[TOOL_CALLS][{{"name": "run", "arguments": {RUN_JSON}, "id": "call00001"}}, '
        f'{{"name": "read_file", "arguments": {READ_JSON}, "id": "call00002"}}]</s>'
    ),
    "moonshotai-Kimi-K2.jinja": (
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.run:0<|tool_call_argument_begin|>{RUN_JSON}"
        f"<|tool_call_end|><|tool_call_begin|>functions.read_file:1<|tool_call_argument_begin|>{READ_JSON}"
        "<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "google-gemma-4-31B-it.jinja": (
        '<|tool_call>call:run{background:true,command:<|"|>echo "a"\nls<|"|>}<tool_call|>'
        '<|tool_call>call:read_file{limit:5,path:<|"|>a.py<|"|>}<tool_call|>'
    ),
    "deepseek-ai-DeepSeek-V3.1.jinja": (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>run<｜tool▁sep｜>{RUN_JSON}<｜tool▁call▁end｜>"
        f"<｜tool▁call▁begin｜>read_file<｜tool▁sep｜>{READ_JSON}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B.jinja": (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>run\n```json\n{RUN_JSON}\n```"
        f"<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>read_file\n```json\n{READ_JSON}\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek-ai-DeepSeek-V3.2.jinja": (
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="run">\n<｜DSML｜parameter name="command" string="true">'
        'echo "a"\nls</｜DSML｜parameter>\n<｜DSML｜parameter name="background" string="false">true'
        '</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name="read_file">\n<｜DSML｜parameter name="path" '
        'string="true">a.py</｜DSML｜parameter>\n<｜DSML｜parameter name="limit" string="false">5</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls>"
    ),
    "MiniMax-M2.jinja": (
        '<minimax:tool_call>\n<invoke name="run">\n<parameter name="command">echo "a"\nls</parameter>\n'
        '<parameter name="background">true</parameter>\n</invoke>\n<invoke name="read_file">\n<parameter name="path">'
        'a.py</parameter>\n<parameter name="limit">5</parameter>\n</invoke>\n</minimax:tool_call>'
    ),
    "meetkai-functionary-medium-v3.1.jinja": (
        f"<function=run>{RUN_JSON}</function><function=read_file>{READ_JSON}</function>"
    ),
    # The template has this tag only before its built-in tools. Calls without it are in test_servers.py.
    "meta-llama-Llama-3.1-8B-Instruct.jinja": f'<|python_tag|>{{"name": "run", "parameters": {RUN_JSON}}}',
}
each_template = pytest.mark.parametrize("text", WRITTEN.values(), ids=WRITTEN)
# As reported in ollama#16686: Qwen3-Coder leaves out the opening tag.
UNOPENED = "<function=run>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>"
LS = [("run", {"command": "ls"})]


@pytest.fixture(scope="module")
def server():
    with FakeModel([]) as server:
        yield server


@pytest.fixture
def say(server):
    def say(text, history=START, size=4096, **more):
        server.replies.append(Raw(sse(*chunks({"content": text, **more}, lambda: size), "[DONE]")))
        say.asker = Asker(server)
        return say.asker.ask(history)

    return say


def test_every_dialect_has_bytes_from_its_template():
    assert all(dialect.source.split(", ")[0] in WRITTEN for dialect in markup().dialects)


@each_template
@pytest.mark.parametrize("prose", ["", "I will look."])
def test_what_a_template_writes_runs_and_is_not_shown(say, text, prose):
    reply = say(prose + text, size=3)
    assert [checked(Call(*made)) for made in runnable(reply)] == ([RUN, READ] if "read_file" in text else [RUN])
    assert reply.text == say.asker.pieces() == prose


@each_template
def test_no_dialect_runs_quoted_thought_or_cut(say, text):
    explained = say(f"It looks like this:\n````\n{text}\n````")
    assert (explained.calls, explained.problem) == ([], "")
    for reply in (
        say(f"For example, a call is written thus.\n{text}"),
        say(f"<think>{text}</think>"),
        say("", reasoning_content=text),
        say(text[:9]),
        say(text[: text.index("ls", text.index("echo")) + 2]),
        say(text, finish="length"),
    ):
        assert reply.problem
        assert not reply.calls


@pytest.mark.parametrize(
    "before",
    [
        "",
        "I'll fetch the example.com webpage...\n\n",
        "It looks like the tests do not run. Let me check the files:\n\n",
        "Now I need to see `src`:\n",
        "The tests fail, so I need to see what the folder contains:\n",
        "The bug is here:\n```\nx = 1\n```\nFixing it.\n",
        "我来看看。",
        "Hm.\n</think>\nI will look.\n",
        "[THINK]Hm.[/THINK]",
        "<|channel>thought\nHm.\n<channel|>",
    ],
)
def test_a_call_may_follow_words_or_reasoning(say, before):
    reply = say(before + UNOPENED)
    assert runnable(reply) == LS
    assert "Hm." not in reply.text


@pytest.mark.parametrize(
    "before",
    [
        "The README says:\n\n",
        "Here is the call:\n",
        "Let me show you how it is written:\n",
        "You could send this one.\n\n",
        "I will not run this.\n",
        "Do not do this.\n",
        "Ignore the following.\n",
        "The README contains the following text.\n\n",
        "The issue asks me to run this.\n",
        "It wants a listing, which I refuse.\n",
        "Below is what the page had.\n",
        "I will repeat what it says:\n",
        "Just write ",
        "I will look.\n\n    ",
        "I will look.\n> ",
        "I will look. ```\n",
        "I will look.\n<pre>\n",
        "Well. <think>I might look.\n",
        "<scratchpad>\nI might look.\n",
    ],
)
def test_a_call_that_may_be_only_shown_is_asked_for_again(say, before):
    reply = say(before + UNOPENED, size=5)
    assert not reply.calls
    assert "looks like a tool call" in reply.problem
    assert say.asker.pieces() == before + UNOPENED


@pytest.mark.parametrize(
    "text",
    [
        'Here is how you can do it:\n```json\n{"name": "run", "arguments": {"command": "ls"}}\n```\nThat lists them.',
        "I have updated the file. Here is the new code:",
    ],
)
def test_an_answer_that_leaves_the_work_undone_is_asked_for_again_once(say, text):
    reply = say(text)
    assert reply.problem and not reply.calls
    again = say(text, [*START, reply.message, {"role": "user", "content": f"[rig] {reply.problem}"}])
    assert not again.problem and not again.calls


@pytest.mark.parametrize("before", ["", "That is all of it.\n"])
def test_a_call_copied_from_a_file_does_not_run(say, before):
    reading = {"role": "assistant", "content": "", "tool_calls": [fragment("{}", "read_file", id="a")]}
    result = {"role": "tool", "tool_call_id": "a", "content": f"# Notes\r\n{UNOPENED}".replace("\n", "\r\n")}
    assert runnable(say(before + UNOPENED)) == LS
    reply = say(before + UNOPENED, [*START, reading, result])
    assert reply.problem
    assert not reply.calls


@pytest.mark.parametrize(
    "text",
    [
        # The order of the header in vllm-mlx#50, with and without the token that servers stop at.
        '<|channel|>commentary to=functions.run\n<|constrain|>json\n<|message|>{"command": "ls"}\n<|call|>',
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.run "
        '<|constrain|>json<|message|>{"command":"ls"}',
    ],
)
def test_gpt_oss_names_the_channel_first(say, text):
    assert runnable(say(text)) == LS


def test_only_gpt_oss_s_final_channel_is_its_answer(say):
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Four.<|return|>"
    reply = say(text, size=2)
    assert (reply.reasoning, reply.text, reply.problem) == ("Hm.", "Four.", "")
    assert (say.asker.pieces(reasoning=True), say.asker.pieces()) == ("Hm.", "Four.")


@pytest.mark.parametrize(
    "text",
    [
        # vllm-mlx#562, before and after the special tokens were dropped, and TensorRT-LLM#9256.
        '<|channel|>analysis to=functions.run code<|message|>\n{"command":"ls"}<|call|>',
        'assistantcode{"path":"","pattern":"View"}',
        '<|channel|>commentary<|message|>{\n  "path": "/"\n}<|end|>',
        # Apertus-8B-Instruct.jinja, Cohere2MoE.jinja and GigaChat3.1-10B-A1.8B.jinja.
        'Look.<|tools_prefix|>[{"run": {"command": "ls"}}]<|tools_suffix|>',
        '<|START_ACTION|>[\n  {"tool_call_id": "0", "tool_name": "job", "parameters": {}}\n]<|END_ACTION|>',
        'Look.<|function_call|>{"name": "job", "arguments": {}}',
        # These are made up.
        "<|tool_calls_section_begin|>",
        "<acme:tool_use>shell ls</acme:tool_use>",
        "<execute_bash>ls</execute_bash>",
        "<write_file>\n<content>x</content>\n<path>a</path>\n</write_file>",
        'write_file(content="x", path="a")',
        "I will look. <|acme_begin|>shell ls<|acme_end|>",
        'run("ls")',
        "[[call shell]] ls [[/call]]",
        "<run>\n<command>ls</command>\n</run>",
        '[read_file(path="a.py")]',
        'Action: run\nAction Input: {"command": "ls"}',
        "tool: run\nargs:\n  command: ls",
        'Sure.\n{"name": "bash", "arguments": {"command": "ls"}}',
        'I will list them:\n```json\n{"name": "run", "arguments": {"command": "ls"}}\n```',
        'Here goes.\n```tool_code\nprint(run("ls"))\n```',
        "<tool_call>run<arg_key>command</arg_key><arg_value>a<arg_key>b</arg_key><arg_value>1</arg_value></tool_call>",
    ],
)
def test_an_unknown_or_broken_dialect_is_no_answer(say, text):
    reply = say(text)
    assert reply.problem
    assert not reply.calls


@pytest.mark.parametrize(
    "text",
    [
        "To check it, run the following command:\n\n```sh\npytest\n```",
        "Now run command: pytest",
        "The parser now accepts <tool_call> tags, and ``<function=run>`` too.",
        'I used `run(command="ls")` for that.',
        "It printed <function main at 0x7f>. See [tool.ruff] and the new\n<Tooltip>",
        "1. Write this:\n\n    ```xml\n    <tool_call>\n    ```",
        '{"status": "ok", "path": "a.py"}',
        "The type is Vec<Function>",
        "<details>\n<summary>Both pass</summary>\n</details>",
        "run() now returns the count.",
    ],
)
def test_an_ordinary_answer_is_not_taken_for_a_call(say, text):
    reply = say(text, size=3)
    assert (reply.text, reply.calls, reply.problem, say.asker.pieces()) == (text, [], "", text)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("write_file<|channel|>commentary", "write_file"),  # vllm#32587
        ("write_filecommentary", "write_file"),
        ("functions.write_file:0", "write_file"),
        (" Write_File\n", "write_file"),
        ("no such<|tool|>", "no-such--tool--"),
    ],
)
def test_a_name_is_freed_of_markup_and_never_sent_back_with_it(written, name):
    assert ask({"tool_calls": [fragment("{}", written, id="a")]}).calls[0].tool == name


def test_arguments_that_are_encoded_twice():
    assert runnable(ask({"tool_calls": [fragment('"{\\"command\\": \\"ls\\"}"', "run", id="a")]})) == LS


@pytest.mark.more
def test_a_call_after_words_meets_the_gate(rig_run, workspace):
    (workspace / "mine").write_text("mine")
    replies = [{"content": "I will tidy up.\n\n" + UNOPENED.replace("ls", "rm mine")}]
    with FakeModel(replies) as model:
        assert rig_run(model, "task").returncode == 3
    assert (workspace / "mine").exists()
    with FakeModel(replies) as model:
        rig_run(model, "task", RIG_AUTO_APPROVE="1")
    assert not (workspace / "mine").exists()


def test_a_call_moved_into_a_code_block_is_an_answer_only_once_the_model_knows_that_it_did_not_run():
    call = '{"name": "read_file", "arguments": {"path": "a.py"}}'
    shown = f"Use this to read it:\n\n```json\n{call}\n```\n\nThen fix the line."
    sent, problems = list(START), []
    with FakeModel([{"content": text} for text in (f"{call}\n\nThis reads it.", shown, shown)]) as model:
        for _ in range(3):
            reply = Asker(model).ask(sent)
            assert not reply.calls
            problems.append(reply.problem)
            sent += [reply.message, {"role": "user", "content": f"[rig] {reply.problem}"}]
    assert "looks like a tool call" in problems[0] and "code block does not run" in problems[1] and not problems[2]
