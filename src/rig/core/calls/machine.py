"""What a command gets of the machine outside the project: the folders in view, and the environment."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rig.core.basics.errors import RigError, SandboxError
from rig.core.basics.repository import GitSetting
from rig.core.basics.state import state_root
from rig.core.door.authority_files import copy_for_sandbox
from rig.core.door.connections import Access, Undecided
from rig.core.facts.secret_ports import SecretPorts
from rig.core.facts.survey import Survey
from rig.core.policy.allowances import Installs
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.devices import gpu_view
from rig.core.sandbox.gitconfig import GitConfig
from rig.core.sandbox.gitscripts import GitScripts
from rig.core.sandbox.process import Exit, Process, Streams
from rig.core.sandbox.view import Mount, host_view, identity, is_shown, show_installation
from rig.core.secret_settings import holds_secret
from rig.core.workspace import Workspace

if TYPE_CHECKING:
    from rig.core.calls.doors import Doors


class Machine:
    """One sandbox, set up for the policy's layers as they are now. Its own home and /tmp are kept in `home`."""

    def __init__(
        self, workspace: Workspace, survey: Survey, settings: Callable[[], list[GitSetting]], home: Path, scratch: Path
    ) -> None:
        self._workspace, self._repository, self._policy = workspace, workspace.repository, workspace.policy
        self._survey, self._git_settings, self._fittings = survey, settings, workspace.helpers.fittings()
        self.layers = self._policy.written_layers
        # What the sandbox was last set up for. It starts with the policy's folders and variables, and no more.
        self._shown = replace(self._policy.allowances, hosts=(), disposable=())
        self._is_complete = not (self._shown.installs or self._shown.gpu)
        self._home, self._scratch = home, scratch
        self.sandbox: Sandbox | None = None
        self._doors: Doors | None = None
        self._no_sandbox = SandboxError()

    def start(self, cleanup: contextlib.ExitStack, run: str) -> None:
        """If no sandbox can start, `require_sandbox` says why."""
        trees, limits, lent = self._repository.trees, self._policy.limits, self._workspace.store.git.readers.lent
        try:
            view, environment = self._view_and_environment()
            sandbox = Sandbox(
                trees, view, environment, limits, self._home, self._scratch, self._fittings.additions, run
            )
        except SandboxError as error:
            self._no_sandbox = SandboxError(self._workspace.helpers.explain(str(error)))
            return
        self.sandbox = cleanup.enter_context(contextlib.closing(sandbox))
        sandbox.loopback.secret_ports = SecretPorts(self._repository, self._survey)
        lent.append(sandbox)
        cleanup.callback(lent.remove, sandbox)
        self._write_own_files(sandbox)

    def require_sandbox(self) -> Sandbox:
        if not self.sandbox:
            raise self._no_sandbox
        return self.sandbox

    def require_current(self) -> None:
        """A sandbox that was set up for another policy may show what this one hides."""
        if self.layers is not self._policy.written_layers:
            raise RigError("the policy has changed. Try again")

    def _host_view(self) -> list[Mount]:
        policy, trees = self._policy, self._repository.trees
        readable = [*policy.readable, *map(str, self._repository.borrowed_objects())]
        environment = policy.environment(os.environ)
        tests, by_content = (policy.may_be_secret, policy.is_secret_elsewhere), partial(holds_secret, policy)
        return host_view(trees, environment, readable, state_root(), *tests, holds_secret=by_content)

    def _view_and_environment(self) -> tuple[list[Mount], dict[str, str]]:
        view = self._host_view()
        scripts = GitScripts(self._repository.trees, view, self._policy.is_secret_elsewhere)
        self.git_config, self.view = GitConfig(self._git_settings(), scripts), [*view, *scripts.links()]
        if self.sandbox:
            self._write_own_files(self.sandbox)
        return self.view, self._policy.environment(os.environ)

    def _write_own_files(self, sandbox: Sandbox) -> None:
        self.git_config.scripts.write(sandbox.own)
        self._fittings.write(sandbox.own, self.git_config)
        self._authorities = {name: f"{OWN}/{file}" for name, file in copy_for_sandbox(sandbox.own, os.environ).items()}

    def show_what_is_allowed(self, home: Sequence[Mount] = (), installation: Sequence[Path] = ()) -> None:
        """For the commands to come. Another agent has more in its `home`, and an `installation` of its own."""
        sandbox, wanted = self.require_sandbox(), replace(self._policy.allowances, hosts=(), disposable=())
        self.require_current()
        if wanted == self._shown and self._is_complete and not home and not installation:
            return
        # Searching the shown folders for secrets is slow, so it is done again only after a change.
        view, environment = sandbox.started_with if wanted == self._shown else self._view_and_environment()
        installs = wanted.installs or Installs()
        # Hiding a file that is not in view would make an empty one in its place.
        shown = [mount for mount in view if mount.kind == "show"]
        more = [Mount("hide", file) for file in installs.hidden if is_shown(Path(file), shown)]
        if wanted.gpu:
            more += gpu_view()
        for path in (each for each in installation if not is_shown(each, shown)):
            more += show_installation(path, self._policy.may_be_secret, self._policy.is_secret_elsewhere)
        shown = [mount for mount in (*shown, *more) if mount.kind == "show"]
        more += [mount for mount in home if mount.kind in ("hide", "added") or not is_shown(Path(mount.target), shown)]
        sandbox.change_view([*view, *more], environment, installs.files)
        self._shown, self._is_complete = wanted, True

    def show_newly_readable(self, processes: Iterable[Process]) -> None:
        """Hand them what has become readable since they began. It is quick when nothing has."""
        readable = [identity(Mount("file", path, [path])) for path in self._policy.readable]
        for process in processes:
            if process.readable != readable:
                self.require_current()
                self.require_sandbox().show_more(process, self._host_view())
                process.readable = readable

    def environment(self, stand_ins: Iterable[str], *, signs: bool) -> dict[str, str]:
        sandbox = self.require_sandbox()
        self._fittings.ignore(stand_ins, self._survey.repositories | {"."})
        return self._fittings.variables(sandbox.environment | self._authorities, sandbox.proxy_port(), signs=signs)

    def through_doors(self, streams: Streams) -> Streams:
        """For a process that is about to start. While no host has a login, none of the doors' code is loaded."""
        if not self._doors and (streams.models or self._policy.allowances.all_logins()):
            from rig.core.calls.doors import Doors

            self._doors = Doors(self._policy, self.require_sandbox().own)
        if self._doors:
            return replace(streams, models=self._doors.for_process(streams.models))

        def admit(host: str, port: int) -> Access | Undecided:
            """A job must not get a tunnel to a host that was allowed after it began, and only for reading."""
            access, logins = streams.admit(host, port), self._policy.allowances.all_logins()
            return "no" if any(login.is_at(host, port) for login in logins) else access

        return replace(streams, admit=admit)

    def trust_doors(self) -> dict[str, str]:
        """Returns the variables that name their authorities."""
        return self._doors.authorities() if self._doors else {}

    def exit_of(self, process: Process) -> Exit:
        try:
            return process.exit()
        except SandboxError as error:
            workspace = self._workspace
            raise self.require_sandbox().explain_failure(error, workspace.folder, workspace.helpers.explain) from error
