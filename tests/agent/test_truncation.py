"""A prompt that does not fit: refused in each server's words, or cut in silence."""

import random

import pytest
from asking import START, TOOLS, Asker, error
from fake_model import FakeModel, Raw, call, sse

from rig.agent.model.reply import Overflow
from rig.agent.model.truncation import TruncationWatch

OLLAMA = {"/api/ps": {"models": [{"name": "scripted:latest", "context_length": 4096}]}}
LLAMA = {"message": "request (9000 tokens) exceeds the available context size (4096 tokens)", "code": 400}


def words(count):
    return "some long words " * (count // 3)


def tokens(messages):
    return 400 + sum(5 + len(message["content"]) // 4 for message in messages)


def kept(messages, window):
    """As Ollama does it: the oldest messages go, the task first."""
    while tokens(messages) > window and len(messages) > 2:
        messages = [messages[0], *messages[2:]]
    return min(tokens(messages), window)


def conversation(sizes):
    messages = START
    for number, size in enumerate(sizes):
        yield messages
        messages = [*messages, {"role": "assistant", "content": f"Step {number}."}]
        messages.append({"role": "tool", "content": words(size)})


@pytest.mark.parametrize(
    ("refusal", "window"),
    [
        (error(500, "no user query found in messages"), None),
        (Raw({"error": LLAMA}, 400), 4096),
        (Raw(sse({"error": LLAMA})), 4096),
        (error(400, "too big", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=4096), 4096),
        (error(400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."), 8192),
        (Raw(b"<html>Request Entity Too Large</html>", 413), None),
    ],
)
def test_a_refusal_for_length_is_an_overflow(refusal, window):
    with FakeModel([refusal]) as server, pytest.raises(Overflow, match="OLLAMA_CONTEXT_LENGTH") as caught:
        Asker(server).ask()
    assert (caught.value.window, len(server.requests)) == (window, 1)


def test_a_lost_user_turn_brings_a_trim_that_keeps_the_task(rig_run, workspace):
    (workspace / "long.txt").write_text(f"{words(12)}\n" * 200)
    replies = [call("read_file", path="long.txt"), error(500, "no user query found in messages")]
    with FakeModel(replies) as server:
        assert rig_run(server, "--policy", "classic", "my own task").returncode == 0
    _, refused, trimmed = (request["messages"] for request in server.requests)
    assert tokens(trimmed) < tokens(refused)
    assert trimmed[1]["content"].startswith("my own task")


@pytest.mark.parametrize("pages", [OLLAMA, {}], ids=["window stated", "window not stated"])
@pytest.mark.parametrize("sizes", [[300] * 30, [100, 100, 9000, 0], [2000, 2000, 2000]])
def test_a_reply_to_a_cut_prompt_is_dropped(pages, sizes):
    def reply(request):
        return {"usage": {"prompt_tokens": kept(request["messages"], 4096)}, "fingerprint": "fp_ollama"}

    with FakeModel([reply] * 30, pages) as server, pytest.raises(Overflow, match="OLLAMA_CONTEXT_LENGTH"):
        asker = Asker(server)
        for messages in conversation(sizes):
            asker.ask(messages)
            assert tokens(messages) <= 4096, "a cut went unnoticed"
    assert tokens(server.requests[-1]["messages"]) > 3500


def test_a_first_prompt_that_is_cut_at_a_usual_window_is_noticed():
    with FakeModel([{"usage": {"prompt_tokens": 4096}}]) as server, pytest.raises(Overflow) as caught:
        Asker(server).ask([START[0], {"role": "user", "content": words(9000)}])
    assert caught.value.window == 4096


def test_ollama_is_asked_for_its_window_after_an_overflow_too():
    replies = [error(500, "no user query found"), {"usage": {"prompt_tokens": 500}, "fingerprint": "fp_ollama"}]
    with FakeModel(replies, OLLAMA) as server:
        (asker := Asker(server)).fails()
        asker.ask()
    assert asker.client.window == 4096


def test_a_miss_in_the_servers_cache_is_no_cut():
    def reply(request):
        messages = request["messages"]
        cached = {"cached_tokens": tokens(messages[:-2]) if len(messages) % 10 else 0}
        return {"content": "Hi.", "usage": {"prompt_tokens": tokens(messages), "prompt_tokens_details": cached}}

    with FakeModel([reply] * 12) as server:
        asker = Asker(server)
        assert [asker.ask(messages).text for messages in conversation([600] * 12)] == ["Hi."] * 12


COUNTS = {
    "true": lambda messages, _: tokens(messages),
    **{f"always {n}": lambda *_, n=n: n for n in (0, 1, 10, 100, 1000, 2048, 4096, 10**6)},
    "messages": lambda messages, _: len(messages),
    "100 a message": lambda messages, _: 100 * len(messages),
    "characters": lambda messages, _: 4 * tokens(messages),
    "a tenth": lambda messages, _: tokens(messages) // 10,
    "a half": lambda messages, _: tokens(messages) // 2,
    "last message": lambda messages, _: len(messages[-1]["content"]) // 4,
    "not cached": lambda messages, _: tokens(messages[-2:]) - 400 * (len(messages) > 2),
    "cached at times": lambda messages, luck: luck.choice([tokens(messages), tokens(messages[-2:]) - 400]),
    "missing at times": lambda messages, luck: luck.choice([tokens(messages), 0]),
    "small and random": lambda _, luck: luck.randrange(500),
}


@pytest.mark.parametrize("style", COUNTS)
def test_odd_counts_raise_no_false_alarm(style):
    for seed in range(8):
        luck, watch = random.Random(seed), TruncationWatch()
        for messages in conversation(luck.choice([0, 20, 100, 500, luck.randrange(3000)]) for _ in range(15)):
            watch.check(messages, TOOLS, COUNTS[style](messages, luck), None)
