"""Runs rig's own programs, which are mostly git, in the sandbox.

They run there because a repository can make git start programs, and a hostile file can attack whatever parses it.
One shell runs them all, one after another, since starting a sandbox costs more than most of them.
"""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rig.core.basics.errors import DiskFull, GitError, RigError
from rig.core.basics.repository import Repository
from rig.core.basics.state import has_room, remove_tree, scratch_folder, state_root
from rig.core.basics.types import Limits
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.process import Process, Streams
from rig.core.sandbox.view import Mount, host_view, trusted_program

_SCRATCH, FILLING = "/run/rig-scratch", "/run/rig-filling"
_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_COMMITTER_NAME": "rig",
    "GIT_COMMITTER_EMAIL": "rig@localhost",
}


class Reader:
    """Its programs see the system, `mounts`, and a scratch folder. The sandbox starts with the first of them."""

    def __init__(self, readers: "Readers", mounts: Callable[[Sandbox], list[Mount]]) -> None:
        self._readers, self._mounts, self.git = readers, mounts, readers.git
        self._cleanup = contextlib.ExitStack()
        self._output = {1: bytearray(), 2: bytearray()}
        self._end_mark = os.urandom(16).hex()

    @cached_property
    def _sandbox(self) -> Sandbox:
        return self._readers.sandbox()

    @cached_property
    def scratch(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="reader", dir=self._sandbox.scratch))
        self._cleanup.callback(remove_tree, folder)
        return folder

    def inside(self, file: Path) -> str:
        """Where a program finds something in the scratch folder."""
        return f"{_SCRATCH}/{file.relative_to(self.scratch)}"

    @cached_property
    def _shell(self) -> Process:
        sandbox = self._sandbox
        mounts = [*self._mounts(sandbox), Mount("bind", _SCRATCH, [self.scratch.name])]
        streams = Streams(lambda stream, data: self._output[stream].extend(data), converses=True)
        environment = {"PATH": sandbox.environment.get("PATH", os.defpath), **_VARIABLES}
        return self._cleanup.enter_context(sandbox.clean([sandbox.shell], mounts, streams, environment))

    def run(
        self,
        argv: Sequence[str],
        given: bytes | Path = b"",
        *,
        variables: Mapping[str, str] = {},
        to: Path | None = None,
        fine: Sequence[int] = (0,),
    ) -> bytes:
        """A program's output, unless that goes `to` a file. Raises GitError if its exit code is not `fine`."""
        try:
            output, said, code = self._ask(argv, given, variables, to)
        except DiskFull:
            raise
        except RigError as error:
            raise GitError(str(error)) from error
        if code not in fine and not has_room(self.scratch):
            raise DiskFull(state_root())
        if code not in fine:
            raise GitError(os.fsdecode(said).strip() or f"{argv[0]} ended with {code}")
        return output

    def _ask(
        self, argv: Sequence[str], given: bytes | Path, variables: Mapping[str, str], to: Path | None
    ) -> tuple[bytes, bytes, int]:
        shell, end = self._shell, self._end_mark.encode()
        if isinstance(given, bytes) and given:
            (source := self.scratch / "input").unlink(missing_ok=True)
            source.write_bytes(given)
            given = source
        words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        words += [shlex.join(argv), "<", shlex.quote(self.inside(given)) if isinstance(given, Path) else "/dev/null"]
        words += [">", shlex.quote(self.inside(to))] if to else []
        shell.send(os.fsencode(f"{' '.join(words)}; printf '%3d{self._end_mark}' $?\n"))
        shell.attend(until=lambda: self._output[1].endswith(end))
        output, said = map(bytes, self._output.values())
        self._output[1].clear()
        self._output[2].clear()
        if not output.endswith(end):
            raise GitError(shell.passed_limit() or os.fsdecode(said).strip() or "the sandbox ended")
        output = output.removesuffix(end)
        return output[:-3], said[-2000:], int(output[-3:])

    def close(self) -> None:
        self._cleanup.close()


class Readers:
    """They use the sandbox of this rig's commands. Where there is none, as in `rig undo`, one is started for them."""

    def __init__(self, repository: Repository, state: Path, limits: Limits) -> None:
        self._repository, self._state, self._limits = repository, state, limits
        self.git = trusted_program("git", repository.trees)
        self.lent: list[Sandbox] = []
        self._own: Sandbox | None = None
        self._cleanup = contextlib.ExitStack()

    def sandbox(self) -> Sandbox:
        """Raises GitError if none can start."""
        if self.lent:  # Also if one was started earlier: a job's view is mounted in the commands' sandbox alone.
            return self.lent[0]
        if not self._own:
            trees, path = self._repository.trees, {"PATH": f"{os.path.dirname(self.git or '/bin/')}:{os.defpath}"}
            borrowed = map(str, self._repository.borrowed_objects())
            view = host_view(
                trees, path, borrowed, state_root(), lambda _: False, lambda _: False, with_tool_state=False
            )
            scratch = self._cleanup.enter_context(scratch_folder(self._state))
            try:
                self._own = Sandbox(trees, view, path, self._limits, scratch, scratch)
            except DiskFull:
                raise
            except RigError as error:
                raise GitError(str(error)) from error
            self._cleanup.callback(self._own.close)
        return self._own

    def on_real_files(self, writable: Iterable[str] = (), layers: Mapping[str, list[str]] = {}) -> Reader:
        """They are read-only, apart from these git directories. So are the `layers`, each stack at its own place."""
        mounts = [Mount("own", str(tree), [str(tree)]) for tree in self._repository.trees]
        mounts += [Mount("bind", str(folder), [str(folder)]) for folder in map(self._repository.absolute, writable)]
        mounts += [Mount("overlay", place, lowers) for place, lowers in layers.items()]
        return Reader(self, lambda _: mounts)

    def new_filling(self, draft: str) -> Path:
        """A new, empty folder in this named draft's own. So what a program writes there replaces nothing."""
        folder = self._state.resolve() / "drafts" / draft
        if folder.resolve() != folder or folder.name != draft:
            raise RigError(f"{folder} is not a draft's own folder")
        (folder / "filling").mkdir()
        return folder / "filling"

    def close(self) -> None:
        self._own = None
        self._cleanup.close()
