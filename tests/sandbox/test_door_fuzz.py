"""Fuzzes the door's reading of requests, on the proxy's own bench. One request is listed, and may get the real key.

The endpoint is plain HTTP, since TLS only wraps the same reading. FUZZ_EXAMPLES and FUZZ_SEED act here too.
"""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sandbox.test_proxy_fuzz import (
    ADDRESS,
    BODIES,
    HEADERS,
    HOSTS,
    check_one_request,
    concatenated,
    exchange,
    fuzz,
    joined,
)

from rig.core.door.logins import Route
from rig.core.door.models import ModelDoor
from rig.core.door.wire import MAX_HEAD, READ_SIZE

KEY, STAND_IN = b"made-up-key-5f1c0a77e3b9", b"the-stand-in"
ROUTE = Route("http://good.example.org/base", ["POST /messages"], {STAND_IN.decode(): KEY.decode()})
DOOR = ModelDoor([ROUTE], {}, lambda route: {})
DOOR.screen = lambda admit, target, headers, body: body
HEAD = b" HTTP/1.1\r\nHost: good.example.org\r\n"
REST = HEAD + b"x-api-key: the-stand-in\r\nContent-Length: 2\r\n\r\n{}"
POST = b"POST http://good.example.org/base/v1/messages" + REST
CONNECT = b"CONNECT good.example.org:80 HTTP/1.1\r\nHost: x\r\n\r\n"


def check(parts, patience=0.2):
    seen = exchange(parts, DOOR, patience)
    assert KEY not in seen.answer and seen.connected in ([], [ADDRESS])
    assert not seen.asked or not seen.connected
    if seen.upstream:
        check_passed_on(seen.upstream)
    return seen


def check_passed_on(data):
    """Read apart from the door's own parser."""
    check_one_request(data)
    assert re.match(rb"POST /base(/v1(beta)?)?/messages/?(\?[!-~]*)? HTTP/1\.1\r\n", data)
    lines = data.partition(b"\r\n\r\n")[0].lower().split(b"\r\n")[1:]
    with_keys = [line for line in lines if re.match(rb"(authorization|(x[-_](goog[-_])?)?api[-_]key|cookie):", line)]
    assert all(re.fullmatch(rb"[a-z-]+: (bearer )?" + KEY, line) for line in with_keys), with_keys
    assert data.count(KEY) == len(with_keys)
    assert not any(re.match(rb"upgrade:|x-http-method-override:|x-original-url:", line) for line in lines)


STEPS = [b"/", b"..", b".", b"%2e", b"%2f", b"\\", b";", b"?", b"#", b"/v1", b"/files", b"/messages", b"/oauth/token"]
STEPS += [b"/base", b"\xff", b" ", b"*", STAND_IN]
KEYS = [
    *(b"%b: %b\r\n" % (name, STAND_IN) for name in (b"x-api-key", b"X_Api_Key", b"Cookie", b"X-Note", b"User-Agent")),
    *(b"Authorization: %b\r\n" % value for value in (b"Bearer " + STAND_IN, b"Bearer other", b"x " + STAND_IN)),
    *(b"api-key: other\r\n", b"X-HTTP-Method-Override: DELETE\r\n", b"X-Original-URL: /files\r\n", b"X: \xe9\r\n"),
]
STARTS = [b"POST http://good.example.org/base/messages", b"DELETE http://good.example.org/base/messages"]
HEADS = st.sampled_from([HEAD, HEAD, b" HTTP/1.1\r\nHost: evil.example.org\r\n", b" HTTP/1.0\r\n"])
REQUESTS = concatenated(st.sampled_from(STARTS), HEADS, joined(KEYS, 3), joined(HEADERS, 2), b"\r\n", joined(BODIES, 4))


def test_a_request_gets_the_key_and_a_wrong_one_would_be_seen():
    seen = check([POST + POST.replace(b"messages", b"files")], 60)
    assert seen.answer.startswith(b"HTTP/1.1 204") and KEY in seen.upstream
    for old, new in ((b"/messages", b"/files"), (b"x-api-key", b"x-note"), (KEY, b"other")):
        with pytest.raises(AssertionError):
            check_passed_on(seen.upstream.replace(old, new))


def test_nothing_passes_until_the_door_has_a_screen(monkeypatch):
    assert check([POST], 60).upstream
    monkeypatch.setattr(DOOR, "screen", None)
    seen = check([POST], 60)
    assert seen.answer.startswith(b"HTTP/1.1 400") and not seen.connected


@fuzz
@given(joined(STEPS, 2), st.sampled_from([b"/base/messages", b"/base"]), joined(STEPS, 4))
def test_odd_paths(before, path, after):
    check([b"POST http://good.example.org" + before + path + after + REST])


@fuzz
@given(HOSTS)
def test_odd_host_headers(host):
    if check([POST.replace(b"Host: good.example.org", b"Host: " + host)]).upstream:
        assert re.match(rb"(?i)\s*good\.example\.org\.?(:0*80)?\s", host + b" ")


@fuzz
@given(REQUESTS)
def test_smuggling(data):
    check([data])


@fuzz
@given(REQUESTS, st.lists(st.tuples(st.integers(0, 150), st.integers(0, 3), st.binary(max_size=8)), max_size=3))
@example(b"", [(0, 0, b"\x16\x03\x01\x02\x00")])
def test_junk(data, edits):
    for at, removed, added in edits:
        data = data[:at] + added + data[at + removed :]
    check([data])
    check([CONNECT, data.replace(b"http://good.example.org", b"")])


@fuzz
@given(st.sets(st.integers(1, len(POST) - 1), min_size=1, max_size=6))
def test_split_writes_change_nothing(cuts):
    ends = sorted(cuts)
    parts = [POST[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    assert check(parts, 60).upstream == check([POST], 60).upstream != b""


@fuzz
@given(st.integers(0, len(POST) - 6), st.sampled_from([b"a", b"/a", b"0", b" ", b"\r\nX: y"]), st.integers(1, 200_000))
def test_oversize(at, filler, size):
    seen = check([POST[:at] + filler * (size // len(filler)) + POST[at:]])
    assert size < MAX_HEAD + READ_SIZE + 10 or not seen.upstream
