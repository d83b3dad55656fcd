"""Commands whose processes go on after their call. They are stopped when a secret can no longer be kept from them."""

import contextlib
import threading
import time
from collections.abc import Callable

from rig.core.basics.errors import RigError, SecretExposed
from rig.core.basics.types import Sink
from rig.core.calls.hosts import Hosts
from rig.core.calls.machine import Machine
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.process import Process
from rig.core.workspace import Workspace

MAX_JOBS, FOLLOW_SECONDS = 8, 0.3


class Job:
    def __init__(self, process: Process, hosts: Hosts) -> None:
        self.process, self.hosts, self.is_closed = process, hosts, False
        # A job in a named draft has none of its own: it writes to that draft.
        self.view: LiveView | None = None
        # Why rig has stopped it between two calls.
        self.stopped_because = ""
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def _attend(self) -> None:
        try:
            self.process.attend(until=lambda: False)
        except Exception:  # Nobody could answer its connections or count its output, so it must not go on.
            self.process.request(b"stop")

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self.process.request(b"stop")
        self._thread.join()

    def close(self) -> None:
        self.stop()
        self.is_closed = True
        with contextlib.suppress(RigError):
            self.process.close()
        self.process.bay.close()
        if self.view:
            self.view.close()
            self.view.draft.files.remove()


class Jobs:
    def __init__(self, workspace: Workspace, machine: Machine, idle: threading.Lock, hide: Callable[[], None]) -> None:
        self._workspace, self._machine, self._idle, self._hide_new_secrets = workspace, machine, idle, hide
        self._all, self._closing = list[Job](), threading.Event()
        # It is called whenever the jobs or the real files may have changed.
        self.on_change: Callable[[], None] = lambda: None

    @property
    def open(self) -> list[Job]:
        return [job for job in self._all if not job.is_closed]

    def running(self) -> list[Job]:
        return [job for job in self.open if job.is_running]

    def keep(self, process: Process, hosts: Hosts, sink: Sink) -> Job:
        hosts.approvals = hosts.approvals.unattended()
        process.end_input()
        process.streams.sink, process.publishes, process.time_limit = sink, True, "job_seconds"
        process.deadline = time.monotonic() + self._workspace.policy.limits.job_seconds
        self._all.append(job := Job(process, hosts))
        self._machine.require_sandbox().leave_bay_to_job()
        if len(self._all) == 1:
            threading.Thread(target=self._follow_while_idle, daemon=True).start()
        return job

    def bring_up_to_date(self) -> None:
        if self._all:
            try:
                self._hide_new_secrets()
            except SecretExposed as error:
                self.stop(str(error))
            self.on_change()

    def _follow_while_idle(self) -> None:
        while not self._closing.wait(FOLLOW_SECONDS):
            if self._idle.acquire(blocking=False):
                try:
                    with contextlib.suppress(OSError, RigError):
                        if not self._closing.is_set():
                            self._stop_if_policy_changed()
                            self.bring_up_to_date()
                            self._workspace.policy.catch_up()
                            self._machine.show_newly_readable(job.process for job in self.running())
                finally:
                    self._idle.release()

    def _stop_if_policy_changed(self) -> None:
        """They could otherwise read a newly listed secret until the next call."""
        with contextlib.suppress(RigError):  # A policy that is wrong has changed too.
            if not self.running() or not self._workspace.newer_policy():
                return
        self.stop("the policy has changed")

    def stop(self, why: str) -> None:
        """Their changes stay, to be judged with the next call."""
        for job in self.running():
            job.stopped_because = why
            job.stop()
        self.on_change()

    def close(self) -> None:
        self._closing.set()
        for job in self.open:
            job.close()
