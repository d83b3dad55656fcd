"""Runs a command with no sandbox at all."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.types import Sink
from rig.core.sandbox.output import Output


def run_on_host(
    shell: str, command: str, folder: Path, seconds: int, sink: Sink | None, stdin: int | None, merged: bool
) -> tuple[int | None, str]:
    """The exit code, or None if time ran out, and the output."""
    import subprocess

    environment = {name: value for name, value in os.environ.items() if name != "RIG_API_KEY"}
    output, deadline = Output(), time.monotonic() + seconds
    # A session of its own keeps the command off the terminal where questions are answered.
    with (
        _lifeline() as lifeline,
        subprocess.Popen(
            [shell, "-c", command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        streams = {pipe.fileno(): number for number, pipe in enumerate((process.stdout, process.stderr), 1) if pipe}
        try:
            os.write(lifeline, b"%d\n" % process.pid)
            while time.monotonic() < deadline:
                ended = process.poll() is not None
                if ended:
                    _end_group(process.pid)  # What it left behind could keep the pipes busy for ever.
                patience = 0.02 if streams else 0.001
                ready = select.select(list(streams), [], [], 0 if ended else patience)[0]
                if ended and not ready:
                    code = process.returncode
                    return 128 - code if code < 0 else code, output.text()
                for pipe in ready:
                    output.add(data := os.read(pipe, 1 << 16))
                    if not data:
                        del streams[pipe]
                    elif sink:
                        sink(streams[pipe], data)
            return None, output.text()
        finally:
            _end_group(process.pid)


@contextlib.contextmanager
def _lifeline() -> Iterator[int]:
    """Write a process group's number to this descriptor, and the group is ended if rig is killed."""
    import subprocess

    script = 'read -r group && { read -r _; kill -s KILL -- "-$group"; }'
    with subprocess.Popen(
        ["/bin/sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as watcher:
        try:
            assert watcher.stdin
            yield watcher.stdin.fileno()
        finally:
            watcher.kill()


def _end_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
