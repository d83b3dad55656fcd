"""Background jobs: commands whose processes go on after their call has returned."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rig.core.approvals import Approvals
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.calls.hosts import Hosts
from rig.core.facts.outside import Start
from rig.core.sandbox.live import LiveDraft
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Process

MAX_JOBS = 8


class OwnDraft(NamedTuple):
    """Where a job's changes wait to be judged. A job in a named draft has none: it writes to that draft."""

    draft: LiveDraft
    start: Start


class Job:
    def __init__(self, number: int, process: Process, own: OwnDraft | None, hosts: Hosts, seconds: int) -> None:
        self.number, self.process, self.own, self.hosts = number, process, own, hosts
        self.approvals: Approvals = hosts.approvals
        self.began = time.time()
        # Why it no longer runs, once that has been told.
        self.fate = ""
        # Why rig has stopped it between two calls.
        self.stopped_because = ""
        self._output, self._output_lock = Output(), threading.Lock()
        hosts.approvals = self.approvals.unattended()
        process.end_input()
        process.streams.sink, process.publishes = self._take, True
        process.time_limit, process.deadline = "job_seconds", time.monotonic() + seconds
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def _attend(self) -> None:
        try:
            self.process.attend(until=lambda: False)
        except Exception:  # Nobody could answer its connections or count its output, so it must not go on.
            self.process.request(b"stop")

    def _take(self, stream: int, data: bytes) -> None:
        with self._output_lock:
            self._output.add(data)

    def new_output(self) -> str:
        with self._output_lock:
            output, self._output = self._output, Output()
        return output.text()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """This keeps a job from being caught half-way through a write. No promise rests on it."""
        if self.is_running:
            self.process.is_paused.clear()
            self.process.request(b"pause")
            if not self.process.has_ended:
                self.process.is_paused.wait(1)
        try:
            yield
        finally:
            self.process.request(b"resume")

    def stop(self) -> None:
        self.process.request(b"stop")
        self._thread.join()

    def close(self, fate: str) -> None:
        self.stop()
        self.fate = fate
        with contextlib.suppress(RigError):
            self.process.close()
        self.process.bay.close()
        if self.own:
            self.own.draft.remove()


class Jobs:
    def __init__(self) -> None:
        self.all: list[Job] = []

    def open(self) -> list[Job]:
        """Those that are running, and those whose end has not been told yet."""
        return [job for job in self.all if not job.fate]

    def lend_mirrors(self, *, to_jobs: bool) -> None:
        """While a command runs it answers the mirrored ports, because only it can put a question to a person."""
        for job in self.open():
            job.process.serves_mirrors = to_jobs

    def catch_up(
        self, touched: set[str], real: Files, stand_ins: Mapping[str, bytes], dependencies: frozenset[str]
    ) -> None:
        """Bring what has changed among the real files into each job's view."""
        paths = {each for path in touched for each in real.walk(path) if ".git" not in each.split("/")}
        # Git's files are not kept up to date, but a token that has come into one has to be hidden.
        paths |= {path for path in stand_ins if ".git" in path.split("/") and not path.startswith("../")}
        quiet = {path for path in paths if not dependencies.isdisjoint(path.split("/"))}
        times = {path: status.st_ctime_ns if (status := real.status(path)) else 0 for path in paths}
        for job in self.open():
            if not job.own or not job.is_running:
                continue
            if stale := [path for path in paths if job.own.start.in_step.get(path) != times[path]]:
                with job.paused():
                    done = job.own.draft.catch_up(stale, real, stand_ins, quiet)
                job.own.start.in_step.update({path: times[path] for path in done})
