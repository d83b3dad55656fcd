"""`rig jobs`: list the background jobs that are running in this work tree."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import click

from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of
from rig.core.basics.text import visible
from rig.session.calls.job_list import LIST_NAME
from rig.session.places import live_scratch_folders


@click.command("jobs")
def command() -> None:
    """List the background jobs that commands have left running in this project."""
    jobs()


def jobs() -> None:
    state = state_of(Repository(Path.cwd().resolve()).top)
    lines = [line for folder in live_scratch_folders(state) for line in _lines(folder / LIST_NAME)]
    click.echo("\n".join(map(visible, lines)) or "No job is running.")


def _lines(file: Path) -> Iterator[str]:
    try:
        listed = json.loads(file.read_text())
    except FileNotFoundError:
        return
    for job in listed["jobs"]:
        yield f"Job {job['number']}, since {time.strftime('%H:%M', time.localtime(job['began']))}: {job['command']}"
    if listed["jobs"]:
        yield from (f"  listening at http://localhost:{port}" for port in listed["ports"])
        yield f"  A job ends when the rig that started it does, which is process {listed['process']}."
