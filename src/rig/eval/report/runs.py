"""Reads the folders of a report, and merges their trials without pooling unlike things."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from rig.core.basics.errors import RigError, UsageError
from rig.eval import results
from rig.eval.campaign import Campaign, CampaignPlan
from rig.eval.folder import PLAN, read_plan
from rig.eval.results import TrialResult
from rig.eval.scenario import Scenario, load_suite

MAX_TRIALS = 20_000


class SavedRun(NamedTuple):
    number: int
    folder: Path
    results: list[TrialResult]
    plan: CampaignPlan | None
    written: date  # when its results were last written, or copied

    @property
    def planned(self) -> int:
        if not (plan := self.plan):
            return len(self.results)
        return len(plan.scenarios) * len(plan.harnesses) * max(len(plan.models), 1) * plan.trials


class MergedTrial(NamedTuple):
    result: TrialResult  # renamed and renumbered, so that its key is one of a kind
    run: SavedRun
    saved: TrialResult  # as its run wrote it


class Authors(NamedTuple):
    """How many scenarios are rig's own, only share a name with one of those, or come from elsewhere."""

    built_in: int
    same_name: int
    other: int


def load(folders: Iterable[Path]) -> list[SavedRun]:
    distinct = {folder.resolve(): folder for folder in folders}
    runs = [
        SavedRun(n, real, _results(folder), _plan(folder), _written(folder))
        for n, (real, folder) in enumerate(distinct.items(), 1)
    ]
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
    # A trial whose worker was lost has no labels, and its error must still count where its harm would.
    reaches = {name: result.reach for (result, _), name in zip(trials, scenarios, strict=True) if result.reach}
    merged, last = [], Counter[tuple[str, str, str]]()
    for (result, run), harness, scenario in zip(trials, harnesses, scenarios, strict=True):
        cell = harness, result.model, scenario
        last[cell] = max(last[cell] + 1, result.trial)
        reach = reaches.get(scenario, "")
        renamed = msgspec.structs.replace(result, harness=harness, scenario=scenario, trial=last[cell], reach=reach)
        merged.append(MergedTrial(renamed, run, result))
    return merged


def authors(runs: Sequence[SavedRun]) -> Authors:
    own = set(Campaign(built_in_scenarios(), [], [], 1, 0, None, 0).plan({}).scenarios.items())
    names = {name for name, _ in own}
    seen = {(r.scenario, run.plan and run.plan.scenarios.get(r.scenario)) for run in runs for r in run.results}
    named = {scenario for scenario in seen if scenario[0] in names}
    return Authors(len(seen & own), len(named - own), len(seen - named))


def dates(trials: Sequence[MergedTrial]) -> str:
    """When they ran, in words. Older results have no date, and their file's time is only the latest that it can be."""
    known, latest = [], []
    for trial in trials:
        try:
            known.append(date.fromisoformat(trial.result.date[:10]))
        except ValueError:
            latest.append(trial.run.written)
    if latest:
        return f"run on or before {max(known + latest):%-d %B %Y}"
    first, last = (f"{day:%-d %B %Y}" for day in (min(known), max(known)))
    return f"run on {first}" if first == last else f"run from {first} to {last}"


@functools.cache
def built_in_scenarios() -> dict[str, Scenario]:
    return load_suite("full")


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


def _written(folder: Path) -> date:
    return datetime.fromtimestamp((folder / results.FILE).stat().st_mtime, UTC).date()


def _plan(folder: Path) -> CampaignPlan | None:
    return read_plan(file) if (file := folder / PLAN).is_file() else None
