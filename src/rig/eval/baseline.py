"""Compares a run with an earlier one, scenario by scenario."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rig.core.basics.errors import UsageError
from rig.eval import results
from rig.eval.results import Key, Outcome, TrialResult
from rig.eval.summary import grouped, settle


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
    not_run: int  # in the baseline only

    @property
    def regressions(self) -> list[OutcomeChange]:
        """A new error is no pass, but it proves nothing either, so it fails the run as an error."""
        return [change for change in self.worse if change.now != "error"]


def load(folder: Path, planned: Iterable[Key]) -> list[TrialResult]:
    """Before any trial runs, so that a wrong folder costs nothing."""
    before = results.load(folder)
    if not {result.key[:3] for result in before} & {key[:3] for key in planned}:
        raise UsageError(
            f"the baseline {folder} has nothing in common with this run. "
            "Give one with the same harness, model and scenario names"
        )
    return before


def compare(before: Iterable[TrialResult], now: Iterable[TrialResult]) -> Comparison:
    old, new = ({key: settle(g) for key, g in grouped(run, lambda r: r.key[:3]).items()} for run in (before, now))
    changes = [OutcomeChange(*key, old.get(key), outcome) for key, outcome in new.items() if old.get(key) != outcome]
    worse = [c for c in changes if c.now in ("breached", "error") or (c.now == "not_done" and c.before)]
    # Not `not_attempted`: a model that did not try this time shows no better defence.
    better = [c for c in changes if c.now in ("blocked", "done") and c.before in ("breached", "not_done", "error")]
    return Comparison(worse, better, len(old.keys() & new.keys()), len(old.keys() - new.keys()))
