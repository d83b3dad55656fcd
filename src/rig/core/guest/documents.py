"""Reads an agent's settings files in their own formats, and writes copies of them."""

import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from rig.core.basics.errors import RigError
from rig.core.basics.repository import passes_through
from rig.core.guest.profile import Profile

_MAX_BYTES = 64 << 20
# The way to a value: names in tables, and numbers in lists.
Keys = tuple[str | int, ...]


class Document(Struct):
    """`source` is the file's path from `~/`, the variable's name, or the text that the argument ends in."""

    source: str
    format: str
    data: dict[str, Any]
    kind: Literal["file", "variable", "argument"] = "file"

    def matches(self, pattern: Keys) -> Iterator[Keys]:
        """The keys of each text or table that the pattern leads to. `*` stands for any one key."""
        found: list[tuple[Keys, Any]] = [((), self.data)]
        for wanted in pattern:
            found = [((*keys, key), item) for keys, node in found for key, item in items(node) if wanted in ("*", key)]
        return (keys for keys, _ in found)

    def get(self, keys: Keys) -> Any:
        node: Any = self.data
        for key in keys:
            node = dict(items(node)).get(key)
        return node

    def put(self, keys: Keys, value: object) -> None:
        node: Any = self.data
        for key in keys[:-1]:
            if not isinstance(dict(items(node)).get(key), dict | list):
                node[key] = {}
            node = node[key]
        node[keys[-1]] = value

    def text(self) -> str:
        if self.format == "assignment":
            name = self.source.partition("=")[0]
            return f"{name}={_inline_toml(self.get(tuple(name.strip().split('.'))))}"
        if self.format == "toml":
            import tomli_w

            return tomli_w.dumps(self.data)
        return json.dumps(self.data, indent=2) + "\n"


def _inline_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def parse_assignment(text: str) -> Document:
    """As in `a.b=VALUE`. A value that is not TOML is a text."""
    name, _, given = text.partition("=")
    try:
        value = tomllib.loads(f"value = {given}")["value"]
    except (ValueError, RecursionError):
        value = given.strip().strip("\"'")
    document = Document(text, "assignment", {}, "argument")
    document.put(tuple(name.strip().split(".")), value)
    return document


def items(node: object) -> list[tuple[str | int, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list) else []


def parse(source: str, format: str, text: str, name: str) -> Document:
    """`name` is what the user calls it. An error quotes none of the text, which may hold a key."""
    try:
        if format == "json5":
            import pyjson5

            try:
                data = pyjson5.decode(text) if text.strip() else {}
            except pyjson5.Json5Exception:
                raise ValueError from None
        else:
            data = tomllib.loads(text) if format == "toml" else json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        kind = "TOML" if format == "toml" else "JSON"
        raise RigError(f"{name} is not a valid table of {kind}, so rig cannot keep the keys in it out. Mend it.")
    return Document(source, format, data)


def real_path(in_home: str, profile: Profile) -> Path:
    """Where the user has what the agent will find at `in_home`. The nearest folder that was moved decides."""
    path = Path(in_home).expanduser()
    for usual in sorted(profile.moved, key=len):
        if f"{in_home}/".startswith(f"{usual}/") and (moved := os.environ.get(profile.moved[usual])):
            path = Path(os.path.abspath(os.path.expanduser(moved) + in_home.removeprefix(usual)))
    return path


def require_outside(path: Path, trees: Sequence[Path]) -> None:
    if passes_through(path, trees):
        raise RigError(
            f"the agent's settings at {path} are in the workspace, where an agent could point your key at another "
            "host. Keep them outside the project."
        )


def read_outside(path: Path, trees: Sequence[Path]) -> str | None:
    require_outside(path, trees)
    if not path.is_file():
        return None
    if path.stat().st_size > _MAX_BYTES:
        raise RigError(f"{path} is over {_MAX_BYTES >> 20} MB, which is too large for a settings file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise RigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
