"""Runs commands in a named draft. Their changes stay there, unjudged, until the draft is landed."""

import contextlib
from collections.abc import Iterator

from rig.core.basics.files import Files
from rig.core.calls.actions import CallStreams
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.sandbox.lasting import Copies, LastingView
from rig.core.sandbox.loopback import Address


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

    def hide_new_secrets(self) -> None:
        self.catch_up()
