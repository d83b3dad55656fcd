"""Turns each tool's call into an action for the gate."""

from collections.abc import Callable
from functools import partial

from rig.core.actions import Action, Command, FileUse, FromMemory, JobUse, SaveNotes
from rig.core.types import Call
from rig.core.workspace import Workspace
from rig.tools import files, table
from rig.tools.pages import HANDLE, Pages
from rig.tools.paths import advice


def _run(call: Call) -> Action:
    text = call.args["command"]
    if call.args["background"] and not call.args["outside"]:
        # The pause lets the model see whether it has started.
        text = f'{{ (\n{text}\n); echo "[It ended with exit code $?.]"; }} & sleep 1'
    return Command(text, call.args["outside"])


def _read(call: Call) -> Action:
    return FileUse(call.args["path"], True, partial(files.check, call), partial(files.shown, call))


def _write(call: Call) -> Action:
    reads = call.tool == "edit_file"  # Its errors quote the file.
    return FileUse(call.args["path"], reads, partial(files.check, call), partial(files.written, call), writes=True)


ACTIONS: dict[str, Callable[[Call], Action]] = {
    "run": _run,
    "read_file": _read,
    "write_file": _write,
    "edit_file": _write,
    "update_progress": lambda call: SaveNotes(call.args["notes"]),
    "job": lambda call: JobUse(call.args["number"], call.args["stop"]),
}


class Toolbox:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.pages = workspace, Pages()

    def checked(self, call: Call) -> Call:
        return table.checked(call)

    def action(self, call: Call) -> Action:
        if call.args.get("path", "").startswith(HANDLE):
            return FromMemory(partial(self.pages.read, call))
        return ACTIONS[call.tool](call)

    def advice(self, path: str) -> str:
        return advice(path, self._workspace.repository, self._workspace.policy)
