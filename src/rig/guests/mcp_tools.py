"""What an MCP client is told: the tools on offer, the server's instructions, and each result."""

import os
from collections.abc import Iterator

from mcp import types

from rig.api import Gate
from rig.core.basics.types import Call, Result
from rig.tools import classic
from rig.tools.next_steps import with_next_step
from rig.tools.schemas import tool_schemas
from rig.wording.refusal import with_note

# How many characters a result may take. Claude Code cuts the middle out of an error of over 10,000, such as a failed
# command's output, and with it the line that says how to read the rest. A refusal's next steps come on top.
_OUTPUT_ROOM, _PAGE_ROOM = 9_000, 20_000

# What is not here is not offered. `update_progress` serves rig's own context window, and a client has its own.
_TITLES = {
    "run": "Run a command",
    "read_file": "Read a file",
    "write_file": "Write a file",
    "edit_file": "Edit a file",
    "job": "See or stop a job",
}
_RUN = "Run a bash command in the workspace, with no terminal and no input. Use it to list, search, build and test."
_IN_SANDBOX = " It runs in a sandbox. Set `background` for a server, and see its output with the job tool."

_WHERE = "These tools work in {workspace}. Each command starts there, and so do relative paths."
_GATED = """\
rig's gate checks every call. Nobody can say yes to it from here: not you, and not the user in this conversation.
If it refuses a call, do not work around it, with these tools or with any other. Take the next step that it gives.
A refusal names what the user can run in their own terminal, in that folder, such as `rig review` or `rig allow`.
Pass that on word for word. Those commands do nothing for you through these tools."""
_LANDS = "What a call changes lands at once if the gate allows it, and the user can take it back with `rig undo`."
_IN_DRAFT = "You work in the draft {name}, a private copy. The user lands it with: rig review land {name}"
_BYPASS = "BYPASS: RIG_AUTO_APPROVE=1 is set, so every call runs with no gate, no sandbox and no undo."


class Offer:
    def __init__(self, gate: Gate, *, bypass: bool) -> None:
        self._gate, self._bypass = gate, bypass
        self._has_sandbox = not bypass and gate.policy.name != "classic"
        self.tools = {tool.name: tool for tool in self._described()}

    def _described(self) -> Iterator[types.Tool]:
        for schema in tool_schemas():
            name, description, parameters = (schema["function"][key] for key in ("name", "description", "parameters"))
            if name == "run":
                # Only a person can grant it. A client that sends it anyway gets the gate's refusal.
                del parameters["properties"]["outside"]
                description = _RUN + _IN_SANDBOX if self._has_sandbox else _RUN
                if not self._has_sandbox:
                    del parameters["properties"]["background"]
            if name in _TITLES and (name != "job" or self._has_sandbox):
                hints = types.ToolAnnotations(
                    title=_TITLES[name],
                    read_only_hint=name == "read_file",
                    destructive_hint=name != "read_file",
                    idempotent_hint=name in ("read_file", "write_file"),
                    open_world_hint=name == "run",  # A command can reach the hosts that the policy names.
                )
                yield types.Tool(name=name, description=description, input_schema=parameters, annotations=hints)

    def instructions(self) -> str:
        lines = [_WHERE.format(workspace=os.fspath(self._gate.workspace))]
        if self._bypass:
            lines.append(f"{_BYPASS} Tell the user so before you start.")
        elif not self._has_sandbox:
            lines += [_GATED, f"Tell the user that {classic.WARNING}"]
        else:
            lines += [_GATED, _IN_DRAFT.format(name=self._gate.draft.name) if self._gate.draft else _LANDS]
        return _as_unicode("\n".join(lines))

    def perform(self, call: Call) -> Result:
        room = _PAGE_ROOM if call.tool == "read_file" else _OUTPUT_ROOM
        result = self._gate.submit(call, room=room, for_model=True)
        return with_next_step(result)

    def answer(self, call: Call, result: Result) -> types.CallToolResult:
        text = result.output
        if self._bypass:  # Most clients show nobody the server's stderr, so the warning there is not enough.
            text = with_note(text, _BYPASS)
        if call.tool == "run":
            text = f"{text.rstrip()}\n[exit {result.exit_code}]".lstrip("\n")
        return types.CallToolResult(content=[types.TextContent(text=_as_unicode(text))], is_error=result.exit_code != 0)


def _as_unicode(text: str) -> str:
    """A file's name need not be UTF-8, and a message that could not be encoded would end the connection."""
    return text.encode(errors="backslashreplace").decode()
