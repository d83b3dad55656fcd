"""Which model rig uses, and how large it takes the window to be."""

import pytest
from asking import START, Asker, error
from fake_model import FakeModel, Raw

from rig.core.basics.errors import RigError


def listing(*models):
    return {"/v1/models": {"data": [{"id": model} if isinstance(model, str) else model for model in models]}}


def test_the_only_chat_model_is_used():
    with FakeModel([], listing("nomic-embed-text:latest", "qwen3:8b")) as server:
        Asker(server, model="").ask()
    assert server.requests[0]["model"] == "qwen3:8b"


@pytest.mark.parametrize(
    ("pages", "words"),
    [
        (listing("qwen3:8b", "mistral"), "--model or RIG_MODEL: qwen3:8b, mistral$"),
        (listing(*(f"m{n}" for n in range(50))), "m19 and 30 more$"),
        (listing("a", "b", "\x1b[2J"), ": a, b$"),
        (listing(), "ollama pull"),
        ({"/v1/models": {"object": "list", "data": None}}, "ollama pull"),
        ({"/v1/models": Raw(b"<html>")}, "RIG_BASE_URL"),
        ({"/v1/models": error(401, "Invalid API Key")}, "wants a key.*RIG_API_KEY"),
        ({"/v1/models": error(503, "Loading model")}, "Loading model. Gave up after 15 minutes"),
    ],
)
def test_without_one_model_the_user_is_told_what_to_do(pages, words):
    with FakeModel([], pages) as server, pytest.raises(RigError, match=words):
        Asker(server, model="")
    assert server.requests == []


@pytest.mark.parametrize("words", ["model 'qwen' not found", "The model `qwen` does not exist."])
def test_a_missing_model_lists_the_choices(words):
    with FakeModel([error(404, words)], listing("qwen3:8b", "mixtral")) as server:
        message = Asker(server, model="qwen", api_key="x").fails()
    assert message.endswith("has no model qwen. Set --model or RIG_MODEL to one that it has: qwen3:8b, mixtral")


def test_an_address_without_v1_gets_that_advice():
    with FakeModel([], listing("a")) as server, pytest.raises(RigError, match="/v1 at its end"):
        Asker(server, model="", base_url=server.url.removesuffix("/v1"))


@pytest.mark.parametrize("end", ["/", "/chat/completions"])
def test_an_address_may_end_as_people_paste_it(end):
    with FakeModel([], listing("a")) as server:
        assert Asker(server, model="", base_url=server.url + end).client.model == "a"


@pytest.mark.parametrize(
    ("entry", "chosen", "window"),
    [
        ({"max_model_len": 8192}, None, 8192),
        ({"meta": {"n_ctx": 4096, "n_ctx_train": 131072}}, None, 4096),
        ({"meta": {"n_ctx_train": 131072}}, None, 32768),
        ({"max_model_len": "big"}, None, 32768),
        ({"max_model_len": 8192}, 2048, 2048),
    ],
)
def test_the_window_comes_from_the_list(entry, chosen, window):
    with FakeModel([], listing({"id": "a", **entry})) as server:
        assert Asker(server, model="", window=chosen).client.window == window


@pytest.mark.parametrize("sign", [{"usage": {"prompt_tokens": 9000}}, {"finish": "length"}])
def test_for_a_named_model_the_list_is_read_once_the_window_matters(sign):
    with FakeModel([{}, sign, sign], listing({"id": "scripted", "max_model_len": 16000})) as server:
        asker = Asker(server)
        assert [asker.ask() and asker.client.window for _ in range(3)] == [32768, 16000, 16000]
    assert len(server.gets) == 1


@pytest.mark.parametrize(
    ("served", "chosen", "window", "warns"),
    [(4096, None, 4096, True), (65536, None, 65536, False), (65536, 8000, 8000, False), (32768, 65536, 32768, True)],
)
def test_ollama_is_asked_for_its_window(served, chosen, window, warns):
    pages = {"/api/ps": {"models": [{"name": "scripted:latest", "context_length": served}]}}
    with FakeModel([{"usage": {"prompt_tokens": 500}, "fingerprint": "fp_ollama"}], pages) as server:
        (asker := Asker(server, window=chosen)).ask()
    assert asker.client.window == window
    assert any("OLLAMA_CONTEXT_LENGTH" in notice for notice in asker.notices) == warns


def lm_studio(*instances):
    """As in LM Studio's documentation of its REST API."""
    loaded = [{"id": name, "config": {"context_length": window}} for name, window in instances]
    page = {"models": [{"type": "llm", "key": "scripted", "loaded_instances": loaded, "max_context_length": 262144}]}
    return listing("scripted") | {"/api/v1/models": page}


@pytest.mark.parametrize(
    ("instances", "window"),
    [([("scripted:2", 4096), ("scripted", 8192)], 8192), ([("mine", 8192)], 8192), ([], 32768)],
)
def test_lm_studio_says_what_window_it_has_loaded(instances, window):
    with FakeModel([], lm_studio(*instances)) as server:
        assert Asker(server, model="").client.window == window


@pytest.mark.parametrize(
    ("reply", "warns"),
    [({"usage": {"prompt_tokens": 700}, "fingerprint": "scripted"}, True), ({"usage": {"prompt_tokens": 2500}}, False)],
)
def test_lm_studio_s_window_is_learnt_before_a_small_one_is_full(reply, warns):
    with FakeModel([reply], lm_studio(("scripted", 4096))) as server:
        (asker := Asker(server)).ask()
    assert asker.client.window == 4096
    assert any("lms load" in notice for notice in asker.notices) == warns


def test_the_window_is_learnt_from_a_server_that_counts_nothing():
    with FakeModel([], lm_studio(("scripted", 8192))) as server:
        (asker := Asker(server)).ask()
        assert server.gets == []
        asker.ask([START[0], {"role": "user", "content": "word " * 3000}])
    assert asker.client.window == 8192
