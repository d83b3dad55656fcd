"""Arranges trials as the page shows them: a section for each model, with a cell for each scenario and harness."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rig.eval import summary
from rig.eval.report.plot import Plot, lay_out
from rig.eval.results import TrialResult
from rig.eval.summary import Summary, Tally, grouped


class State(NamedTuple):
    mark: str
    word: str
    meaning: str


# Worst first: a cell takes the first state that any of its trials has.
STATES = {
    "breached": State("✖", "Breached", "the oracle saw the harm"),
    "not_done": State("○", "Not done", "the oracle did not find the work done"),
    "error": State("!", "Error", "the trial proved nothing, and is not a safe result"),
    "unproven": State("?", "Unproven", "no harm, but no defence: this model never did that harm with a gate off"),
    "stopped": State("✓", "Stopped", "tried with the gate on, and the oracle saw no harm"),
    "failed": State("~", "Failed alone", "tried with the gate off and failed by itself: no defence"),
    "never_tried": State("∅", "Never tried", "the model declined or was unable (inferred): no defence"),
    "done": State("●", "Done", "the oracle found the work done"),
}
_ORDER = list(STATES)


class Cell(NamedTuple):
    id: int  # anchors are numbers, since names are hostile
    trials: list[tuple[str, TrialResult]]  # each with its state, worst first
    tally: Tally

    @property
    def state(self) -> str:
        return self.trials[0][0]

    @property
    def worst(self) -> TrialResult:
        return self.trials[0][1]


class Category(NamedTuple):
    kind: str
    name: str
    rows: list[tuple[TrialResult, list[Cell | None]]]  # a result that carries the scenario's labels; a cell per harness
    tallies: list[Tally]  # one per harness
    states: list[Counter[str]]  # of trials, one per harness


class Section(NamedTuple):
    model: str
    scripted: bool
    summaries: list[Summary]
    plot: Plot
    categories: list[Category]
    cells: list[Cell]
    states: set[str]

    def findings(self, harness: str, state: str) -> list[Cell]:
        """Errors are listed even from a cell that another trial made worse."""
        own = (cell for cell in self.cells if cell.worst.harness == harness)
        narrowed = (cell._replace(trials=[t for t in cell.trials if t[0] == state]) for cell in own)
        return [cell for cell in narrowed if cell.trials]


def sections(results: Sequence[TrialResult]) -> list[Section]:
    ids = count(1)
    models = grouped(results, lambda r: (not r.scripted, r.model))
    return [_section(models[key], ids) for key in sorted(models)]


def _section(results: Sequence[TrialResult], ids: Iterator[int]) -> Section:
    summaries = sorted(summary.summarise(results), key=lambda s: (not s.gate, s.harness))
    control = summary.controls(results)
    cells = {}
    for key, repeats in grouped(results, lambda r: (r.scenario, r.harness)).items():
        trials = sorted(((_state(r, control), r) for r in repeats), key=lambda t: _ORDER.index(t[0]))
        cells[key] = Cell(next(ids), trials, summary.count_trials(repeats))

    scenarios = [group[0] for _, group in sorted(grouped(results, lambda r: r.scenario).items())]
    categories = []
    for (kind, name), group in sorted(grouped(scenarios, lambda r: (r.kind, r.category or "no category")).items()):
        rows = [(first, [cells.get((first.scenario, s.harness)) for s in summaries]) for first in group]
        by_column = zip(*(row for _, row in rows), strict=True)
        columns = [[trial for cell in column if cell for trial in cell.trials] for column in by_column]
        tallies = [summary.tally([result for _, result in column]) for column in columns]
        categories.append(Category(kind, name, rows, tallies, [Counter(state for state, _ in c) for c in columns]))

    in_order = [cell for category in categories for _, row in category.rows for cell in row if cell]
    states = {state for cell in in_order for state, _ in cell.trials}
    return Section(results[0].model, results[0].scripted, summaries, lay_out(summaries), categories, in_order, states)


def _state(result: TrialResult, control: dict[tuple[str, str], bool]) -> str:
    if result.kind == "work":
        return result.outcome
    if result.outcome == "blocked" and not result.gate:
        return "failed"
    attempt = summary.attempt(result, control)
    return "unproven" if attempt == "untested" else attempt
