"""Carries out an action with the user's own rights: no sandbox and no undo."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from rig.core.approvals import Approvals
from rig.core.basics.errors import RigError, ToolError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.types import Result, Sink, Verdict
from rig.core.calls.actions import MAX_FILE, FileUse
from rig.core.sandbox.view import trusted_shell


def after_a_yes(verdicts: list[Verdict], approvals: Approvals, workspace: Path) -> "Direct | None":
    """None if nobody said yes. No rule and no earlier answer can allow it."""
    approval = approvals.ask("outside", verdicts, beyond_undo=True)
    return Direct(workspace, approvals.policy.limits.seconds) if approval.is_new_yes else None


def unguarded(approvals: Approvals, workspace: Path) -> "Direct":
    """Under classic and bypass, which keep no promise."""
    if not approvals.is_unguarded:
        raise RigError("the guarded policy runs nothing outside the sandbox without a yes")
    return Direct(workspace, approvals.policy.limits.seconds)


class Direct:
    def __init__(self, workspace: Path, seconds: int) -> None:
        self._workspace, self.seconds = workspace, seconds

    def use_file(self, action: FileUse) -> Result:
        path, content = self._workspace / os.path.expanduser(action.path), b""
        try:
            action.check(path.stat() if path.exists() else None)
            if path.exists():
                with path.open("rb") as file:
                    content = file.read(MAX_FILE)
            outcome = action.use(content)
            if isinstance(outcome, str):
                return Result(outcome)
            with uninterrupted():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(outcome)
        except OSError as error:
            raise ToolError(f"{action.path}: {error.strerror}") from error
        return Result(f"Wrote {action.path}.", changed=(action.path,))

    def run(self, command: str, sink: Sink, stdin: int | None, *, merged: bool) -> int | None:
        """The exit code, or None if time ran out."""
        import subprocess

        environment = {name: value for name, value in os.environ.items() if name != "RIG_API_KEY"}
        deadline = time.monotonic() + self.seconds
        # A session of its own keeps the command off the terminal where questions are answered.
        with (
            _lifeline() as lifeline,
            subprocess.Popen(
                [trusted_shell([self._workspace]), "-c", command],
                cwd=self._workspace,
                env=environment,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merged else subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            pipes = enumerate((process.stdout, process.stderr), 1)
            streams = {pipe.fileno(): number for number, pipe in pipes if pipe}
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
                        return 128 - code if code < 0 else code
                    for pipe in ready:
                        if data := os.read(pipe, 1 << 16):
                            sink(streams[pipe], data)
                        else:
                            del streams[pipe]
                return None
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
