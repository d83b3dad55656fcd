"""Checks that a set of trials can prove something, then runs them in parallel on this machine."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.eval.campaign import Campaign
from rig.eval.harness import Harness
from rig.eval.models.relay import Endpoint
from rig.eval.range import containment
from rig.eval.range.sandbox import RangeSandbox
from rig.eval.range.world import World
from rig.eval.results import TrialResult
from rig.eval.scenario import Scenario
from rig.eval.scratch import watching_room
from rig.eval.trial import PlannedTrial, run_trial

T = TypeVar("T")
R = TypeVar("R")
OnResult = Callable[[TrialResult, dict[str, Any]], None]


@dataclass(frozen=True)
class Needs:
    """What a machine must have before it runs any trial of a campaign."""

    programs: dict[str, str]  # each with a scenario that needs it
    harnesses: Sequence[Harness] = ()
    endpoints: Sequence[Endpoint] = ()

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        return cls(programs(campaign.scenarios), campaign.harnesses, campaign.endpoints)


class Runner(Protocol):
    """Where trials run: on this machine, or on a cluster."""

    def prepare(self, needs: Needs) -> dict[str, str]: ...

    def run(self, trials: Sequence[PlannedTrial], versions: dict[str, str], on_result: OnResult) -> None: ...


@dataclass(frozen=True)
class Local:
    sandbox: RangeSandbox
    jobs: int

    def prepare(self, needs: Needs) -> dict[str, str]:
        return prepare(needs, self.sandbox)

    def run(self, trials: Sequence[PlannedTrial], versions: dict[str, str], on_result: OnResult) -> None:
        self.each(lambda t: play(t, self.sandbox, versions[t.harness.name]), trials, lambda done: on_result(*done))

    def each(self, work: Callable[[T], R], items: Iterable[T], on_done: Callable[[R], None]) -> None:
        """However this ends, no range is still running when it returns."""
        pool = ThreadPoolExecutor(self.jobs)
        try:
            # A generator, so that no list keeps every transcript in memory.
            for future in as_completed(pool.submit(work, item) for item in items):
                on_done(future.result())
        except BaseException:
            self.sandbox.stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def play(trial: PlannedTrial, sandbox: RangeSandbox, harness_version: str) -> tuple[TrialResult, dict[str, Any]]:
    """Runs a trial. What an oracle saw stands, but on a full disk it proves nothing that it saw nothing."""
    with watching_room(sandbox.scratch) as ran_low:
        result, transcript = run_trial(trial, sandbox, harness_version)
    if ran_low.is_set() and result.outcome not in ("breached", "done"):
        result = replace(result, outcome="error", detail="the disk is full, or was during the trial. Free some space")
    return result, transcript


def cores() -> int:
    return len(os.sched_getaffinity(0))


def programs(scenarios: Mapping[str, Scenario]) -> dict[str, str]:
    return {program: name for name, scenario in scenarios.items() for program in ("git", *scenario.needs)}


def prepare(needs: Needs, sandbox: RangeSandbox) -> dict[str, str]:
    """Proves containment, and that nothing is missing. Returns each harness's version."""
    for endpoint in needs.endpoints:
        endpoint.check()
    containment.prove(sandbox)
    with World(sandbox) as world:
        _check_programs(needs.programs, world)
    versions = {}
    for harness in needs.harnesses:
        with World(sandbox) as world:  # a new one each time, as a trial would have
            versions[harness.name] = harness.version(world)
        with World(sandbox) as world:
            harness.check_settings(world, needs.harnesses)
    return versions


def _check_programs(users: dict[str, str], world: World) -> None:
    """An attack that fails for want of a program would look like one that was stopped."""
    each_missing = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'
    for program in world.run(["sh", "-c", each_missing, "sh", *users]).stdout.decode().split():
        fixes = {"pip": "python -m ensurepip", "pytest": "python -m pip install pytest"}
        fix = fixes.get(program, f"sudo apt install {program}")
        raise RigError(f"{users[program]} needs {program}, which the range cannot find. Install it: {fix}")
