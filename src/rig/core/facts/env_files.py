"""The variables of `rig allow env` that come from the project's env files, and not from the shell."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from rig.core.basics.credentials import MARK
from rig.core.basics.files import Files
from rig.core.basics.stand_ins import MAX_READ, assignments, is_env_file, stand_in

if TYPE_CHECKING:
    from rig.core.policy.rules import Policy

FOR_REAL_USE = re.compile(r"(?i)deploy|release|staging|(?<![a-z])(prod|production|live)(?![a-z])")
_REFERENCE = r"\\(.)|\$\{(\w+)(?::?-([^}]*))?\}|\$([A-Za-z_]\w*)"
# A longer variable would keep every command from starting.
_MAX_LENGTH = 100_000


def as_shown(real: Files, secret_files: Mapping[str, list[str]], policy: "Policy") -> dict[str, bytes]:
    """The env files in which the allowed variables have their real values, as a command sees them."""
    found, names = {}, policy.allowed_variables()
    for path in filter(is_env_file, secret_files if names else ()):
        # Each link that leads to the file has a say too.
        paths = (path, *secret_files[path])
        if all(policy.may_show_values(each) and not FOR_REAL_USE.search(each) for each in paths):
            content, is_named = real.read(path, MAX_READ), any(map(policy.is_named_secret, paths))
            found[path] = stand_in(path, content, hide_settings=is_named, allowed=names) or content
    return found


def values_by_file(shown: Mapping[str, bytes], name: str, environment: Mapping[str, str]) -> dict[str, str]:
    """`shown` has the files as a command sees them, so a line such as `NAME=$SECRET` gains a command nothing."""
    found = {}
    for path, content in shown.items():
        values: dict[str, str] = {}
        for key, written in assignments(content.decode("utf-8-sig", errors="replace")):
            values[key] = _as_loaded(written, {**values, **environment})[:_MAX_LENGTH]
        if values.get(name):
            found[path] = values[name]
    return {path: value for path, value in found.items() if f"{path}.local" not in found}


def variables(shown: Mapping[str, bytes], names: Collection[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Only those on which the files agree. A variable outranks every file, so tests would miss their `.env.test`."""
    found = {}
    for name in names:
        values = set(values_by_file(shown, name, environment).values())
        if len(values) == 1 and is_usable(value := values.pop()):
            found[name] = value
    return found


def is_usable(value: str) -> bool:
    return MARK not in value and "\0" not in value and "$(" not in value and len(value.encode()) < _MAX_LENGTH


def _as_loaded(written: str, known: Mapping[str, str]) -> str:
    quote = written[0] if len(written) > 1 and written[0] == written[-1] and written[0] in "'\"`" else ""

    def expanded(found: re.Match[str]) -> str:
        if escaped := found[1]:
            return "\n" if quote and escaped == "n" else escaped if escaped in '$"\\' else found[0]
        if found[4]:  # A password may well have a dollar sign in it.
            return known.get(found[4], found[0])
        return known.get(found[2]) or (MARK if found[3] is None else found[3])

    text = written[1:-1].replace("\r\n", "\n") if quote else written
    return text if quote in ("'", "`") else re.sub(_REFERENCE, expanded, text)
