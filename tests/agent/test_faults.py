"""A server that fails, stalls, floods or is not there: rig retries within bounds, or ends with one line."""

import itertools
import socket
import threading
import time
import tracemalloc
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from asking import START, TOOLS, Asker, error, fragment, runnable
from fake_model import FakeModel, Raw, Wire, call, chunk, sse
from support import wait_for

from rig.agent.model import deadline, response, stream
from rig.agent.model.settings import ModelSettings
from rig.core.basics.errors import RigError

KEY = "sk-fake/canary'1234"
OK = b"HTTP/1.1 200 OK\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
# Its arguments are whole, but the reply is not.
UNFINISHED = sse(chunk(tool_calls=[fragment('{"command": "touch made"}', "run", id="a")]))


@pytest.mark.parametrize(
    ("retry_after", "wait"), [("7", 7), ("86400", 60), ("-1", 0.5), ("nan", 0.5), ("soon", 0.5), ("", 0.5)]
)
def test_a_429_waits_as_told_within_bounds(retry_after, wait):
    with FakeModel([error(429, "slow down", {"Retry-After": retry_after})]) as server:
        asker = Asker(server)
        assert asker.ask().text == "Done."
    assert asker.waits == [wait]
    assert "slow down" in asker.notices[0]


def test_retry_after_can_be_a_date():
    with FakeModel([error(503, "", {"Retry-After": formatdate(time.time() + 3600, usegmt=True)})]) as server:
        (asker := Asker(server)).ask()
    assert asker.waits == [60]


def test_retries_back_off_and_end():
    with FakeModel([500, 500, 507, 500, 408, 500]) as server:
        assert "Gave up after 6 tries" in (asker := Asker(server)).fails()
    assert (asker.waits, len(server.requests)) == ([0.5, 1, 2, 4, 8], 6)


@pytest.mark.parametrize("busy", [429, 502, 503, 504, 529, error(402, "Wait.", {"Retry-After": "10"})])
def test_a_server_that_is_loading_or_busy_is_waited_out(busy):
    with FakeModel([busy] * 30) as server:
        assert (asker := Asker(server)).ask().text == "Done."
    assert sum(asker.waits) > 300 and "for up to 15 minutes" in asker.notices[0]


def test_the_wait_for_a_busy_server_ends():
    with FakeModel([503] * 100) as server:
        assert "Gave up after 15 minutes" in (asker := Asker(server)).fails()
    assert 780 <= sum(asker.waits) < 960  # The time that the requests take counts too.


@pytest.mark.parametrize("refusal", [400, 401, 402, 404, 422, error(429, "Pay.", code="insufficient_quota")])
def test_what_cannot_get_better_is_not_retried(refusal):
    with FakeModel([refusal]) as server:
        Asker(server).fails()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "broken",
    [
        Raw(UNFINISHED),
        Raw(UNFINISHED[:-20]),
        Raw(b""),
        Raw(b'{"choices": [{"message": {"content": "Hal'),
        Raw(b"ffff\r\n" + UNFINISHED, 200, {"Transfer-Encoding": "chunked"}),
        Raw(UNFINISHED + sse({"error": {"message": "out of memory", "code": 500}}, "[DONE]")),
        Raw(UNFINISHED + b'{"error": "out of memory"}\n' + sse("[DONE]")),
        Raw(UNFINISHED + b'error: {"message": "out of memory"}\n\n' + sse("[DONE]")),
        Raw(UNFINISHED + sse(chunk("abort"), "[DONE]")),
        Raw(UNFINISHED + sse('{"choices": [', chunk("stop"), "[DONE]")),
        Raw(UNFINISHED + b'ta: {"choices": []}\n\n' + sse(chunk("stop"), "[DONE]")),
        error(500, "context deadline exceeded"),
    ],
)
def test_nothing_is_kept_of_a_reply_that_broke_off(broken):
    with FakeModel([broken, call("run", command="ls")]) as server:
        assert runnable(Asker(server).ask()) == [("run", {"command": "ls"})]


@pytest.mark.parametrize(("end", "runs"), [(b"", False), (sse(chunk("tool_calls")), True)])
def test_a_half_received_call_never_runs(rig_run, workspace, end, runs):
    with FakeModel([Raw(UNFINISHED + end)]) as server:
        assert rig_run(server, "task", RIG_AUTO_APPROVE="1").returncode == 0
    assert (workspace / "made").exists() == runs


@pytest.mark.parametrize("start", [b"", OK + UNFINISHED])
def test_a_server_that_hangs(start):
    over = threading.Event()

    def hang():
        yield start
        over.wait()

    with Wire(hang) as server:
        message = Asker(server, request_timeout=0.1).fails()
        over.set()
    assert "--request-timeout" in message


def drip(start, drop):
    yield start
    while True:
        yield drop
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("start", "drop"),
    [
        (b"HTTP/1.1 200 OK\r\nServer: ", b"x"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (OK + UNFINISHED + b"data: ", b"x"),
        (OK + UNFINISHED, b": keep-alive\n\n"),
        (OK + UNFINISHED, sse(chunk(content=""))),
        (OK + b"{", b" \n"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", b"x"),
    ],
)
def test_a_server_that_trickles_for_ever(monkeypatch, start, drop):
    # The limit on a whole reply is out of reach, so it cannot be the cause.
    monkeypatch.setattr(deadline, "PATIENCE", 10**6)
    began = time.monotonic()
    with Wire(lambda: drip(start, drop)) as server:
        message = Asker(server, request_timeout=0.3).fails()
    assert "timed out" in message or "HTTP 400" in message
    assert time.monotonic() - began >= 0.3


def test_progress_puts_the_end_off_but_not_for_ever(monkeypatch):
    """Only a piece of the reply moves the clock, and the deadline looks at it twice before the next one."""
    clock, times = SimpleNamespace(now=0, looks=0, monotonic=lambda: clock.now), []

    class Hasty(threading.Event):
        def wait(self, timeout):
            clock.looks += 1
            return super().wait(0.001)

    def show(_):
        times.append(clock.now)
        clock.now, clock.looks = clock.now + 40, 0
        wait_for(lambda: clock.looks > 1)

    monkeypatch.setattr(deadline, "time", clock)
    monkeypatch.setattr(deadline, "threading", SimpleNamespace(Thread=threading.Thread, Event=Hasty))
    monkeypatch.setattr(deadline, "PATIENCE", 3)
    with Wire(lambda: drip(OK, sse(chunk(content="more ")))) as server, pytest.raises(RigError, match="timed out"):
        Asker(server, request_timeout=60).client.complete(START, TOOLS, show)
    assert times[:5] == [0, 40, 80, 120, 160]


def test_a_deadline_that_passes_before_the_connection_is_made_still_ends_it():
    hang_ups = threading.Semaphore(0)
    with deadline.Deadline(0, hang_ups.release):
        assert hang_ups.acquire(timeout=60) and hang_ups.acquire(timeout=60)


def test_a_prompt_may_take_far_over_five_minutes(monkeypatch):
    timeouts, real = [], socket.socket.settimeout
    with FakeModel([]) as server:
        monkeypatch.setattr(
            socket.socket, "settimeout", lambda sock, value: timeouts.append(value) or real(sock, value)
        )
        Asker(server).ask()
    assert ModelSettings().request_timeout >= timeouts[-1] > 20 * 60


@pytest.mark.parametrize(
    ("start", "flood"),
    [
        (OK, b"x"),
        (OK, b"\n"),
        (OK + b"{", b'"a": 1,\n'),
        (OK, b"data: " + b"x" * 999 + b"\n"),
        (OK, sse({})),
        (OK, b": " + b"x" * 9999 + b"\n"),
        (OK, sse(chunk(content="x" * 999))),
        (OK, sse(chunk(reasoning="x" * 999))),
        (OK + UNFINISHED, sse(chunk(tool_calls=[fragment("x" * 999)]))),
        (OK, sse(chunk(tool_calls=[fragment("{}", "run")]))),
        (CHUNKED + b"-2\r\n", b"x"),
    ],
    ids=lambda data: repr(data[-24:]),
)
def test_a_server_that_floods(monkeypatch, start, flood):
    # Smaller limits, to be quick. The next test has the real ones.
    for module, name, value in (
        (response, "MAX_LINE", 1 << 18),
        (stream, "MAX_LINE", 1 << 18),
        (stream, "MAX_TEXT", 1 << 17),
        (response, "MAX_BODY", 1 << 21),
        (response, "MAX_IDLE_LINES", 2000),
    ):
        monkeypatch.setattr(module, name, value)
    with Wire(lambda: itertools.chain([start], itertools.repeat(flood * (1 + 9999 // len(flood))))) as server:
        message = Asker(server).fails()
    assert "too long" in message or "dropped the connection" in message


@pytest.mark.parametrize("flood", [b"x" * 65536, sse(chunk(content="x" * 65536))], ids=["line", "text"])
def test_memory_stays_bounded_in_a_flood(flood):
    with Wire(lambda: itertools.chain([OK], itertools.repeat(flood))) as server:
        tracemalloc.start()
        try:
            assert "too long" in Asker(server).fails()
            assert tracemalloc.get_traced_memory()[1] < 64 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "garbage",
    [
        b"SSH-2.0-OpenSSH_9.6\r\n",
        OK + b"<html>\x1b[2J</html>",
        OK + bytes(range(256)),
        OK + b'{"status": "ok"}',
        OK + b"[" * 100_000,
        OK + sse([1]),
        OK + sse({"choices": [{"delta": {"tool_calls": "rm"}}]}),
        b"HTTP/1.1 404 Not Found\r\n\r\n<html>\n\x1b[2J\n</html>",
    ],
    ids=lambda data: repr(data[-24:]),
)
def test_garbage_points_at_the_address(garbage):
    with Wire(lambda: [garbage]) as server:
        assert "RIG_BASE_URL" in Asker(server).fails()


def test_a_server_that_restarts_is_waited_for():
    with FakeModel([]) as server:
        (asker := Asker(server)).ask()
    with socket.socket() as taken:  # So that no other test's server gets the port.
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        taken.bind(server.server_address)
        assert "cannot reach" in asker.fails()
    assert sum(asker.waits) >= 780


def test_tls_to_a_plain_server_names_the_fix():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as peer:
                peer.recv(65536)
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        server = SimpleNamespace(url=f"https://127.0.0.1:{listener.getsockname()[1]}/v1")
        assert "start RIG_BASE_URL with http://" in Asker(server).fails()


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, f"Incorrect API key provided: {KEY}"),
        error(500, "x" * 290 + KEY),
        Raw({"detail": [{"input": f'"Bearer {KEY}"'}]}, 422),
        Raw(sse({"error": f"bad {KEY}"})),
        Raw(b"", 302, {"Location": "/login/sk-fake%2Fcanary%271234"}),
    ],
)
def test_the_key_is_never_shown(refusal):
    with FakeModel([refusal] * 6) as server:
        asker = Asker(server, api_key=KEY)
        shown = " ".join([asker.fails(), *asker.notices])
    assert "[key]" in shown
    assert "sk-fake" not in shown


def test_a_redirect_takes_the_key_nowhere():
    with FakeModel([]) as other, FakeModel([Raw(b"", 307, {"Location": f"{other.url}/chat/completions"})]) as server:
        assert other.url in Asker(server, api_key=KEY).fails()
    assert other.requests == other.gets == []


def test_no_cookie_goes_back():
    with FakeModel([error(500, "", {"Set-Cookie": "a=\xe9"})]) as server:
        assert Asker(server).ask().text == "Done."
    assert "cookie" not in map(str.lower, server.headers[-1])


def test_an_address_that_cannot_be_sent_names_the_fix():
    assert "Correct RIG_BASE_URL" in Asker(SimpleNamespace(url="http://127.0.0.01:9/v1")).fails()
