"""Carries out an action with the user's own rights: no sandbox and no undo."""

import os
from pathlib import Path

from rig.core.approvals import Approvals
from rig.core.basics.errors import RigError, ToolError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.refusal import noting
from rig.core.basics.types import Limits, Result, Verdict
from rig.core.calls.actions import MAX_FILE, CallStreams, Command, FileUse
from rig.core.sandbox.host import run_on_host
from rig.core.sandbox.view import trusted_shell


def after_a_yes(
    action: Command | FileUse, verdicts: list[Verdict], approvals: Approvals, workspace: Path, streams: CallStreams
) -> Result | None:
    """None if nobody said yes. No rule and no earlier answer can allow it."""
    approval = approvals.ask("outside", verdicts, beyond_undo=True)
    return perform(action, workspace, approvals.policy.limits, streams) if approval.is_new_yes else None


def unguarded(action: Command | FileUse, approvals: Approvals, workspace: Path, streams: CallStreams) -> Result:
    """Under classic and bypass, which keep no promise."""
    if not approvals.is_unguarded:
        raise RigError("the guarded policy runs nothing outside the sandbox without a yes")
    return perform(action, workspace, approvals.policy.limits, streams)


def perform(action: Command | FileUse, workspace: Path, limits: Limits, streams: CallStreams) -> Result:
    if isinstance(action, FileUse):
        try:
            return _use_file(action, workspace)
        except OSError as error:
            raise ToolError(f"{action.path}: {error.strerror}") from error
    shell = trusted_shell([workspace])
    code, output = run_on_host(
        shell, action.text, workspace, limits.seconds, streams.sink, streams.stdin, streams.merged
    )
    if code is None:
        return noting(Result(output, 124), f"The command was stopped: it passed the limit seconds = {limits.seconds}.")
    return Result(output, code)


def _use_file(action: FileUse, workspace: Path) -> Result:
    path, content = workspace / os.path.expanduser(action.path), b""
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
    return Result(f"Wrote {action.path}.", changed=(action.path,))
