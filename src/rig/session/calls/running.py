"""Runs a command through the core, and makes up for the ways in which the sandbox differs from a shell."""

import contextlib
import select
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.basics.repository import git_settings, stamp_of
from rig.core.basics.types import Sink, Verdict
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.guest import GuestRun, run_guest
from rig.core.calls.hosts import Hosts
from rig.core.calls.jobs import FOLLOW_SECONDS
from rig.core.calls.remotes import Remotes
from rig.core.door.connections import ServeRemotes
from rig.core.sandbox.lasting import LastingView
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.process import Streams
from rig.core.workspace import Workspace
from rig.session import remedies
from rig.session.calls.differences import Differences, is_commit_or_tag, makes_commit_or_tag
from rig.session.calls.given import CallStreams, Guest
from rig.session.calls.output import Output
from rig.session.calls.skipping import SkipMarks
from rig.session.calls.strays import Stray, Strays, work_trees
from rig.session.fittings.remotes import write_settings
from rig.session.named.folder import NamedDraft
from rig.session.named.ignored import untracked_patterns
from rig.wording.refusal import refusal

Mask = Callable[[], Callable[[str], str]]


def _wait_a_while(ended: int) -> None:
    select.select([ended], [], [], FOLLOW_SECONDS)


class Running:
    def __init__(
        self, workspace: Workspace, runner: CommandRunner, skip: SkipMarks, named: LastingView | None, mask: Mask
    ) -> None:
        self._skip, self._named, self._mask = skip, named, mask
        # The stamp of the settings from which git in the sandbox was last given its remotes.
        self._led_git_at: object = ()
        self._workspace, self._repository, self._runner = workspace, workspace.repository, runner
        # Whether the last command made a commit or a tag that the user's own git would have signed.
        self._left_unsigned = False
        self._strays, self._command, self._has_guest = Strays(self._repository, workspace.state), "", False
        self._common, self._work_trees = self._repository.relative(self._repository.common), list[Path]()

    def run(
        self, command: str, hosts: Hosts, given: CallStreams, as_job: Sink, cleanup: contextlib.ExitStack
    ) -> tuple[Ran, str]:
        """Also returns its output. Raises SandboxError if no sandbox can start. The draft lasts as `cleanup` does."""
        runner, self._left_unsigned, self._command, output = self._runner, False, command, Output()

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            if given.sink:
                given.sink(stream, data)

        streams = Streams(take, given.stdin, merged=given.merged, remotes=self._remotes(hosts))
        with self._working_in(self._named) if self._named else contextlib.nullcontext(), self._in_front(given):
            ran = runner.run(command, hosts, streams, as_job, cleanup)
        if ran.draft:
            cleanup.callback(self._skip.note_landing, ran.draft)
        # Adding one may be held, and then the real git directory does not know of it.
        self._work_trees = work_trees(ran.draft.files, self._common) if ran.draft else []
        if ran.draft and not ran.job and runner.signs():
            self._left_unsigned = any(makes_commit_or_tag(ran.draft.files, each) for each in self._git_folders())
        return ran, output.text()

    def _remotes(self, hosts: Hosts, *, is_guest: bool = False) -> ServeRemotes:
        """Another agent hears of a refusal only from its command's output."""
        workspace, approvals = self._workspace, hosts.approvals
        if (stamp := stamp_of(self._repository.common / "config")) != self._led_git_at:
            settings = self._runner.inspector.git_settings
            if self._led_git_at != ():  # The user may have changed a remote.
                settings = git_settings(workspace.store.git.readers.git, self._repository.top)
            own, self._led_git_at = self._runner.require_sandbox().own, stamp
            write_settings(own, self._repository, settings, is_forbidden="outside" in workspace.policy.forbid)

        def explain(refused: list[Verdict]) -> str:
            lines = remedies.for_refusal(workspace.policy, approvals.call, refused, "", is_held=True)
            return "\n".join([refusal(refused, "Nothing was sent there.").note, *lines]) if is_guest else "refused"

        return Remotes(workspace, hosts, self._mask, explain).serve

    @contextlib.contextmanager
    def _in_front(self, streams: CallStreams) -> Iterator[None]:
        """While a command runs it answers the mirrored ports, because only it can put a question to a person."""
        sandbox, jobs = self._runner.require_sandbox(), self._runner.jobs
        free = sandbox.private.free_space()
        for job in jobs.open:
            job.process.serves_mirrors = False
        try:
            yield
        finally:
            for job in jobs.open:
                job.process.serves_mirrors = True
            if jobs.open or not streams.merged:  # Only then were its ports published.
                sandbox.loopback.refresh(publish=bool(jobs.open))
            sandbox.private.count(free)

    def run_guest_in_draft(
        self, view: LastingView, draft: NamedDraft, guest: Guest, hosts: Hosts, streams: CallStreams
    ) -> Ran:
        with self._workspace.store.lock():
            setup = draft.setup()
            if missing := untracked_patterns(self._workspace, set(guest.own_files) - set(setup.own_files)):
                draft.save_setup(replace(setup, own_files=setup.own_files + sorted(missing)))
        with self._working_in(view):
            return self.run_guest(guest, hosts, streams, view, _wait_a_while)

    def run_guest(
        self, guest: Guest, hosts: Hosts, given: CallStreams, view: LiveView, meanwhile: Callable[[int], object]
    ) -> Ran:
        sandbox, attendant, self._has_guest = self._runner.require_sandbox(), guest.attendant, True
        home = guest.home.furnish(sandbox.private.of_run)
        self._strays.begin_guest(sandbox.private.of_run)
        terminal = attendant.terminal(sandbox.open_terminal)
        streams = Streams(
            given.sink or (lambda stream, data: None), given.stdin, terminal=terminal, models=guest.models
        )
        streams.remotes = self._remotes(hosts, is_guest=True)
        run = GuestRun(guest.argv, guest.variables, home, guest.shown, attendant.attending, meanwhile)
        if guest.hook:
            run = replace(run, added=(*run.added, guest.hook.write(sandbox)))
        ran = run_guest(self._runner, self._workspace.policy, run, hosts, streams, view)
        with contextlib.suppress(OSError), view.own_files() as work:
            self._work_trees = work_trees(work, self._common)
        return ran

    def differences(self, ran: Ran, output: str, conversation: str) -> str:
        """What rig has yet to say in this conversation about how the command's run differed from the user's shell."""
        masks = self._runner.drafts.masks
        return Differences(self._workspace, self._runner.machine.view).note(
            conversation,
            output,
            has_failed=ran.exit.code != 0,
            left_unsigned=self._left_unsigned,
            hidden_files=masks.secret_files,
            hides_tokens=bool(masks.with_tokens),
            strays=self._find_strays(),
        )

    def _find_strays(self) -> list[Stray]:
        sandbox = self._runner.require_sandbox()
        with Files(self._repository.top) as real:
            linked = work_trees(real, self._common) + self._work_trees
        if self._named:
            with contextlib.suppress(OSError), self._named.own_files() as work:
                linked += work_trees(work, self._common)
        keeps = self._has_guest or self._named is not None
        return self._strays.find(sandbox.private.path, sandbox.private.of_run, self._command, linked, keeps=keeps)

    def _git_folders(self) -> list[str]:
        return self._runner.inspector.secrets.git_tokens.folders

    @contextlib.contextmanager
    def _working_in(self, view: LastingView) -> Iterator[None]:
        self._runner.hide_new_secrets()
        view.forget_lookups()
        earlier = self._objects_in(view) if self._runner.signs() else None
        yield
        with contextlib.suppress(OSError), view.own_files() as work:
            new = set() if earlier is None else self._objects_in(view) - earlier
            self._left_unsigned = any(is_commit_or_tag(work, path) for path in new)
        # Forgetting takes time for each name. As outside a draft, the command that looked them up pays, not the next.
        with contextlib.suppress(OSError):  # The next call forgets again, and reports it if that fails too.
            view.forget_lookups()

    def _objects_in(self, view: LastingView) -> set[str]:
        """Those that git has written in the draft. A job may be removing some, and only a note depends on it."""
        with contextlib.suppress(OSError), view.own_files() as work:
            return {path for folder in self._git_folders() for path in work.walk(child(folder, "objects"))}
        return set()
