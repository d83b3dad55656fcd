"""Completes a file's name after `@`. Only the name goes to the model, which has to read the file through the gate."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.text import visible

# A name with a space in it stands in double quotes. The @ of a mail address follows a letter, and so is none of these.
_AT_THE_END = re.compile(r'(?:^|(?<=[\s(]))@(?:"[^"\n]*|[^\s"]*)\Z')
_NOT_SEARCHED = ("node_modules", "site-packages", "venv", "__pycache__", "target")
_MOST, _SURE_FOLDERS, _SECONDS = 100, 50, 0.2


def mention_at_end(text: str) -> str:
    """The mention that is being typed, with its `@`, or nothing."""
    found = _AT_THE_END.search(text[-1000:])
    return found[0] if found else ""


def completions(workspace: Path, mention: str) -> list[str]:
    """The paths that start with it. If there are none, those anywhere in the workspace that hold it."""
    typed = mention[1:].removeprefix('"')
    folder, slash, start = typed.rpartition("/")
    paths = [folder + slash + name for name in _names(workspace / (folder + slash), start)]
    if typed and not paths:
        paths = _search(workspace, typed.lower())
    return [_as_mention(path, is_quoted=mention.startswith('@"')) for path in paths[:_MOST]]


def completed(workspace: Path, text: str) -> str:
    """The text with its last mention completed, as far as there is no choice."""
    if not (mention := mention_at_end(text)):
        return text
    found = completions(workspace, mention)
    shared = os.path.commonprefix(found)  # noqa: RUF071 - letter by letter is what Tab does.
    return text.removesuffix(mention) + shared if len(found) == 1 or shared.startswith(mention) else text


def _as_mention(path: str, *, is_quoted: bool) -> str:
    if " " not in path and not is_quoted:
        return f"@{path}"
    return f'@"{path}' if path.endswith("/") else f'@"{path}"'


def _names(folder: Path, start: str = "") -> list[str]:
    """A folder's ends in a slash. A name that could act on the terminal, or hide a part of itself, is left out."""
    with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
        return sorted(
            entry.name + ("/" if entry.is_dir() else "")
            for entry in entries
            if entry.name.lower().startswith(start.lower())
            and (start or not entry.name.startswith("."))
            and visible(entry.name) == entry.name
        )
    return []


def _search(workspace: Path, part: str) -> list[str]:
    """What is inside a folder that matches does not match for that reason alone."""
    return [path for path in _walk(workspace) if part in path.lower()[-len(_last_name(path)) - len(part) + 1 :]]


def _last_name(path: str) -> str:
    return path[path.rfind("/", 0, -1) + 1 :]


def _walk(workspace: Path) -> Iterator[str]:
    """The nearest first, and only for a moment, so that a huge tree does not hold up the typing."""
    folders, deadline = [""], time.monotonic() + _SECONDS
    for count, folder in enumerate(folders):
        if count > _SURE_FOLDERS and time.monotonic() > deadline:
            break
        for name in _names(workspace / folder):
            yield folder + name
            if name.endswith("/") and name[:-1] not in _NOT_SEARCHED and not os.path.islink(workspace / folder / name):
                folders.append(folder + name)
