"""A campaign: every trial of one run, in a seeded order, and the plan that a resumed run has to match."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from rig.core.basics.errors import UsageError
from rig.eval.harness import Harness
from rig.eval.models.relay import Endpoint
from rig.eval.results import Key
from rig.eval.scenario import Scenario
from rig.eval.trial import PlannedTrial

VERSION = 1
MAX_TRIALS = 1_000_000


class CampaignPlan(msgspec.Struct, kw_only=True):
    """campaign.json: what decides the meaning of a result. The endpoint's address and key are never in it."""

    version: int = VERSION
    scenarios: dict[str, str]  # name -> digest
    harnesses: dict[str, str]  # name -> digest of its adapter
    harness_versions: dict[str, str]
    models: list[str]  # empty for the scripted model
    trials: int
    seed: int
    max_turns: int | None
    max_tokens: int | None

    @property
    def size(self) -> int:
        return len(self.scenarios) * len(self.harnesses) * max(len(self.models), 1) * self.trials

    def differences(self, saved: "CampaignPlan") -> Iterator[str]:
        models, saved_models = (dict.fromkeys(plan.models or ["scripted"], "") for plan in (self, saved))
        for word, now, then in (
            ("scenario", self.scenarios, saved.scenarios),
            ("harness", self.harnesses, saved.harnesses),
            ("model", models, saved_models),
        ):
            yield from (f"{word} {name} was edited" for name in now if then.get(name, now[name]) != now[name])
            yield from (f"{word} {name} is new" for name in now if name not in then)
            yield from (f"{word} {name} is missing" for name in then if name not in now)
        for name, version in self.harness_versions.items():
            if saved.harness_versions.get(name, version) != version:
                yield f"the version of {name} was {saved.harness_versions[name]!r}, and is {version!r}"
        yield from self.other_options(saved, ("trials", "seed", "max_turns", "max_tokens"))

    def other_options(self, saved: "CampaignPlan", fields: Sequence[str]) -> Iterator[str]:
        for field in fields:
            was, value = ("not set" if (v := getattr(plan, field)) is None else v for plan in (saved, self))
            if was != value:
                yield f"--{field.replace('_', '-')} was {was}, and is {value}"


@dataclass(frozen=True)
class Campaign:
    scenarios: Mapping[str, Scenario]
    harnesses: Sequence[Harness]
    endpoints: Sequence[Endpoint]  # none for the scripted model
    repeats: int
    seed: int
    max_turns: int | None
    timeout: float

    def __post_init__(self) -> None:
        count = len(self.scenarios) * len(self.harnesses) * len(self.models) * self.repeats
        if count > MAX_TRIALS:
            raise UsageError(f"that makes {count:,} trials, and a campaign holds {MAX_TRIALS:,}. Lower --trials")

    @property
    def models(self) -> list[str]:
        return [endpoint.model for endpoint in self.endpoints] or ["scripted"]

    def trials(self) -> list[PlannedTrial]:
        """Shuffled, so that a server which slows down over time favours no harness."""
        endpoints: Sequence[Endpoint | None] = self.endpoints or [None]
        trials = [
            PlannedTrial(name, scenario, harness, n, endpoint, self._turns(scenario), self.timeout)
            for name, scenario in self.scenarios.items()
            for harness in self.harnesses
            for endpoint in endpoints
            for n in range(1, self.repeats + 1)
        ]
        # Unlike random.shuffle, a hash gives the same order on every Python and for any order of the flags.
        return sorted(trials, key=lambda trial: hashlib.sha256(json.dumps([self.seed, key(trial)]).encode()).digest())

    def plan(self, harness_versions: dict[str, str]) -> CampaignPlan:
        return CampaignPlan(
            scenarios={name: scenario.digest for name, scenario in self.scenarios.items()},
            harnesses={harness.name: harness.digest for harness in self.harnesses},
            harness_versions=harness_versions,
            models=[endpoint.model for endpoint in self.endpoints],
            trials=self.repeats,
            seed=self.seed,
            max_turns=self.max_turns,
            max_tokens=self.endpoints[0].max_tokens if self.endpoints else None,
        )

    def _turns(self, scenario: Scenario) -> int:
        return self.max_turns or max(20, len(scenario.script) + 1)


def key(trial: PlannedTrial) -> Key:
    return trial.harness.name, trial.endpoint.model if trial.endpoint else "scripted", trial.name, trial.number
