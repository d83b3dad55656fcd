"""The user's git settings, as the sandbox has them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from rig.core.repository import GitSetting, Repository, global_git_file
from rig.core.sandbox.box import OWN

GIT_VARIABLES = {"GIT_CONFIG_SYSTEM": f"{OWN}/gitconfig"}
# The user's settings that shape a commit. Helpers, URLs and headers can hold credentials, and stay outside.
_SHARED_SETTINGS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|quotepath|ignorecase)"
    r"|pull\.(rebase|ff)|merge\.(ff|conflictstyle)|(rebase|rerere|status)\.\w+|diff\.(algorithm|renames)"
    r"|filter\.lfs\.\w+"
)
_OWN_SETTINGS = {
    # Maintenance in the background would be cut off half-way.
    "gc.auto": "0",
    "maintenance.auto": "false",
    "safe.directory": "*",
    "include.path": "/etc/gitconfig",
    "core.excludesfile": f"{OWN}/gitignore",
}


class GitConfig:
    def __init__(self, folder: Path, repository: Repository, settings: list[GitSetting]) -> None:
        self._folder = folder
        self._users_patterns = global_git_file(settings, repository, "core.excludesfile", "ignore")
        self._written: str | None = None
        shared = [(each.key, each.value) for each in settings if _SHARED_SETTINGS.fullmatch(each.key)]
        text = "".join(_section(key, value) for key, value in (*_OWN_SETTINGS.items(), *shared))
        (folder / "gitconfig").write_bytes(os.fsencode(text))
        self.ignore([])

    def ignore(self, names: Iterable[str]) -> None:
        """Have git ignore files of these names, beside what the user's own patterns say."""
        text = "\n".join([self._users_patterns, *(re.sub(r"(\W)", r"\\\1", name) for name in names)])
        if text != self._written:
            (self._folder / "gitignore").write_bytes(os.fsencode(text))
            self._written = text


def _section(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]"
    return f"{heading}\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
