"""What the file tools do with a file's bytes. Where those come from and go to is the caller's business."""

import os
import stat

from rig.core.basics.errors import PathError, ToolError
from rig.core.basics.types import Call
from rig.core.calls.actions import MAX_FILE
from rig.tools.edits import edited
from rig.tools.styles import Text, unreadable


def check(call: Call, status: os.stat_result | None) -> None:
    """Refuse a path that the tool cannot work on."""
    path = call.args["path"]
    if not status and call.tool != "write_file":
        create = " To create one, use write_file." if call.tool == "edit_file" else ""
        raise PathError(f"there is no file {path}.{create}")
    if status and stat.S_ISDIR(status.st_mode):
        raise PathError(f"{path} is a folder. Name a file in it.")
    if not status and path.endswith("/"):
        raise ToolError(f"{path} names a folder. Name a file: its folders are made with it.")
    if status and not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not an ordinary file. Look at it with run.")
    if status and status.st_size > MAX_FILE and call.tool != "write_file":
        raise ToolError(f"{path} is too large: over {MAX_FILE >> 20} MB. Use run, with head, grep or sed.")


def shown(call: Call, content: bytes) -> str:
    return _text(call, content).view


def written(call: Call, content: bytes) -> bytes:
    """The file's new content, given its present one."""
    if call.tool == "write_file":
        return Text(b"" if unreadable(content) else content).rewritten(call.args["content"])
    return edited(_text(call, content), **call.args)


def _text(call: Call, content: bytes) -> Text:
    if why := unreadable(content):
        raise ToolError(f"{call.args['path']} {why}.")
    return Text(content)
