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
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise ValueError("it has to be a regular file")
    if status.st_size > max_bytes:
        raise ValueError(f"it can be at most {max_bytes // 1024} KiB")
    try:
        return tomllib.loads(text := path.read_text("utf-8-sig"))
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}{_culprit(text, str(error))}") from None


def _culprit(text: str, error: str) -> str:
    """A no-break space or a curly quote, pasted from a page, looks like what it should be."""
    place = re.search(r"line (\d+), column (\d+)", error)
    char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if char.isascii() else f". Replace the {unicodedata.name(char, 'invisible character').lower()} there"


def explained(fault: str, kind: type) -> str:
    """msgspec's complaint about a table that should have been a `kind`, with the words that would do."""
    wrong = re.fullmatch(r"Invalid enum value .* - at `.*\.(\w+)(?:\[\d+\])?`", fault)
    words = dict.fromkeys(_words(msgspec.json.schema(kind), wrong[1]) if wrong else ())
    return fault.replace("`$.", "`") + f". Use one of: {', '.join(words)}" * bool(words)


def _words(schema: Any, key: str, is_inside: bool = False) -> Iterator[str]:
    for name, value in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if name == "enum" and is_inside:
            yield from filter(None, map(str, value))
        elif isinstance(value, dict | list):
            yield from _words(value, key, is_inside or name == key)
