"""What a stored conversation holds, and what a resume makes of it."""

import contextlib
import json

import pytest
from fake_model import FakeModel, call
from support import wait_for

from rig import RigError
from rig.agent import conversation
from rig.agent.conversation import Conversation
from rig.core.basics.known_secrets import HIDDEN
from rig.core.basics.state import locked


def stored(home):
    return "".join(path.read_text() for path in home.glob(".local/state/rig/*/conversations/*.jsonl"))


@pytest.mark.more
def test_a_resume_keeps_the_policy_that_was_chosen_last(rig_run, workspace):
    (workspace / "mine").write_text("mine")
    with FakeModel([call("run", command="ls")] * 2 + [call("run", command="cat /dev/null > mine")] * 2) as model:
        rig_run(model, "--policy", "classic", "--max-turns", "1", "task")
        rig_run(model, "--resume", "--policy", "guarded", "--max-turns", "1")
        rig_run(model, "--resume", "--max-turns", "1")
        assert (workspace / "mine").read_text() == "mine"
        rig_run(model, "--resume", "--policy", "classic")
        assert (workspace / "mine").read_text() == ""


@pytest.mark.more
def test_a_policy_in_the_home_folder_is_found_again(rig_run, home):
    (home / "strict.toml").write_text("version = 1")
    with FakeModel([]) as model:
        rig_run(model, "--policy=~/strict.toml", "task")
        assert rig_run(model, "--resume").returncode == 0


@pytest.mark.more
def test_hiding_neither_misses_nor_breaks_a_calls_arguments(rig_run, home):
    token = "ghp_" + "fake1234" * 3
    calls = [call("write_file", path="a", content=f"x\ntest1234\n{token}\n"), call("read_file", path="a", limit=100000)]
    with FakeModel(calls) as model:
        rig_run(model, "--max-turns", "2", "task", A_TOKEN="ntest1234", B_TOKEN="100000")
        assert token not in stored(home)
        assert rig_run(model, "--resume").returncode == 0
    _, _, wrote, _, _, read = model.requests[-1]["messages"]
    assert json.loads(wrote["tool_calls"][0]["function"]["arguments"])["content"] == f"x\ntest1234\n{HIDDEN}\n"
    assert "Never write it to a file" in read["content"]


@pytest.mark.more
def test_a_finished_task_with_a_secret_in_it_is_not_done_again(rig_run, workspace, home):
    (workspace / ".env").write_text("DB_PASSWORD=swordfish\n")
    with FakeModel([{"content": "First."}, {"content": "Second."}]) as model:
        rig_run(model, "one")
        for _ in range(2):
            assert rig_run(model, "--resume", "log in with swordfish").stdout == "Second.\n"
    assert "swordfish" not in stored(home)


@pytest.mark.more
def test_a_name_that_is_not_utf8(rig_run, workspace):
    (workspace / "link").symlink_to("b\udcff")
    with FakeModel([call("run", command="touch $'a\\xff'"), call("write_file", path="link", content="b")]) as model:
        assert rig_run(model, "task").returncode == 0
        assert rig_run(model, "--resume").stdout == "Done.\n"
    assert (workspace / "a\udcff").exists() and (workspace / "b\udcff").exists()


def test_a_failed_first_write_does_not_lose_the_header(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    said = {"event": "said", "text": "task", "is_task": True}
    with contextlib.closing(Conversation(tmp_path, "c", "classic")) as first:
        with monkeypatch.context() as patch, pytest.raises(RigError):
            patch.setattr(conversation.os, "write", full)
            first.append(said)
        first.append(said)
    with contextlib.closing(Conversation.latest(tmp_path.glob("*.jsonl"), None)) as found:
        assert found.policy == "classic"


@pytest.mark.parametrize("when", ["start", "call"])
@pytest.mark.more
def test_the_limit_of_time_holds_while_another_rig_has_the_lock(rig_run, start, home, when):
    with FakeModel([]) as model, contextlib.ExitStack() as other:
        rig_run(model, "first")
        (lock,) = home.glob(".local/state/rig/locks/*")
        model.replies.append(lambda _: other.enter_context(locked(lock)) and call("run", command="ls"))
        if when == "start":
            other.enter_context(locked(lock))
        child = start(model, "--max-seconds", "3", "task")
        wait_for(lambda: child.poll() is not None)
    assert child.returncode == 4
