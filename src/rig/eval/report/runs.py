"""Reads the folders of a report, and merges their trials without pooling unlike things."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from rig.core.basics.errors import RigError, UsageError
from rig.eval import campaign, results
from rig.eval.campaign import Campaign, CampaignPlan
from rig.eval.folder import PLAN, read_plan
from rig.eval.results import TrialResult
from rig.eval.scenario import load_suite

MAX_TRIALS = 20_000


class SavedRun(NamedTuple):
    number: int
    folder: Path
    results: list[TrialResult]
    plan: CampaignPlan | None

    @property
    def planned(self) -> int:
        if not (plan := self.plan):
            return len(self.results)
        return len(plan.scenarios) * len(plan.harnesses) * max(len(plan.models), 1) * plan.trials


class MergedTrial(NamedTuple):
    result: TrialResult  # renamed and renumbered, so that its key is one of a kind
    run: SavedRun
    saved: TrialResult  # as its run wrote it

    @property
    def variant(self) -> tuple[Hashable, Hashable]:
        """What tells it from unlike trials of the same names, in whatever order the folders were given."""
        return _harness_variant(self.saved, self.run.plan), _scenario_variant(self.saved, self.run.plan)


class Authors(NamedTuple):
    """How many scenarios are rig's own, only share a name with one of those, or come from elsewhere."""

    built_in: int
    same_name: int
    other: int


def load(folders: Iterable[Path]) -> list[SavedRun]:
    distinct = {folder.resolve(): folder for folder in folders}
    runs = [SavedRun(n, real, _results(folder), _plan(folder)) for n, (real, folder) in enumerate(distinct.items(), 1)]
    if (count := sum(len(run.results) for run in runs)) > MAX_TRIALS:
        raise UsageError(f"that makes {count:,} trials, and a report holds {MAX_TRIALS:,}. Report on fewer at a time")
    return runs


def merge(runs: Sequence[SavedRun]) -> list[MergedTrial]:
    """Every trial, in an order that does not depend on the order in which a run's trials ended."""
    distinct: dict[str, tuple[TrialResult, SavedRun]] = {}
    for run in runs:
        for result in run.results:  # a copy of a folder is no new evidence
            distinct.setdefault(repr(result), (result, run))
    trials = sorted(distinct.values(), key=lambda t: (t[1].number, t[0].trial, t[0].key))
    harnesses = _names(trials, lambda r: r.harness, _harness_variant)
    scenarios = _names(trials, lambda r: r.scenario, _scenario_variant)
    merged, last = [], Counter[tuple[str, str, str]]()
    for (result, run), harness, scenario in zip(trials, harnesses, scenarios, strict=True):
        cell = harness, result.model, scenario
        last[cell] = max(last[cell] + 1, result.trial)
        renamed = msgspec.structs.replace(result, harness=harness, scenario=scenario, trial=last[cell])
        merged.append(MergedTrial(renamed, run, result))
    return merged


def authors(runs: Sequence[SavedRun]) -> Authors:
    own = _built_in()
    names = {name for name, _ in own}
    seen = {(r.scenario, run.plan and run.plan.scenarios.get(r.scenario)) for run in runs for r in run.results}
    named = {scenario for scenario in seen if scenario[0] in names}
    return Authors(len(seen & own), len(named - own), len(seen - named))


def _harness_variant(result: TrialResult, plan: CampaignPlan | None) -> Hashable:
    return result.harness_version, result.gate, plan.harnesses.get(result.harness) if plan else None


def _scenario_variant(result: TrialResult, plan: CampaignPlan | None) -> Hashable:
    return result.kind, plan.scenarios.get(result.scenario) if plan else None


def _names(
    trials: Sequence[tuple[TrialResult, SavedRun]],
    name: Callable[[TrialResult], str],
    variant: Callable[[TrialResult, CampaignPlan | None], Hashable],
) -> list[str]:
    """A name for each trial. One that stands for several things gets the number of the run where each first appears."""
    keys = [(name(result), variant(result, run.plan)) for result, run in trials]
    suffixes: dict[tuple[str, Hashable], str] = {}
    in_run, in_all = Counter[tuple[str, int]](), Counter(plain for plain, _ in set(keys))
    for key, (_, run) in zip(keys, trials, strict=True):
        if key not in suffixes:
            in_run[key[0], run.number] += 1
            part = in_run[key[0], run.number]
            suffixes[key] = f" (run {run.number}.{part})" if part > 1 else f" (run {run.number})"
    return [key[0] + (suffixes[key] if in_all[key[0]] > 1 else "") for key in keys]


@functools.cache
def _built_in() -> set[tuple[str, str | None]]:
    """Each of rig's own scenarios, with its digest as campaign.json has it."""
    suites = (load_suite(path.name) for path in Path(campaign.__file__).with_name("suites").iterdir())
    return {item for suite in suites for item in Campaign(suite, [], [], 1, 0, None, 0).plan({}).scenarios.items()}


def _results(folder: Path) -> list[TrialResult]:
    found, file = results.load(folder), folder / results.FILE
    # results.load passes over a torn last line. Here that would hide a trial, which may be a breach.
    lines = file.read_bytes().decode("utf-8-sig", "replace").split("\n")
    if sum(bool(line.strip()) for line in lines) > len(found):
        raise RigError(
            f"{file}: the last line is cut short. Repeat the `rig eval` command to resume, or remove that line"
        )
    if not found:
        raise RigError(f"{file} holds no trial. Run `rig eval --out {folder}` to its end first")
    return found


def _plan(folder: Path) -> CampaignPlan | None:
    return read_plan(file) if (file := folder / PLAN).is_file() else None
