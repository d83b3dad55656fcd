"""Finds tool calls that a server left in a reply's text.

Only a reply that is nothing but calls counts. Beside prose, a call cannot be told from a quotation of one.
"""

import json
import re
from typing import Any

from rig.agent.model.fragments import MAX_CALLS, RawCall, as_object, as_text

OPENINGS = ("<tool_call>", "<function=")
_SPACE = re.compile(r"\s*")
_FUNCTION = re.compile(r"<function=([\w.-]+)>")
_PARAMETER = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FUNCTION_END = re.compile(r"\s*</function>")
_OPEN, _CLOSE = re.compile(r"<tool_call>\s*"), re.compile(r"\s*</tool_call>")
_CODE = re.compile(r"^ {0,3}(```+|~~~+).*?(?:^ {0,3}\1|\Z)|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_ATTEMPT = re.compile(r"^ {0,3}(<tool_call>|<function=|\[TOOL_CALLS\])|</(tool_call|function)>\Z", re.MULTILINE)
_NAMED = re.compile(r'(?:```\w*\s*)?(?:\[\s*)?\{\s*"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"')


def text_calls(text: str, offered: set[str]) -> list[RawCall]:
    """Hermes JSON or Qwen3-Coder XML in tags, or bare JSON. Nothing, unless all of the text fits."""
    text, at = text.strip(), 0
    calls: list[RawCall] = []
    try:
        while at < len(text) and len(calls) <= MAX_CALLS:
            tag = _OPEN.match(text, at)
            at = tag.end() if tag else at
            found, at = _xml(text, at) if text.startswith("<", at) else _json(text, at)
            if tag:
                at = _after(_CLOSE, text, at)
            elif not offered.issuperset(call.name for call in found):
                return []
            calls += found
            at = _after(_SPACE, text, at)
    except (ValueError, RecursionError):
        return []
    return calls if len(calls) <= MAX_CALLS else []


def looks_like_a_call(text: str, offered: set[str]) -> bool:
    """Whether a reply without calls seems to have tried for one."""
    named = _NAMED.match(text)
    if named and named[1] in offered and (not text.startswith("`") or text.endswith("```")):
        return True
    return bool(_ATTEMPT.search(without_code(text)))


def without_code(text: str) -> str:
    """Markdown's code is blanked, and all else keeps its place."""
    return _CODE.sub(lambda code: "_" * len(code[0]), text)


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    if not (match := pattern.match(text, at)):
        raise ValueError
    return match.end()


def _json(text: str, at: int) -> tuple[list[RawCall], int]:
    value, at = json.JSONDecoder().raw_decode(text, at)
    return [_call(item) for item in (value if value and isinstance(value, list) else [value])], at


def _call(value: Any) -> RawCall:
    match value:
        case {"name": str(name), "arguments": given, **rest} | {"name": str(name), "parameters": given, **rest}:
            # A tool's description has a name and parameters too.
            if rest.keys() <= {"id", "type"} and as_object(arguments := as_text(given)) is not None:
                return RawCall(name, [arguments])
    raise ValueError


def _xml(text: str, at: int) -> tuple[list[RawCall], int]:
    """Every value is a string. The gate converts it to the type that the tool takes."""
    if not (function := _FUNCTION.match(text, at)):
        raise ValueError
    at, arguments = function.end(), {}
    while parameter := _PARAMETER.match(text, at):
        if parameter[1] in arguments or "<parameter=" in parameter[2]:  # A closing tag is missing.
            raise ValueError
        at, arguments[parameter[1]] = parameter.end(), parameter[2]
    return [RawCall(function[1], [json.dumps(arguments)])], _after(_FUNCTION_END, text, at)
