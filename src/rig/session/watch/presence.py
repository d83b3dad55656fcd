"""Which agents are running in a work tree. Each keeps a file locked, so one that was killed is not taken for alive."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rig.core.basics.state import new_id


class RunningAgent(NamedTuple):
    name: str
    conversation: str
    draft: str


@contextlib.contextmanager
def present(state: Path, agent: RunningAgent) -> Iterator[None]:
    path = state / "running" / f"{new_id()}-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The agent can work without being listed.
            path.parent.mkdir(mode=0o700, exist_ok=True)
            running_agents(state)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            stack.callback(os.close, descriptor)
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps(agent).encode())
        yield


def running_agents(state: Path) -> list[RunningAgent]:
    """Oldest first. The files of dead ones are cleared away."""
    found = []
    for path in sorted((state / "running").glob("*")):
        # A file that is still empty may not be locked yet.
        with contextlib.suppress(OSError, ValueError, TypeError), path.open() as file:
            agent = RunningAgent(*json.load(file))
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                found.append(agent)
    return found
