"""Takes a call, applies the early rules, and carries it out on a draft."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rig.core.approvals import Deciders
from rig.core.basics.errors import DiskFull, PathError, RigError, ToolError, UsageError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.state import is_disk_full, private_folder, scratch_folder
from rig.core.basics.types import Approver, Call, Result, Verdict
from rig.core.calls.actions import FileUse
from rig.core.policy import calls
from rig.core.policy.rules import Policy
from rig.core.workspace import Workspace
from rig.journal import Journal, JournalError
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.given import CallStreams, Guest
from rig.session.calls.ports import PortNews
from rig.tools import commands as early
from rig.tools.actions import Command, FromMemory, JobUse, SaveNotes
from rig.tools.toolbox import Toolbox
from rig.wording.refusal import COMMENTED, for_person, noting, refusal

# The rest is imported late, so that the model gets its first request before the sandbox is set up.
if TYPE_CHECKING:
    from rig.core.calls.secret_values import SecretValues
    from rig.session.calls.guarded import Guarded
    from rig.session.live.wrapped import Ending
    from rig.session.named.folder import NamedDraft


class GatedCalls:
    """The calls of one conversation, one at a time. Without an approver, every question's answer is no."""

    def __init__(
        self,
        workspace: Workspace,
        tools: Toolbox,
        journal: Journal,
        approver: Approver | None,
        *,
        bypass: bool,
        draft: "NamedDraft | None",
    ) -> None:
        self._workspace, self._policy, self._tools = workspace, workspace.policy, tools
        self.journal = journal
        refused = ["forbid.bypass"] if bypass and "bypass" in self._policy.forbid else []
        self.journal.write(
            "start",
            workspace=str(workspace.folder),
            policy=self._policy.name,
            bypass=bypass,
            refused=refused,
            **({"draft": draft.name} if draft else {}),
        )
        if refused:
            raise RigError("the policy forbids bypass (see `rig policy`). Unset RIG_AUTO_APPROVE.")
        self._is_unguarded = bypass or self._policy.name == "classic"
        self._approver, self._bypass, self._ports = approver, bypass, PortNews(self.journal)
        # What became of the jobs that a change of policy has ended, until a call reports it.
        self._ended_jobs: list[Result] = []
        self._one_at_a_time = threading.Lock()
        self._secret_values: SecretValues | None = None
        self._guarded: Guarded | None = None
        self._draft, self._in_draft = draft, contextlib.ExitStack()
        # The run's name, which its home has too. Its scratch folder tells other rigs that it has not ended.
        self._run, self._in_run = "", contextlib.ExitStack()
        if draft:
            self._join(draft)

    def _join(self, draft: "NamedDraft") -> None:
        """This is done at once, so that a new draft starts from the files as they are now."""
        if self._is_unguarded:
            raise UsageError("a draft needs the guarded policy. Leave out --policy classic and RIG_AUTO_APPROVE.")
        try:
            with self._workspace.store.lock():
                self._in_draft.enter_context(draft.joined())
                self._started()
        except BaseException:
            self.close()
            raise

    def submit(self, call: Call, streams: CallStreams) -> Result:
        with self._one_at_a_time:
            self._ports.say_at_once(None if streams.merged else self._workspace.tell)
            obstacle = self._try_to_catch_up()
            approvals = self._approvals_for(call)
            news = [] if obstacle else self._settle_jobs()
            result = self._recorded(approvals, partial(self._decide_and_perform, call, approvals, streams, obstacle))
            # The policy may have changed while the call ran.
            obstacle = self._try_to_catch_up() if self._has_jobs() else None
            if not obstacle:
                news += self._settle_jobs()
            for each in news:
                result = noting(replace(result, changed=tuple(dict.fromkeys(result.changed + each.changed))), each.note)
            self._ports.say_at_once(None)
            return noting(result, self._ports.note()) if approvals.call.tool in ("run", "job") else result

    def host(self, call: Call, guest: Guest, streams: CallStreams) -> "tuple[Result, Ending | None]":
        """Run another agent. `call` has its command line, for the early rules and the journal."""
        from rig.session.calls.hosting import Hosting

        approvals, ending = self._approvals_for(call), None

        def perform() -> Result:
            nonlocal ending
            self.learn_secrets(follows_edits=not self._draft)
            verdict = self._policy.classify(call)
            if not approvals.ask("call", [verdict]).allowed:
                return refusal([verdict], "Nothing ran.")
            result, ending = Hosting(self._started(), guest, approvals, streams).host(self._draft)
            return result

        with self._one_at_a_time:
            result = self._recorded(approvals, perform)
            return noting(result, self._ports.note()), ending

    def _approvals_for(self, call: Call) -> CallApprovals:
        workspace, draft = self._workspace, self._draft.name if self._draft else ""
        grants = None if "always" in self._policy.forbid else workspace.store.ledger
        deciders = Deciders(self._approver, grants, self._bypass)
        return CallApprovals(call, deciders, self.journal, workspace, draft)

    def _try_to_catch_up(self) -> Exception | None:
        """Take up the policy as it is now. Returns what keeps the gate from judging, if anything does."""
        try:
            if not self._is_unguarded:
                self._workspace.require_same_place()
                if newer := self._workspace.newer_policy():
                    self._change_policy(newer)
            self._policy.catch_up()
        except JournalError:
            raise
        except Exception as error:
            if self._guarded:  # What the jobs have changed waits until it can be judged.
                self._guarded.runner.jobs.stop("the gate could not judge its changes")
            return error
        return None

    def _change_policy(self, newer: Policy) -> None:
        """The sandbox and its jobs were set up for the old policy, and may see what the new one hides."""
        try:
            self._policy.take_over(newer.written_layers, newer.stamps)
            if self._guarded:
                self._ended_jobs += self._guarded.jobs.settle(self._recorded, "the policy has changed")
        finally:
            self._shut_down()

    def _decide_and_perform(
        self, call: Call, approvals: CallApprovals, streams: CallStreams, obstacle: Exception | None
    ) -> Result:
        if obstacle:
            raise obstacle
        self.learn_secrets()
        # A person is asked about the text that will run, however loosely the model wrote it.
        call = approvals.call = self._tools.checked(call)
        verdict, action = self._policy.classify(call), self._tools.action(call)
        if isinstance(action, Command) and not self._is_unguarded:
            return self._command(action, early.in_sandbox(self._policy, call, verdict), approvals, streams)
        if not approvals.ask("call", [verdict], paths=[call.args["path"]] if "path" in call.args else []).allowed:
            return refusal([verdict], "Nothing ran.")
        match action:
            case FromMemory():
                return action.result()
            case SaveNotes():
                notes = private_folder(self._workspace.state / "notes") / f"{approvals.conversation}.md"
                notes.write_text(self.journal.secrets.hide(action.text), encoding="utf-8")
                return Result("Notes saved.")
            case JobUse() if self._is_unguarded:
                raise ToolError("there are no background jobs without the sandbox.")
            case Command() | FileUse() if self._is_unguarded:
                from rig.core.calls import direct
                from rig.session.calls import unconfined

                return unconfined.perform(direct.unguarded(approvals, self._workspace.folder), action, streams)
        return self._started().perform(action, approvals, streams)

    def _command(self, command: Command, verdict: Verdict, approvals: CallApprovals, streams: CallStreams) -> Result:
        indexes = None if command.outside else self._indexes_to_ask_for(command, verdict, approvals)
        if not approvals.ask("call", [verdict, indexes] if indexes else [verdict]).allowed:
            return refusal([verdict], "Nothing ran.")
        try:
            if indexes:
                self._policy.catch_up(self._tools.installs_for(command.text))
            return self._started().perform(command, approvals, streams)
        finally:
            if indexes:
                self._policy.catch_up()

    def _indexes_to_ask_for(self, command: Command, verdict: Verdict, approvals: CallApprovals) -> Verdict | None:
        """An install is of no use without its index, so one question covers both."""
        if verdict.rule != early.INSTALL or verdict.decision != "ask" or self._policy.lock_on_allowing:
            return None
        indexes = early.indexes_for(verdict)
        if approvals.is_granted(verdict) and not approvals.is_granted(indexes):
            return None  # An older rig stored that answer, and its question named no index.
        return indexes if early.is_install(self._policy, command.text) else None

    def _recorded(self, approvals: CallApprovals, perform: Callable[[], Result]) -> Result:
        """Whatever happens is journalled, and any error is a refusal."""
        try:
            result = perform()
        except JournalError:
            raise
        except PathError as error:
            result = Result(f"Error: {error} {self._tools.advice(approvals.call.args['path'])}", 1)
        except ToolError as error:
            result = Result(f"Error: {error}", 1)
        except Exception as error:
            self._start_afresh()
            reason = str(error) if isinstance(error, RigError | OSError) else repr(error)
            if is_disk_full(error) and not self._is_unguarded:  # Until it lands, a call writes only there.
                reason = str(DiskFull(self._workspace.state))
            fate = "What it had changed stays in the draft." if self._draft else "None of this call's changes landed."
            result = refusal([calls.error(reason)], fate)
        except KeyboardInterrupt:
            self._start_afresh()
            approvals.record("interrupted")
            raise
        if lines := approvals.for_refusal(result.refused, is_held=bool(result.held)):
            result = noting(result, "\n".join(lines))
        approvals.record(
            "result",
            exit_code=result.exit_code,
            refused=[verdict.rule for verdict in result.refused],
            reason="; ".join(verdict.reason for verdict in result.refused) or result.note,
            landed=result.landed,
            held=result.held,
        )
        while approvals.comments:
            result = noting(result, COMMENTED + approvals.comments.pop(0))
        return result

    def _has_jobs(self) -> bool:
        return bool(self._guarded and self._guarded.runner.jobs.open)

    def _settle_jobs(self) -> list[Result]:
        """What jobs have changed goes the same way as any call's changes, each under the call that started it."""
        ended, self._ended_jobs = self._ended_jobs, []
        return ended + (self._guarded.jobs.settle(self._recorded) if self._guarded else [])

    def learn_secrets(self, *, follows_edits: bool = False) -> "SecretValues":
        """Catch up with the secret files, so that what is stored from now on leaves their values out."""
        from rig.core.calls.secret_values import SecretValues

        self._secret_values = self._secret_values or SecretValues(self._workspace, self.journal.secrets)
        self._secret_values.catch_up(follows_edits=follows_edits)
        return self._secret_values

    def mask_for_model(self) -> Callable[[str], str]:
        """Once a call has been made, any thread may ask. Without the sandbox, nothing is hidden."""
        if self._is_unguarded:
            return str
        if self._secret_values:
            self._secret_values.read_files()
        return self.journal.secrets.for_model.hide

    def _started(self) -> "Guarded":
        from rig.session.calls.guarded import Guarded

        if not self._guarded:
            survey = self.learn_secrets().survey
            with uninterrupted():  # Until it is ready, nothing could end the sandbox's first process.
                self._run = self._run or self._begin_run()
                self._guarded = Guarded(
                    self._workspace,
                    survey,
                    self._tools,
                    self._one_at_a_time,
                    self._draft,
                    self._run,
                    self.mask_for_model,
                )
            if sandbox := self._guarded.runner.sandbox:
                sandbox.loopback.record = self._ports.record
        return self._guarded

    def _begin_run(self) -> str:
        self._in_run.callback(self._clear_ended_runs)
        return self._in_run.enter_context(scratch_folder(self._workspace.state)).name

    def _clear_ended_runs(self) -> None:
        """This one, and those of rigs that were killed."""
        from rig.session.calls.differences import about_strays
        from rig.session.calls.strays import Strays

        workspace, self._run = self._workspace, ""
        private = (self._draft.path if self._draft else workspace.state) / "private"
        if strays := Strays(workspace.repository, workspace.state).clear_ended_runs(private):
            workspace.tell(for_person(about_strays(strays)))

    def _start_afresh(self) -> None:
        """After an error or Ctrl-C, the next call gets a new sandbox. A running job keeps the old one alive."""
        if not self._has_jobs():
            self._shut_down()

    def _shut_down(self) -> None:
        with uninterrupted(), contextlib.ExitStack() as cleanup:
            if self._secret_values:
                cleanup.callback(self._secret_values.survey.close)
            if self._guarded:
                cleanup.callback(self._guarded.runner.close)
            self._guarded = self._secret_values = None

    def close(self) -> None:
        with self._one_at_a_time, self._in_draft, self._in_run:
            try:
                if self._has_jobs() and (obstacle := self._try_to_catch_up()):
                    self._workspace.tell(f"The last changes of the background jobs did not land: {obstacle}")
                elif self._guarded:
                    self._ended_jobs += self._guarded.jobs.settle(self._recorded, "a job ends with its rig")
                while self._ended_jobs:
                    self._workspace.tell(for_person(self._ended_jobs.pop(0).note))
            finally:
                self._shut_down()
