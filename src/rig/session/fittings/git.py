"""Git's own settings files in the sandbox: what the core shares of the user's, and what the sandbox needs."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from rig.core.sandbox.box import OWN
from rig.core.sandbox.gitconfig import SIGNING, GitConfig

GIT_VARIABLES = {"GIT_CONFIG_SYSTEM": f"{OWN}/gitconfig"}
REMOTES_FILE = "gitconfig-remotes"
# An agent's profile may have git read this a second time. So it lacks the remotes, which would each get two pushes.
_COMMON_FILE = "gitconfig-common"
_OWN_SETTINGS = {
    # Maintenance in the background would be cut off half-way.
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Git cannot see the work trees outside the project, and would take them for deleted.
    "gc.worktreepruneexpire": "never",
    # In a sparse checkout, git would otherwise clear the mark that has it skip a secret's stand-in.
    "sparse.expectfilesoutsideofpatterns": "true",
    "safe.directory": "*",
    "include.path": "/etc/gitconfig",
    "core.excludesfile": f"{OWN}/gitignore",
    "core.attributesfile": f"{OWN}/gitattributes",
}


def write_settings(own: Path, git: GitConfig) -> None:
    (own / _COMMON_FILE).write_bytes(sections([*_OWN_SETTINGS.items(), *git.shared]))
    (own / "gitconfig").write_bytes(sections(("include.path", file) for file in (_COMMON_FILE, REMOTES_FILE)))
    (own / "gitattributes").write_bytes(os.fsencode(git.attributes))


def ignore_patterns(paths: Iterable[str]) -> list[str]:
    """Each matches one path of a work tree."""
    return ["/" + re.sub(r"([^\w/])", r"\\\1", path).replace("\\\n", "?") for path in paths]


def without_signing() -> dict[str, str]:
    """Variables that switch signing off. Unlike a file of rig's, they outrank a repository's own settings."""
    variables = {"GIT_CONFIG_COUNT": str(len(SIGNING))}
    for number, key in enumerate(SIGNING):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": "false"}
    return variables


def sections(settings: Iterable[tuple[str, str]]) -> bytes:
    return os.fsencode("".join(_section(key, value) for key, value in settings))


def _section(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]"
    return f"{heading}\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
