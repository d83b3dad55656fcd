"""A throwaway repository outside the sandbox, in which the user's git and gh run.

It borrows the real repository's objects, and has none of its hooks or refs. Of the user's settings it has only those
that lead to a login. Its folder is no project's, and no variable or setting names a place in the project.
"""

import contextlib
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path
from typing import IO

from rig.core.basics.errors import RigError
from rig.core.basics.repository import Repository, git_settings
from rig.core.basics.types import Limits
from rig.core.basics.users_machine import UsersMachine, is_out_of_reach

# Others could point git or gh at another repository, or have them print a login.
_UNWANTED = re.compile(r"GIT_(?!SSH|ASKPASS|SSL_|PROXY_|HTTP_|EXEC_PATH|CONFIG_).*|GH_(REPO|DEBUG|FORCE_TTY)|DEBUG")
_FOR_LOGIN = re.compile(r"(credential|http|ssh|protocol)\..+|core\.(sshcommand|askpass|gitproxy)")
_OF_A_REMOTE = ("proxy", "proxyauthmethod", "uploadpack", "receivepack", "promisor", "partialclonefilter")
_OWN_SETTINGS = {"gc.auto": "0", "maintenance.auto": "false", "fetch.unpackLimit": "1", "protocol.ext.allow": "never"}
# Lines, or a file.
Input = list[str] | IO[bytes] | None


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Depot:
    def __init__(self, repository: Repository, limits: Limits, scratch: Path) -> None:
        self._repository, self._limits, self.folder = repository, limits, scratch / "depot"
        self._machine = UsersMachine(repository.trees)
        self._variables = {name: x for name, x in self._machine.variables.items() if not _UNWANTED.fullmatch(name)}
        self.users_settings = [(each.key, each.value) for each in git_settings(self._program("git"), repository.top)]
        self._settings = [(key, value) for key, value in self.users_settings if _FOR_LOGIN.fullmatch(key)]
        self._urls: dict[str, str] = {}
        self.folder.mkdir()
        object_format = dict(self.users_settings).get("extensions.objectformat", "sha1")
        self.git("init", "--bare", "--template=", f"--object-format={object_format}")
        (self.folder / "objects/info/alternates").write_bytes(os.fsencode(repository.common / "objects"))
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(repository.common / "shallow", self.folder / "shallow")

    def real(self, *words: str) -> list[str]:
        """Asks git about the real repository."""
        where = ["-C", str(self._repository.top), f"--git-dir={self._repository.git_folder}"]
        return os.fsdecode(self._run([self._program("git"), *where, *words], self._variables).stdout).splitlines()

    def add_remote(self, name: str, url: str, *, known_as: str) -> None:
        """`name` is what the user calls it."""
        if not self._is_outside_project(url):
            raise RigError(f"the remote {name} is in a folder that an agent has worked in. The user can run git on it")
        keys = {f"remote.{name}.{key}": f"remote.{known_as}.{key}" for key in (*_OF_A_REMOTE, "gh-resolved")}
        self._settings += [(keys[key], value) for key, value in self.users_settings if key in keys]
        self._urls[f"remote.{known_as}.url"] = url

    def _is_outside_project(self, url: str) -> bool:
        """A push to a folder runs that folder's hooks. Another project's own are protected there."""
        if re.match(r"[^/]+:", url) and not url.startswith("file:"):
            return True
        path = re.sub(r"^file://[^/]*", "", url)
        top = path.rstrip("/").removesuffix("/.git")
        top = top if os.path.isdir(f"{top}/.git") else ""
        places = (path + ending for ending in ("", ".git", "/.git"))
        return "%" not in url and all(is_out_of_reach(each, self._repository.trees, but_for=top) for each in places)

    def git(self, *words: str, given: Input = None, into: IO[bytes] | None = None) -> list[str]:
        """Raises RigError with git's own words."""
        done = self.run("git", *words, given=given, into=into)
        if done.returncode:
            said = without_login(done.stderr.decode(errors="replace").strip()) or f"git {words[0]} was stopped"
            if left_out := [without_login(key) for key, value in self._settings if self._names_project(value)]:
                said += f"\nrig did not use {left_out[0]}, which names a folder that an agent has worked in"
            raise RigError(said)
        return os.fsdecode(done.stdout).removesuffix("\n").split("\n") if done.stdout else []

    def run(
        self, name: str, *words: str, given: Input = None, into: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        variables = self._variables | {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
        variables |= {"GIT_DIR": str(self.folder), "GIT_TERMINAL_PROMPT": "0", "GH_NO_UPDATE_NOTIFIER": "1"}
        variables.pop("GIT_CONFIG_PARAMETERS", None)
        # As variables, so that a login is neither on the disk nor in a command line.
        settings = [pair for pair in self._settings if not self._names_project(pair[1])]
        settings += (self._urls | _OWN_SETTINGS).items()
        variables["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return self._run([self._program(name), *words], variables, given, into)

    def _names_project(self, value: str) -> bool:
        return self._machine.names_workspace(os.path.expandvars(value.replace("~/", "$HOME/")))

    def _program(self, name: str) -> str:
        if found := self._machine.program(name):
            return found
        raise RigError(f"{name} is not installed outside the project")

    def _run(
        self, command: list[str], variables: dict[str, str], given: Input = None, into: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """With no terminal, and under a command's limits, since it reads objects that a command made."""
        limits, pipe = self._limits, subprocess.PIPE
        lines = os.fsencode("".join(f"{line}\n" for line in given)) if isinstance(given, list) else None
        file = pipe if given is None or isinstance(given, list) else given
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=variables,
            stdin=file,
            stdout=into or pipe,
            stderr=pipe,
            start_new_session=True,
        ) as process:
            with contextlib.suppress(OSError, ValueError):  # It has ended, or the user's own limit is lower.
                resource.prlimit(process.pid, resource.RLIMIT_DATA, (limits.memory_mb << 20,) * 2)
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limits.disk_mb << 20,) * 2)
            try:
                output, errors = process.communicate(lines, timeout=limits.seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise RigError(f"it passed the limit seconds = {limits.seconds}") from None
        return subprocess.CompletedProcess(command, process.returncode, output, errors)
