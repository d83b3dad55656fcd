"""Reads a hook's report as a call. All of it is untrusted, and only the tool's name and its subject are kept."""

import json
import re
from collections.abc import Mapping, Sequence

from rig.core.basics.types import Call
from rig.tools.commands import MAX_COMMAND
from rig.wording.short import shortened

# The arguments that say what a tool works on, in the agents' spellings.
_PATHS = ("file_path", "filePath", "notebook_path", "absolute_path", "path")
_OTHERS = ("url", "query", "pattern", "skill", "description")
_IN_PATCH = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_MAX_NAME, _MAX_PATHS, _MAX_ARGUMENT, _MAX_IN_STEP = 100, 50, 4096, 2000


class ReportedCall(Call, frozen=True):
    """One or several of a wrapped agent's calls. Its `tool` is "run" if its subject is all commands."""

    text: str = ""
    paths: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return self.text


def read_report(report: bytes, commands: Mapping[str, str]) -> ReportedCall:
    """Raises ValueError with what is wrong."""
    try:
        fields = json.loads(report.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None
    if not isinstance(fields, dict) or not isinstance(name := fields.get("tool_name"), str) or not name:
        raise ValueError("names no tool")
    given = fields.get("tool_input")
    arguments = given if isinstance(given, dict) else {"input": given}
    texts = {key: _storable(value) for key, value in arguments.items() if isinstance(value, str)}
    if name in commands:
        if (command := texts.get(commands[name])) is None:
            raise ValueError("has no command")
        if len(command) > MAX_COMMAND:
            raise ValueError("has a command that is too long. Put it in a script, and run that")
        return ReportedCall("run", {"command": command}, text=command)
    # "run" is the journal's word for a command, and a name must not be able to read as one.
    tool = "run_" if name == "run" else re.sub(r"[^\w.:-]", "_", name[:_MAX_NAME], flags=re.ASCII)
    patches = (text for text in texts.values() if text.lstrip().startswith("*** Begin Patch"))
    paths = [texts[key] for key in _PATHS if key in texts] or [x for each in patches for x in _IN_PATCH.findall(each)]
    paths = [path for path in paths[:_MAX_PATHS] if len(path) <= _MAX_ARGUMENT]
    # What is too long is left out whole, since a part of a secret would not be known for one.
    others = [texts[key] for key in _OTHERS if key in texts and len(texts[key]) <= _MAX_ARGUMENT]
    return ReportedCall(tool, {}, text=" ".join([tool, *others[:1], *paths]), paths=tuple(paths))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "\\0")


def as_one(calls: Sequence[Call]) -> Call:
    """The subject of a step, from calls that have no secret in them. A command that is cut no longer counts as one."""
    whole = "\n".join(dict.fromkeys(call.subject for call in calls))
    text = shortened(whole, _MAX_IN_STEP)
    is_commands = text == whole and all(call.tool == "run" for call in calls)
    if len(calls) == 1:
        return ReportedCall(calls[0].tool if text == whole else "tools", {}, calls[0].id, text)
    return ReportedCall("run" if is_commands else "tools", {}, text=text)
