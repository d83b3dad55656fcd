"""`rig jobs`: list the background jobs that are running in this work tree."""

import time
from pathlib import Path

import click

from rig.core.basics.text import visible
from rig.session.watch.jobs import job_lists


@click.command("jobs")
def command() -> None:
    """List the background jobs that commands have left running in this project."""
    jobs()


def jobs() -> None:
    lines = []
    for listed in job_lists(Path.cwd()):
        for job in listed["jobs"]:
            began = time.strftime("%H:%M", time.localtime(job["began"]))
            lines.append(f"Job {job['number']}, since {began}: {job['command']}")
        lines += [f"  listening at http://localhost:{port}" for port in listed["ports"]]
        lines.append(f"  A job ends when the rig that started it does, which is process {listed['process']}.")
    click.echo("\n".join(map(visible, lines)) or "No job is running.")
