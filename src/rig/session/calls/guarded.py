"""Carries out an action under the guarded policy: first on a draft, and for real only once that has been judged."""

import contextlib
import re
import threading
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.errors import SandboxError, ToolError
from rig.core.basics.types import Result, Verdict
from rig.core.calls import direct
from rig.core.calls.actions import FileUse
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.file_use import FileAccess
from rig.core.calls.hosts import Hosts
from rig.core.facts.survey import Survey
from rig.core.guest.hook import PORT
from rig.core.policy import calls
from rig.core.sandbox.live import LiveView
from rig.core.workspace import Workspace
from rig.session.calls import unconfined
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.file_use import RealFileUse
from rig.session.calls.given import CallStreams, Guest
from rig.session.calls.job_changes import JobChanges
from rig.session.calls.output import Unread
from rig.session.calls.running import Mask, Running
from rig.session.calls.skipping import SkipMarks
from rig.session.hooks.channel import Channel
from rig.session.hooks.notices import SILENT_HOOK
from rig.session.hooks.ruling import Ruling
from rig.session.landing import judge_and_land
from rig.session.live.draft_steps import DraftSteps
from rig.session.live.wrapped import Ending, WrappedView
from rig.session.named.file_use import DraftFileAccess
from rig.session.named.folder import NamedDraft
from rig.session.named.ignored import untracked_patterns
from rig.session.named.joining import join
from rig.session.named.reporting import note_journal, note_reported_refusal
from rig.tools.actions import Command, JobUse
from rig.tools.toolbox import Toolbox
from rig.wording.refusal import REFUSED, noting, refusal

# The most that the kernel passes to a program as one argument.
MAX_ARGUMENT = (128 << 10) - 1
_PASSED_A_LIMIT, _INTERRUPTED = 124, 130


class Guarded:
    def __init__(
        self,
        workspace: Workspace,
        survey: Survey,
        tools: Toolbox,
        idle: threading.Lock,
        draft: NamedDraft | None,
        run: str,
        mask: Mask,
    ) -> None:
        self._workspace, self._policy, self._tools = workspace, workspace.policy, tools
        skip, self._draft = SkipMarks(workspace), draft
        self.runner = CommandRunner(workspace, survey, idle, draft.path if draft else workspace.state, skip, run)
        try:
            self._in_draft = join(workspace, self.runner, draft) if draft else None
        except BaseException:
            self.runner.close()
            raise
        self.jobs = JobChanges(workspace, self.runner)
        self._running = Running(workspace, self.runner, skip, self._in_draft, mask)
        # What became of a wrapped agent's work in the user's own tree.
        self.ending: Ending | None = None

    def perform(self, action: Command | FileUse | JobUse, approvals: CallApprovals, streams: CallStreams) -> Result:
        if isinstance(action, JobUse):
            return self.jobs.use(action)
        if isinstance(action, FileUse):
            return self._use_file(action, approvals)
        if len(action.text.encode()) > MAX_ARGUMENT:
            raise ToolError("the command is too long. Put it in a script with write_file, and run that.")
        if action.outside:
            return self._outside(action, unconfined.without_sandbox(self._policy), approvals, streams)
        try:
            return self._run(action.text, approvals, streams)
        except SandboxError as error:
            return self._outside(action, unconfined.sandbox_unavailable(self._policy, str(error)), approvals, streams)

    def host(self, guest: Guest, approvals: CallApprovals, streams: CallStreams) -> Result:
        """The agent has the terminal, so nobody can be asked. The exit code stays the agent's, whatever was refused."""
        for address in guest.endpoints:
            approvals.ask("host", [calls.model_endpoint(address)], endpoint=address)
        ruling = Ruling(self._workspace, approvals.unattended(), guest.hook.commands if guest.hook else {})

        def side_hosts() -> tuple[str, ...]:
            return guest.side_hosts + (guest.start_hosts if guest.hook and not ruling.count else ())

        hosts = Hosts(self._policy, approvals.unattended(), side_hosts)
        if self._in_draft and self._draft:
            run = partial(self._running.run_guest_in_draft, self._in_draft, self._draft, guest, hosts, streams)
            ran, has_written = self._host_in_draft(self._in_draft, self._draft, guest, ruling, run)
        else:
            ran = self._host_in_own_tree(guest, hosts, streams, ruling)
            has_written = bool(self.ending and (self.ending.landed or self.ending.waiting))
        result = noting(Result("", ran.exit.code, tuple(ran.refused_hosts)), ruling.summary())
        if guest.hook and not ruling.count and has_written:
            result = noting(result, SILENT_HOOK)
        if ran.exit.killed and ran.exit.code != _INTERRUPTED:
            result = noting(result, f"The agent was stopped: {ran.exit.killed}.")
        return noting(result, self._running.differences(ran, "", approvals.conversation))

    def _hearing(self, guest: Guest, ruling: Ruling) -> contextlib.AbstractContextManager[object]:
        if not guest.hook:
            return contextlib.nullcontext()
        return contextlib.closing(Channel(self.runner.require_sandbox().listen(PORT), ruling.answer))

    def _host_in_draft(
        self, view: LiveView, draft: NamedDraft, guest: Guest, ruling: Ruling, run: Callable[[], Ran]
    ) -> tuple[Ran, bool]:
        """Also returns whether it was seen to write."""
        if not guest.hook:
            return run(), False
        draft.note(partial(note_journal, ruling.approvals.conversation))
        steps = DraftSteps(self._workspace.repository, view, ruling.approvals, guest.own_files)
        guest.models.before_request = steps.asks_model
        ruling.before_call, ruling.on_allowed = steps.end_step, steps.causes.add
        ruling.on_refused = partial(note_reported_refusal, draft)
        with contextlib.closing(steps), self._hearing(guest, ruling):
            ran = run()
        return ran, steps.has_written

    def _host_in_own_tree(self, guest: Guest, hosts: Hosts, streams: CallStreams, ruling: Ruling) -> Ran:
        own_files = sorted(untracked_patterns(self._workspace, guest.own_files))
        with contextlib.closing(WrappedView(self._workspace, self.runner, hosts.approvals, own_files)) as wrapped:
            guest.models.before_request = wrapped.asks_model
            ruling.before_call, ruling.on_allowed = wrapped.before_call, wrapped.causes.add
            with self._hearing(guest, ruling):
                ran = self._running.run_guest(guest, hosts, streams, wrapped.view, wrapped.round)
            self.ending = wrapped.end(is_cut_off=ran.exit.code == _PASSED_A_LIMIT and bool(ran.exit.killed))
        return ran

    def _use_file(self, action: FileUse, approvals: CallApprovals) -> Result:
        access = FileAccess(self._workspace, self.runner, approvals, self._tools.advice, refusal)
        if not self._in_draft:
            land = partial(judge_and_land, self._workspace, self.runner.inspector, approvals)
            return RealFileUse(self._workspace.repository, self.runner, access, land).perform(action)
        outcome = DraftFileAccess(self._workspace, self.runner, self._in_draft, approvals, access).perform(action)
        return outcome if isinstance(outcome, Result) else access.outside(action, outcome)

    def _outside(self, command: Command, verdict: Verdict, approvals: CallApprovals, streams: CallStreams) -> Result:
        if self._in_draft:
            verdict = calls.OUTSIDE_A_DRAFT
        allowed = direct.after_a_yes([verdict], approvals, self._workspace.folder)
        return unconfined.perform(allowed, command, streams) if allowed else refusal([verdict], "Nothing ran.")

    def _run(self, command: str, approvals: CallApprovals, streams: CallStreams) -> Result:
        with contextlib.ExitStack() as cleanup:
            later, hosts = Unread(), Hosts(self._policy, approvals)
            ran, output = self._running.run(command, hosts, streams, later.add, cleanup)
            if ran.job:
                outcome = self.jobs.land_first(ran.job, later, ran.start, approvals)
            elif ran.draft and ran.start:
                outcome = judge_and_land(self._workspace, self.runner.inspector, approvals, ran.draft, ran.start)
            elif self._in_draft:
                stopped = f"The command was stopped: {ran.exit.killed}. What it had changed stays in the draft."
                outcome = Result("", note=stopped if ran.exit.killed else "")
            else:
                outcome = Result("", note=f"The command was stopped: {ran.exit.killed}. None of its changes landed.")
        refused = (*ran.refused_hosts, *outcome.refused)
        result = replace(
            outcome, output=output, exit_code=REFUSED if refused else ran.exit.code, refused=refused, note=""
        )
        if ran.refused_hosts:
            result = noting(result, refusal(ran.refused_hosts, "Nothing was sent there.").note)
        result = noting(result, outcome.note)
        if hosts.has_published and (outcome.refused or ran.exit.killed):
            result = noting(result, "What it had pushed, or opened with gh, stays at the remote.")
        result = noting(result, self._running.differences(ran, output, approvals.conversation))
        if not ran.job and self.runner.jobs.open and re.search(r"\b(p?kill|killall|fuser)\b", command):
            result = noting(result, "A command cannot see a job's processes. To stop one, use the job tool.")
        private = self.runner.require_sandbox().private
        news, private.news = private.news, ""
        return noting(result, news)
