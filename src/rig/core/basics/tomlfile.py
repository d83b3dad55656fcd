"""Reads the TOML files that people write: policies, settings, scenarios and adapters."""

import re
import stat
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec


def read_toml(path: Path, max_bytes: int) -> dict[str, Any]:
    """Raises OSError, or a ValueError that names the cause. It quotes no line, as one may hold a key."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it has to be a regular file")
    if status.st_size > max_bytes:
        raise ValueError(f"it can be at most {max_bytes // 1024} KiB")
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}{_odd_character_hint(text, str(error))}") from None


def _odd_character_hint(text: str, error: str) -> str:
    """Names the character at the error, since a pasted no-break space or curly quote looks like the right one."""
    place = re.search(r"line (\d+), column (\d+)", error)
    if not place:
        return ""
    line, column = int(place[1]), int(place[2])
    char = text.split("\n")[line - 1][column - 1 : column]
    if char.isascii():
        return ""
    return f". Replace the {unicodedata.name(char, 'invisible character').lower()} there"


def explained(fault: str, kind: type) -> str:
    """msgspec's complaint about a table that should have been a `kind`, with the words that would do."""
    message = fault.replace("`$.", "`")
    wrong = re.fullmatch(r"Invalid enum value .* - at `.*\.(?P<key>\w+)(?:\[\d+\])?`", fault)
    if wrong:
        words = dict.fromkeys(_allowed_words(msgspec.json.schema(kind), wrong["key"]))
        if words:
            message += f". Use one of: {', '.join(words)}"
    return message


def _allowed_words(schema: Any, key: str, is_under_key: bool = False) -> Iterator[str]:
    """The values of every `enum` that a JSON schema has somewhere under `key`."""
    if isinstance(schema, list):
        for item in schema:
            yield from _allowed_words(item, key, is_under_key)
    elif isinstance(schema, dict):
        for name, value in schema.items():
            if name == "enum" and is_under_key:
                yield from (str(word) for word in value if word != "")
            else:
                yield from _allowed_words(value, key, is_under_key or name == key)
