"""Runs commands in a named draft. Their changes stay there, unjudged, until the draft is landed."""

import contextlib
import fnmatch
import os
import threading
import time
from collections.abc import Iterator

from msgspec.structs import replace

from rig.core.basics.changes import child, name_of
from rig.core.basics.errors import GitError, RigError, SecretExposed
from rig.core.basics.files import Files
from rig.core.calls.actions import CallStreams, Guest
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.differences import is_commit_or_tag
from rig.core.calls.hosts import Hosts
from rig.core.facts.survey import Survey
from rig.core.git.program import Git
from rig.core.sandbox.connections import Access
from rig.core.sandbox.loopback import Address
from rig.core.sandbox.named.folder import NamedDraft
from rig.core.sandbox.named.making import make_draft
from rig.core.sandbox.named.view import LastingView
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Process, Streams
from rig.core.workspace import Workspace

_FOLLOW_SECONDS = 0.3


class DraftRunner(CommandRunner):
    """It makes the draft, if there is none of that name yet."""

    def __init__(self, workspace: Workspace, survey: Survey, idle: threading.Lock, draft: NamedDraft) -> None:
        super().__init__(workspace, survey, idle, draft.path)
        self._draft = draft
        try:
            sandbox = self.require_sandbox()
            if not sandbox.is_on_disk:
                raise RigError(
                    f"a draft cannot be kept in {workspace.state}, because the sandbox cannot use that file system. "
                    "Point XDG_STATE_HOME at a folder on an ordinary disk or volume"
                )
            with workspace.store.lock(), Files(self._repository.top) as real:
                if not draft.exists():
                    self._make(real)
                setup = draft.setup()
                # A rig that joins from further up may change more, just as it could outside a draft.
                folder = os.path.commonpath([setup.folder, self._repository.folder]) or "."
                joined = replace(setup, folder=folder, policy=workspace.policy_choice or setup.policy)
                if joined != setup:
                    draft.save_setup(joined)
            self._view = LastingView(sandbox, self._repository, draft, workspace.store.catalogue.state_of)
            self._cleanup.callback(self._view.close)
            sandbox.loopback.is_mirrored = self._is_named
        except BaseException:
            self.close()
            raise

    def _is_named(self, address: Address) -> bool:
        """Any other port is the draft's own to use, whoever listens on it outside."""
        return any(self._policy.names_host(host, address.port) for host in (address.host, "localhost"))

    def _make(self, real: Files) -> None:
        self.start(real)
        masks = self.drafts.hide(self.inspector.secrets, real)
        try:
            ignored = self.inspector.ignored()
        except GitError:  # Without git's word, only the usual names tell what is no source.
            names = self._policy.builtin.dependencies
            ignored = {path for path in real.children(".") if name_of(path) in names}
        skipping, policy = self._skipping(set(masks.secret_files)), self._workspace.policy_choice
        make_draft(self._draft, self._repository, real, masks, skipping, ignored, self._survey.inodes, policy)

    def _catch_up(self, *, forgets: bool = True) -> None:
        """Secrets are hidden by the real files' policy as it is now, not as it was when the draft was made."""
        with self._workspace.store.lock(), Files(self._repository.top) as real:
            self.start(real)
            masks = self.drafts.hide(self.inspector.secrets, real)
            self._view.catch_up(real, masks, self._stop_jobs, forgets=forgets)

    def _stop_jobs(self, secret: str) -> None:
        for job in self.jobs.open():
            job.stop()
            self._workspace.tell(f"Job {job.number} was stopped, so that the new secret {secret} could be hidden.")

    @contextlib.contextmanager
    def files(self) -> Iterator[Files]:
        """The draft's files as a command would see them now."""
        self._catch_up()
        with self._view.files() as files:
            yield files

    def run(self, command: str, hosts: Hosts, streams: CallStreams, cleanup: contextlib.ExitStack) -> Ran:
        self._catch_up()
        self._view.prepare_moves(command)
        output = Output()
        earlier_objects = self._own_objects() if self._signs() else None

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            if streams.sink:
                streams.sink(stream, data)

        process_streams = Streams(take, streams.stdin, hosts.admit, merged=streams.merged)
        process = self._attend(command, self._view.trees, process_streams)
        ended, refused = self._exit(process), hosts.newly_refused(process.connections.blocked)
        job = self._keep_as_job(process, None, hosts) if process.view is not None and not process.has_ended else None
        left_unsigned = earlier_objects is not None and self._made_commit_or_tag(earlier_objects)
        # Forgetting takes time for each name. As outside a draft, the command that looked them up pays, not the next.
        with contextlib.suppress(OSError):  # The next call forgets again, and reports it if that fails too.
            self._view.forget_lookups()
        return Ran(None, None, ended, output.text(), refused, job, left_unsigned)

    def run_guest(self, guest: Guest, hosts: Hosts, streams: CallStreams) -> Ran:
        """When the agent ends, so does all that it left running."""
        sandbox, attendant = self.require_sandbox(), guest.attendant
        self._catch_up()
        with self._workspace.store.lock():
            setup = self._draft.setup()
            if missing := sorted(set(self._untracked(guest.own_files)) - set(setup.own_files)):
                self._draft.save_setup(replace(setup, own_files=setup.own_files + missing))
        earlier_objects = self._own_objects() if self._signs() else None

        def admit(host: str, port: int) -> Access:
            with contextlib.suppress(RigError, OSError):  # What was allowed before then still holds, and no more.
                self._policy.catch_up()
            return hosts.admit(host, port)

        attendant.serve_models(sandbox.listen)
        sandbox.loopback.refresh(publish=False)
        terminal = attendant.terminal(sandbox.open_terminal)
        sink = streams.sink or (lambda stream, data: None)
        process_streams = Streams(sink, streams.stdin, admit, is_guest=True, terminal=terminal)
        environment = self._environment() | guest.variables
        process = sandbox.start(guest.argv, self._repository.workspace, self._view.trees, process_streams, environment)
        process.publishes = True
        with attendant.attending(process.request), contextlib.closing(process):
            self._follow(process)
        ended, refused = self._exit(process), hosts.newly_refused(process.connections.blocked)
        left_unsigned = earlier_objects is not None and self._made_commit_or_tag(earlier_objects)
        return Ran(None, None, ended, "", refused, None, left_unsigned)

    def _untracked(self, patterns: tuple[str, ...]) -> list[str]:
        """A file that git tracks is the project's, whatever the agent keeps under that name elsewhere."""
        tracked = []
        with (
            contextlib.suppress(GitError),
            contextlib.closing(self._workspace.store.git.readers.on_real_files()) as reader,
        ):
            tracked = Git(reader, str(self._repository.git_folder)).fields("ls-files", "-z") if patterns else []
        return [
            each for each in patterns if not fnmatch.filter(tracked, each) and not fnmatch.filter(tracked, f"{each}/*")
        ]

    def _follow(self, process: Process) -> None:
        """A long run has to keep up with `rig allow`, and with the secrets that appear among the real files."""
        while True:
            due = time.monotonic() + _FOLLOW_SECONDS
            process.attend(until=lambda: process.view is not None or time.monotonic() > due)  # noqa: B023
            if process.has_ended or process.view is not None:
                return
            try:
                self._policy.catch_up()
                self._catch_up(forgets=False)
            except SecretExposed:
                raise
            except (RigError, OSError):
                continue  # The user may be half-way through a change, and the next round tries again.

    def _own_objects(self) -> set[str]:
        """The objects that git has written in the draft. A job may be removing some, and only a note depends on it."""
        folders = [child(folder, "objects") for folder in self.inspector.secrets.git_tokens.folders]
        with contextlib.suppress(OSError), self._view.own_files() as work:
            return {path for folder in folders for path in work.walk(folder)}
        return set()

    def _made_commit_or_tag(self, earlier_objects: set[str]) -> bool:
        with contextlib.suppress(OSError), self._view.own_files() as work:
            return any(is_commit_or_tag(work, path) for path in self._own_objects() - earlier_objects)
        return False

    def _show_jobs_the_real_files(self) -> None:
        """A job shares its view with every command, so it has seen their edits already."""
        if self.jobs.open():
            self._catch_up(forgets=False)
