"""Turns each tool's call into an action for the gate."""

import re
from collections.abc import Callable
from functools import partial

from rig.core.basics.types import Call, Result
from rig.core.calls.actions import FileUse
from rig.core.policy.allowances import Installs
from rig.core.workspace import Workspace
from rig.tools import files, table
from rig.tools.actions import Action, Command, FromMemory, JobUse, SaveNotes
from rig.tools.pages import HANDLE, Pages
from rig.tools.paths import advice
from rig.tools.seen import SeenFiles

# The programs that go by each package manager's settings.
_MANAGERS = {
    "pip": r"(?<!uv )pip",
    "uv": r"\buv\b",
    "npm": r"\b(p?npm|yarn|bun)\b",
    "yarn": r"\byarn\b",
    "cargo": r"\bcargo\b",
    "go": r"\bgo\b",
}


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
    def __init__(self, workspace: Workspace, *, bypass: bool = False) -> None:
        self._workspace, self.pages = workspace, Pages()
        self._seen = SeenFiles(workspace.folder)
        self._is_baseline = bypass or workspace.policy.name == "classic"

    def checked(self, call: Call) -> Call:
        return table.checked(call)

    def action(self, call: Call) -> Action:
        if call.args.get("path", "").startswith(HANDLE):
            return FromMemory(partial(self.pages.read, call))
        action = ACTIONS[call.tool](call)
        if isinstance(action, FileUse) and not self._is_baseline:
            return self._seen.watching(call, action)
        if isinstance(action, Command):
            self._seen.before_command()
        return action

    def learn_from(self, result: Result) -> None:
        self._seen.after_command(result.changed)

    def installs_for(self, command: str) -> Installs:
        from rig.tools import installs

        names = [name for name, programs in _MANAGERS.items() if re.search(programs, command)]
        setups = installs.discover(self._workspace.repository.trees, names)
        for setup in setups:
            for note in setup.notes:
                self._workspace.tell(f"{setup.name}: {note}")
        return installs.combined(setups)

    def advice(self, path: str) -> str:
        return advice(path, self._workspace.repository, self._workspace.policy)
