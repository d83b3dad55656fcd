"""`rig run` as a process, against a scripted model."""

import json
import os
import socket
import subprocess
import sys

import pexpect
import pytest
from fake_model import FakeModel, call

RUN = [sys.executable, "-m", "rig", "run", "--policy", "classic"]
REMOVE = call("run", command="rm keep.txt")


def environment(url, **more):
    return os.environ | {"RIG_BASE_URL": url, "RIG_MODEL": "scripted"} | more


def run(workspace, url, *flags, stdin="", **more):
    return subprocess.run(
        [*RUN, *flags, "task"],
        cwd=workspace,
        env=environment(url, **more),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture
def keep(workspace):
    (workspace / "keep.txt").write_text("mine")
    return workspace / "keep.txt"


@pytest.mark.parametrize("switch", ["", "0", "true", "1 "])
def test_with_nobody_there_the_answer_is_no(workspace, keep, home, switch):
    with FakeModel([REMOVE, call("read_file", path="keep.txt")]) as model:
        done = run(workspace, model.url, stdin="y\n", RIG_AUTO_APPROVE=switch)
    assert keep.exists()
    assert (done.returncode, done.stdout) == (3, "Done.\n")
    assert "Refused" in model.requests[1]["messages"][-1]["content"]
    assert "mine" in model.requests[2]["messages"][-1]["content"]
    [journal] = home.glob(".local/state/rig/*/journal/*.jsonl")
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    first = next(record for record in records if record["event"] == "verdict")
    assert (first["rule"], first["by"], first["allowed"]) == ("classic.danger-sign", "nobody", False)


@pytest.mark.parametrize(("typed", "removed"), [("y\n", True), ("n\n", False), ("\n", False), ("\x04", False)])
def test_a_person_decides(workspace, keep, typed, removed):
    with FakeModel([REMOVE]) as model:
        child = pexpect.spawn(RUN[0], [*RUN[1:], "task"], cwd=workspace, env=environment(model.url))
        child.expect("Allow")
        child.send(typed)
        child.expect(pexpect.EOF)
        child.close()
    assert keep.exists() != removed
    assert child.exitstatus == (0 if removed else 3)


def test_the_verdict_is_journalled_before_the_tool_runs(workspace):
    with FakeModel([call("run", command="cat ~/.local/state/rig/*/journal/*")]) as model:
        run(workspace, model.url)
    assert "classic.safe-prefix" in model.requests[1]["messages"][-1]["content"]


def test_running_out_of_turns(workspace):
    with FakeModel([call("run", command="ls")] * 3) as model:
        assert run(workspace, model.url, "--max-turns", "2").returncode == 4
    assert len(model.requests) == 2


@pytest.mark.parametrize("bad", [call("nonsense"), call("run"), call("run", command=["cd a", "ls"])])
def test_a_bad_call_is_an_error_for_the_model(workspace, bad):
    with FakeModel([bad]) as model:
        assert run(workspace, model.url).returncode == 0
    assert model.requests[1]["messages"][-1]["content"].startswith("Error")


@pytest.mark.parametrize(
    ("reply", "more", "fix"),
    [(401, {}, "RIG_API_KEY"), (404, {}, "RIG_MODEL"), (404, {"RIG_MODEL": ""}, "RIG_MODEL")],
)
def test_set_up_faults_name_the_fix(workspace, reply, more, fix):
    with FakeModel([reply]) as model:
        done = run(workspace, model.url, **more)
    assert done.returncode == 1
    assert fix in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_a_dead_server_names_the_fix(workspace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = run(workspace, f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert done.returncode == 1
    assert "RIG_BASE_URL" in done.stderr.splitlines()[-1]
