"""Runs commands in a named draft. Their changes stay there, unjudged, until the draft is landed."""

import contextlib
import time
from collections.abc import Iterator

from rig.core.basics.errors import RigError, SecretExposed
from rig.core.basics.files import Files
from rig.core.calls.actions import CallStreams, Guest
from rig.core.calls.commands import FOLLOW_SECONDS, CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.sandbox.connections import Access, Undecided
from rig.core.sandbox.lasting import Copies, LastingView
from rig.core.sandbox.loopback import Address
from rig.core.sandbox.process import Process, Streams


class DraftRunner(CommandRunner):
    """Its `home` is the draft's folder. Call `mount` once that has the draft's files."""

    def mount(self, shown_through: list[str], copies: Copies) -> None:
        sandbox = self.require_sandbox()
        self.lasting = LastingView(sandbox, self._repository, self._home, shown_through, copies)
        self._cleanup.callback(self.lasting.close)
        sandbox.loopback.mirrors_other_rigs = self._is_named

    def _is_named(self, address: Address) -> bool:
        """Otherwise two drafts could not serve on one port."""
        return any(self._policy.names_host(host, address.port) for host in (address.host, "localhost"))

    def catch_up(self, *, forgets: bool = False) -> None:
        """Secrets are hidden by the real files' policy as it is now, not as it was when the draft was made."""
        with self._workspace.store.lock(), Files(self._repository.top) as real:
            self.inspector.start(real)
            masks = self.drafts.hide(self.inspector.secrets, real)
            self.lasting.catch_up(real, masks, self._stop_jobs, forgets=forgets)

    def _stop_jobs(self, secret: str) -> None:
        for job in self.jobs.open():
            job.stop()
            self._workspace.tell(f"Job {job.number} was stopped, so that the new secret {secret} could be hidden.")

    @contextlib.contextmanager
    def files(self) -> Iterator[Files]:
        """The draft's files as a command would see them now."""
        self.require_current()
        self.catch_up(forgets=True)
        with self.lasting.files() as files:
            yield files

    def run_in_draft(self, command: str, hosts: Hosts, streams: CallStreams) -> Ran:
        self._show_what_is_allowed()
        self.catch_up(forgets=True)
        process, ran = self._attend(command, self.lasting.trees, hosts, streams)
        if process.view is not None and not process.has_ended:
            ran.job = self._keep_as_job(process, None, hosts)
        # Forgetting takes time for each name. As outside a draft, the command that looked them up pays, not the next.
        with contextlib.suppress(OSError):  # The next call forgets again, and reports it if that fails too.
            self.lasting.forget_lookups()
        return ran

    def run_guest(self, guest: Guest, hosts: Hosts, streams: CallStreams) -> Ran:
        """When the agent ends, so does all that it left running."""
        sandbox, attendant = self.require_sandbox(), guest.attendant
        self._show_what_is_allowed(guest)
        self.catch_up(forgets=True)

        def admit(host: str, port: int) -> Access | Undecided:
            with contextlib.suppress(RigError, OSError):  # What was allowed before then still holds, and no more.
                self._policy.catch_up()
            return hosts.admit(host, port)

        attendant.serve_models(sandbox.listen)
        sandbox.loopback.refresh(publish=False)
        terminal = attendant.terminal(sandbox.open_terminal)
        sink = streams.sink or (lambda stream, data: None)
        process_streams = Streams(sink, streams.stdin, admit, is_guest=True, terminal=terminal)
        environment, folder = self._environment() | guest.variables, self._repository.workspace
        process = sandbox.start(guest.argv, folder, self.lasting.trees, process_streams, environment)
        process.publishes = True
        with attendant.attending(process.request), contextlib.closing(process):
            self._follow(process)
        return Ran(self._exit(process), "", hosts.newly_refused(process.connections.blocked))

    def _follow(self, process: Process) -> None:
        """A long run has to keep up with `rig allow`, and with the secrets that appear among the real files."""
        while True:
            due = time.monotonic() + FOLLOW_SECONDS
            process.attend(until=lambda: process.view is not None or time.monotonic() > due)  # noqa: B023
            if process.has_ended or process.view is not None:
                return
            try:
                self._policy.catch_up()
                self.catch_up()
                self.show_newly_readable(process)
            except SecretExposed:
                raise
            except (RigError, OSError):
                continue  # The user may be half-way through a change, and the next round tries again.

    def _show_jobs_the_real_files(self) -> None:
        """A job shares its view with every command, so it has seen their edits already."""
        if self.jobs.open():
            self.catch_up()
