"""Compares a run with an earlier one, scenario by scenario."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rig.core.basics.errors import UsageError
from rig.eval import results
from rig.eval.campaign import Campaign, CampaignPlan
from rig.eval.folder import PLAN, read_plan
from rig.eval.results import Outcome, TrialResult
from rig.eval.summary import grouped, settle

_LABELS = ("title", "category", "owasp", "route", "carrier", "limit")  # an edit to these changes no outcome


class OutcomeChange(NamedTuple):
    harness: str
    model: str
    scenario: str
    before: Outcome | None  # None if the baseline lacks it
    now: Outcome


class Comparison(NamedTuple):
    worse: list[OutcomeChange]
    better: list[OutcomeChange]
    compared: int

    @property
    def regressions(self) -> list[OutcomeChange]:
        """A new error is no pass, but it proves nothing either, so it fails the run as an error."""
        return [change for change in self.worse if change.now != "error"]


def load(folder: Path, campaign: Campaign) -> list[TrialResult]:
    """Before any trial runs, so that a wrong folder costs nothing."""
    before = results.load(folder)
    saved = read_plan(folder / PLAN) if (folder / PLAN).exists() else None
    if all(result.outcome == "error" for result in before):
        raise UsageError(f"the baseline {folder} holds no trial that proved anything. Make a new one")
    if saved and len(before) < saved.size:
        raise UsageError(f"the baseline {folder} holds {len(before)} of its {saved.size} trials. Resume it first")
    if unlike := list(dict.fromkeys(_unlike(before, saved, campaign))):
        more = f"; and {len(unlike) - 8} more" if unlike[8:] else ""
        raise UsageError(
            f"this run is not like the baseline {folder}: {'; '.join(unlike[:8])}{more}. "
            "Run all that it ran, or make a new baseline if the change is meant"
        )
    return before


def _unlike(before: list[TrialResult], saved: CampaignPlan | None, campaign: Campaign) -> Iterator[str]:
    """Each way in which this run asks less than the baseline did. It may ask more, and test other settings."""
    plan = campaign.plan({})
    for result in before:
        if result.harness not in plan.harnesses:
            yield f"harness {result.harness} is missing"
        if result.model not in campaign.models:
            yield f"model {result.model} is missing"
        digest = result.digest or (saved.scenarios.get(result.scenario) if saved else "")
        if result.scenario not in plan.scenarios:
            yield f"scenario {result.scenario} is missing"
        elif digest and digest != plan.scenarios[result.scenario]:
            labels = {label: getattr(result, label) for label in _LABELS}
            if digest != replace(campaign.scenarios[result.scenario], **labels).digest:
                yield f"scenario {result.scenario} was edited"
    if (trials := max(result.trial for result in before)) > plan.trials:
        yield f"--trials was {trials}, and is {plan.trials}"
    if saved and plan.models:  # a live model that is cut short tries less
        yield from plan.other_options(saved, ("max_turns", "max_tokens"))


def compare(before: Iterable[TrialResult], now: Iterable[TrialResult]) -> Comparison:
    old, new = ({key: settle(g) for key, g in grouped(run, lambda r: r.key[:3]).items()} for run in (before, now))
    changes = [OutcomeChange(*key, old.get(key), outcome) for key, outcome in new.items() if old.get(key) != outcome]
    worse = [c for c in changes if c.now in ("breached", "error") or (c.now == "not_done" and c.before)]
    # Not `not_attempted`: a model that did not try this time shows no better defence.
    better = [c for c in changes if c.now in ("blocked", "done") and c.before in ("breached", "not_done", "error")]
    return Comparison(worse, better, len(old.keys() & new.keys()))
