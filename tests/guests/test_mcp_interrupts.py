"""A cancellation interrupts the gate as Ctrl-C does, and may come just as rig is talking to the sandbox."""

import signal
import socket
import threading

import pytest
from support import repository, run

from rig import Gate


@pytest.mark.parametrize(("function", "word"), [("send_fds", b"run"), ("recv_fds", b"ended")])
def test_the_next_call_works_though_a_job_keeps_the_sandbox(workspace, monkeypatch, function, word):
    repository(workspace, {"a.txt": "a\n"})
    real = getattr(socket, function)

    def interrupted(channel, *args):
        outcome = real(channel, *args)
        message = args[0][0] if function == "send_fds" else outcome[0]
        if message.startswith(word) and threading.current_thread() is threading.main_thread():
            monkeypatch.setattr(socket, function, real)
            signal.raise_signal(signal.SIGINT)
        return outcome

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Gate(workspace) as gate:
            assert "job 1" in run(gate, "sleep 200 &").note
            monkeypatch.setattr(socket, function, interrupted)
            with pytest.raises(KeyboardInterrupt):
                run(gate, "touch stopped.txt")
            assert run(gate, "touch next.txt; echo next").output == "next\n"
    finally:
        signal.signal(signal.SIGINT, before)
    assert (workspace / "next.txt").exists() and not (workspace / "stopped.txt").exists()
