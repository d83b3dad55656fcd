"""Carries out an action under the guarded policy: first on a draft, and for real only once that has been judged."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from rig.core.basics.errors import SandboxError, ToolError
from rig.core.basics.repository import git_settings, stamp_of
from rig.core.basics.types import Result, Verdict
from rig.core.calls import direct
from rig.core.calls.actions import FileUse
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.calls.remotes import Remotes
from rig.core.door.connections import ServeRemotes
from rig.core.facts.survey import Survey
from rig.core.policy import calls
from rig.core.sandbox.process import Streams
from rig.core.workspace import Workspace
from rig.session import remedies
from rig.session.calls import unconfined
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.differences import Differences, makes_commit_or_tag, objects_in
from rig.session.calls.file_use import FileTools
from rig.session.calls.given import CallStreams
from rig.session.calls.job_changes import JobChanges
from rig.session.calls.output import Output
from rig.session.calls.skipping import SkipMarks
from rig.session.calls.strays import Strays
from rig.session.fittings.remotes import write_settings
from rig.session.landing import judge_and_land
from rig.session.named.file_use import DraftFileTools
from rig.session.named.folder import NamedDraft
from rig.session.named.joining import join
from rig.tools.actions import Command, JobUse
from rig.tools.toolbox import Toolbox
from rig.wording.refusal import REFUSED, noting, refusal

# The most that the kernel passes to a program as one argument.
MAX_ARGUMENT = (128 << 10) - 1


class Guarded:
    def __init__(
        self,
        workspace: Workspace,
        survey: Survey,
        tools: Toolbox,
        idle: threading.Lock,
        draft: NamedDraft | None,
        run: str,
        mask: Callable[[], Callable[[str], str]],
    ) -> None:
        self.workspace, self._policy, self._tools, self._mask = workspace, workspace.policy, tools, mask
        self._skip = SkipMarks(workspace)
        self.runner = CommandRunner(workspace, survey, idle, draft.path if draft else workspace.state, self._skip, run)
        try:
            self.named = join(workspace, self.runner, draft) if draft else None
        except BaseException:
            self.runner.close()
            raise
        self.jobs = JobChanges(workspace, self.runner)
        self.strays = Strays(workspace.repository, workspace.state, keeps_tmp=bool(draft))
        # The stamp of the settings from which git in the sandbox was last given its remotes.
        self._led_git_at: object = ()
        # Whether the last command made a commit or a tag that the user's own git would have signed.
        self._left_unsigned = False

    def perform(self, action: Command | FileUse | JobUse, approvals: CallApprovals, given: CallStreams) -> Result:
        if isinstance(action, JobUse):
            return self.jobs.use(action)
        if isinstance(action, FileUse):
            parts = (self.workspace, self.runner, approvals, self._tools.advice)
            return (DraftFileTools(self.named, *parts) if self.named else FileTools(*parts)).perform(action)
        if len(action.text.encode()) > MAX_ARGUMENT:
            raise ToolError("the command is too long. Put it in a script with write_file, and run that.")
        if action.outside:
            reason = "runs outside the sandbox, with all of your rights"
            return self._outside(action, "sandbox.outside", reason, approvals, given)
        try:
            return self._run(action.text, approvals, given)
        except SandboxError as error:
            reason = f"runs with all of your rights, because no sandbox can start: {error}"
            return self._outside(action, "sandbox.unavailable", reason, approvals, given)

    def _outside(self, command: Command, rule: str, why: str, approvals: CallApprovals, given: CallStreams) -> Result:
        verdict = calls.OUTSIDE_A_DRAFT if self.named else calls.unconfined(self._policy, rule, why)
        allowed = direct.after_a_yes([verdict], approvals, self.workspace.folder)
        return unconfined.perform(allowed, command, given) if allowed else refusal([verdict], "Nothing ran.")

    def _run(self, command: str, approvals: CallApprovals, given: CallStreams) -> Result:
        runner, hosts, output, later = self.runner, Hosts(self._policy, approvals), Output(), Output()
        streams = Streams(output.sink(given.sink), given.stdin, merged=given.merged, remotes=self.remotes(hosts))
        with contextlib.ExitStack() as cleanup:
            with self.working(), self._in_front(given):
                ran = runner.run(command, hosts, streams, later.sink(), cleanup)
            if ran.job:
                outcome = self.jobs.land_first(ran.job, later, ran.start, approvals)
            elif ran.draft and ran.start:
                cleanup.callback(self._skip.note_landing, ran.draft)
                self.strays.note_work_trees(ran.draft.files)
                self._left_unsigned = runner.signs() and makes_commit_or_tag(ran.draft.files, self._git_folders())
                outcome = judge_and_land(self.workspace, runner.inspector, approvals, ran.draft, ran.start)
            else:
                fate = "What it had changed stays in the draft." if self.named else "None of its changes landed."
                stopped = f"The command was stopped: {ran.exit.killed}. {fate}"
                outcome = Result("", note=stopped if ran.exit.killed else "")
        refused, text = (*ran.refused_hosts, *outcome.refused), output.text()
        result = replace(
            outcome, output=text, exit_code=REFUSED if refused else ran.exit.code, refused=refused, note=""
        )
        if ran.refused_hosts:
            result = noting(result, refusal(ran.refused_hosts, "Nothing was sent there.").note)
        result = noting(result, outcome.note)
        if hosts.has_published and (outcome.refused or ran.exit.killed):
            result = noting(result, "What it had pushed, or opened with gh, stays at the remote.")
        result = noting(result, self.differences(ran, approvals.conversation, command, text))
        if not ran.job and runner.jobs.open and re.search(r"\b(p?kill|killall|fuser)\b", command):
            result = noting(result, "A command cannot see a job's processes. To stop one, use the job tool.")
        private = runner.require_sandbox().private
        news, private.news = private.news, ""
        return noting(result, news)

    def remotes(self, hosts: Hosts, *, is_guest: bool = False) -> ServeRemotes:
        """Another agent hears of a refusal only from its command's output."""
        workspace, repository = self.workspace, self.workspace.repository
        if (stamp := stamp_of(repository.common / "config")) != self._led_git_at:
            settings = self.runner.inspector.git_settings
            if self._led_git_at != ():  # The user may have changed a remote.
                settings = git_settings(workspace.store.git.readers.git, repository.top)
            own, self._led_git_at = self.runner.require_sandbox().own, stamp
            write_settings(own, repository, settings, is_forbidden="outside" in self._policy.forbid)

        def explain(refused: list[Verdict]) -> str:
            lines = remedies.for_refusal(self._policy, hosts.approvals.call, refused, "", is_held=True)
            return "\n".join([refusal(refused, "Nothing was sent there.").note, *lines]) if is_guest else "refused"

        return Remotes(workspace, hosts, self._mask, explain).serve

    @contextlib.contextmanager
    def _in_front(self, given: CallStreams) -> Iterator[None]:
        """While a command runs it answers the mirrored ports, because only it can put a question to a person."""
        sandbox, jobs = self.runner.require_sandbox(), self.runner.jobs
        free = sandbox.private.free_space()
        for job in jobs.open:
            job.process.serves_mirrors = False
        try:
            yield
        finally:
            for job in jobs.open:
                job.process.serves_mirrors = True
            if jobs.open or not given.merged:  # Only then were its ports published.
                sandbox.loopback.refresh(publish=bool(jobs.open))
            sandbox.private.count(free)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Brings a named draft's view up to date, and afterwards notes what was done there."""
        view, self._left_unsigned = self.named, False
        if not view:
            yield
            return
        self.runner.hide_new_secrets()
        view.forget_lookups()
        earlier = None
        # A job may be removing some of these files, and only a note depends on them.
        if self.runner.signs():
            with contextlib.suppress(OSError), view.own_files() as written:
                earlier = objects_in(written, self._git_folders())
        yield
        with contextlib.suppress(OSError), view.own_files() as written:
            self.strays.note_work_trees(written)
            self._left_unsigned = earlier is not None and makes_commit_or_tag(written, self._git_folders(), earlier)
        # Forgetting takes time for each name. As outside a draft, the command that looked them up pays, not the next.
        with contextlib.suppress(OSError):  # The next call forgets again, and reports it if that fails too.
            view.forget_lookups()

    def _git_folders(self) -> list[str]:
        return self.runner.inspector.secrets.git_tokens.folders

    def differences(self, ran: Ran, conversation: str, command: str = "", output: str = "") -> str:
        """What rig has yet to say in this conversation about how the run differed from the user's shell."""
        masks, private = self.runner.drafts.masks, self.runner.require_sandbox().private
        return Differences(self.workspace, self.runner.machine.view).note(
            conversation,
            output,
            has_failed=ran.exit.code != 0,
            left_unsigned=self._left_unsigned,
            hidden_files=masks.secret_files,
            hides_tokens=bool(masks.with_tokens),
            strays=self.strays.find(private.path, private.of_run, command),
        )
