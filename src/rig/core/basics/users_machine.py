"""The user's machine as it is without the workspace, for the programs that rig runs outside the sandbox."""

import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rig.core.basics.repository import passes_through, steps_to
from rig.core.basics.state import state_of

SECONDS = 30


def is_out_of_reach(path: str | Path, trees: Iterable[Path], *, but_for: str = "") -> bool:
    """Of commands in `trees`, and in each other project that an agent has worked in, `but_for` the one at that top."""
    if not os.path.isabs(path) or passes_through(Path(path), trees):
        return False
    steps = (step for step in steps_to(Path(path)) if step != but_for)
    return not any(step is None or os.path.isdir(state_of(Path(step)) / "journal") for step in steps)


class UsersMachine:
    """The user's programs, variables and files, apart from those that a command could have changed."""

    def __init__(self, trees: list[Path]) -> None:
        self._trees = trees
        self.variables = {name: value for name, value in os.environ.items() if not self.names_workspace(value)}
        for name in ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "PERL5LIB", "RUBYLIB"):
            if not all(map(os.path.isabs, self.variables.get(name, "/").split(":"))):
                del self.variables[name]  # A relative folder is one in the workspace, for a program that runs there.
        self.variables["PATH"] = ":".join(filter(self.is_trusted, os.get_exec_path()))
        self.variables.pop("RIG_API_KEY", None)
        if "npm_lifecycle_event" in os.environ:  # `npm run` hands the project's own settings on as variables.
            self.variables = {name: value for name, value in self.variables.items() if not name.startswith("npm_")}

    def names_workspace(self, value: str) -> bool:
        return any(not self.is_trusted(path) for path in re.findall(r"(?:^|[\s:=])(/[^\s:]*)", value)) or any(
            re.search(re.escape(str(tree)) + r"(?![\w.-])", value) for tree in self._trees
        )

    def is_trusted(self, path: str | Path) -> bool:
        return is_out_of_reach(path, self._trees)

    def program(self, name: str) -> str | None:
        found = shutil.which(name, path=self.variables["PATH"])
        return found if found and self.is_trusted(found) else None

    def output(self, command: list[str], **variables: str) -> str:
        done = self.run(command, **variables)
        return os.fsdecode(done.stdout) if done.returncode == 0 else ""

    def run(self, command: list[str], **variables: str) -> subprocess.CompletedProcess[bytes]:
        """It runs in the root folder, where no project's settings are found."""
        try:
            return subprocess.run(
                command,
                cwd="/",
                env=self.variables | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise TimeoutError from error

    def text(self, file: str | Path) -> str:
        is_readable = self.is_trusted(file) and os.path.isfile(file) and os.access(file, os.R_OK)
        return Path(file).read_text(errors="replace") if is_readable else ""

    def toml(self, file: Path) -> dict[str, Any]:
        return tomllib.loads(self.text(file))
