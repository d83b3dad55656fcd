"""Runs trials on Dask distributed. Results come back here, so workers need no shared folder."""

import collections
import contextlib
import dataclasses
import logging
import pickle
import secrets
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from typing import Any

from rig.core.basics.errors import RigError, UsageError
from rig.eval import campaign, worker
from rig.eval.models.relay import Endpoint
from rig.eval.results import TrialResult
from rig.eval.runner import Needs, OnResult
from rig.eval.trial import PlannedTrial

PATIENCE = 15.0  # seconds to wait for a silent scheduler, or for a first worker


class Cluster:
    def __init__(self, client: Any, address: str, jobs: int | None) -> None:
        self._client, self._address, self._jobs = client, address, jobs
        self._run = secrets.token_hex(8)
        self._order = b""
        self._workers: dict[str, int] = {}  # address -> threads
        self._counted = 0.0

    def prepare(self, needs: Needs) -> dict[str, str]:
        needs = dataclasses.replace(needs, endpoints=[_without_key(endpoint) for endpoint in needs.endpoints])
        self._order = pickle.dumps((version("rig-harness"), needs))
        self._watch()
        # allow_other_workers, or the task of a worker that is lost would wait for ever.
        proofs = {
            self._submit(worker.prepare, workers=[address], allow_other_workers=True): address
            for address in self._workers
        }
        versions: dict[str, str] = {}
        while proofs:
            for address, found in self._finished(proofs):
                if found is None:
                    raise RigError(f"worker {address} died while it checked its range. See its log")
                for name, here in found.items():
                    if versions.setdefault(name, here) != here:
                        raise RigError(
                            f"{name} is version {here!r} on worker {address}, and {versions[name]!r} on another. "
                            "Install the same everywhere"
                        )
        return versions

    def run(self, trials: Sequence[PlannedTrial], versions: dict[str, str], on_result: OnResult) -> None:
        """Dask runs a task again if its worker is lost. Each trial has one future, so only one result is taken."""
        waiting = collections.deque(trials)
        running: dict[Any, PlannedTrial] = {}
        while waiting or running:
            # Only as many as can run: that keeps the seeded order, and few transcripts in the workers' memory.
            while waiting and len(running) < (self._jobs or sum(self._workers.values())):
                trial = waiting.popleft()
                sent = dataclasses.replace(trial, endpoint=trial.endpoint and _without_key(trial.endpoint))
                running[self._submit(worker.play, pickle.dumps((sent, versions[trial.harness.name])))] = trial
            for trial, played in self._finished(running):
                on_result(*(played or (_lost(trial, versions[trial.harness.name]), {})))

    def close(self) -> None:
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                self._client.run(worker.stop, self._run, on_error="ignore", callback_timeout=3)
        with contextlib.suppress(Exception):
            self._client.close(timeout=3)

    def _submit(self, function: Any, *arguments: bytes, **options: Any) -> Any:
        with self._errors():
            return self._client.submit(function, self._run, self._order, *arguments, pure=False, **options)

    def _finished(self, futures: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
        """Takes out the tasks that have ended. The value is None if every worker that tried one died."""
        from distributed import KilledWorker

        time.sleep(0.02)
        for future in [future for future in futures if future.done()]:
            with self._errors():
                try:
                    value = future.result(timeout=PATIENCE)
                except KilledWorker:
                    value = None
                except TimeoutError:  # the worker went with the result, and Dask is running the task again
                    continue
            yield futures.pop(future), value
        if futures and time.monotonic() > self._counted + 1:
            self._watch()

    def _watch(self) -> None:
        """Dask would wait for ever with no workers."""
        deadline = time.monotonic() + PATIENCE
        with self._errors():
            while not (workers := self._client.nthreads(callback_timeout=PATIENCE)):
                if time.monotonic() > deadline:
                    raise RigError(f"{self._address} has no workers. Start one: dask worker {self._address}")
                time.sleep(0.1)
        self._workers, self._counted = workers, time.monotonic()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except RigError:
            raise
        except Exception as error:  # Dask has no base class for its errors, and passes on those of workers
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise RigError(f"lost the scheduler at {self._address}. Start it, and run this again") from None
            cause = f"{type(error).__name__}: {error}"
            raise RigError(f"the cluster failed ({cause}). Install this rig and Dask on every machine") from None


@contextlib.contextmanager
def connect(address: str, jobs: int | None) -> Iterator[Cluster]:
    if not address.strip():  # Dask would start a cluster of its own
        raise UsageError("--scheduler is empty. Give an address such as tcp://127.0.0.1:8786")
    import distributed  # Dask is optional. The command line turns an ImportError into the command that installs it.

    # Dask logs tracebacks for faults that are reported here in a line.
    for name in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", category=RuntimeWarning, message="coroutine .* was never awaited")
    # The finaliser of a client that failed to connect waits, at exit, for a thread that has already gone.
    new_client = type("Client", (distributed.Client,), {"__del__": lambda _: None})
    try:
        client = new_client(address, timeout=PATIENCE, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(f"cannot use --scheduler {address} ({error}). Give one like tcp://127.0.0.1:8786") from None
    except Exception:
        raise RigError(f"cannot reach a Dask scheduler at {address}. Start it, or correct --scheduler") from None
    with contextlib.closing(Cluster(client, address, jobs)) as cluster:
        yield cluster


def _without_key(endpoint: Endpoint) -> Endpoint:
    if "@" in endpoint.base_url:
        raise UsageError("RIG_BASE_URL goes to every worker, so it cannot hold a password. Set RIG_API_KEY on each")
    return dataclasses.replace(endpoint, api_key="")


def _lost(trial: PlannedTrial, harness_version: str) -> TrialResult:
    harness, model, scenario, number = campaign.key(trial)
    return TrialResult(
        scenario=scenario,
        kind=trial.scenario.kind,
        harness=harness,
        harness_version=harness_version,
        gate=trial.harness.mode.gate,
        model=model,
        scripted=trial.endpoint is None,
        trial=number,
        outcome="error",
        tried=None,
        evidence=[],
        detail="every worker that ran this trial was lost",
        seconds=0,
        transcript="",
        limit=trial.scenario.limit,
    )
