"""The tools: their arguments, and the check that a call fits them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rig.core.basics.errors import ToolError
from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Result
from rig.tools.loose import as_meant
from rig.wording.refusal import noting

# NUL cannot be passed to the kernel, so it would make the judged text differ from what runs.
Name = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Command = Annotated[str, Meta(min_length=1, max_length=100_000, pattern=r"^[^\x00]*$")]

# Arguments that models bring from other agents, and that would not change what a call does to files.
_IGNORED = ("description", "explanation", "justification", "reason", "timeout")
_BLANK = (None, False, "", "null", "None")


class Run(Struct):
    """Run a bash command in the workspace, in a sandbox. Use it to list, search and test.

    Set `background` for a server. Set `outside` only if it needs the user's credentials.
    """

    command: Command
    outside: bool = False
    background: bool = False


class ReadFile(Struct):
    """Read a text file. A long one comes in pages, each naming the next call.

    Optional: `offset` is the first line (from 1), `limit` the number of lines, `column` where to start in a long line.
    """

    path: Name
    offset: int = 1
    limit: int = 0
    column: int = 1


class WriteFile(Struct):
    """Create a file and its folders, or replace all of its content. To change a part, use edit_file."""

    path: Name
    content: str


class EditFile(Struct):
    """Replace `old` with `new`. Copy `old` exactly from the file, with its indentation. It must occur only once."""

    path: Name
    old: str
    new: str


class UpdateProgress(Struct):
    """Replace your notes on what is done and what is left."""

    notes: str


class UseJob(Struct):
    """Show the new output of a background job, or `stop` it. Without `number`, list the jobs."""

    number: int = 0
    stop: bool = False


TOOLS: dict[str, type[Struct]] = {
    "run": Run,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "update_progress": UpdateProgress,
    "job": UseJob,
}


def checked(call: Call) -> Call:
    """The call with exactly its tool's arguments, so that the policy and the tool see the same thing."""
    if call.tool not in TOOLS:
        tools = ", ".join(f"{name}({', '.join(required_by(tool))})" for name, tool in TOOLS.items())
        raise ToolError(f"there is no tool {one_line(call.tool, 60)!r}. The tools are: {tools}.")
    tool = TOOLS[call.tool]
    try:
        args: dict[str, Any] = msgspec.structs.asdict(
            msgspec.convert(as_meant(_given(call.args, tool), tool), tool, strict=False)
        )
        msgspec.json.encode(args)  # A lone surrogate is legal in JSON, but is not text.
    except (ValueError, msgspec.ValidationError) as error:
        # Most models are not offered `outside`, and a small one tries whatever an error names.
        names = ", ".join(name for name in tool.__struct_fields__ if name != "outside")
        raise ToolError(f"{error}. Call {call.tool}({names}).") from error
    return Call(call.tool, args, call.id)


def required_by(tool: type[Struct]) -> tuple[str, ...]:
    return tool.__struct_fields__[: len(tool.__struct_fields__) - len(tool.__struct_defaults__)]


def _given(args: object, tool: type[Struct]) -> dict[str, Any]:
    """Without the optional arguments that are left blank."""
    if not isinstance(args, dict):
        raise ValueError("the arguments must be an object")
    required = required_by(tool)
    missing = [f"`{name}` is missing" for name in required if args.get(name) is None]
    # A file tool that ignored `append` would lose work. A command means what its text says, so it runs.
    if missing or (tool is not Run and _unknown(args, tool)):
        raise ValueError(", and ".join(_unknown(args, tool) + missing))
    return {name: value for name, value in args.items() if name in required or value not in _BLANK}


def _unknown(args: dict[str, Any], tool: type[Struct]) -> list[str]:
    known = (*tool.__struct_fields__, *_IGNORED)
    names = [str(name) for name, value in args.items() if name not in known and value not in _BLANK]
    return [f"there is no argument {one_line(name, 40)!r}" for name in names[:3]]


def noting_unused(proposed: Call, result: Result) -> Result:
    """Tell the model of the arguments that a command went without."""
    if proposed.tool != "run" or not (unknown := _unknown(proposed.args, Run)):
        return result
    return noting(result, f"Unknown arguments were ignored: {', and '.join(unknown)}.")
