"""What would run by itself from among a tool's output, where a diff has one line for a whole folder.

All of it is named. What the user's shell would run asks too, unless an install or a new environment brings it.
So a call that makes a whole virtual environment, or poses as an installer, can hide code there with no question.
"""

import csv
import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from rig.core.basics.changes import Change, child, is_leaf, name_of, parent
from rig.core.basics.sides import Sides

# Python loads these at every start, conda and npm when they are next used, and the rest are a virtual environment's.
_LOADED = re.compile(
    r"(?s).*/(site|dist)-packages/([^/]*\.(pth|start)|(site|user)customize(\.\w+|/__init__\.py))"
    r"|.*/etc/conda/(de)?activate\.d/[^/]*|(.*/)?node_modules/\.hooks/[^/]*|.*/pyvenv\.cfg"
)
_ACTIVATION = re.compile(r"(?i)(de|post|pre)*activate(_this)?(\.\w+)?")
_INTERPRETER = re.compile(r"(python|pypy|graalpy)[\d.]*[tdw]?|\U0001d70bthon|pydoc\.bat")
# No package has a good reason to stand in for one of these.
_EVERYDAY = re.compile(
    r"git(-credential.*)?|gh|ssh(-add|-agent)?|scp|gpg|sudo|su|doas|passwd|(ba|z|da)?sh|fish|env|ls|cat|cp|mv|rm|mkdir|chmod"
    r"|grep|sed|awk|find|less|vim?|nano|curl|wget|make|docker|kubectl|basename|dirname|uname"
)
# How the `activate` of venv, virtualenv and uv ends, and what none of them does.
_END_OF_ACTIVATE = re.compile(r"hash -r( 2> ?/dev/null)?( \|\| true)?|fi")
_NOT_IN_ACTIVATE = re.compile(
    r"(^|[;&|(])\s*(curl|wget|nc|ssh|sudo|base64|touch|trap|(ba)?sh|alias (?!pydoc))\b|/dev/tcp/"
)
_MAX_READ = 4 << 20


class SelfRunning(NamedTuple):
    named: list[str]
    # Those of them that change what the user's shell runs.
    in_shell: list[str]


def self_running(sides: Sides) -> SelfRunning:
    changes = [change for change in sides.changes.values() if change.matters and is_leaf(change.after)]
    loaded = (c for c in changes if _LOADED.fullmatch(c.path))
    found = SelfRunning([c.path for c in loaded if c.before or name_of(c.path) != "pyvenv.cfg"], [])
    on_path = {os.path.relpath(folder, sides.real.top) for folder in os.get_exec_path() if os.path.isabs(folder)}
    installed: dict[str, int] | None = None
    for change in changes:
        folder, name = parent(change.path), name_of(change.path)
        if _is_programs_folder(folder, sides):
            installed = dict(_installed_programs(sides)) if installed is None else installed
            is_named, asks = _in_environment(change, sides, installed)
        elif _is_programs_folder(change.path, sides):
            is_named = asks = True  # A link in the folder's place brings any program.
        elif folder.endswith("node_modules/.bin"):
            asks = bool(_EVERYDAY.fullmatch(name))
            is_named = asks or name in ("node", "npm", "npx", "pnpm", "yarn")
        else:
            is_named = folder in on_path
            asks = is_named and not change.before and bool(_EVERYDAY.fullmatch(name))
        found.named.extend([change.path] if is_named else [])
        found.in_shell.extend([change.path] if asks else [])
    return SelfRunning(sorted(found.named), sorted(found.in_shell))


def _in_environment(change: Change, sides: Sides, installed: dict[str, int]) -> tuple[bool, bool]:
    """Whether a file in a virtual environment's `bin` is named, and whether it asks."""
    path, name, after = change.path, name_of(change.path), change.after
    settings = sides.changes.get(child(parent(parent(path)), "pyvenv.cfg"))
    # A tool that makes an environment writes its settings anew, even where they stay the same.
    is_made_now = settings is not None and settings.after is not None
    if _ACTIVATION.fullmatch(name):
        is_as_made = name != "activate" or _is_plain_activate(os.fsdecode(sides.read(path, _MAX_READ, after=True)))
        if change.before:  # No tool keeps all of the old script and adds to it.
            old, new = (set(sides.read(path, _MAX_READ, after=side).splitlines()) for side in (False, True))
            is_as_made &= not old < new
        return True, not (is_made_now and is_as_made and after is not None and after.kind == "file")
    if _INTERPRETER.fullmatch(name):
        is_script = after is not None and after.kind == "file" and sides.read(path, 2, after=True) == b"#!"
        return (is_script or not is_made_now,) * 2
    if _EVERYDAY.fullmatch(name):
        return True, True
    other = shutil.which(name)
    shadows = other is not None and not other.startswith(f"{sides.real.top}/") and not name.startswith("pip")
    if after is not None and installed.get(path) in (after.size, -1):
        return shadows and not change.before, False
    return True, shadows or change.before is not None


def _installed_programs(sides: Sides) -> Iterator[tuple[str, int]]:
    """Each that a package of this change set lists as its own, with its size, or -1 if it gives none."""
    for record in (path for path in sides.changes if path.endswith(".dist-info/RECORD")):
        lines = os.fsdecode(sides.read(record, _MAX_READ, after=True)).splitlines()
        for row in csv.reader(line for line in lines if "bin/" in line and len(line) < 5000):
            path = os.path.relpath(sides.real.top / parent(parent(record)) / row[0], sides.real.top)
            yield path, int(row[-1]) if row[-1].isdecimal() else -1


def _is_plain_activate(text: str) -> bool:
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    return bool(lines and _END_OF_ACTIVATE.fullmatch(lines[-1])) and not any(map(_NOT_IN_ACTIVATE.search, lines))


def _is_programs_folder(folder: str, sides: Sides) -> bool:
    """Whether it is a virtual environment's `bin`."""
    top = parent(folder)
    is_bin = name_of(folder) == "bin"
    return is_bin and (name_of(top) in (".venv", "venv") or sides.exists(child(top, "pyvenv.cfg"), after=True))
