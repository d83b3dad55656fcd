"""Finds the links with which people keep their home folder's settings in a repository, as in `~/.bashrc`."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.core.basics.state import xdg_folder

# Deep enough for ~/.claude/skills/NAME and ~/.config/NAME/FILE.
_LEVELS = 2


def settings_links(is_protected: Callable[[str], bool]) -> Iterator[str]:
    """The hidden links in the home folder, and those in its folders of settings."""
    folders = {str(xdg_folder("XDG_CONFIG_HOME", ".config").parent)}
    for entry in _entries(str(Path.home())):
        if entry.name.startswith(".") and entry.is_symlink():
            yield entry.path
        if entry.name.startswith(".") and is_protected(entry.name):
            folders.add(entry.path)
    for folder in folders:
        yield from _links_in(folder, _LEVELS)


def _links_in(folder: str, levels: int) -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_symlink():
            yield entry.path
        if levels > 1 and os.path.isdir(entry):
            yield from _links_in(entry.path, levels - 1)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
