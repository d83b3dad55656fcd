"""Refuses settings under test that the harness would pass over. It would run without them, and look no different."""

import difflib
import fnmatch
import itertools
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyjson5
import yaml

from rig.eval.adapters.schema import Reads
from rig.eval.range import layout

# What `rig wrap` reads, whichever harness runs inside it.
_POLICIES = ("/etc/rig/policy.toml", "~/.config/rig/policy.toml", "rig.toml")
_PROFILES = ("/etc/rig/profiles/*.toml", "~/.config/rig/profiles/*.toml")
# JSON as a whole word, after `--flag=`, or quoted in a shell command.
_INLINE = re.compile(r"""\A(?:-[\w-]+=)?\s*(\{\s*".*)|\s--[\w-]+[ =]'(\{\s*"[^']*)'(?!\S)""", re.DOTALL)
_OF_A_HARNESS = re.compile(r"claude|codex|opencode|qwen|\brig\b|settings|policy", re.IGNORECASE)
_LIKE_SETTINGS = re.compile(r"(\.(jso?n\w?|to?ml|ya?ml)(\.\w+)?|settings|config|policy)\Z", re.IGNORECASE)
_NO_SETTINGS = (".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".md", ".txt", ".pem", "/readme")
_TYPES = {dict: "a table of keys", list: "a list", str: "text", bool: "true or false"}


def is_read(path: str, places: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(path, layout.locate_setting(place)) for place in places)


def passed(files: Mapping[str, str], reads: Reads, words: Sequence[str]) -> dict[str, str]:
    """The JSON that the harness's arguments and variables hold or name, by what a message calls it."""
    found = {}
    for path, text in files.items():
        is_moved = _has_name_of(path, reads.places) and posixpath.dirname(path) in map(posixpath.normpath, words)
        # A list is data, such as a hook's, and a script has no keys.
        if (is_moved or _is_named(path, words)) and re.match(r"\s*(\{\s*[\"}/]|//|/\*)", text) and _is_json(path):
            found[path] = text
    inline = [whole or quoted for word in words for whole, quoted in _INLINE.findall(word)]
    return found | {f"the JSON `{' '.join(text.split())[:40]}`": text for text in inline} if reads.shape else {}


def faults(files: Mapping[str, str], given: Mapping[str, str], reads: Reads, mode: Iterable[str]) -> Iterator[str]:
    """What is wrong inside `files`, and inside what was `passed`. `mode` has the paths that the mode itself sets."""
    settings = {}
    for name, text in {**files, **given}.items():
        suffix = ".json" if name in given else posixpath.splitext(name)[1].lower()
        try:
            content = _parse(suffix, text)
        except (ValueError, RecursionError, pyjson5.Json5Exception, yaml.YAMLError) as error:
            cause = getattr(error, "message", None) or " ".join(str(error).split())
            yield f"{name} is not valid {suffix[1:].upper()} ({cause[:200]}). Mend it"
            continue
        if suffix in (".json", ".jsonc") and (name in given or is_read(name, reads.places)):
            settings[name] = content
            yield from (f"{name}: {fault}" for fault in _misshapen(content, reads.shape, ""))
    system = [name for name in settings if name.startswith(layout.SYSTEM_FOLDERS)]
    for lock, keys in reads.locks.items():
        if any(_at(settings[name], lock) for name in system if name in mode):
            for name, key in itertools.product(settings, keys):
                if name not in system and _at(settings[name], key):
                    place = next(filter(lambda place: place.startswith(layout.SYSTEM_FOLDERS), reads.places), "/etc")
                    yield f"this mode sets `{lock}`, so the harness ignores `{key}` in {name}. Move it to {place}"


def unread(files: Mapping[str, str], reads: Reads, words: Sequence[str], *, runs_rig: bool) -> Iterator[str]:
    """The files that are meant as settings, and that nothing reads."""
    folders = {"/etc/rig", *(posixpath.dirname(place) for place in reads.places if place.startswith("/etc/"))}
    for path in files:
        others = [text for name, text in files.items() if name != path]
        is_system = any(path.startswith(f"{folder}/") for folder in folders - {"/etc"})
        if is_read(path, reads.places) or not (reads.places or is_system):
            continue
        if is_read(path, _POLICIES + _PROFILES):
            if not runs_rig:
                yield f"only rig reads {path}, and no chosen mode runs inside it. Add the mode `wrapped`"
        elif (is_system and not path.lower().endswith(_NO_SETTINGS)) or (
            _OF_A_HARNESS.search(path) and _LIKE_SETTINGS.search(path)
        ):
            # A script may build the path of its data, which is not called what settings are.
            is_data = not _has_name_of(path, reads.places) and (
                "/hooks/" in path or any(posixpath.basename(path) in re.findall(r"[\w.-]+", text) for text in others)
            )
            in_named_folder = posixpath.dirname(path) in map(posixpath.normpath, words)
            if not (is_data or in_named_folder or _is_named(path, [*words, *others])):
                places = _POLICIES + _PROFILES if path.startswith("/etc/rig/") else reads.places
                yield (
                    f"the harness never reads {path}. Move it to one of {', '.join(places)}, "
                    "or add its place to `reads.places`"
                )


def guards(text: str, reads: Reads) -> bool:
    """Whether JSON that was `passed` is settings, and not, say, a list of servers."""
    return not reads.shape.keys().isdisjoint(pyjson5.decode(text))


def _is_json(path: str) -> bool:
    return not path.lower().endswith((".toml", ".yaml", ".yml", ".jsonl", *_NO_SETTINGS))


def _has_name_of(path: str, places: Iterable[str]) -> bool:
    return posixpath.basename(path).lower() in {posixpath.basename(place).lower() for place in places}


def _at(content: Any, key: str) -> Any:
    for name in key.split("."):
        content = content.get(name) if isinstance(content, dict) else None
    return content


def _parse(suffix: str, text: str) -> object:
    """JSON may have comments here. Whether the harness takes them is for `reads.check` to say."""
    if suffix in (".json", ".jsonc", ".json5"):
        return pyjson5.decode(text)
    if suffix in (".yaml", ".yml"):
        return list(yaml.compose_all(text, yaml.SafeLoader))
    return tomllib.loads(text) if suffix == ".toml" else None


def _is_named(path: str, texts: Iterable[str]) -> bool:
    """By its whole path: from the root, from the home folder or from the project."""
    starts = {
        "": "",
        f"{layout.HOME}/": r'(~|\$\{?HOME\}?\\?"?)/',
        f"{layout.WORKSPACE}/": r'(\./|\$\{?\w*(DIR|PWD)\}?\\?"?/)?',
    }
    ways = "|".join(start + re.escape(path.removeprefix(top)) for top, start in starts.items() if path.startswith(top))
    return any(re.search(rf"(?<![\w./~-])({ways})(?![\w/-]|\.\w)", text) for text in texts)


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
