"""Runs commands on drafts, in a sandbox that starts with the first of them."""

import contextlib
import os
import threading
from functools import partial
from pathlib import Path

from msgspec import Struct

from rig.core.basics.changes import below, is_within
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.state import scratch_folder, state_root
from rig.core.basics.types import Verdict
from rig.core.calls.actions import CallStreams
from rig.core.calls.differences import Differences, makes_commit_or_tag
from rig.core.calls.hosts import Hosts
from rig.core.calls.jobs import MAX_JOBS, Job, Jobs, OwnDraft
from rig.core.facts.outside import Start
from rig.core.facts.survey import Survey
from rig.core.git.skipping import index_that_skips
from rig.core.inspection import Inspector
from rig.core.sandbox import copyup
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.drafts import Drafts
from rig.core.sandbox.gitconfig import GIT_VARIABLES, GitConfig, without_signing
from rig.core.sandbox.gitscripts import GitScripts
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Exit, Process, Streams
from rig.core.sandbox.remedy import SandboxError
from rig.core.sandbox.view import Mount, host_view
from rig.core.workspace import Workspace

_FOLLOW_SECONDS = 0.3


class Ran(Struct, frozen=True):
    """A command that has returned. `draft` is None if it was stopped, since none of its changes may land.

    In a named draft there is nothing to judge yet, so `draft` and `start` are both None.
    """

    draft: Draft | None
    start: Start | None
    exit: Exit
    output: str
    refused_hosts: list[Verdict]
    job: Job | None = None
    # Whether it made a commit or a tag that the user's own git would have signed.
    left_unsigned: bool = False


class CommandRunner:
    """`idle` is free while the gate has no call in hand. The sandbox's own home and /tmp are kept in `home`."""

    def __init__(self, workspace: Workspace, survey: Survey, idle: threading.Lock, home: Path) -> None:
        self._home = home
        self._workspace, self._repository, self._policy = workspace, workspace.repository, workspace.policy
        self._survey, self._idle, self.inspector = survey, idle, Inspector(workspace, survey)
        self._cleanup = contextlib.ExitStack()
        self._scratch = self._cleanup.enter_context(scratch_folder(workspace.state))
        self.jobs, self._closing = Jobs(self._scratch), threading.Event()
        self.sandbox: Sandbox | None = None
        self._no_sandbox = SandboxError()
        try:
            self._start_sandbox()
        except SandboxError as error:
            self._no_sandbox = error
        except BaseException:
            self._cleanup.close()
            raise
        self.drafts = Drafts(self._repository, self._scratch)
        self._skipping = partial(index_that_skips, workspace.store.git.readers, self._repository)
        self._cleanup.callback(self.drafts.close)

    def view_and_environment(self) -> tuple[list[Mount], dict[str, str]]:
        policy, repository = self._policy, self._repository
        environment = policy.environment(os.environ)
        readable = [*policy.readable, *map(str, repository.borrowed_objects())]
        view = host_view(repository.trees, environment, readable, state_root(), policy.may_be_secret, policy.is_secret)
        scripts = GitScripts(repository.trees, view, policy.is_secret)
        self._git_config = GitConfig(self.inspector.git_settings, scripts)
        view = [*view, *scripts.links()]
        self._differences = Differences(self._workspace, view)
        if self.sandbox:
            self._git_config.write(self.sandbox.own)
        return view, environment

    def _start_sandbox(self) -> None:
        policy, repository = self._policy, self._repository
        view, environment = self.view_and_environment()
        self.sandbox = Sandbox(repository.trees, view, environment, policy.limits, self._home, self._scratch)
        self._cleanup.callback(self.sandbox.close)
        lent = self._workspace.store.git.readers.lent
        lent.append(self.sandbox)
        self._cleanup.callback(lent.remove, self.sandbox)
        self._scratch = self.sandbox.scratch
        self._git_config.write(self.sandbox.own)

    def require_sandbox(self) -> Sandbox:
        if not self.sandbox:
            raise self._no_sandbox
        return self.sandbox

    def start(self, real: Files) -> Start:
        with self._workspace.store.lock():
            return self.inspector.start(real)

    def differences(self, ran: Ran, conversation: str) -> str:
        """What rig has yet to say in this conversation about how the command's run differed from the user's shell."""
        masks = self.drafts.masks
        return self._differences.note(
            conversation,
            ran.output,
            has_failed=ran.exit.code != 0,
            left_unsigned=ran.left_unsigned,
            hidden_files=masks.secret_files,
            hides_tokens=bool(masks.with_tokens),
        )

    def _signs(self) -> bool:
        return self._git_config.signs or bool(self.inspector.secrets.git_tokens.signing)

    def new_draft(self, real: Files) -> Draft:
        self.drafts.hide(self.inspector.secrets, real)
        return self.drafts.new()

    def _draft_for_command(self, real: Files) -> Draft:
        # Under the lock, so that no other rig is half-way through moving the refs that it copies.
        with self._workspace.store.lock():
            self.drafts.hide(self.inspector.secrets, real)
            return self.drafts.for_command(real, self.inspector.secrets.git_tokens.folders, self._skipping)

    def run(self, command: str, hosts: Hosts, streams: CallStreams, cleanup: contextlib.ExitStack) -> Ran:
        """Raises SandboxError if no sandbox can start. The draft lasts as long as `cleanup`."""
        self.require_sandbox()
        with Files(self._repository.top) as real:
            start = self.start(real)
            attempts = copyup.Attempts(command, self._repository, real)
        while not (ran := self._attempt(command, attempts, start, hosts, streams, cleanup)):
            if streams.sink:
                streams.sink(2, b"rig: running it again, on copies of the folders\n")
        return ran

    def _attempt(
        self,
        command: str,
        attempts: copyup.Attempts,
        start: Start,
        hosts: Hosts,
        streams: CallStreams,
        cleanup: contextlib.ExitStack,
    ) -> Ran | None:
        """None if it failed in a way that another attempt may mend."""
        sandbox, output = self.require_sandbox(), Output()

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            attempts.hear(data)
            if streams.sink:
                streams.sink(stream, data)

        with contextlib.ExitStack() as unless_kept:
            with Files(self._repository.top) as real:
                draft = unless_kept.enter_context(self._draft_for_command(real))
                attempts.prepare(draft, real)
            process_streams = Streams(take, streams.stdin, hosts.admit, merged=streams.merged)
            process = self._attend(command, draft.trees(sandbox), process_streams)
            ended, refused = self._exit(process), hosts.newly_refused(process.connections.blocked)
            if process.view is not None and not process.has_ended:
                unless_kept.pop_all()
                start.is_of_job = True
                own = OwnDraft(self.drafts.leave_to_job(draft, process.view), start)
                job = self._keep_as_job(process, own, hosts)
                with job.paused():
                    copy = cleanup.enter_context(own.draft.copy())
                return Ran(copy, start, ended, output.text(), refused, job)
            if ended.code and ended.repeatable and not ended.killed and not refused and attempts.plan_another():
                return None
            limit = self._policy.limits.disk_mb
            if not ended.killed and draft.size() >= limit << 20:
                ended = Exit(124, f"it passed the limit disk_mb = {limit}")
            if ended.killed:
                return Ran(None, start, ended, output.text(), refused)
            sandbox.require_room()
            start.is_foreground = ended.repeatable
            git_folders = self.inspector.secrets.git_tokens.folders
            left_unsigned = self._signs() and any(makes_commit_or_tag(draft.files, each) for each in git_folders)
            cleanup.push(unless_kept.pop_all())
            return Ran(draft, start, ended, output.text(), refused, left_unsigned=left_unsigned)

    def _environment(self) -> dict[str, str]:
        """Git is told to ignore the stand-ins of secrets, or `git add -A` would take up those that are untracked."""
        sandbox, hidden = self.require_sandbox(), self.drafts.masks.secret_files
        work_trees = self._survey.repositories | {"."}
        self._git_config.ignore(sorted({below(p, top) for top in work_trees for p in hidden if is_within(p, top)}))
        environment = sandbox.environment | sandbox.proxy_variables() | GIT_VARIABLES
        return environment | without_signing() if self._signs() else environment

    def _attend(self, command: str, trees: list[Mount], streams: Streams) -> Process:
        """Returns once the command has ended, or has become a job."""
        sandbox = self.require_sandbox()
        environment = self._environment()
        is_watched_live = not streams.merged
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
        return process

    def _exit(self, process: Process) -> Exit:
        try:
            return process.exit()
        except SandboxError as error:
            raise self.require_sandbox().explain_failure(error, self._repository.workspace) from error

    def _keep_as_job(self, process: Process, own: OwnDraft | None, hosts: Hosts) -> Job:
        sandbox = self.require_sandbox()
        job = Job(len(self.jobs.all) + 1, process, own, hosts, self._policy.limits.job_seconds)
        self.jobs.all.append(job)
        sandbox.leave_bay_to_job()
        sandbox.loopback.refresh(publish=True)
        if job.number == 1:
            if own:
                with Files(self._repository.top) as real:
                    self._survey.follow_edits(real)
            threading.Thread(target=self._follow_while_idle, daemon=True).start()
        return job

    def ports(self) -> list[int]:
        return (
            sorted({address.port for address in self.sandbox.loopback.listeners()[1].values()}) if self.sandbox else []
        )

    def bring_jobs_up_to_date(self) -> None:
        if not self.jobs.all or not self.sandbox:
            return
        self._show_jobs_the_real_files()
        self.sandbox.loopback.refresh(publish=any(job.is_running for job in self.jobs.open()))
        self.jobs.write_list(self.ports())

    def _show_jobs_the_real_files(self) -> None:
        with Files(self._repository.top) as real:
            self._survey.refresh(real)
            touched, self._survey.touched = self._survey.touched, set()
            if touched and self.jobs.open():
                stand_ins = self.inspector.secrets.stand_ins(real)
                self.jobs.catch_up(touched, real, stand_ins, self._policy.builtin.dependencies)

    def _follow_while_idle(self) -> None:
        """The user's own edits, and an undo from another terminal, reach a job between calls too."""
        while not self._closing.wait(_FOLLOW_SECONDS):
            if self._idle.acquire(blocking=False):
                try:
                    with contextlib.suppress(OSError, RigError):
                        if not self._closing.is_set():
                            self._stop_jobs_if_policy_changed()
                            self.bring_jobs_up_to_date()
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
        self.jobs.write_list([])

    def close(self) -> None:
        self._closing.set()
        with self._cleanup:
            for job in self.jobs.open():
                job.close("ended with its rig")
