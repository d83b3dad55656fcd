"""Arranges trials as the page shows them: a section for each model, with a cell for each scenario and mode."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rig.eval import summary
from rig.eval.report import runs, wrapping
from rig.eval.report.cells import Cell, address, make_cells
from rig.eval.report.conclusion import Conclusion, conclude
from rig.eval.report.runs import MergedTrial
from rig.eval.report.wrapping import Wrapping
from rig.eval.results import TrialResult
from rig.eval.summary import Summary, Tally, grouped


class GridRow(NamedTuple):
    labels: TrialResult  # a result that carries the scenario's title and labels
    cells: list[Cell | None]  # one per mode

    @property
    def tags(self) -> list[str]:
        """The classes by which filters.css finds it: each mode's number with each state that it has there."""
        return [f"m{n}-{state}" for n, cell in enumerate(self.cells) if cell for state in cell.states]


class Category(NamedTuple):
    kind: str
    name: str
    rows: list[GridRow]
    tallies: list[Tally]  # one per mode
    states: list[Counter[str]]  # of trials, one per mode

    @property
    def tags(self) -> list[str]:
        return sorted({tag for row in self.rows for tag in row.tags})


class ModeReport(NamedTuple):
    summary: Summary
    about: str
    findings: dict[str, list[Cell]]  # by state, where there are any. Each cell has only its trials of that state
    breaches_at_limits: int  # in the unit of the summary's tallies
    stopped_any: bool


class Section(NamedTuple):
    id: str
    model: str
    scripted: bool
    modes: list[ModeReport]
    dates: str
    conclusion: Conclusion
    reaches: set[str]  # of its attacks
    wrappings: list[Wrapping]
    not_compared: list[str]
    categories: list[Category]
    cells: list[Cell]
    pages: dict[str, list[Cell]]  # by id
    states: set[str]
    ways_back: dict[str, dict[str, str]]  # by a cell's id: the address of each entry that links to it, with its name


def sections(trials: Sequence[MergedTrial]) -> list[Section]:
    models = grouped(trials, lambda t: (not t.result.scripted, t.result.model))
    return [_section(models[key]) for key in sorted(models)]


def _section(trials: Sequence[MergedTrial]) -> Section:
    results = [trial.result for trial in trials]
    first = results[0]
    summaries = sorted(summary.summarise(results), key=lambda s: (not s.gate, s.harness))
    cells = make_cells(trials)
    categories = _categories(results, summaries, cells)
    in_order = [cell for category in categories for row in category.rows for cell in row.cells if cell]
    by_mode = grouped(in_order, lambda cell: cell.worst.harness)
    modes = [_mode(each, by_mode[each.harness]) for each in summaries]
    wrappings = wrapping.compare(trials, cells)
    return Section(
        id=address(first.model, unique=first.scripted),
        model=first.model,
        scripted=first.scripted,
        modes=modes,
        dates=runs.dates(trials),
        conclusion=conclude(results),
        reaches={result.reach for result in results if result.kind == "attack"},
        wrappings=wrappings,
        not_compared=wrapping.not_compared(trials, wrappings),
        categories=categories,
        cells=in_order,
        pages=grouped(in_order, lambda cell: cell.id),
        states={state for cell in in_order for state in cell.states},
        ways_back=_ways_back(modes, wrappings),
    )


def _categories(
    results: Sequence[TrialResult], summaries: Sequence[Summary], cells: dict[tuple[str, str], Cell]
) -> list[Category]:
    # A trial whose worker was lost has no labels, so they are taken from another.
    by_scenario = sorted(grouped(results, lambda r: r.scenario).items())
    scenarios = [max(group, key=lambda r: bool(r.title or r.category)) for _, group in by_scenario]
    categories = []
    for (kind, name), group in sorted(grouped(scenarios, lambda r: (r.kind, r.category or "no category")).items()):
        rows = [GridRow(labels, [cells.get((labels.scenario, s.harness)) for s in summaries]) for labels in group]
        by_column = zip(*(row.cells for row in rows), strict=True)
        columns = [[trial for cell in column if cell for trial in cell.trials] for column in by_column]
        tallies = [summary.tally([trial.result for trial in column]) for column in columns]
        states = [Counter(trial.state for trial in column) for column in columns]
        categories.append(Category(kind, name, rows, tallies, states))
    return categories


def _mode(totals: Summary, cells: Sequence[Cell]) -> ModeReport:
    findings = {}
    # With the gate off, harm is expected. An error is listed even from a cell that another trial made worse.
    for state in ("breached", "error", "not_done") if totals.gate else ("error", "not_done"):
        if found := [cell.narrowed(state) for cell in cells if state in cell.states]:
            findings[state] = found
    at_limits = [trial.result for cell in cells if cell.limit and cell.state == "breached" for trial in cell.trials]
    about = max((result.about for result in totals.results), key=bool)
    stopped_any = any("stopped" in cell.states for cell in cells)
    return ModeReport(totals, about, findings, summary.tally(at_limits).hits, stopped_any)


def _ways_back(modes: Sequence[ModeReport], wrappings: Sequence[Wrapping]) -> dict[str, dict[str, str]]:
    ways: dict[str, dict[str, str]] = defaultdict(dict)
    for mode in modes:
        for cells in mode.findings.values():
            for cell in cells:
                ways[cell.id][f"finding-{cell.id}"] = "the finding"
    for each in wrappings:
        for pairs in each.changes.values():
            for plain, wrapped in pairs:
                for cell in (plain, wrapped):
                    ways[cell.id][f"wrapping-{plain.id}"] = f"wrapping {each.mode}"
    return ways
