"""What the next rig does after one that was stopped half-way."""

import contextlib
import os
import signal
import sqlite3
import subprocess

import pytest
from cli.launch import (
    NEW,
    OLD,
    OVERWRITE,
    command_line,
    rig_in,
    signalled_half_way,
    state_folder,
    texts,
    write_old_files,
)
from gate.scenes import passes
from support import repository, wait_for

from rig import Gate


@pytest.mark.more
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_undo_after_an_interrupted_one_only_finishes_it(workspace, name):
    write_old_files(workspace)
    with Gate(workspace) as gate:
        passes(gate, "echo x > earlier", OVERWRITE)
    assert signalled_half_way(workspace, signal.Signals[name], "undo").wait(60) != 0
    done = rig_in(workspace, "undo")
    assert texts(workspace) == {OLD}
    assert (workspace / "earlier").exists()
    assert "interrupted" in done.stdout + done.stderr
    rig_in(workspace, "undo")
    assert not (workspace / "earlier").exists()


def test_an_interrupted_undo_can_be_redone(workspace):
    write_old_files(workspace)
    with Gate(workspace) as gate:
        passes(gate, OVERWRITE)
    assert signalled_half_way(workspace, signal.SIGKILL, "undo").wait(60) != 0
    assert texts(workspace) == {OLD, NEW}
    rig_in(workspace, "undo")
    rig_in(workspace, "redo")
    assert texts(workspace) == {NEW}


@pytest.mark.more
def test_a_killed_redo_is_not_left_half_way(workspace):
    write_old_files(workspace)
    with Gate(workspace) as gate:
        passes(gate, OVERWRITE)
    rig_in(workspace, "undo")
    assert signalled_half_way(workspace, signal.SIGKILL, "redo").wait(60) == -signal.SIGKILL
    assert texts(workspace) == {OLD, NEW}
    rig_in(workspace, "diff")
    assert texts(workspace) in ({OLD}, {NEW})
    rig_in(workspace, "undo")
    assert texts(workspace) == {OLD}


@pytest.mark.parametrize(
    ("has_git", "new_place", "start_in", "command"),
    [
        (True, "renamed", ".", ["undo"]),
        (True, "elsewhere/project", "sub", ["diff"]),
        (False, "renamed", ".", ["exec", "true"]),
    ],
    ids=["renamed", "moved, from a subfolder", "no git"],
)
def test_a_project_that_moved_after_a_crash_is_recovered(workspace, tmp_path, has_git, new_place, start_in, command):
    if has_git:
        repository(workspace, {"sub/a": "a\n"})
    write_old_files(workspace)
    assert signalled_half_way(workspace, signal.SIGKILL, "exec", OVERWRITE).wait(60) == -signal.SIGKILL
    moved = tmp_path / new_place
    os.renames(workspace, moved)
    assert texts(moved) == {OLD, NEW}
    done = rig_in(moved / start_in, *command)
    assert texts(moved) == {OLD}
    assert "interrupted" in done.stderr or "recover" in done.stderr.lower()


@pytest.mark.more
@pytest.mark.parametrize("command", [["diff"], ["exec", "true"]], ids=["diff", "exec"])
def test_rig_says_that_it_waits_for_a_suspended_one(workspace, tmp_path, command):
    write_old_files(workspace)
    messages = tmp_path / "messages"
    with signalled_half_way(workspace, signal.SIGSTOP, "exec", OVERWRITE) as suspended, messages.open("w") as file:
        assert os.WIFSTOPPED(os.waitpid(suspended.pid, os.WUNTRACED)[1])
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command_line(*command), cwd=workspace, stderr=file, **quiet) as waiting:
            try:
                wait_for(lambda: "waiting for another rig" in messages.read_text())
                assert waiting.poll() is None
            finally:
                suspended.send_signal(signal.SIGCONT)
    assert (suspended.returncode, waiting.returncode, texts(workspace)) == (0, 0, {NEW})
    assert "waiting" not in rig_in(workspace, *command).stderr


@pytest.mark.more
@pytest.mark.parametrize("damage", ["overwritten", "removed"])
def test_a_damaged_copy_costs_only_its_own_change_set(workspace, damage):
    mine = os.urandom(2_000_000)
    (workspace / "large").write_bytes(mine)
    with Gate(workspace) as gate:
        passes(gate, "echo more >> large", "echo x > later")
    with contextlib.closing(sqlite3.connect(state_folder() / "store.sqlite")) as store, store:
        statement = (
            "UPDATE blocks SET content = zeroblob(length(content))" if damage == "overwritten" else "DELETE FROM blocks"
        )
        assert store.execute(statement).rowcount
    assert "+x\n" in rig_in(workspace, "diff").stdout
    rig_in(workspace, "undo")
    assert not (workspace / "later").exists()
    rig_in(workspace, "undo", code=1)
    assert (workspace / "large").read_bytes() == mine + b"more\n"
    rig_in(workspace, "exec", "echo x > next")
    rig_in(workspace, "undo")
    assert not (workspace / "next").exists()
