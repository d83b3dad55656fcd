"""Runs a command on a view of the project that has stand-ins for its secrets."""

import contextlib
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.errors import LockTaken, RigError, SecretExposed
from rig.core.basics.files import Files
from rig.core.basics.state import scratch_folder
from rig.core.basics.types import Sink, Verdict
from rig.core.calls.hosts import Hosts
from rig.core.calls.jobs import MAX_JOBS, Job, Jobs
from rig.core.calls.machine import Machine
from rig.core.facts.outside import Start
from rig.core.facts.survey import Survey
from rig.core.inspection import Inspector
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.drafts import Drafts, Skip
from rig.core.sandbox.lasting import LastingView, Origin
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.own_copies import OwnCopies
from rig.core.sandbox.process import Exit, Process, Streams
from rig.core.sandbox.view import Mount
from rig.core.workspace import Workspace


class Ran(Struct):
    """A command that has returned. It has no `draft` if it was stopped, became a job, or ran in a named one."""

    exit: Exit
    refused_hosts: list[Verdict]
    draft: Draft | None = None
    start: Start | None = None
    job: Job | None = None


class CommandRunner:
    """`idle` is free while the gate has no call in hand. `home` is as for `Machine`, and a named draft's folder."""

    def __init__(
        self, workspace: Workspace, survey: Survey, idle: threading.Lock, home: Path, skip: Skip, run: str = ""
    ) -> None:
        self._workspace, self._repository, self._policy = workspace, workspace.repository, workspace.policy
        self.survey, self.inspector, self._home = survey, Inspector(workspace, survey), home
        with contextlib.ExitStack() as cleanup:
            self.own_folder = scratch = cleanup.enter_context(scratch_folder(workspace.state))
            self.machine = machine = Machine(workspace, survey, lambda: self.inspector.git_settings, home, scratch)
            machine.start(cleanup, run)
            self.sandbox, self.require_sandbox = machine.sandbox, machine.require_sandbox
            self.drafts = Drafts(self._repository, self.sandbox.scratch if self.sandbox else scratch, skip)
            cleanup.callback(self.drafts.close)
            self._cleanup = cleanup.pop_all()
        self.jobs = Jobs(workspace, machine, idle, lambda: self.hide_new_secrets(waits=False))
        # A wrapped agent's, or a named draft's. Every command then runs in it.
        self._lasting: LiveView | None = None

    def start(self, real: Files) -> Start:
        self.machine.require_current()
        with self._workspace.store.lock():
            return self.inspector.start(real)

    def signs(self) -> bool:
        return self.machine.git_config.signs or bool(self.inspector.secrets.git_tokens.signing)

    def new_draft(self, real: Files) -> Draft:
        self.drafts.hide(self.inspector.secrets, real)
        return self.drafts.new()

    def draft_to_read(self, real: Files) -> Draft:
        """What a command would see."""
        # Under the lock, so that no other rig is half-way through moving the refs that it copies.
        with self._workspace.store.lock():
            self.drafts.hide(self.inspector.secrets, real)
            return self.drafts.for_command(real, self.inspector.secrets.git_tokens.folders)

    def draft_for_command(self, real: Files) -> Draft:
        draft = self.draft_to_read(real)
        if self.survey.foreign and (sandbox := self.sandbox):
            if not sandbox.copies:
                sandbox.copies = OwnCopies(self._repository, sandbox.scratch, self._policy.builtin.dependencies)
                self._cleanup.callback(sandbox.copies.layer.remove)
            sandbox.copies.refresh(real, self.survey.foreign, draft.masks.hidden)
        return draft

    def view_for_guest(self, folder: Path | None) -> LiveView:
        """What is written to it goes into `folder`, which outlasts this rig, or else into the scratch folder."""
        with Files(self._repository.top) as real:
            self.start(real)
            draft = self.drafts.to_last(self.draft_for_command(real), folder)
        self._lasting = view = LiveView(self._repository, self.require_sandbox(), draft)
        return self._cleanup.enter_context(contextlib.closing(view))

    def view_of_named_draft(self, origin: Origin) -> LastingView:
        with self._workspace.store.lock(), Files(self._repository.top) as real:
            self.start(real)
            draft = self.drafts.to_last(self.new_draft(real), self._home)
        self._lasting = view = LastingView(self._repository, self.require_sandbox(), draft, origin)
        self._cleanup.enter_context(draft.files)
        return self._cleanup.enter_context(contextlib.closing(view))

    def hide_new_secrets(self, *, waits: bool = True) -> None:
        """In each view that lasts. Raises SecretExposed if that cannot be done."""
        if not (views := list(filter(None, (self._lasting, *(job.view for job in self.jobs.running()))))):
            return
        with contextlib.ExitStack() as cleanup:
            try:
                cleanup.enter_context(self._workspace.store.lock(waits=waits))
                # For another view, a new start would forget what has gone since the last one.
                refresh = self.start if isinstance(self._lasting, LastingView) else self.survey.refresh
            except LockTaken:
                refresh = self.survey.refresh  # Half of another rig's landing is no worse than the user's edits.
            real = cleanup.enter_context(Files(self._repository.top))
            try:
                refresh(real)
            finally:  # A nested repository's faulty policy must not leave what was found in view.
                for view in views:
                    view.hide(real, self.drafts.hide(self.inspector.secrets, real))

    def keep_up(self) -> None:
        """With `rig allow`, and with the secrets that appear among the real files."""
        try:
            self.hide_new_secrets(waits=False)  # Waiting for another rig, it would miss the agent's end and Ctrl-C.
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
            self.machine.layers, self.inspector = self._policy.written_layers, Inspector(self._workspace, self.survey)
            self.survey.start_again()

    def launch(self, argv: Sequence[str], trees: list[Mount], streams: Streams, more: dict[str, str]) -> Process:
        """`more` are variables."""
        environment = self.machine.environment(self.drafts.masks.secret_files, signs=self.signs()) | more
        # What an env file gives comes last of all, so that it has no say in what the sandbox shows.
        environment = self.inspector.secrets.variables(environment) | environment
        streams = self.machine.through_doors(streams)
        environment |= self.machine.trust_doors()
        return self.require_sandbox().start(argv, self._repository.workspace, trees, streams, environment)

    def run(self, command: str, hosts: Hosts, streams: Streams, as_job: Sink, cleanup: contextlib.ExitStack) -> Ran:
        """Raises SandboxError if no sandbox can start. If it becomes a job, its later output goes to `as_job`.

        No process can write to the draft that is returned, which lasts as `cleanup` does.
        """
        self.machine.show_what_is_allowed()
        self.machine.show_newly_readable(job.process for job in self.jobs.running())
        if self._lasting:
            self.hide_new_secrets()
            return self._attend(command, self._lasting.trees, hosts, streams, as_job)
        sandbox, limit = self.require_sandbox(), self._policy.limits.disk_mb
        with contextlib.ExitStack() as unless_kept:
            with Files(self._repository.top) as real:
                start, draft = self.start(real), unless_kept.enter_context(self.draft_for_command(real))
            ran = self._attend(command, draft.trees(sandbox), hosts, streams, as_job)
            if job := ran.job:
                unless_kept.push(lambda *_: job.close())
                job.view = LiveView(self._repository, sandbox, self.drafts.to_last(draft), job.process.view)
                unless_kept.pop_all()
                return replace(ran, start=start)
            if not ran.exit.killed and draft.size() >= limit << 20:
                ran.exit = Exit(124, f"it passed the limit disk_mb = {limit}")
            if not ran.exit.killed:
                sandbox.require_room()
                ran.draft, ran.start, start.is_foreground = draft, start, ran.exit.repeatable
                cleanup.push(unless_kept.pop_all())
            return ran

    def _attend(self, command: str, trees: list[Mount], hosts: Hosts, streams: Streams, as_job: Sink) -> Ran:
        """Returns once no process of the command is left, or it has become a job."""
        sandbox, is_job = self.require_sandbox(), False
        sandbox.loopback.refresh(publish=bool(self.jobs.open))
        process = self.launch([sandbox.shell, "-c", command], trees, replace(streams, admit=hosts.admit), {})
        try:
            process.publishes = not streams.merged or bool(self.jobs.open)
            self.drafts.clear_away()
            process.attend(until=lambda: process.view is not None)
            goes_on = not process.has_ended and not process.exit().killed
            if goes_on and len(self.jobs.open) >= MAX_JOBS:
                raise RigError(f"it would start more than {MAX_JOBS} background jobs. Stop one first")
            is_job = goes_on
        finally:
            if not is_job:
                process.close()
        ran = Ran(self.machine.exit_of(process), hosts.newly_refused(process.connections.blocked))
        return replace(ran, job=self.jobs.keep(process, hosts, as_job)) if is_job else ran

    def close(self) -> None:
        with self._cleanup:
            self.jobs.close()
