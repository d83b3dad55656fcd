"""Runs a check, and records what became of it."""

import contextlib
import time

from msgspec.structs import replace

from rig.core.approvals import Deciders
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.state import scratch_folder
from rig.core.basics.text import one_line
from rig.core.basics.types import Approver, Call, Sink, Verdict
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.calls.secret_values import SecretValues
from rig.core.sandbox.process import Streams
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.differences import Differences
from rig.session.calls.output import Output
from rig.session.checks import merged_view, records
from rig.session.checks.records import CheckRecord
from rig.session.checks.users_work import digest_of_users_work
from rig.session.drafts import DraftReview, merged_with_real_files
from rig.session.held import HeldReview, Review
from rig.session.late_landing import Proposal, merged_held, open_runner
from rig.session.waiting import Waiting
from rig.wording.refusal import REFUSED, refusal


class Checker:
    """For one check. Call it without the store's lock, which it holds only while it merges."""

    def __init__(self, review: Review, waiting: Waiting, approver: Approver | None) -> None:
        workspace, self._journal, self._waiting, self._approver = review.workspace, review.journal(), waiting, approver
        if isinstance(waiting, DraftReview):
            self._name, self._file = waiting.name, records.file_of_draft(waiting.draft)
            workspace = workspace.as_started(workspace.repository.folder, waiting.draft.setup().policy)
        else:
            self._name, self._file = waiting.change_set.id, records.file_of_held(workspace.state, waiting.change_set.id)
        if workspace.policy.name == "classic":
            raise UsageError("a check needs the guarded policy. Leave out --policy classic.")
        self._workspace = workspace

    def run(self, command: str, sink: Sink, stdin: int | None) -> tuple[CheckRecord, list[str]]:
        """Also returns what else rig has to say of the run. Raises a Conflict if the two sides cannot be merged."""
        workspace = self._workspace
        started = {"workspace": str(workspace.folder), "policy": workspace.policy.name, "bypass": False, "refused": []}
        self._journal.write("start", **started, check=self._name)
        secrets = SecretValues(workspace, self._journal.secrets)
        with contextlib.closing(secrets.survey):
            secrets.catch_up(follows_edits=False)
        grants = None if "always" in workspace.policy.forbid else workspace.store.ledger
        call, deciders = Call("run", {"command": command}), Deciders(self._approver, grants)
        approvals = CallApprovals(call, deciders, self._journal, workspace, "")
        with workspace.store.lock():
            if isinstance(self._waiting, HeldReview):
                records.make_room_for_held(workspace)
            # First of all, so that no earlier pass stands if rig is killed.
            self._check = CheckRecord(
                command=approvals.stored_subject(), folder=workspace.repository.folder, time=time.time()
            )
            self._record()
        try:
            refused, notes = self._run(approvals, sink, stdin)
        except RigError as error:
            self._record(outcome="not run", code=1, why=one_line(str(error), 300))
            raise
        if self._check.users_work and self._check.users_work != digest_of_users_work(workspace):
            notes.append("Your files changed while the check ran, so its result is stale already.")
        check, rules = self._check, [verdict.rule for verdict in refused]
        approvals.record("result", exit_code=check.code, refused=rules, reason=check.why, landed="", held="")
        return check, list(filter(None, (*notes, *approvals.for_refusal(refused))))

    def _run(self, approvals: CallApprovals, sink: Sink, stdin: int | None) -> tuple[list[Verdict], list[str]]:
        workspace, output = self._workspace, Output()
        verdict = workspace.policy.classify(approvals.call)
        if not approvals.ask("call", [verdict]).allowed:
            self._record(outcome="not run", code=REFUSED, why=f"refused: {verdict.reason} ({verdict.rule})")
            return [verdict], []

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            sink(stream, data)

        workspace.store.git.close()  # From here on git runs in the check's own sandbox, which has the merged view.
        with contextlib.ExitStack() as cleanup:
            # Its home, /tmp and caches are new, so that nothing which the work left there has a say.
            home = cleanup.enter_context(scratch_folder(workspace.state))
            runner = cleanup.enter_context(open_runner(workspace, home))
            runner.require_sandbox()
            with workspace.store.lock():
                proposal = self._merge(runner)
                merged_view.show(workspace, runner, proposal.git)
            hosts, streams = Hosts(workspace.policy, approvals), Streams(take, stdin, merged=False)
            ran = runner.run(approvals.call.subject, hosts, streams, lambda *_: None, cleanup)
            notes = [f"In the merge that was checked: {text}" for text in proposal.merged.said]
            notes += [refusal(ran.refused_hosts, "Nothing was sent there.").note] if ran.refused_hosts else []
            notes.append(self._differences(runner, ran, output.text()))
        self._record(outcome="stopped" if ran.exit.killed else "exited", code=ran.exit.code, why=ran.exit.killed)
        return ran.refused_hosts, notes

    def _merge(self, runner: CommandRunner) -> Proposal:
        workspace, waiting = self._workspace, self._waiting
        # Before the merge, so that whatever the user changes from now on makes the result stale.
        users_work = digest_of_users_work(workspace)
        with contextlib.ExitStack() as cleanup:
            if isinstance(waiting, DraftReview):
                proposal, work, is_own = cleanup.enter_context(merged_with_real_files(workspace, waiting.draft, runner))
            else:
                held = waiting.change_set
                proposal = cleanup.enter_context(merged_held(workspace, runner, held, "", is_for_check=True))
                work, is_own = held.id, lambda path, entry: False
            self._record(work=work, users_work=users_work, without=tuple(proposal.merged.unchecked))
            if conflict := proposal.merged.conflict():
                raise conflict
            merged_view.set_aside(runner, proposal, is_own)
        return proposal

    def _differences(self, runner: CommandRunner, ran: Ran, output: str) -> str:
        masks = runner.drafts.masks
        return Differences(self._workspace, runner.machine.view).note(
            self._journal.conversation,
            output,
            has_failed=ran.exit.code != 0,
            left_unsigned=False,
            hidden_files=masks.secret_files,
            hides_tokens=bool(masks.with_tokens),
            strays=[],
        )

    def _record(self, **news: object) -> None:
        self._check = replace(self._check, **news)
        with self._workspace.store.lock():
            if self._file.parent.exists():  # The draft may have been landed or dropped meanwhile.
                records.write_check(self._file, self._check)
