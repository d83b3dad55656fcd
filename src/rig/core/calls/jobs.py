"""Background jobs: commands whose processes go on after their call has returned."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from rig.core.approvals import Approvals
from rig.core.basics.errors import RigError
from rig.core.calls.hosts import Hosts
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Process

MAX_JOBS = 8


class Job:
    def __init__(self, number: int, process: Process, hosts: Hosts, seconds: int) -> None:
        self.number, self.process, self.hosts = number, process, hosts
        # A job in a named draft has none of its own: it writes to that draft.
        self.view: LiveView | None = None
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
        if self.view:
            self.view.close()
            self.view.draft.files.remove()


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


@contextlib.contextmanager
def attended(process: Process) -> Iterator[int]:
    """Attends a process in a thread of its own. Gives a descriptor that can be read once its shell has ended."""
    ended, errors = os.eventfd(0), list[Exception]()

    def attend() -> None:
        try:
            process.attend(until=lambda: process.view is not None)
        except Exception as error:
            errors.append(error)
        os.eventfd_write(ended, 1)

    thread = threading.Thread(target=attend, daemon=True)
    thread.start()
    try:
        yield ended
    except BaseException:
        process.request(b"stop")
        raise
    finally:
        thread.join()
        os.close(ended)
    if errors:
        raise errors[0]
