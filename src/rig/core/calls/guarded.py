"""Carries out an action under the guarded policy: first on a draft, and for real only once that has been judged."""

import contextlib
import re
import threading
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.errors import ToolError, UsageError
from rig.core.basics.refusal import REFUSED, noting, refusal
from rig.core.basics.types import Result, Verdict
from rig.core.calls import direct
from rig.core.calls.actions import CallStreams, Command, FileUse, Guest, JobUse, Tools
from rig.core.calls.commands import CommandRunner
from rig.core.calls.draft_commands import DraftRunner
from rig.core.calls.draft_file_use import DraftFileAccess
from rig.core.calls.file_use import FileAccess
from rig.core.calls.hosts import Hosts
from rig.core.calls.job_changes import JobChanges
from rig.core.facts.survey import Survey
from rig.core.gate import judge_and_land
from rig.core.policy import calls
from rig.core.policy.allowances import Installs
from rig.core.sandbox.devices import gpu_view
from rig.core.sandbox.named.folder import NamedDraft
from rig.core.sandbox.remedy import SandboxError
from rig.core.sandbox.view import Mount, is_shown, show_installation
from rig.core.workspace import Workspace

# The most that the kernel passes to a program as one argument.
MAX_ARGUMENT = (128 << 10) - 1
_INTERRUPTED = 130


class Guarded:
    def __init__(
        self, workspace: Workspace, survey: Survey, tools: Tools, idle: threading.Lock, draft: NamedDraft | None
    ) -> None:
        self._workspace, self._policy, self._tools = workspace, workspace.policy, tools
        self._in_draft = DraftRunner(workspace, survey, idle, draft) if draft else None
        self.runner = self._in_draft or CommandRunner(workspace, survey, idle, workspace.state)
        self.jobs = JobChanges(workspace, self.runner)
        # What the sandbox was last set up for. It starts with the policy's folders and variables, and no more.
        self._shown = replace(self._policy.allowances, hosts=(), disposable=())
        self._is_complete = not (self._shown.installs or self._shown.gpu)

    def _show_what_is_allowed(self, guest: Guest | None = None) -> None:
        wanted = replace(self._policy.allowances, hosts=(), disposable=())
        if wanted == self._shown and self._is_complete and not guest:
            return
        sandbox = self.runner.require_sandbox()
        # Searching the shown folders for secrets is slow, so it is done again only after a change.
        view, environment = sandbox.started_with if wanted == self._shown else self.runner.view_and_environment()
        installs = wanted.installs or Installs()
        # Hiding a file that is not in view would make an empty one in its place.
        shown = [mount.target for mount in view if mount.kind == "show"]
        more = [Mount("hide", file) for file in installs.hidden if any(map(Path(file).is_relative_to, shown))]
        if wanted.gpu:
            more += gpu_view()
        if guest:
            sandbox.home = guest.home
            for path in guest.shown:
                if not is_shown(path, [mount for mount in view if mount.kind == "show"]):
                    more += show_installation(path, self._policy.may_be_secret, self._policy.is_secret)
        sandbox.change_view([*view, *more], environment, installs.files)
        self._shown, self._is_complete = wanted, True

    def perform(self, action: Command | FileUse | JobUse, approvals: Approvals, streams: CallStreams) -> Result:
        if isinstance(action, JobUse):
            return self.jobs.use(action)
        if isinstance(action, FileUse):
            return self._use_file(action, approvals)
        if len(action.text.encode()) > MAX_ARGUMENT:
            raise ToolError("the command is too long. Put it in a script with write_file, and run that.")
        if action.outside:
            return self._outside(action, calls.without_sandbox(self._policy), approvals, streams)
        try:
            return self._run(action.text, approvals, streams)
        except SandboxError as error:
            return self._outside(action, calls.sandbox_unavailable(self._policy, str(error)), approvals, streams)

    def host(self, guest: Guest, approvals: Approvals, streams: CallStreams) -> Result:
        """The agent has the terminal, so nobody can be asked. The exit code stays the agent's, whatever was refused."""
        if not self._in_draft:
            raise UsageError("another agent can work only in a draft.")
        self._show_what_is_allowed(guest)
        for address in guest.endpoints:
            approvals.ask("host", [calls.model_endpoint(address)], endpoint=address)
        ran = self._in_draft.run_guest(guest, Hosts(self._policy, approvals.unattended(), guest.side_hosts), streams)
        result = Result("", ran.exit.code, tuple(ran.refused_hosts))
        if ran.exit.killed and ran.exit.code != _INTERRUPTED:
            result = noting(result, f"The agent was stopped: {ran.exit.killed}.")
        return noting(result, self.runner.differences(ran, approvals.conversation))

    def _use_file(self, action: FileUse, approvals: Approvals) -> Result:
        access = FileAccess(self._workspace, self.runner, approvals, self._tools)
        if not self._in_draft:
            return access.perform(action, partial(judge_and_land, self._workspace, self.runner.inspector, approvals))
        outcome = DraftFileAccess(self._workspace, self._in_draft, approvals).perform(action)
        return outcome if isinstance(outcome, Result) else access.outside(action, outcome)

    def _outside(self, command: Command, verdict: Verdict, approvals: Approvals, streams: CallStreams) -> Result:
        if self._in_draft:
            verdict = calls.OUTSIDE_A_DRAFT
        if not approvals.ask("outside", [verdict], beyond_undo=True).allowed:
            return refusal([verdict], "Nothing ran.")
        return direct.perform(command, self._workspace.folder, self._policy.limits, streams)

    def _run(self, command: str, approvals: Approvals, streams: CallStreams) -> Result:
        self._show_what_is_allowed()
        with contextlib.ExitStack() as cleanup:
            ran = self.runner.run(command, Hosts(self._policy, approvals), streams, cleanup)
            if ran.job:
                outcome = self.jobs.land_first(ran.job, ran.draft)
            elif ran.draft and ran.start:
                outcome = judge_and_land(self._workspace, self.runner.inspector, approvals, ran.draft, ran.start)
            elif self._in_draft:
                stopped = f"The command was stopped: {ran.exit.killed}. What it had changed stays in the draft."
                outcome = Result("", note=stopped if ran.exit.killed else "")
            else:
                outcome = Result("", note=f"The command was stopped: {ran.exit.killed}. None of its changes landed.")
        refused = (*ran.refused_hosts, *outcome.refused)
        result = replace(
            outcome, output=ran.output, exit_code=REFUSED if refused else ran.exit.code, refused=refused, note=""
        )
        if ran.refused_hosts:
            result = noting(result, refusal(ran.refused_hosts, "Nothing was sent there.").note)
        result = noting(result, outcome.note)
        result = noting(result, self.runner.differences(ran, approvals.conversation))
        if not ran.job and self.runner.jobs.open() and re.search(r"\b(p?kill|killall|fuser)\b", command):
            result = noting(result, "A command cannot see a job's processes. To stop one, use the job tool.")
        private = self.runner.require_sandbox().private
        news, private.news = private.news, ""
        return noting(result, news)
