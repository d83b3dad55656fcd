"""`rig run` in a draft, and what a resumed model is told of the review."""

import subprocess
import sys

import pytest
from fake_model import FakeModel, call
from support import repository, write


def review(workspace, *arguments):
    command = [sys.executable, "-m", "rig", "review", *arguments]
    return subprocess.run(command, cwd=workspace, capture_output=True, text=True, check=True).stdout


def told(model):
    return "\n".join(message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user")


@pytest.mark.more
def test_a_resume_carries_on_in_the_draft_and_hears_when_it_has_landed(rig_run, workspace):
    repository(workspace, {"a": "one\n"})
    write(workspace, {"notes": "mine\n"})
    steps = [call("run", command="rm notes"), call("edit_file", path="a", old="one", new="two")]
    with FakeModel(steps) as model:
        first = rig_run(model, "--draft", "night", "--max-turns", "1", "tidy up")
        assert (first.returncode, "rig review show night" in first.stderr) == (4, True)
        assert "limit of turns" in review(workspace)
        assert rig_run(model, "--resume").returncode == 0
        assert ((workspace / "a").read_text(), (workspace / "notes").exists()) == ("one\n", True)
        listed = review(workspace)
        assert "tidy up" in listed
        assert "said that it was done" in listed
        review(workspace, "land", "night")
        assert ((workspace / "a").read_text(), (workspace / "notes").exists()) == ("two\n", False)
        model.replies.append(call("write_file", path="b", content="b"))
        rig_run(model, "--resume", "one more thing")
    assert "has landed your earlier work" in told(model)
    assert not (workspace / "b").exists()


@pytest.mark.parametrize(("action", "fate"), [("land", "was landed"), ("drop", "was dropped by the user")])
@pytest.mark.more
def test_a_resumed_model_is_told_once_what_became_of_a_hold(rig_run, workspace, action, fate):
    write(workspace, {"notes": "mine\n"})
    with FakeModel([call("run", command="rm notes")]) as model:
        assert "--draft NAME" in rig_run(model, "tidy up").stderr
        review(workspace, action, review(workspace).split()[0])
        rig_run(model, "--resume", "go on")
        rig_run(model, "--resume", "and on")
    assert told(model).count(f"`rm notes` {fate}") == 1
