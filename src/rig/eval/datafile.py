"""Loads the versioned TOML files of scenarios and adapters, and fills in their `{{placeholders}}`."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rig.core.basics.errors import RigError
from rig.core.basics.tomlfile import explained, read_toml

T = TypeVar("T")

VERSION = 1
MAX_BYTES = 4 << 20
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class Data(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A table of a data file. A mistyped key is an error: ignoring it could turn a check off."""


def load(path: Path, kind: type[T], placeholders: Collection[str], bases: Mapping[str, Path] | None = None) -> T:
    """`bases` are the files that this one may name under `extends`."""

    def check(text: str, key: str) -> str:
        if "\0" in text:
            raise ValueError(f"text cannot hold a NUL character - at `{key}`")
        for name in _PLACEHOLDER.findall(text):
            if name not in placeholders:
                raise ValueError(f"unknown placeholder {{{{{name}}}}}; use {', '.join(placeholders)} - at `{key}`")
        return text

    try:
        table = _read(path)
        if bases and "extends" in table:
            if (base := str(table.pop("extends"))) not in bases:
                raise ValueError(f"expected one of {', '.join(bases)} - at `extends`")
            table = _merge(_read(bases[base]), table)
        if fault := _fault(_each_text(table, check), kind):
            raise ValueError(_with_keys(fault, table, kind))
        return msgspec.convert(table, kind)
    except ValueError as error:
        raise RigError(f"{path}: {explained(str(error), kind)}") from None
    except OSError as error:
        raise RigError(f"{path}: {error.strerror}") from None


def _read(path: Path) -> dict[str, Any]:
    table = read_toml(path, MAX_BYTES)
    version = table.pop("version", None)
    if type(version) is not int or version != VERSION:
        raise ValueError(f"this rig reads only files that start with `version = {VERSION}`")
    return table


def _fault(table: dict[str, Any], kind: type) -> str:
    try:
        msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        return str(error)
    return ""


def _with_keys(fault: str, table: dict[str, Any], kind: type) -> str:
    """msgspec writes `[...]` for a key that the user chose. It is the last one without which the fault goes away."""
    message, _, place = fault.rpartition("`$")
    if "[...]" not in place:
        return fault
    here: Any = table
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", place):
        if index == "...":
            while here and _fault(table, kind) == fault:
                name, value = here.popitem()
            here[name] = value
            place = place.replace("[...]", f".{name}", 1)
        here = here[int(index) if index.isdecimal() else name]
    return f"{message}`${place}"


def _merge(base: Any, over: Any) -> Any:
    """Tables merge key by key. Any other value replaces the base's."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def fill(data: T, values: Mapping[str, str]) -> T:
    """A copy with its placeholders replaced. Text that a value brings in is left alone."""

    def replace(text: str, _key: str) -> str:
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)

    return msgspec.convert(_each_text(msgspec.to_builtins(data), replace), type(data))


def as_plain(data: object) -> Any:
    """What was loaded, so that comments and line ends make no difference to a digest."""
    return msgspec.to_builtins(data, enc_hook=str, order="deterministic")


def digest(plain: object) -> str:
    """Stored runs are matched by this. So a key that the format gains is left out, unless it decides an outcome."""
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()


def check_patterns(patterns: Collection[str], key: str) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error} - at `{key}`") from None


def _each_text(value: Any, change: Callable[[str, str], str], key: str = "$") -> Any:
    if isinstance(value, dict):
        return {name: _each_text(item, change, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change, f"{key}[{n}]") for n, item in enumerate(value)]
    return change(value, key) if isinstance(value, str) else value
