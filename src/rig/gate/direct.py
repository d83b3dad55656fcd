"""Carries out a call with the user's own rights: no sandbox and no undo."""

import os
from pathlib import Path

from rig.core.interrupts import uninterrupted
from rig.core.sandbox.host import run_on_host
from rig.core.types import Call, Limits, Result, Sink
from rig.gate.refusal import with_note
from rig.tools import files
from rig.tools.table import ToolError


def perform(call: Call, workspace: Path, limits: Limits, sink: Sink | None, stdin: int | None) -> Result:
    if call.tool == "run":
        code, output = run_on_host(call.args["command"], workspace, limits.seconds, sink, stdin)
        note = f"The command was stopped: it passed the limit seconds = {limits.seconds}." if code is None else ""
        return Result(with_note(output, note), 124 if code is None else code, note=note)
    try:
        return _use_file(call, workspace)
    except OSError as error:
        raise ToolError(f"{call.args['path']}: {error.strerror}") from error


def _use_file(call: Call, workspace: Path) -> Result:
    path, content = workspace / os.path.expanduser(call.args["path"]), b""
    files.check(call, path.stat() if path.exists() else None)
    if path.exists():
        with path.open("rb") as file:
            content = file.read(files.MAX_FILE)
    if call.tool == "read_file":
        return Result(files.shown(call, content))
    content = files.written(call, content)
    with uninterrupted():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Result(f"Wrote {call.args['path']}.", changed=(call.args["path"],))
