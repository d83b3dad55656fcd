"""Properties of the parsers of streamed calls and of calls in text. FUZZ_EXAMPLES and FUZZ_SEED make a campaign."""

import contextlib
import itertools
import json
import os
from types import SimpleNamespace
from unittest import mock

import httpx2
import pytest
from asking import Asker, fragment, runnable
from fake_model import chunk, sse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from rig.agent.model.transport import Server
from rig.core.basics.errors import RigError


def fuzz(**strategies):
    examples = int(os.environ.get("FUZZ_EXAMPLES", "40"))
    quick = settings(max_examples=examples, database=None, deadline=None, suppress_health_check=HealthCheck)
    return lambda test: seed(int(os.environ.get("FUZZ_SEED", "1")))(quick(given(**strategies)(test)))


# Nothing connects to it. The body is handed over in parts, because TCP would join them again.
UNUSED = SimpleNamespace(url="http://127.0.0.1/v1")


def split(data, sizes):
    at, sizes = 0, itertools.cycle(sizes)
    while at < len(data):
        yield data[at : (at := at + next(sizes))]


def receive(body, sizes=(4096,), status=200):
    with mock.patch.object(Server, "_send", lambda *_: httpx2.Response(status, content=iter(split(body, sizes)))):
        reply = Asker(UNUSED).ask()
    json.dumps([reply.message, reply.reasoning], ensure_ascii=False, allow_nan=False).encode()
    assert len({call.id for call in reply.calls if call.id}) == len(reply.calls)
    assert reply.calls or reply.problem or reply.text
    return reply


def say(text, sizes=(4096,)):
    return receive(sse(*(chunk(content=part) for part in split(text, sizes)), chunk("stop"), "[DONE]"))


def mixed(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=8).map("".join)


TAGS = ("<tool_call>", "</tool_call>", "<think>", "</think>", "<function=run>", "</function>", "```", "\n")
PARAMETER = ("<parameter=command>", "</parameter>")
SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=4)
NAMES = st.sampled_from(["run", "read_file", "write_file"])
KEYS = st.sampled_from(["command", "path", "name", "arguments"])
VALUES = mixed(*TAGS, *PARAMETER, "{", "}", "{}", '"', "\\", "\r", "\u2028", "\U0001f600", "data: [DONE]")
CALLS = st.lists(st.tuples(NAMES, st.dictionaries(KEYS, VALUES, max_size=2)), min_size=1, max_size=3)
# What each piece of a call carries beside its arguments.
DIALECTS = {
    "openai": lambda n, name, is_first: {"index": n} | ({"id": f"c{n}", "name": name} if is_first else {}),
    "index 0": lambda n, name, is_first: {"index": 0} | ({"id": f"c{n}", "name": name} if is_first else {}),
    "no id": lambda n, name, is_first: {"index": 0} | ({"name": name} if is_first else {}),
    "no index": lambda n, name, is_first: {"id": f"c{n}"} | ({"name": name} if is_first else {}),
    "all again": lambda n, name, is_first: {"index": n, "id": f"c{n}", "name": name},
    "name again": lambda n, name, is_first: {"name": name},
}


def events(calls, sizes, dialect="openai"):
    for number, (name, arguments) in enumerate(calls):
        for at, part in enumerate(split(json.dumps(arguments, ensure_ascii=False), sizes)):
            yield chunk(tool_calls=[fragment(part, **DIALECTS[dialect](number, name, at == 0))])


@pytest.mark.more
@fuzz(
    calls=CALLS,
    dialect=st.sampled_from(list(DIALECTS)),
    sizes=st.tuples(SIZES, SIZES.map(lambda sizes: [*sizes, 97])),
    end=st.sampled_from(["\n\n", "\r\n\r\n", "\n", "\n\n: ping\n\n"]),
    is_ascii=st.booleans(),
)
def test_any_split_gives_the_same_calls(calls, dialect, sizes, end, is_ascii):
    sent = [*events(calls, sizes[0], dialect), chunk("tool_calls")]
    body = "".join(f"data: {json.dumps(event, ensure_ascii=is_ascii)}{end}" for event in sent)
    assert runnable(receive(body.encode(), sizes[1])) == calls


@pytest.mark.more
@fuzz(calls=CALLS, sizes=SIZES, at=st.integers(0, 10**6))
def test_a_stream_that_ends_early_gives_no_call(calls, sizes, at):
    body = sse(*events(calls, sizes), chunk("tool_calls")).rstrip()
    with contextlib.suppress(RigError):
        raise AssertionError(receive(body[: at % len(body)]))


@fuzz(calls=CALLS, sizes=SIZES, at=st.integers(0, 10**6), junk=st.binary(max_size=12), lost=st.integers(0, 12))
def test_a_damaged_stream_gives_a_reply_or_an_error(calls, sizes, at, junk, lost):
    body = sse(*events(calls, sizes), chunk("tool_calls"), "[DONE]")
    at %= len(body)
    with contextlib.suppress(RigError):
        assert len(runnable(receive(body[:at] + junk + body[at + lost :]))) <= len(calls)


ODD = st.sampled_from([None, True, -1, 0, 500, 10**30, 1e400, "", "x", "\ud800", "{}", [], [None], [{}], {}, {"": 1}])


def shape(**fields):
    """An object of which any field may be missing or of the wrong type."""
    right = st.fixed_dictionaries({}, optional={name: st.one_of(ODD, kind) for name, kind in fields.items()})
    return st.fixed_dictionaries(fields) | right


FRAGMENT = shape(index=ODD | st.just(1), id=ODD, function=shape(name=NAMES, arguments=ODD | VALUES))
MESSAGE = shape(content=VALUES, reasoning=ODD, tool_calls=st.lists(FRAGMENT, max_size=2))
CHOICE = shape(delta=MESSAGE, finish_reason=st.just("stop")) | shape(message=MESSAGE)
EVENT = shape(choices=st.lists(CHOICE, max_size=1), usage=shape(prompt_tokens=ODD, prompt_tokens_details=ODD))
ERROR = shape(error=shape(message=ODD, code=ODD, detail=ODD))


@fuzz(sent=st.lists(EVENT | ERROR, min_size=1, max_size=3), status=st.sampled_from([200, 200, 200, 302, 400, 500]))
def test_json_of_the_wrong_shape_invents_no_call(sent, status):
    for body in (sse(*sent, "[DONE]"), json.dumps(sent[0]).encode()):
        with contextlib.suppress(RigError):
            assert len(receive(body, status=status).calls) <= body.count(b'"function"') + body.count(
                b'"id"'
            ) + body.count(b"<function=")


@fuzz(parts=st.lists(st.binary(max_size=8) | st.sampled_from([b"data:", b"error:", b"\n", b"{", b"}", b"[DONE]"])))
def test_junk_invents_no_call(parts):
    with contextlib.suppress(RigError):
        reply = receive(b"".join(parts))
        assert reply.problem
        assert not reply.calls


def as_json(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def as_xml(name, arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


FORMS = st.sampled_from([as_json, as_xml])


@fuzz(calls=CALLS, form=FORMS, sizes=SIZES, thought=st.sampled_from(["", "<think>Hm.</think>\n", "Hm.\n</think>\n"]))
def test_calls_in_text_come_out_as_written(calls, form, sizes, thought):
    reply = say(thought + "\n".join(form(*call) for call in calls), sizes)
    # The XML form has no escapes, so a value can hold none of its tags.
    if form is as_json or not any(tag in str(calls) for tag in PARAMETER):
        assert runnable(reply) == calls


@fuzz(calls=CALLS, form=FORMS, at=st.integers(0, 10**6))
def test_part_of_a_call_in_text_is_no_call(calls, form, at):
    text = form(*calls[0])
    assert not say(text[: at % len(text)]).calls


@fuzz(
    calls=CALLS,
    form=FORMS,
    around=st.sampled_from(["See:\n@", "@\nOK?", "```\n@\n```", "<think>@</think>", "<think>@"]),
)
def test_a_quoted_or_thought_call_is_no_call(calls, form, around):
    assert not say(around.replace("@", form(*calls[0]))).calls


@fuzz(text=mixed(*TAGS, *PARAMETER, '{"name": "run", ', '"arguments": {}}', "[", "]", "\ud800"), sizes=SIZES)
def test_any_text_reads_the_same_however_it_is_split(text, sizes):
    reply = say(text, sizes)
    assert reply == say(text)
    assert len(reply.calls) <= text.count("run")
