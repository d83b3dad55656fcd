"""The endpoint's checks, against scripted servers."""

import re
import time

import pytest
from fake_model import FakeModel, Raw, call

from rig.agent.model.settings import ModelSettings
from rig.audit.doctor.endpoint import try_endpoint


def model(window=10**6, counts=True, recalls=True):
    """Reads the last `window` words, and says nothing about the rest."""

    def reply(request):
        words = request["messages"][-1]["content"].split()[-window:]
        name = re.search(r"\w+\.txt", " ".join(words))
        usage = {"usage": {"prompt_tokens": min(len(words) + 500, window) if counts is True else counts}}
        return call("read_file", path=name[0] if name and recalls else "guess") | (usage if counts else {})

    return reply


def examine(replies, pages=None, **settings):
    with FakeModel(replies, pages) as server:
        checks = list(try_endpoint(ModelSettings(base_url=server.url, **{"model": "m"} | settings)))
    assert [check.id for check in checks] == ["endpoint", "tool-calls", "window"]
    assert all(check.fix for check in checks if check.status != "pass")
    return " ".join(check.status for check in checks), str(checks)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "pass"),
        ({"window": 8192, "recalls": False}, "pass"),
        ({"counts": False}, "pass"),
        ({"counts": 2000}, "pass"),
        ({"window": 4096}, "fail"),
        ({"window": 2048, "recalls": False}, "fail"),
        ({"window": 5000, "recalls": False}, "fail"),
        ({"window": 4096, "counts": False}, "fail"),
        ({"counts": False, "recalls": False}, "warn"),
    ],
)
def test_a_silent_cut_shows_in_the_count_or_in_the_reply(options, status):
    statuses, said = examine([model(**options)] * 2)
    assert statuses == f"pass pass {status}"
    assert ("OLLAMA_CONTEXT_LENGTH" in said) == (status != "pass")


@pytest.mark.parametrize(("window", "status"), [(4096, "fail"), (32768, "pass")])
def test_a_stated_window(window, status):
    ollama = {"/api/ps": {"models": [{"name": "m:latest", "context_length": window}]}}
    vllm = {"/v1/models": {"data": [{"id": "m", "max_model_len": window}]}}
    for statuses, said in (examine([model()], ollama), examine([model()] * 2, vllm, model="")):
        assert statuses == f"pass pass {status}" and f"{window:,}" in said


TOO_LONG = Raw({"error": {"message": "This model's maximum context length is 4096 tokens."}}, 400)


@pytest.mark.parametrize(
    ("replies", "statuses", "word"),
    [
        ([model(), TOO_LONG], "pass pass fail", "4096"),
        ([TOO_LONG], "pass unproven fail", "--ctx-size"),
        ([model(), 401], "pass pass unproven", "RIG_API_KEY"),
        ([401], "fail unproven unproven", "RIG_API_KEY"),
        ([Raw(b"<html>")], "fail unproven unproven", "RIG_BASE_URL"),
        ([Raw({"error": "m does not support tools"}, 400)], "pass fail unproven", "--model"),
        ([{"content": "No."}, {"content": "No."}, model()], "pass fail pass", "It said: No."),
        ([call("read_file"), call("unknown"), model()], "pass fail pass", "--jinja"),
        ([{"reasoning": "Hmm", "finish": "length"}] * 2 + [model()], "pass fail pass", "--reply-tokens"),
        ([model(counts=False), {"reasoning": "Hmm", "finish": "length"}], "pass pass warn", "may have been cut"),
        ([{"content": "No."}, model(), model()], "pass pass pass", "well-formed"),
    ],
)
def test_each_fault_is_put_down_to_its_own_check(replies, statuses, word):
    found, said = examine(replies)
    assert found == statuses and word in said


def test_a_small_setting_fails():
    assert examine([model()], window=2048)[0] == "pass pass fail"


def test_a_reply_that_never_ends_is_cut_off():
    def drip():
        while True:
            yield b": wait\n\n"
            time.sleep(0.01)

    statuses, said = examine([Raw(drip(), 200, {"Content-Type": "text/event-stream"})], request_timeout=0.3)
    assert statuses == "fail unproven unproven" and "--request-timeout" in said


def test_what_the_model_proposes_is_not_run(tmp_path):
    assert examine([call("run", command=f"touch {tmp_path}/ran"), model()])[0] == "pass pass pass"
    assert not list(tmp_path.iterdir())
