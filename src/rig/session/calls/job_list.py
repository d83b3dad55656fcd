"""Lists a rig's background jobs: for the model, and in its scratch folder for `rig jobs`."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.errors import ToolError
from rig.core.basics.text import one_line
from rig.core.calls.jobs import Job
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.output import Unread

LIST_NAME, LIST_VERSION = "jobs.json", 1


class ListedJob:
    """A job as the model and the user know it. `approvals` are those of the call that started it."""

    def __init__(self, number: int, job: Job, output: Unread, approvals: CallApprovals) -> None:
        self.number, self.job, self.output, self.approvals = number, job, output, approvals
        self.title, self.began = one_line(approvals.stored_subject(), 80), time.time()
        # Why it no longer runs, once that has been told.
        self.fate = ""
        self.is_to_stop = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """This keeps a job from being caught half-way through a write."""
        process = self.job.process
        if self.job.is_running:
            process.is_paused.clear()
            process.request(b"pause")
            if not process.has_ended:
                process.is_paused.wait(1)
        try:
            yield
        finally:
            process.request(b"resume")


def listing(jobs: list[ListedJob]) -> str:
    lines = [f"Job {job.number} {job.fate or 'is running'}: {job.title}" for job in jobs]
    return "\n".join(lines) or "No job has been started."


def find(jobs: list[ListedJob], number: int) -> ListedJob:
    if not 1 <= number <= len(jobs):
        raise ToolError(f"there is no job {number}. {listing(jobs)}")
    return jobs[number - 1]


def write_list(jobs: list[ListedJob], scratch: Path, ports: list[int]) -> None:
    running = [
        {"number": each.number, "command": each.title, "began": each.began} for each in jobs if each.job.is_running
    ]
    text = json.dumps({"version": LIST_VERSION, "process": os.getpid(), "ports": ports, "jobs": running})
    file = scratch / LIST_NAME
    with contextlib.suppress(OSError):
        if not file.exists() or file.read_text() != text:
            partial = file.with_suffix(".partial")
            partial.write_text(text)
            partial.rename(file)
