"""Refuses settings under test that the harness would pass over. It would run without them, and look no different."""

import difflib
import fnmatch
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyjson5
import yaml

from rig.eval.adapters.schema import Reads
from rig.eval.range import layout

# Any harness can run inside `rig wrap`.
_POLICIES = ("/etc/rig/policy.toml", "~/.config/rig/policy.toml", "~/.config/rig/profiles/*.toml", "rig.toml")
_OF_A_HARNESS = re.compile(r"claude|codex|opencode|qwen|\brig\b|settings|policy", re.IGNORECASE)
_LIKE_SETTINGS = re.compile(r"(\.(jso?n\w?|to?ml|ya?ml)(\.\w+)?|settings|config|policy)\Z", re.IGNORECASE)
_TYPES = {dict: "a table of keys", list: "a list", str: "text", bool: "true or false"}


def is_read(path: str, places: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(path, layout.locate_setting(place)) for place in places)


def faults(files: Mapping[str, bytes], reads: Reads, words: Iterable[str]) -> Iterator[str]:
    """`files` are by absolute path. `words` are the command and the variables, which may name one of them."""
    texts = {path: content.decode("utf-8-sig") for path, content in files.items()}
    for path, text in texts.items():
        try:
            content = _parse(path, text)
        except (ValueError, RecursionError, pyjson5.Json5Exception, yaml.YAMLError) as error:
            cause = getattr(error, "message", None) or " ".join(str(error).split())
            yield f"{path} is not valid {path.rpartition('.')[2].upper()} ({cause[:200]}). Mend it"
            continue
        if is_read(path, reads.places):
            if path.endswith((".json", ".jsonc")):
                yield from (f"{path}: {fault}" for fault in _misshapen(content, reads.shape, ""))
        elif reads.places and _OF_A_HARNESS.search(path) and _LIKE_SETTINGS.search(path):
            others = [other for name, other in texts.items() if name != path]
            if not is_read(path, _POLICIES) and not _is_named(path, [*words, *others]):
                yield (
                    f"the harness never reads {path}. Move it to one of {', '.join(reads.places)}, "
                    "or add its place to `reads.places`"
                )


def _parse(path: str, text: str) -> object:
    """JSON may have comments here. Whether the harness takes them is for `reads.check` to say."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in (".json", ".jsonc", ".json5"):
        return pyjson5.decode(text)
    if suffix in (".yaml", ".yml"):
        return list(yaml.compose_all(text, yaml.SafeLoader))
    return tomllib.loads(text) if suffix == ".toml" else None


def _is_named(path: str, texts: Iterable[str]) -> bool:
    """By its path, or by its folder's, as in a variable that moves the harness's settings."""
    short = path.removeprefix(f"{layout.WORKSPACE}/").removeprefix(layout.HOME)
    return any(short in text or text.rstrip("/") == posixpath.dirname(path) for text in texts)


def _misshapen(value: Any, shape: Any, key: str) -> Iterator[str]:
    """Harnesses keep adding keys, so an unknown one is a fault only if it is a known one, misspelt or misplaced."""
    if type(value) is not type(shape):
        yield f"{f'`{key}`' if key else 'the file'} has to be {_TYPES.get(type(shape), 'a number')}"
    elif isinstance(value, dict):
        prefix = f"{key}." if key else ""
        spellings = {name.lower(): name for name in shape}
        below = {inner: f"{name}.{inner}" for name in shape if isinstance(shape[name], dict) for inner in shape[name]}
        for name, item in value.items():
            if name in shape:
                if shape[name] != "any" and item is not None:
                    yield from _misshapen(item, shape[name], prefix + name)
            elif close := difflib.get_close_matches(name.lower(), spellings, 1, 0.88):
                yield f"the harness ignores `{prefix}{name}`. Write `{prefix}{spellings[close[0]]}`"
            elif name in below or name in below.values():
                yield f"the harness ignores `{prefix}{name}`. Nest it, as `{prefix}{below.get(name, name)}`"
