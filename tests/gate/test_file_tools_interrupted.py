"""Ctrl-C at any stage of a call leaves no process and no half of a change, and the gate goes on working."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from gate.test_file_tools import write
from support import is_running, run, sh, snapshot, wait_for

from rig import Call, Gate
from rig.core.store import transition


@pytest.fixture(autouse=True)
def default_handler():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def interrupt_after(patch, owner, name, is_wanted=lambda result: True):
    """Once. Returns a list that gets what the function returned."""
    original, returned = getattr(owner, name), []

    def interrupted(*args, **options):
        result = original(*args, **options)
        if is_wanted(result):
            patch.setattr(owner, name, original)
            returned.append(result)
            ctrl_c()
        return result

    patch.setattr(owner, name, interrupted)
    return returned


def stopped(gate, command, **options):
    before = snapshot(gate.workspace)
    with pytest.raises(KeyboardInterrupt):
        gate.submit(Call("run", {"command": command}), **options)
    assert snapshot(gate.workspace) == before


def works(gate):
    assert run(gate, "echo next > next").exit_code == 0 and (gate.workspace / "next").read_text() == "next\n"


@pytest.mark.parametrize("bypass", [False, True])
def test_during_a_command(workspace, bypass):
    marker = f"600.{os.getpid()}"

    def once_running(*_):
        wait_for(lambda: is_running(marker))
        ctrl_c()

    with Gate(workspace, bypass=bypass) as gate:
        stopped(gate, f"{'' if bypass else 'touch half;'} sleep {marker} & echo started; wait", sink=once_running)
        wait_for(lambda: not is_running(marker))
        works(gate)


def test_during_a_question_and_a_landing(workspace, monkeypatch):
    sh(workspace, "echo old | tee a b mine")
    with Gate(workspace, approver=ctrl_c) as gate:
        stopped(gate, "touch half; rm mine")
        placed = interrupt_after(monkeypatch, transition, "_confirm")
        stopped(gate, "echo new | tee a b")
        assert placed
        works(gate)


def test_before_the_sandbox_is_ready(workspace, monkeypatch):
    with Gate(workspace) as gate:
        started = interrupt_after(monkeypatch, subprocess, "Popen", lambda process: "bwrap" in process.args[0])
        stopped(gate, "touch half")
        assert "bwrap" in started[0].args[0] and started[0].returncode is not None
        works(gate)


def test_a_write_with_no_sandbox_is_finished(workspace, monkeypatch):
    def slowly(path, content):
        with path.open("wb") as file:
            ctrl_c()
            file.write(content)

    with Gate(workspace, bypass=True) as gate, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(Path, "write_bytes", slowly)
        gate.submit(write("f", "whole"))
    assert (workspace / "f").read_text() == "whole"
