"""`rig mcp` line by line: calls that overlap or are cancelled, awkward output, and each way for a client to go."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import is_running, repository, wait_for, write

more = pytest.mark.more
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class Wire:
    """A client of 2025-11-25, or with `meta` of 2026-07-28. Every line that it reads must be protocol."""

    def __init__(self, process, meta):
        self.process, self._meta, self._sent, self.heard = process, meta, 0, []
        if not meta:
            info = {"name": "test", "version": "1"}
            first = self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
            assert self.answer(first)["protocolVersion"] == "2025-11-25"
            self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, meta=None, **params):
        self._sent += 1
        self.send(id=self._sent, method=method, params={**params, "_meta": self._meta | (meta or {})})
        return self._sent

    def start(self, command, meta=None, **arguments):
        return self.request("tools/call", meta, name="run", arguments={"command": command, **arguments})

    def cancel(self, number):
        self.send(method="notifications/cancelled", params={"requestId": number})

    def hear(self, **wanted):
        while not (found := [message for message in self.heard if wanted.items() <= message.items()]):
            self.heard.append(json.loads(self.process.stdout.readline().decode()))
            assert self.heard[-1]["jsonrpc"] == "2.0"
        return found[0]

    def answer(self, number):
        return self.hear(id=number)["result"]

    def text(self, number):
        return self.answer(number)["content"][0]["text"]


@pytest.fixture
def connect(workspace):
    repository(workspace, {"a.txt": "a\n"})
    processes = []

    def start(*args, meta=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen([sys.executable, "-m", "rig", "mcp", *args], cwd=workspace, **pipes))
        return Wire(processes[-1], meta or {})

    yield start
    for process in processes:
        with process:
            process.kill()


def sleeper():
    """A command that outlasts the test, and the argument by which its process is known."""
    marker = f"200.{uuid.uuid4().int % 10**12}"
    return f"sleep {marker}", marker


def start_slow_write(wire):
    command, marker = sleeper()
    number = wire.start(f"echo half > half.txt; {command}")
    wait_for(lambda: is_running(marker))
    return number, marker


@pytest.mark.parametrize("meta", [{}, pytest.param(ENVELOPE, marks=more)], ids=["2025", "2026"])
@pytest.mark.more
def test_overlapping_cancelled_and_awkward_calls(connect, workspace, meta):
    wire = connect(meta=meta)
    slow, marker = start_slow_write(wire)
    queued = wire.start("touch queued.txt")
    in_order = [wire.start(f"echo {number} >> order.txt") for number in range(3)]
    # The newer protocol has no ping.
    assert "error" not in wire.hear(id=wire.request("tools/list" if meta else "ping"))
    assert is_running(marker)

    wire.cancel(queued)
    wire.cancel(slow)
    assert [wire.text(number) for number in in_order] == ["[exit 0]"] * 3
    assert (workspace / "order.txt").read_text() == "0\n1\n2\n"
    assert not is_running(marker)
    assert not (workspace / "half.txt").exists() and not (workspace / "queued.txt").exists()
    assert not {slow, queued} & {message.get("id") for message in wire.heard}

    # The command gets no input, and a cancellation of a call that is over stops no other.
    reading = wire.start("cat; cat /dev/stdin; echo nothing")
    wire.cancel(in_order[0])
    wire.process.stdin.write(b"\nnot JSON \xff\n")
    assert wire.text(reading) == "nothing\n[exit 0]"

    assert wire.text(wire.start(r"printf 'a\377\0b\033[31m'")) == "a\ufffd\0b\n[exit 0]"
    long = wire.text(wire.start("seq 300000"))
    assert len(long) < 10_000 and long.endswith("\n300000\n[exit 0]")
    handle, line = re.search(r'path="(rig-output:\w+)", offset=(\d+)', long).groups()
    page = wire.request("tools/call", name="read_file", arguments={"path": handle, "offset": int(line)})
    assert wire.text(page).startswith(f"{line}\n")

    write(workspace, {os.fsdecode(b"caf\xe9.txt"): "the only copy"})
    assert "Refused" in wire.text(wire.start("rm caf*"))
    # An error about a folder quotes the names in it as they are.
    assert "caf" in wire.text(wire.request("tools/call", name="read_file", arguments={"path": "."}))

    rest, errors = wire.process.communicate()
    assert (wire.process.returncode, rest) == (0, b"") and b"Traceback" not in errors


def close_input(wire):
    wire.process.stdin.close()


def die(wire):
    """The kernel closes all that a killed client had open."""
    for pipe in (wire.process.stderr, wire.process.stdout, wire.process.stdin):
        pipe.close()


def stop_listening(wire):
    wire.process.stdout.close()
    wire.request("ping")


def signalling(*numbers):
    return lambda wire: [wire.process.send_signal(number) for number in numbers]


@pytest.mark.parametrize(
    ("leave", "code"),
    [
        pytest.param(die, 0, id="killed client"),
        pytest.param(signalling(signal.SIGTERM), 143, id="SIGTERM", marks=more),
        pytest.param(close_input, 0, id="end of input", marks=more),
        pytest.param(stop_listening, 0, id="closed output", marks=more),
        pytest.param(signalling(signal.SIGHUP, signal.SIGTERM), 129, id="two signals", marks=more),
        pytest.param(signalling(signal.SIGKILL), -9, id="SIGKILL", marks=more),
    ],
)
def test_nothing_outlasts_the_client(connect, workspace, leave, code):
    wire = connect()
    command, job = sleeper()
    assert "job 1" in wire.text(wire.start(f"echo job > job.txt; {command} &"))
    _, marker = start_slow_write(wire)
    wire.start("touch queued.txt")
    scratch = ".local/state/rig/*/scratch/*-*"
    assert is_running(job) and list(Path.home().glob(scratch))

    leave(wire)
    assert wire.process.wait(30) == code
    if code < 0:  # The sandbox notices by itself, and the next rig clears the folder away.
        wait_for(lambda: not is_running(job) and not is_running(marker))
    else:
        assert not is_running(job) and not is_running(marker) and not list(Path.home().glob(scratch))
    assert sorted(path.name for path in workspace.glob("*.txt")) == ["a.txt", "job.txt"]
    assert wire.process.stderr.closed or b"Traceback" not in wire.process.stderr.read()


@more
def test_a_job_outlasts_a_cancelled_call_which_reports_progress(connect):
    wire = connect()
    command, job = sleeper()
    wire.answer(wire.start(command, background=True))
    slow = wire.start(sleeper()[0], meta={"progressToken": "slow"})
    assert wire.hear(method="notifications/progress")["params"]["progressToken"] == "slow"
    wire.cancel(slow)
    assert wire.text(wire.start("echo next")) == "next\n[exit 0]" and is_running(job)
    wire.answer(wire.request("tools/call", name="job", arguments={"number": 1, "stop": True}))
    assert not is_running(job)


@more
def test_a_journal_that_cannot_be_written_is_a_tool_error(connect, workspace):
    wire = connect()
    [journal] = Path.home().glob(".local/state/rig/*/journal/*.jsonl")
    journal.unlink()
    journal.mkdir()
    number = wire.start("touch new.txt")
    assert wire.answer(number)["isError"] and "journal" in wire.text(number)
    assert not (workspace / "new.txt").exists()
