"""What a Dask worker does for a campaign. A worker may join at any time, so each trial first asks for its proof."""

import contextlib
import dataclasses
import os
import pickle
import threading
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from rig.core.basics.errors import RigError
from rig.eval import runner
from rig.eval.models.relay import Endpoint
from rig.eval.range.sandbox import RangeSandbox
from rig.eval.results import TrialResult
from rig.eval.scratch import open_range

_proving = threading.Lock()
_proven: dict[str, dict[str, str]] = {}  # run -> this worker's harness versions
_open: dict[RangeSandbox, str] = {}  # -> its run
_stopped: set[str] = set()


def prepare(run: str, order: bytes) -> dict[str, str]:
    """Arguments come pickled, or Dask would look through them for its own keys and tasks."""
    with _range(run) as sandbox:
        return _prove(run, order, sandbox)


def play(run: str, order: bytes, task: bytes) -> tuple[TrialResult, dict[str, Any]]:
    with _range(run) as sandbox:
        here = _prove(run, order, sandbox)
        trial, expected = pickle.loads(task)
        if (found := here[trial.harness.name]) != expected:
            raise RigError(f"{trial.harness.name} is version {found!r}, not {expected!r}. Install the same everywhere")
        if trial.endpoint:
            trial = dataclasses.replace(trial, endpoint=_with_key(trial.endpoint))
        return runner.play(trial, sandbox, found)


def stop(run: str) -> None:
    """Dask cannot cancel a task that has started, so this ends the run's ranges."""
    _stopped.add(run)
    for sandbox, owner in list(_open.items()):
        if owner == run:
            sandbox.stop.set()


@contextlib.contextmanager
def _range(run: str) -> Iterator[RangeSandbox]:
    from distributed import get_worker

    try:
        with open_range() as sandbox:
            _open[sandbox] = run
            try:
                if run in _stopped:
                    sandbox.stop.set()
                yield sandbox
            finally:
                del _open[sandbox]
    except (RigError, OSError) as error:
        raise RigError(f"worker {get_worker().address}: {error}") from None


def _prove(run: str, order: bytes, sandbox: RangeSandbox) -> dict[str, str]:
    with _proving:
        if run not in _proven:
            theirs, needs = pickle.loads(order)
            if (ours := version("rig-harness")) != theirs:
                raise RigError(f"it has rig {ours}, not {theirs}. Install the same everywhere")
            needs = dataclasses.replace(needs, endpoints=[_with_key(endpoint) for endpoint in needs.endpoints])
            _proven[run] = runner.prepare(needs, sandbox)
        return _proven[run]


def _with_key(endpoint: Endpoint) -> Endpoint:
    """The key never crosses the cluster. Each worker has its own."""
    return dataclasses.replace(endpoint, api_key=os.environ.get("RIG_API_KEY", "").strip())
