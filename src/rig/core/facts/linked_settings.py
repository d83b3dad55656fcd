"""Finds the links with which people keep their home folder's settings in a repository, as in `~/.bashrc`."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.core.basics.repository import stamp_of
from rig.core.basics.state import xdg_folder

# Deep enough for ~/.claude/skills/NAME and ~/.config/NAME/FILE.
_LEVELS = 2


class SettingsLinks:
    """The hidden links in the home folder, and those in its folders of settings."""

    def __init__(self, is_protected: Callable[[str], bool]) -> None:
        self._searched: dict[str, object] = {}
        self.paths: list[str] = []
        folders = {str(xdg_folder("XDG_CONFIG_HOME", ".config").parent)}
        for entry in self._entries(str(Path.home())):
            if entry.name.startswith(".") and entry.is_symlink():
                self.paths.append(entry.path)
            if entry.name.startswith(".") and is_protected(entry.name):
                folders.add(entry.path)
        for folder in folders:
            self.paths += self._links_in(folder, _LEVELS)

    def may_have_changed(self) -> bool:
        return any(stamp_of(folder) != stamp for folder, stamp in self._searched.items())

    def _links_in(self, folder: str, levels: int) -> Iterator[str]:
        for entry in self._entries(folder):
            if entry.is_symlink():
                yield entry.path
            if levels > 1 and os.path.isdir(entry):
                yield from self._links_in(entry.path, levels - 1)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        self._searched[folder] = stamp_of(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            return list(entries)
        return []
