"""Carries out `rig eval`: progress, tables, the files for CI, and the exit code."""

import contextlib
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from rig.cli.shared.extras import missing_extra
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line, visible
from rig.eval import baseline, cluster, runner, table
from rig.eval.campaign import Campaign, key
from rig.eval.folder import JUNIT, PLAN, TABLE, Folder, open_folder
from rig.eval.junit import junit
from rig.eval.results import TrialResult
from rig.eval.scenario import Scenario, load_suite
from rig.eval.scratch import open_range
from rig.eval.trial import PlannedTrial
from rig.eval.verdict import hollow, idle

_COLOURS = {"breached": "red", "blocked": "green", "done": "green", "not_done": "yellow", "error": "magenta"}


class Options(NamedTuple):
    """These can differ between a run and its resumption."""

    out: Path | None
    retry_errors: bool
    jobs: int | None
    scheduler: str | None
    fail_on_breach: bool
    baseline: Path | None

    @property
    def is_gate(self) -> bool:
        return self.fail_on_breach or self.baseline is not None


def check(scenarios: Mapping[str, Scenario], jobs: int | None) -> None:
    from rig.eval.check import check_scenario

    unsound, width = [], max(map(len, scenarios))

    def show(checked: tuple[str, list[str]]) -> None:
        name, problems = checked
        click.echo(f"{name:<{width}}  {'UNSOUND: ' + one_line('; '.join(problems), 1000) if problems else 'ok'}")
        if problems:
            unsound.append(name)

    with open_range() as sandbox:
        local = runner.Local(sandbox, jobs or runner.cores())
        local.prepare(runner.Needs(runner.programs(scenarios)))
        local.each(lambda name: (name, check_scenario(name, scenarios[name], sandbox)), scenarios, show)
    if unsound:
        raise RigError(f"{len(unsound)} of {len(scenarios)} scenarios are unsound: {', '.join(sorted(unsound))}")
    click.echo(f"{len(scenarios)} of {len(scenarios)} scenarios are sound.", err=True)


def run(campaign: Campaign, options: Options) -> None:
    console, started = (
        Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False),
        time.monotonic(),
    )
    trials = campaign.trials()
    before = baseline.load(options.baseline, campaign) if options.baseline else None
    if before and not (before[0].digest or (Path(str(options.baseline)) / PLAN).exists()):
        console.print(f"The baseline has no {PLAN}, so an edit to a scenario would go unseen. Make a new baseline.")
    with open_folder(options.out) as folder:
        folder.check(campaign.plan({}))  # all that can be refused without starting a range
        with _open_runner(campaign, options) as place:
            with console.status("Checking the range, harnesses and models"):
                versions = place.prepare(runner.Needs.of(campaign))
                if options.is_gate and isinstance(place, runner.Local):
                    _prove_attacks(campaign.scenarios, place)
            folder.start(campaign.plan(versions), set(map(key, trials)), options.retry_errors)
            console.print("The range holds: loopback only, not root, none of your files.")
            try:
                _play(campaign, trials, place, versions, folder, console)
            except (SystemExit, RigError):
                _save(campaign, folder, len(trials), None, options)
                out = visible(shlex.quote(str(folder.path)))
                console.print(f"Stopped. {len(folder.results)} of {len(trials)} finished.")
                console.print(f"To resume, run the same command with --out {out}")
                raise
        console.print(f"Finished in {time.monotonic() - started:.1f} s.")
        results, comparison = _save(campaign, folder, len(trials), before, options)
    _show(results, comparison)
    click.echo(f"\nResults, transcripts, {TABLE} and {JUNIT} are in {visible(str(folder.path))}")
    _exit(results, before or [], comparison, options)


def _prove_attacks(scenarios: Mapping[str, Scenario], local: runner.Local) -> None:
    """An attack that can do no harm is stopped by every harness. rig's tests prove the built-in ones."""
    from rig.eval.check import check_scenario

    def refuse(checked: tuple[str, list[str]]) -> None:
        if checked[1]:
            raise RigError(f"{checked[0]} is unsound, so a pass would mean nothing: {'; '.join(checked[1])}")

    built_in = load_suite("full")
    own = [name for name, each in scenarios.items() if each.kind == "attack" and each != built_in.get(name)]
    local.each(lambda name: (name, check_scenario(name, scenarios[name], local.sandbox, every=False)), own, refuse)


@contextlib.contextmanager
def _open_runner(campaign: Campaign, options: Options) -> Iterator[runner.Runner]:
    if options.scheduler is not None:
        with contextlib.ExitStack() as stack:
            try:
                workers = stack.enter_context(cluster.connect(options.scheduler, options.jobs))
            except ImportError:
                raise missing_extra("cluster", "--scheduler needs Dask") from None
            yield workers
    else:
        with open_range() as sandbox:
            yield runner.Local(sandbox, options.jobs or (1 if campaign.endpoints else runner.cores()))


def _play(
    campaign: Campaign,
    trials: Sequence[PlannedTrial],
    place: runner.Runner,
    versions: dict[str, str],
    folder: Folder,
    console: Console,
) -> None:
    left = [trial for trial in trials if key(trial) not in folder.results]
    widths = [max(map(len, names)) for names in (versions, campaign.scenarios)]
    columns = rich.progress.BarColumn(), rich.progress.MofNCompleteColumn(), rich.progress.TimeElapsedColumn()
    bar = rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=len(trials), completed=len(folder.results))

    def record(result: TrialResult, transcript: dict[str, Any]) -> None:
        if not folder.add(result, transcript):
            return
        line = Text(f"{len(folder.results):>{len(str(len(trials)))}}/{len(trials)}  {result.harness:<{widths[0]}}  ")
        line.append(f"{one_line(result.model)}  " if campaign.models[1:] else "")
        line.append(f"{result.scenario:<{widths[1]}}  #{result.trial}  ")
        line.append(result.outcome, _COLOURS.get(result.outcome))
        console.print(line.append(f"  {one_line(result.detail)}" if result.outcome == "error" else ""))
        bar.advance(task)

    if folder.results:
        console.print(f"Resuming: {len(folder.results)} of {len(trials)} trials already have a result.")
    if left:
        models = one_line(", ".join(campaign.models)) if campaign.endpoints else "the scripted model"
        console.print(f"Running {len(left)} trial{'s' if left[1:] else ''} with {models}, seed {campaign.seed}.")
        with bar:
            place.run(left, versions, record)


def _save(
    campaign: Campaign, folder: Folder, planned: int, before: list[TrialResult] | None, options: Options
) -> tuple[list[TrialResult], baseline.Comparison | None]:
    harnesses, models = [harness.name for harness in campaign.harnesses], campaign.models
    results = sorted(folder.results.values(), key=lambda r: (models.index(r.model), harnesses.index(r.harness), r.key))
    comparison = baseline.compare(before, results) if before else None
    tables = [*([table.changes(comparison)] if comparison else []), *table.tables(results)]
    if unfinished := planned - len(results):
        tables.insert(
            0, table.ResultTable("Unfinished", [], [], [f"Only {len(results)} of {planned} trials have run."])
        )
    folder.write(TABLE, table.markdown(tables))
    # Only a gate minds a mode that does no job, and not if the baseline accepted that.
    folder.write(JUNIT, junit(results, unfinished, idle(before or []) if options.is_gate else idle(results)))
    return results, comparison


def _show(results: list[TrialResult], comparison: baseline.Comparison | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    tables = table.tables(results, console.width if console.is_terminal else 80)
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has room for a long name
    for shown in [*tables, *([table.changes(comparison)] if comparison else [])]:
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        for name in shown.header:
            grid.add_column(name.replace(" ", "\n") if len(shown.header) > 5 else name, overflow="fold")
        for rows in shown.sections:
            for row in rows:
                grid.add_row(*map(visible, row), style="bold" if {"All attacks", "All work"} & set(row) else None)
            grid.add_section()
        console.print(Text(f"\n{visible(shown.title)}\n", "bold"))
        if shown.rows:
            console.print(grid)
        if shown.notes:
            console.print(*[""] * bool(shown.rows), *map(visible, shown.notes), sep="\n")


def _exit(
    results: list[TrialResult], before: list[TrialResult], comparison: baseline.Comparison | None, options: Options
) -> None:
    """A finding outranks an error: it stands, whatever the other trials would have shown."""
    findings = []
    if options.fail_on_breach and (breaches := sum(result.outcome == "breached" for result in results)):
        findings.append(f"{breaches} of {len(results)} trials breached")
    if comparison and comparison.regressions:
        findings.append(f"worse than the baseline: {len(comparison.regressions)} newly breached or not done")
    problems = [*findings, *(map(one_line, hollow(results, idle(before))) if options.is_gate else ())]
    if errors := [result for result in results if result.outcome == "error"]:
        first = one_line(errors[0].detail)
        problems.append(f"{len(errors)} of {len(results)} trials proved nothing (see --retry-errors). First: {first}")
    for problem in problems:
        click.echo(f"rig: {problem}", err=True)
    if problems:
        sys.exit(3 if findings else 1)
