"""Runs the programs with which rig inspects a change set, in the sandbox and with nothing writable in the work tree.

They run there because a repository can make git start programs, and a hostile file can attack whatever parses it.
One shell answers all the questions about a change set, since starting a sandbox costs more than most of them.
"""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rig.core.basics.errors import GitError, RigError
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.gitconfig import READER_VARIABLES
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.process import Process, Streams

# The work tree has its usual place as it will be, and this before its path as it is now.
_BEFORE = "/run/rig-before"


class Reader:
    def __init__(self, sandbox: Sandbox | None, files: Layer, masks: Masks) -> None:
        self._sandbox, self._files, self._masks = sandbox, files, masks
        self._shell: Process | None = None
        self._output = bytearray()
        self._end_mark = os.urandom(16).hex()

    def place(self, path: Path, *, after: bool) -> str:
        """Where a program finds a path of the work tree, before or after the change set."""
        return str(path) if after else f"{_BEFORE}{path}"

    def run(self, argv: Sequence[str], given: bytes = b"", *, alone: bool = False, fine: Sequence[int] = (0,)) -> bytes:
        """A program's output. One that may start a filter runs `alone`, where it can forge no other answer."""
        if not self._sandbox:
            raise GitError("no sandbox can start")
        if alone:
            self.close()
        try:
            self._shell = self._shell or self._start(self._sandbox, hide_secrets=alone)
            output, code = self._ask(self._sandbox, self._shell, argv, given)
        except RigError as error:
            raise GitError(str(error)) from error
        finally:
            if alone:
                self.close()
        if code not in fine:
            raise GitError(f"{argv[0]} ended with {code}")
        return output

    def _start(self, sandbox: Sandbox, *, hide_secrets: bool) -> Process:
        self._files.relock()
        masks = self._masks.layers
        layers = [self._files.path, *masks]
        if hide_secrets and any(map(self._files.status, self._masks.with_tokens)):
            layers.reverse()  # The draft has had its tokens put back by now, and a filter must not see them.
        trees = sandbox.overlays(layers, None)
        trees += sandbox.overlays(masks if hide_secrets else [], None, at=_BEFORE)
        streams = Streams(lambda stream, data: self._output.extend(data if stream == 1 else b""), converses=True)
        environment = {"PATH": sandbox.environment.get("PATH", os.defpath), **READER_VARIABLES}
        environment["HOME"] = sandbox.environment["HOME"]  # A filter's script may be there.
        return sandbox.start_clean([sandbox.shell], trees, streams, environment)

    def _ask(self, sandbox: Sandbox, shell: Process, argv: Sequence[str], given: bytes) -> tuple[bytes, int]:
        if given:
            (sandbox.own / "input").write_bytes(given)
        source = f"{OWN}/input" if given else "/dev/null"
        shell.send(os.fsencode(f"{shlex.join(argv)} < {source} 2> /dev/null; printf '%3d{self._end_mark}' $?\n"))
        end = self._end_mark.encode()
        shell.attend(until=lambda: self._output.endswith(end))
        answer = bytes(self._output)
        self._output.clear()
        (sandbox.own / "input").unlink(missing_ok=True)
        if not answer.endswith(end):
            raise GitError("the sandbox ended")
        answer = answer.removesuffix(end)
        return answer[:-3], int(answer[-3:])

    def close(self) -> None:
        shell, self._shell = self._shell, None
        if shell:
            shell.close()
