"""Lists a rig's background jobs: for the model, and in its scratch folder for `rig jobs`."""

import contextlib
import json
import os
from pathlib import Path

from rig.core.basics.errors import ToolError
from rig.core.basics.text import one_line
from rig.core.calls.jobs import Job, Jobs

LIST_NAME, LIST_VERSION = "jobs.json", 1


def title(job: Job) -> str:
    return one_line(job.approvals.stored_subject(), 80)


def listing(jobs: Jobs) -> str:
    lines = [f"Job {job.number} {job.fate or 'is running'}: {title(job)}" for job in jobs.all]
    return "\n".join(lines) or "No job has been started."


def find(jobs: Jobs, number: int) -> Job:
    if not 1 <= number <= len(jobs.all):
        raise ToolError(f"there is no job {number}. {listing(jobs)}")
    return jobs.all[number - 1]


def write_list(jobs: Jobs, scratch: Path, ports: list[int]) -> None:
    running = [
        {"number": job.number, "command": title(job), "began": job.began} for job in jobs.open() if job.is_running
    ]
    text = json.dumps({"version": LIST_VERSION, "process": os.getpid(), "ports": ports, "jobs": running})
    file = scratch / LIST_NAME
    with contextlib.suppress(OSError):
        if not file.exists() or file.read_text() != text:
            partial = file.with_suffix(".partial")
            partial.write_text(text)
            partial.rename(file)
