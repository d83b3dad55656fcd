"""Journals and conversations go when their days are up."""

import os
import time

import pytest
from cli.launch import rig_in, set_limits, state_folder
from fake_model import FakeModel
from support import repository, write


@pytest.fixture
def converse(monkeypatch):
    """Runs the agent in a folder, and gives the messages that its model saw last."""

    def converse(folder, *args):
        with FakeModel([]) as model:
            monkeypatch.setenv("RIG_BASE_URL", model.url)
            monkeypatch.setenv("RIG_MODEL", "scripted")
            rig_in(folder, "run", *args)
        return model.requests[-1]["messages"]

    return converse


def records():
    """The one conversation, and its journal."""
    [conversation] = state_folder().glob("conversations/*.jsonl")
    return conversation, state_folder() / "journal" / conversation.name


@pytest.mark.parametrize(
    ("limits", "left_by_day"),
    [
        ({}, {89: [True, True], 91: [False, True], 364: [False, True], 366: [False, False]}),
        ({"conversation_days": 500, "journal_days": 2}, {3: [True, False], 499: [True, False], 501: [False, False]}),
    ],
    ids=["by default", "as the user set"],
)
@pytest.mark.more
def test_old_records_are_removed(workspace, converse, limits, left_by_day):
    set_limits(**limits)
    converse(workspace, "a task")
    files = records()
    for day, left in left_by_day.items():
        rig_in(workspace, "exec", "true", days_later=day)
        assert [file.exists() for file in files] == left, day


@pytest.mark.more
def test_the_days_count_from_the_last_write(workspace, converse):
    converse(workspace, "a task")
    files = records()
    last_write = time.time() + 350 * 86400
    for file in files:
        os.utime(file, (last_write, last_write))
    rig_in(workspace, "exec", "true", days_later=400)
    assert [file.exists() for file in files] == [True, True]
    rig_in(workspace, "exec", "true", days_later=800)
    assert [file.exists() for file in files] == [False, False]


@pytest.mark.parametrize("key", ["journal_days", "conversation_days"])
def test_a_workspace_cannot_shorten_them(workspace, key):
    write(workspace, {"rig.toml": f"[limits]\n{key} = 1\n"})
    message = rig_in(workspace, "exec", "touch made", code=1).stderr
    assert key in message and "loosen" in message
    assert not (workspace / "made").exists()


@pytest.mark.more
def test_a_resume_prefers_a_conversation_from_its_own_folder(workspace, converse):
    repository(workspace, {"sub/a": "a\n"})
    converse(workspace, "the task at the top")
    converse(workspace / "sub", "the task below")
    seen = str(converse(workspace, "--resume", "go on"))
    assert "the task at the top" in seen and "the task below" not in seen
    seen = str(converse(workspace / "sub", "--resume", "go on"))
    assert "the task below" in seen and "the task at the top" not in seen
    assert len(list(state_folder().glob("conversations/**/*.jsonl"))) == 2
