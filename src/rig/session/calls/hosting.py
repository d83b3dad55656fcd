"""Hosts another agent's whole run: in the user's own tree, where its steps land as it goes, or in a named draft."""

import contextlib
import select
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.types import Result
from rig.core.calls.commands import Ran
from rig.core.calls.guest import GuestRun, run_guest
from rig.core.calls.hosts import Hosts
from rig.core.calls.jobs import FOLLOW_SECONDS
from rig.core.guest.hook import PORT
from rig.core.policy import calls
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.process import Streams
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.given import CallStreams, Guest
from rig.session.calls.guarded import Guarded
from rig.session.hooks.channel import Channel
from rig.session.hooks.notices import SILENT_HOOK
from rig.session.hooks.ruling import Ruling
from rig.session.live.draft_steps import DraftSteps
from rig.session.live.wrapped import Ending, WrappedView
from rig.session.named.folder import NamedDraft
from rig.session.named.ignored import untracked_patterns
from rig.session.named.reporting import note_journal, note_reported_refusal
from rig.wording.refusal import noting

_PASSED_A_LIMIT, _INTERRUPTED = 124, 130


class Hosting:
    """The agent has the terminal, so nobody can be asked there."""

    def __init__(self, guarded: Guarded, guest: Guest, approvals: CallApprovals, given: CallStreams) -> None:
        self._guarded, self._workspace, self._runner = guarded, guarded.workspace, guarded.runner
        self._guest, self._approvals, self._given = guest, approvals, given
        self._ruling = Ruling(self._workspace, approvals.unattended(), guest.hook.commands if guest.hook else {})
        self._hosts = Hosts(self._workspace.policy, approvals.unattended(), self._side_hosts)

    def _side_hosts(self) -> tuple[str, ...]:
        is_starting = self._guest.hook and not self._ruling.count
        return self._guest.side_hosts + (self._guest.start_hosts if is_starting else ())

    def host(self, draft: NamedDraft | None) -> tuple[Result, Ending | None]:
        """The exit code stays the agent's, whatever was refused."""
        for address in self._guest.endpoints:
            self._approvals.ask("host", [calls.model_endpoint(address)], endpoint=address)
        ending = None
        if draft and self._guarded.named:
            ran, has_written = self._in_draft(draft, self._guarded.named)
        else:
            ran, ending = self._in_own_tree()
            has_written = bool(ending.landed or ending.waiting)
        result = noting(Result("", ran.exit.code, tuple(ran.refused_hosts)), self._ruling.summary())
        if self._guest.hook and not self._ruling.count and has_written:
            result = noting(result, SILENT_HOOK)
        if ran.exit.killed and ran.exit.code != _INTERRUPTED:
            result = noting(result, f"The agent was stopped: {ran.exit.killed}.")
        return noting(result, self._guarded.differences(ran, self._approvals.conversation)), ending

    def _in_draft(self, draft: NamedDraft, view: LiveView) -> tuple[Ran, bool]:
        """Also returns whether it was seen to write."""
        guest, ruling, steps = self._guest, self._ruling, None
        with self._workspace.store.lock():
            setup = draft.setup()
            if missing := untracked_patterns(self._workspace, set(guest.own_files) - set(setup.own_files)):
                draft.save_setup(replace(setup, own_files=setup.own_files + sorted(missing)))
        with self._guarded.working(), contextlib.ExitStack() as cleanup:
            if guest.hook:
                draft.note(partial(note_journal, ruling.approvals.conversation))
                steps = DraftSteps(self._workspace.repository, view, ruling.approvals, guest.own_files)
                cleanup.callback(steps.close)
                guest.models.before_request = steps.asks_model
                ruling.before_call, ruling.on_allowed = steps.end_step, steps.causes.add
                ruling.on_refused = partial(note_reported_refusal, draft)
            ran = self._run(view, lambda ended: select.select([ended], [], [], FOLLOW_SECONDS))
        return ran, bool(steps and steps.has_written)

    def _in_own_tree(self) -> tuple[Ran, Ending]:
        workspace, guest, ruling = self._workspace, self._guest, self._ruling
        own_files = sorted(untracked_patterns(workspace, guest.own_files))
        with contextlib.closing(WrappedView(workspace, self._runner, self._hosts.approvals, own_files)) as wrapped:
            guest.models.before_request = wrapped.asks_model
            ruling.before_call, ruling.on_allowed = wrapped.before_call, wrapped.causes.add
            ran = self._run(wrapped.view, wrapped.round)
            with contextlib.suppress(OSError), wrapped.view.own_files() as written:
                self._guarded.strays.note_work_trees(written)
            return ran, wrapped.end(is_cut_off=ran.exit.code == _PASSED_A_LIMIT and bool(ran.exit.killed))

    def _run(self, view: LiveView, meanwhile: Callable[[int], object]) -> Ran:
        guest, given, sandbox = self._guest, self._given, self._runner.require_sandbox()
        with contextlib.ExitStack() as cleanup:
            if guest.hook:
                cleanup.callback(Channel(sandbox.listen(PORT), self._ruling.answer).close)
            home = guest.home.furnish(sandbox.private.of_run)
            self._guarded.strays.begin_guest(sandbox.private.of_run)
            terminal = guest.attendant.terminal(sandbox.open_terminal)
            streams = Streams(given.sink or (lambda *_: None), given.stdin, terminal=terminal, models=guest.models)
            streams.remotes = self._guarded.remotes(self._hosts, is_guest=True)
            added = (guest.hook.write(sandbox),) if guest.hook else ()
            run = GuestRun(guest.argv, guest.variables, home, guest.shown, guest.attendant.attending, meanwhile, added)
            return run_guest(self._runner, self._workspace.policy, run, self._hosts, streams, view)
