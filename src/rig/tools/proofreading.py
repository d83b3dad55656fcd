"""Finds what cannot be meant in a policy file, and names the fix. The core then reads the file for itself."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from rig.core.basics.tomlfile import explained, read_toml
from rig.core.basics.types import Limits
from rig.core.policy import globs, hosts
from rig.core.policy.schema import Builtin, Env, JournalTable, ModelTable, PathRule, Paths, Rule, Settings
from rig.tools import commands

MAX_BYTES = 128 * 1024
_HOST = r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?"


def proofread(file: Path, builtin: Builtin) -> None:
    try:
        data = read_toml(file, MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        others = file.parent.glob("".join(f"[{c}{c.upper()}]" for c in file.name))
        if not os.path.lexists(file) and (other := next(others, None)):
            raise ValueError(f"{other.name} would be ignored. Rename it {file.name}") from None
        return
    if isinstance(version := data.get("version"), int) and version > 1:
        raise ValueError(f"this policy has version {version}, and this rig reads version 1. Upgrade rig.")
    _refuse_unknown_keys(data, Settings, "")
    try:
        settings = msgspec.convert(data, Settings)
    except msgspec.ValidationError as error:
        raise ValueError(f"{explained(str(error), Settings)}. See docs/policy.md for the format.") from error
    check(settings, builtin)


def _refuse_unknown_keys(table: Any, shape: Any, prefix: str) -> None:
    shapes = {"command": Rule, "host": Rule, "path": PathRule, "paths": Paths, "env": Env, "limits": Limits}
    shapes |= {"model": ModelTable, "journal": JournalTable}
    known = shape.__struct_fields__
    if not isinstance(table, dict):
        return
    for key, value in table.items():
        if key not in known:
            from difflib import get_close_matches

            near = get_close_matches(key.lower(), known, 1)
            hint = f"Did you mean `{prefix}{near[0]}`?" if near else f"The keys here are {', '.join(known)}."
            raise ValueError(f"unknown key `{prefix}{key}`. {hint}")
        if key in shapes:
            for inner in value if isinstance(value, list) else [value]:
                _refuse_unknown_keys(inner, shapes[key], f"{key}.")


def check(settings: Settings, builtin: Builtin) -> None:
    """Raise ValueError for a pattern, an example or a value that cannot be meant."""
    paths = settings.paths
    for pattern in (*paths.secret, *paths.not_secret, *paths.protected, *paths.disposable, *paths.not_rebuildable):
        globs.split(pattern)
    for pattern in settings.model.hosts or ():
        hosts.split(pattern)
    if settings.journal:
        _check_journal(settings.journal)
    for folder in paths.readable:
        if not os.path.isabs(os.path.expanduser(folder)):
            raise ValueError(f"`paths.readable`: {folder!r} has to start with / or ~")
    for key, value in settings.limits.items():
        least = 0 if key == "removals" else 1
        if not least <= value <= 10**8:
            raise ValueError(f"`limits.{key}` has to be between {least} and {10**8}")
    seen = set()
    for kind, rule in ((kind, rule) for kind, rules in settings.rules().items() for rule in rules):
        if rule.id in seen:
            raise ValueError(f"two rules have the id {rule.id!r}. Rename one.")
        seen.add(rule.id)
        if kind == "path" and rule.decision == "allow":
            raise ValueError(f"path rule {rule.id!r} cannot allow. Use `paths.not_secret` or `paths.disposable`.")
        for pattern in rule.match:
            if kind == "host":
                hosts.split(pattern)
            elif kind == "path":
                globs.split(pattern)
        for wanted, examples in ((True, rule.examples), (False, rule.counterexamples)):
            for example in examples:
                if _matches(kind, rule, example, builtin) != wanted:
                    problem = "does not match its example" if wanted else "matches its counterexample"
                    raise ValueError(f"rule {rule.id!r} {problem} {example!r}")


def _check_journal(table: JournalTable) -> None:
    """No message quotes a value, since it may hold a token."""
    if not table.syslog and not table.otlp:
        raise ValueError("`[journal]` sends nothing. Give it `syslog` or `otlp`, or remove it.")
    if table.syslog and not _is_address(table.syslog, rf"/[^\0]+|tcp://{_HOST}/?"):
        raise ValueError('`journal.syslog` has to be a socket\'s path, such as "/dev/log", or "tcp://HOST:PORT"')
    if table.otlp and not _is_address(table.otlp, rf"https?://{_HOST}(?:/[\w./~%-]*)?"):
        raise ValueError('`journal.otlp` has to be like "https://HOST:4318". A login goes in `journal.otlp_headers`')
    if (table.otlp_headers or table.otlp_ca) and not table.otlp:
        raise ValueError("`journal.otlp_headers` and `journal.otlp_ca` need `journal.otlp`")
    if table.otlp_ca and not (table.otlp.lower().startswith("https:") and _is_address(table.otlp_ca, r"/[^\0]+")):
        raise ValueError("`journal.otlp_ca` has to start with /, and needs an https address in `journal.otlp`")
    for name, value in table.otlp_headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            raise ValueError("each of `journal.otlp_headers` needs a plain name, and one line of ASCII as its value")


def _is_address(text: str, pattern: str) -> bool:
    found = re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)
    return found is not None and 0 < int(found.groupdict().get("port") or 1) < 65536


def _matches(kind: str, rule: Rule, example: str, builtin: Builtin) -> bool:
    if kind == "path":
        return bool(globs.Globs(rule.match).hits(example))
    if kind == "host":
        host, port = hosts.split(example)
        return any(hosts.covers(pattern, host, int(port or 443)) for pattern in rule.match)
    return commands.matches_example(example, rule, builtin.wrappers)
