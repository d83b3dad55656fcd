"""Wires one workspace's parts together: survey, masks, git, store and sandbox."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rig.core.files import Files
from rig.core.policy.rules import Policy
from rig.core.repository import sandbox_settings, settings
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Exit, Streams
from rig.core.sandbox.remedy import SandboxError
from rig.core.sandbox.view import host_view, trusted_program
from rig.core.state import scratch_folder, state_root
from rig.core.text import one_line
from rig.workspace.git import Git, GitError
from rig.workspace.guarded_paths import GuardedPaths
from rig.workspace.store import Store
from rig.workspace.survey import Survey

_GIT_SETTINGS = {"GIT_CONFIG_SYSTEM": f"{OWN}/gitconfig"}


class Site:
    def __init__(
        self, store: Store, survey: Survey, policy: Policy, state: Path, cleanup: contextlib.ExitStack
    ) -> None:
        self.store, self.survey = store, survey
        self.repository = repository = store.repository
        self._scratch = cleanup.enter_context(scratch_folder(state))
        self._git_program = trusted_program("git", repository.trees)
        self._sandbox: Sandbox | SandboxError
        try:
            trees, environment = repository.trees, policy.environment(os.environ)
            view = host_view(trees, environment, policy.readable, state_root(), policy.may_be_secret, policy.is_secret)
            box = Sandbox(trees, view, environment, policy.named_hosts, policy.limits, state, self._scratch)
            cleanup.callback(box.close)
            self._sandbox, self._scratch = box, box.scratch
        except SandboxError as error:
            self._sandbox = error
        self.git = Git(repository, self._run_git)
        self.masks = Masks(repository, self._scratch, self.git)
        cleanup.callback(self.masks.close)
        self.guarded_paths = GuardedPaths(repository, self._git_program, policy.files)
        self._ignored: str | None = None

    @property
    def sandbox(self) -> Sandbox:
        if isinstance(self._sandbox, SandboxError):
            raise self._sandbox
        return self._sandbox

    def files(self) -> Files:
        return Files(self.repository.workspace)

    def draft(self) -> Layer:
        return Layer(self.repository, self._scratch)

    def begin(self, real: Files) -> int:
        """Catch up with the files. Returns the time from which a change to them is a change made outside."""
        with self.store.lock():
            started = time.time_ns()
            self.survey.refresh(real)
            return started

    def run(self, command: str, draft: Layer, streams: Streams) -> Exit:
        # `git add -A` would commit the stand-in of an untracked secret. Elsewhere, git lists it as it does outside.
        adds = re.search(r"\bgit\b.*\badd\b", command)
        self._write_git_settings([path.rpartition("/")[2] for path in self.masks.hidden] if adds else [])
        lowers = [self.masks.layer.path] if self.masks.layer else []
        environment = self.sandbox.environment | _GIT_SETTINGS
        argv = [self._shell, "-c", command]
        return self.sandbox.run(argv, self.repository.workspace, lowers, draft.path, streams, environment)

    @cached_property
    def _shell(self) -> str:
        return trusted_program("bash", self.repository.trees) or "/bin/sh"

    @cached_property
    def _git_settings(self) -> tuple[str, str]:
        found = settings(self._git_program, self.repository.top) if self._git_program else []
        return sandbox_settings(found, f"{OWN}/gitignore")

    def _write_git_settings(self, names: list[str]) -> None:
        config, ignored = self._git_settings
        ignored += "".join("\n" + re.sub(r"(\W)", r"\\\1", name) for name in names)
        if ignored != self._ignored:
            (self.sandbox.own / "gitconfig").write_bytes(os.fsencode(config))
            (self.sandbox.own / "gitignore").write_bytes(os.fsencode(ignored))
            self._ignored = ignored

    def _run_git(self, args: Sequence[str], given: bytes, view: Layer | None, writes: bool) -> bytes:
        """Git, with none of the settings that a command can leave in its home folder."""
        if not self._git_program or isinstance(self._sandbox, SandboxError):
            raise GitError("git cannot run in a sandbox here")
        if self._ignored is None:
            self._write_git_settings([])
        stdout, stderr = bytearray(), Output(2000)
        streams = Streams(lambda stream, data: (stdout.extend if stream == 1 else stderr.add)(data), given)
        lowers = [layer.path for layer in (None if writes else view, view and self.masks.layer) if layer]
        for layer in filter(None, (view, self.masks.layer)):
            layer.relock()
        draft = view.path if view and writes else None
        try:
            ended = self._sandbox.run([self._git_program, *args], Path("/"), lowers, draft, streams, _GIT_SETTINGS)
        except SandboxError as error:
            raise GitError(str(error)) from error
        if ended.code or ended.killed:
            raise GitError(one_line(ended.killed or stderr.text()))
        return bytes(stdout)
