"""Arguments of the wrong type, taken as they were plainly meant. Anything doubtful is left for the check to refuse."""

import json
import re
import shlex
from typing import Any

from msgspec import Struct
from msgspec.structs import fields

_YES_AND_NO = {"yes": True, "no": False}
_JSON_FILE = re.compile(r"\.(json[c5]?|ipynb|webmanifest|\w+rc)$", re.IGNORECASE)
_SHELL_OPERATOR = re.compile(r"[|&;]+|\d?[<>]+&?\d?|\d>\S+")


def as_meant(args: dict[str, Any], tool: type[Struct]) -> dict[str, Any]:
    meant = dict(args)
    for field in fields(tool):
        if field.name in args:
            value = args[field.name]
            meant[field.name] = (
                _number_or_truth(value) if field.type in (int, bool) else _text(field.name, value, meant)
            )
    return meant


def _number_or_truth(value: Any) -> Any:
    """msgspec itself takes "7", 7.0, "True" and 1."""
    if not isinstance(value, str):
        return value
    return _YES_AND_NO.get(value.strip().lower(), value.strip())


def _text(name: str, value: Any, args: dict[str, Any]) -> Any:
    """A server that reads markup turns any value that happens to be JSON into JSON."""
    if type(value) is int:  # A fraction may have lost digits on the way, as 3.10 does.
        return str(value)
    if not isinstance(value, list | dict):
        return value
    if name == "content" and _JSON_FILE.search(str(args.get("path"))):
        return _as_json(value)
    if isinstance(value, dict):
        return _as_json(value) if name == "notes" else value
    if not value or not all(isinstance(item, str) for item in value):
        return value
    match name:
        case "command":
            return _command(value)
        case "path":
            return value[0] if len(value) == 1 else value
        case "content" | "notes":
            return "".join(line if line.endswith("\n") else f"{line}\n" for line in value)
    # In an edit, ["a"] is as likely to be that very code as a list of one line.
    return value


def _as_json(value: Any) -> Any:
    try:
        return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    except (TypeError, ValueError, RecursionError):
        return value


def _command(words: list[str]) -> str | list[str]:
    """A program and its arguments, as gpt-oss sends them."""
    match words:
        case [script] | ["bash" | "/bin/bash", "-c" | "-lc", script]:
            return script
    # These would be several commands, or a pipeline, and not one program's arguments.
    if len(words[0].split()) != 1 or any(_SHELL_OPERATOR.fullmatch(word) for word in words):
        return words
    return shlex.join(words)
