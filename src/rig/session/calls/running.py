"""Runs a command through the core, and makes up for the ways in which the sandbox differs from a shell."""

import contextlib
import select
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.calls.actions import CallStreams, Guest
from rig.core.calls.commands import FOLLOW_SECONDS, CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.calls.in_draft import DraftRunner
from rig.core.sandbox.live import View
from rig.core.workspace import Workspace
from rig.session.calls.differences import Differences, is_commit_or_tag, makes_commit_or_tag
from rig.session.calls.strays import Stray, Strays, work_trees
from rig.session.named.folder import NamedDraft
from rig.session.named.ignored import untracked_patterns


def _wait_a_while(ended: int) -> None:
    select.select([ended], [], [], FOLLOW_SECONDS)


class Running:
    def __init__(self, workspace: Workspace, runner: CommandRunner) -> None:
        self._workspace, self._repository, self._runner = workspace, workspace.repository, runner
        # Whether the last command made a commit or a tag that the user's own git would have signed.
        self._left_unsigned = False
        self._strays, self._command, self._has_guest = Strays(self._repository, workspace.state), "", False
        self._common, self._work_trees = self._repository.relative(self._repository.common), list[Path]()

    def run(self, command: str, hosts: Hosts, streams: CallStreams, cleanup: contextlib.ExitStack) -> Ran:
        """Raises SandboxError if no sandbox can start. The draft lasts as long as `cleanup`."""
        runner, self._left_unsigned, self._command = self._runner, False, command
        if isinstance(runner, DraftRunner):
            with self._watching_commits(runner):
                return runner.run_in_draft(command, hosts, streams)
        ran = runner.run(command, hosts, streams, cleanup)
        # Adding one may be held, and then the real git directory does not know of it.
        self._work_trees = work_trees(ran.draft.files, self._common) if ran.draft else []
        if ran.draft and not ran.job and runner.signs():
            self._left_unsigned = any(makes_commit_or_tag(ran.draft.files, each) for each in self._git_folders())
        return ran

    def run_guest(
        self, runner: DraftRunner, draft: NamedDraft, guest: Guest, hosts: Hosts, streams: CallStreams
    ) -> Ran:
        with self._workspace.store.lock():
            setup = draft.setup()
            if missing := untracked_patterns(self._workspace, set(guest.own_files) - set(setup.own_files)):
                draft.save_setup(replace(setup, own_files=setup.own_files + sorted(missing)))
        with self._watching_commits(runner), self.watching_guest(runner.lasting):
            runner.catch_up(forgets=True)
            return runner.run_guest(guest, hosts, streams, runner.lasting, _wait_a_while)

    @contextlib.contextmanager
    def watching_guest(self, view: View) -> Iterator[None]:
        """For what it writes outside the project."""
        self._has_guest = True
        self._strays.begin_guest()
        yield
        with contextlib.suppress(OSError), view.own_files() as work:
            self._work_trees = work_trees(work, self._common)

    def differences(self, ran: Ran, conversation: str) -> str:
        """What rig has yet to say in this conversation about how the command's run differed from the user's shell."""
        masks = self._runner.drafts.masks
        return Differences(self._workspace, self._runner.view).note(
            conversation,
            ran.output,
            has_failed=ran.exit.code != 0,
            left_unsigned=self._left_unsigned,
            hidden_files=masks.secret_files,
            hides_tokens=bool(masks.with_tokens),
            strays=self._find_strays(),
        )

    def _find_strays(self) -> list[Stray]:
        runner = self._runner
        with Files(self._repository.top) as real:
            linked = work_trees(real, self._common) + self._work_trees
        if isinstance(runner, DraftRunner):
            with contextlib.suppress(OSError), runner.lasting.own_files() as work:
                linked += work_trees(work, self._common)
        links = {mount.target for mount in runner.view if mount.kind == "link"}
        keeps = self._has_guest or isinstance(runner, DraftRunner)
        return self._strays.find(runner.require_sandbox(), self._command, linked, links, keeps=keeps)

    def _git_folders(self) -> list[str]:
        return self._runner.inspector.secrets.git_tokens.folders

    @contextlib.contextmanager
    def _watching_commits(self, runner: DraftRunner) -> Iterator[None]:
        runner.catch_up()
        earlier = self._objects_in(runner) if runner.signs() else None
        yield
        with contextlib.suppress(OSError), runner.lasting.own_files() as work:
            new = set() if earlier is None else self._objects_in(runner) - earlier
            self._left_unsigned = any(is_commit_or_tag(work, path) for path in new)

    def _objects_in(self, runner: DraftRunner) -> set[str]:
        """Those that git has written in the draft. A job may be removing some, and only a note depends on it."""
        with contextlib.suppress(OSError), runner.lasting.own_files() as work:
            return {path for folder in self._git_folders() for path in work.walk(child(folder, "objects"))}
        return set()
