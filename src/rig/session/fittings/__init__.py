"""The variables and files that make programs work well in the sandbox. All are made of what a command may see."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from rig.core.basics.changes import below, is_within
from rig.core.sandbox.gitconfig import GitConfig
from rig.session.fittings import clients, remotes
from rig.session.fittings.git import GIT_VARIABLES, ignore_patterns, without_signing, write_settings

_DEFAULT_VARIABLES = {
    # Checks for updates would put a question about a host in front of ordinary work.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    # Its cache is on another mount, which it would warn about.
    "UV_LINK_MODE": "copy",
}

# A landing puts new content beside its place for a moment, and a view that lasts shows that.
_STAGED = ".rig-[0-9]*-*-*"


class Fitter:
    """The core's `Fittings`, for one sandbox."""

    def additions(self, allowed: Mapping[str, str], proxy_port: int) -> dict[str, bytes]:
        java = clients.java_additions(allowed, proxy_port)
        copies = {file: Path(file).read_bytes() + lines.encode() for file, lines in java.items()}
        return copies | remotes.in_place_of_gh(allowed)

    def write(self, own: Path, git: GitConfig) -> None:
        self._ignore_file, self._users_patterns = own / "gitignore", git.ignored
        self._written: str | None = None
        script = own / clients.NODE_SCRIPT.name
        if not script.exists():
            script.write_bytes(clients.NODE_SCRIPT.read_bytes())
        write_settings(own, git)
        self.ignore([], [])

    def ignore(self, stand_ins: Iterable[str], work_trees: Collection[str]) -> None:
        """Otherwise `git add -A` would take up the stand-ins that are untracked."""
        paths = {below(path, top) for path in stand_ins for top in work_trees if is_within(path, top)}
        text = "\n".join([self._users_patterns, _STAGED, *ignore_patterns(sorted(paths))])
        if text != self._written:
            self._ignore_file.write_bytes(os.fsencode(text))
            self._written = text

    def variables(self, allowed: Mapping[str, str], proxy_port: int, *, signs: bool) -> dict[str, str]:
        variables = {**_DEFAULT_VARIABLES, **allowed, **clients.proxy_variables(proxy_port, allowed)}
        return variables | GIT_VARIABLES | (without_signing() if signs else {})
