"""Runs commands on drafts, in a sandbox that starts with the first of them."""

import contextlib
import os
import select
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.errors import RigError, SandboxError, SecretExposed
from rig.core.basics.files import Files
from rig.core.basics.state import scratch_folder, state_root
from rig.core.basics.types import Verdict
from rig.core.calls.actions import CallStreams, Guest
from rig.core.calls.hosts import Hosts
from rig.core.calls.jobs import MAX_JOBS, Job, Jobs, attended
from rig.core.calls.skipping import indexes_that_skip
from rig.core.facts.outside import Start
from rig.core.facts.secret_ports import SecretPorts
from rig.core.facts.survey import Survey
from rig.core.inspection import Inspector
from rig.core.policy.allowances import Installs
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.connections import Access, Undecided
from rig.core.sandbox.devices import gpu_view
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.drafts import Drafts
from rig.core.sandbox.gitconfig import GitConfig
from rig.core.sandbox.gitscripts import GitScripts
from rig.core.sandbox.live import LiveView, View
from rig.core.sandbox.output import Output
from rig.core.sandbox.own_copies import OwnCopies
from rig.core.sandbox.process import Exit, Process, Streams
from rig.core.sandbox.view import Mount, host_view, identity, is_shown, show_installation
from rig.core.workspace import Workspace

FOLLOW_SECONDS = 0.3


class Ran(Struct):
    """A command that has returned. It has no `draft` if it was stopped, became a job, or ran in a named one."""

    exit: Exit
    output: str
    refused_hosts: list[Verdict]
    draft: Draft | None = None
    start: Start | None = None
    job: Job | None = None


class CommandRunner:
    """`idle` is free while the gate has no call in hand. The sandbox's own home and /tmp are kept in `home`."""

    def __init__(self, workspace: Workspace, survey: Survey, idle: threading.Lock, home: Path) -> None:
        self._home, self._fittings = home, workspace.helpers.fittings()
        self._workspace, self._repository, self._policy = workspace, workspace.repository, workspace.policy
        self.survey, self._idle, self.inspector = survey, idle, Inspector(workspace, survey)
        self._cleanup = contextlib.ExitStack()
        self._scratch = self.own_folder = self._cleanup.enter_context(scratch_folder(workspace.state))
        self.jobs, self._closing = Jobs(), threading.Event()
        # It is called whenever the jobs, their ports or the real files may have changed.
        self.on_jobs_change: Callable[[], None] = lambda: None
        self._guests_view: LiveView | None = None
        # What the sandbox was last set up for. It starts with the policy's folders and variables, and no more.
        self._layers, self._shown = (
            self._policy.written_layers,
            replace(self._policy.allowances, hosts=(), disposable=()),
        )
        self._is_complete = not (self._shown.installs or self._shown.gpu)
        self.sandbox: Sandbox | None = None
        self._no_sandbox = SandboxError()
        try:
            self._start_sandbox()
        except SandboxError as error:
            self._no_sandbox = SandboxError(workspace.helpers.explain(str(error)))
        except BaseException:
            self._cleanup.close()
            raise
        self.drafts = Drafts(self._repository, self._scratch)
        self._cleanup.callback(self.drafts.close)

    def _host_view(self) -> list[Mount]:
        policy, trees = self._policy, self._repository.trees
        readable = [*policy.readable, *map(str, self._repository.borrowed_objects())]
        environment = policy.environment(os.environ)
        return host_view(trees, environment, readable, state_root(), policy.may_be_secret, policy.is_secret)

    def show_newly_readable(self, *guests: Process) -> None:
        """Hand the jobs, and `guests`, what has become readable since they began. It is quick when nothing has."""
        readable = [identity(Mount("file", path, [path])) for path in self._policy.readable]
        for process in (*guests, *(job.process for job in self.jobs.open() if job.is_running)):
            if process.readable != readable:
                self.require_current()
                self.require_sandbox().show_more(process, self._host_view())
                process.readable = readable

    def _view_and_environment(self) -> tuple[list[Mount], dict[str, str]]:
        policy, repository = self._policy, self._repository
        environment = policy.environment(os.environ)
        view = self._host_view()
        scripts = GitScripts(repository.trees, view, policy.is_secret)
        self._git_config = GitConfig(self.inspector.git_settings, scripts)
        self.view = view = [*view, *scripts.links()]
        if self.sandbox:
            self._write_own_files(self.sandbox)
        return view, environment

    def _start_sandbox(self) -> None:
        policy, repository, additions = self._policy, self._repository, self._fittings.additions
        view, environment = self._view_and_environment()
        self.sandbox = Sandbox(repository.trees, view, environment, policy.limits, self._home, self._scratch, additions)
        self._cleanup.callback(self.sandbox.close)
        self.sandbox.loopback.secret_ports = SecretPorts(repository, self.survey)
        lent = self._workspace.store.git.readers.lent
        lent.append(self.sandbox)
        self._cleanup.callback(lent.remove, self.sandbox)
        self._scratch = self.sandbox.scratch
        self._write_own_files(self.sandbox)

    def _write_own_files(self, sandbox: Sandbox) -> None:
        self._git_config.scripts.write(sandbox.own)
        self._fittings.write(sandbox.own, self._git_config)

    def require_sandbox(self) -> Sandbox:
        if not self.sandbox:
            raise self._no_sandbox
        return self.sandbox

    def _show_what_is_allowed(self, guest: Guest | None = None) -> None:
        sandbox, wanted = self.require_sandbox(), replace(self._policy.allowances, hosts=(), disposable=())
        self.require_current()
        self.show_newly_readable()
        if wanted == self._shown and self._is_complete and not guest:
            return
        # Searching the shown folders for secrets is slow, so it is done again only after a change.
        view, environment = sandbox.started_with if wanted == self._shown else self._view_and_environment()
        installs = wanted.installs or Installs()
        # Hiding a file that is not in view would make an empty one in its place.
        shown = [mount for mount in view if mount.kind == "show"]
        more = [Mount("hide", file) for file in installs.hidden if is_shown(Path(file), shown)]
        if wanted.gpu:
            more += gpu_view()
        if guest:
            sandbox.home = guest.home
            for path in (each for each in guest.shown if not is_shown(each, shown)):
                more += show_installation(path, self._policy.may_be_secret, self._policy.is_secret)
        sandbox.change_view([*view, *more], environment, installs.files)
        self._shown, self._is_complete = wanted, True

    def require_current(self) -> None:
        """A sandbox that was set up for another policy may show what this one hides."""
        if self._layers is not self._policy.written_layers:
            raise RigError("the policy has changed. Try again")

    def start(self, real: Files) -> Start:
        self.require_current()
        with self._workspace.store.lock():
            return self.inspector.start(real)

    def signs(self) -> bool:
        return self._git_config.signs or bool(self.inspector.secrets.git_tokens.signing)

    def new_draft(self, real: Files) -> Draft:
        self.drafts.hide(self.inspector.secrets, real)
        return self.drafts.new()

    def _copy_foreign_files(self, real: Files) -> None:
        if self.survey.foreign and (sandbox := self.sandbox):
            if not sandbox.copies:
                sandbox.copies = OwnCopies(self._repository, self._scratch, self._policy.builtin.dependencies)
                self._cleanup.callback(sandbox.copies.layer.remove)
            sandbox.copies.refresh(real, self.survey.foreign, self.drafts.masks.hidden)

    def draft_for_command(self, real: Files) -> Draft:
        # Under the lock, so that no other rig is half-way through moving the refs that it copies.
        with self._workspace.store.lock():
            self.drafts.hide(self.inspector.secrets, real)
            self._copy_foreign_files(real)
            folders = self.inspector.secrets.git_tokens.folders
            return self.drafts.for_command(real, folders, partial(indexes_that_skip, self._workspace.store.git))

    def run(self, command: str, hosts: Hosts, streams: CallStreams, cleanup: contextlib.ExitStack) -> Ran:
        """Raises SandboxError if no sandbox can start. The draft lasts as `cleanup` does.

        No process can write to the draft that is returned.
        """
        self._show_what_is_allowed()
        sandbox, limit = self.require_sandbox(), self._policy.limits.disk_mb
        with contextlib.ExitStack() as unless_kept:
            with Files(self._repository.top) as real:
                start, draft = self.start(real), unless_kept.enter_context(self.draft_for_command(real))
            process, ran = self._attend(command, draft.trees(sandbox), hosts, streams)
            if process.view is not None and not process.has_ended:
                unless_kept.pop_all()
                ran.job, ran.start = self._keep_as_job(process, draft, hosts), start
                return ran
            if not ran.exit.killed and draft.size() >= limit << 20:
                ran.exit = Exit(124, f"it passed the limit disk_mb = {limit}")
            if not ran.exit.killed:
                sandbox.require_room()
                ran.draft, ran.start, start.is_foreground = draft, start, ran.exit.repeatable
                cleanup.push(unless_kept.pop_all())
            return ran

    def view_for_guest(self, folder: Path | None) -> LiveView:
        """What is written to it goes into `folder`, which outlasts this rig, or else into the scratch folder."""
        with Files(self._repository.top) as real:
            self.start(real)
            draft = self.drafts.to_last(self.draft_for_command(real), folder)
        self._guests_view = LiveView(self._repository, self.require_sandbox(), draft, None)
        self._cleanup.callback(self._guests_view.close)
        return self._guests_view

    def hide_new_secrets(self) -> None:
        """In each view that lasts. Raises SecretExposed if that cannot be done."""
        views = [view for job in self.jobs.open() if job.is_running and (view := job.view)]
        if views := [*views, *filter(None, [self._guests_view])]:
            with self._workspace.store.lock(), Files(self._repository.top) as real:
                self.survey.refresh(real)
                for view in views:
                    view.hide(self.drafts.hide(self.inspector.secrets, real))

    def run_guest(
        self, guest: Guest, hosts: Hosts, streams: CallStreams, view: View, meanwhile: Callable[[int], object]
    ) -> Ran:
        """When the agent ends, so does all that it left running.

        `meanwhile` is called again and again. It should return soon, and at once if its descriptor can be read.
        """
        sandbox, attendant = self.require_sandbox(), guest.attendant
        self._show_what_is_allowed(guest)
        self.hide_new_secrets()

        def admit(host: str, port: int) -> Access | Undecided:
            with contextlib.suppress(RigError, OSError):  # What was allowed before then still holds, and no more.
                self._policy.catch_up()
            return hosts.admit(host, port)

        attendant.serve_models(sandbox.listen)
        sandbox.loopback.refresh(publish=False)
        terminal = attendant.terminal(sandbox.open_terminal)
        sink = streams.sink or (lambda stream, data: None)
        process_streams = Streams(sink, streams.stdin, admit, is_guest=True, terminal=terminal)
        environment, folder = self._environment() | guest.variables, self._repository.workspace
        process = sandbox.start(guest.argv, folder, view.trees, process_streams, environment)
        process.publishes = True
        with attendant.attending(process.request), contextlib.closing(process), attended(process) as ended:
            while not select.select([ended], [], [], 0)[0]:
                self.keep_up()
                with contextlib.suppress(RigError, OSError):
                    self.show_newly_readable(process)
                meanwhile(ended)
        return Ran(self._exit(process), "", hosts.newly_refused(process.connections.blocked))

    def keep_up(self) -> None:
        """With `rig allow`, and with the secrets that appear among the real files."""
        try:
            self.hide_new_secrets()
            self.take_up_policy()
            self._policy.catch_up()
        except SecretExposed:
            raise
        except (RigError, OSError):
            pass  # The user may be half-way through a change, and the next round tries again.

    def take_up_policy(self) -> None:
        """For a wrapped agent, which is not stopped for a change of policy. It keeps what it sees of the machine."""
        if newer := self._workspace.newer_policy():
            self._policy.take_over(newer.written_layers, newer.stamps)
            self._layers, self.inspector = self._policy.written_layers, Inspector(self._workspace, self.survey)
            self.survey.start_again()

    def _environment(self) -> dict[str, str]:
        sandbox = self.require_sandbox()
        self._fittings.ignore(self.drafts.masks.secret_files, self.survey.repositories | {"."})
        return self._fittings.variables(sandbox.environment, sandbox.proxy_port(), signs=self.signs())

    def _attend(self, command: str, trees: list[Mount], hosts: Hosts, given: CallStreams) -> tuple[Process, Ran]:
        """Returns once the command has ended, or has become a job."""
        sandbox, environment, output = self.require_sandbox(), self._environment(), Output()

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            if given.sink:
                given.sink(stream, data)

        streams, is_watched_live = Streams(take, given.stdin, hosts.admit, merged=given.merged), not given.merged
        sandbox.loopback.refresh(publish=bool(self.jobs.open()))
        free, is_job = sandbox.private.free_space(), False
        self.jobs.lend_mirrors(to_jobs=False)
        process = sandbox.start([sandbox.shell, "-c", command], self._repository.workspace, trees, streams, environment)
        try:
            process.publishes = is_watched_live or bool(self.jobs.open())
            self.drafts.clear_away()
            process.attend(until=lambda: process.view is not None)
            is_job = not process.has_ended and not process.exit().killed and len(self.jobs.open()) < MAX_JOBS
            if not process.has_ended and not is_job and not process.exit().killed:
                raise RigError(f"it would start more than {MAX_JOBS} background jobs. Stop one first")
        finally:
            if not is_job:
                process.close()
            if not is_job and process.publishes:
                sandbox.loopback.refresh(publish=bool(self.jobs.open()))
            self.jobs.lend_mirrors(to_jobs=True)
            sandbox.private.count(free)
        return process, Ran(self._exit(process), output.text(), hosts.newly_refused(process.connections.blocked))

    def _exit(self, process: Process) -> Exit:
        try:
            return process.exit()
        except SandboxError as error:
            workspace = self._workspace
            raise self.require_sandbox().explain_failure(error, workspace.folder, workspace.helpers.explain) from error

    def _keep_as_job(self, process: Process, draft: Draft | None, hosts: Hosts) -> Job:
        sandbox = self.require_sandbox()
        job = Job(len(self.jobs.all) + 1, process, hosts, self._policy.limits.job_seconds)
        self.jobs.all.append(job)
        sandbox.leave_bay_to_job()
        try:
            job.view = LiveView(self._repository, sandbox, self.drafts.to_last(draft), process.view) if draft else None
        except BaseException:
            job.close("was stopped, because its call failed")
            raise
        sandbox.loopback.refresh(publish=True)
        if job.number == 1:
            threading.Thread(target=self._follow_while_idle, daemon=True).start()
        return job

    def ports(self) -> list[int]:
        return (
            sorted({address.port for address in self.sandbox.loopback.listeners()[1].values()}) if self.sandbox else []
        )

    def bring_jobs_up_to_date(self) -> None:
        if not self.jobs.all or not self.sandbox:
            return
        try:
            self.hide_new_secrets()
        except SecretExposed as error:
            self.stop_jobs(str(error))
        self.sandbox.loopback.refresh(publish=any(job.is_running for job in self.jobs.open()))
        self.on_jobs_change()

    def _follow_while_idle(self) -> None:
        """The user's own edits, and an undo from another terminal, reach a job between calls too."""
        while not self._closing.wait(FOLLOW_SECONDS):
            if self._idle.acquire(blocking=False):
                try:
                    with contextlib.suppress(OSError, RigError):
                        if not self._closing.is_set():
                            self._stop_jobs_if_policy_changed()
                            self.bring_jobs_up_to_date()
                            self._policy.catch_up()
                            self.show_newly_readable()
                finally:
                    self._idle.release()

    def _stop_jobs_if_policy_changed(self) -> None:
        """They could otherwise read a newly listed secret until the next call."""
        with contextlib.suppress(RigError):  # A policy that is wrong has changed too.
            if not any(job.is_running for job in self.jobs.open()) or not self._workspace.newer_policy():
                return
        self.stop_jobs("the policy has changed")

    def stop_jobs(self, why: str) -> None:
        """Their changes stay, to be judged with the next call."""
        for job in self.jobs.open():
            if job.is_running:
                job.stopped_because = why
                job.stop()
        self.on_jobs_change()

    def close(self) -> None:
        self._closing.set()
        with self._cleanup:
            for job in self.jobs.open():
                job.close("ended with its rig")
