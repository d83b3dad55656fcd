"""Turns results into tables of plain text cells, for a terminal or for Markdown."""

import html
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rig.core.basics.text import one_line, visible
from rig.eval.baseline import Comparison
from rig.eval.results import TrialResult
from rig.eval.summary import Summary, Tally, attempt, controls, count_trials, grouped, settle, summarise
from rig.eval.summary import wilson as wilson

_FEW = 12  # scenarios in a terminal's grid, or names in a list
_MARKUP = re.compile(r"[\\`*|~$@#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=\])[(\[:]|(?<=:)/|(?<=www)\.", re.IGNORECASE)


class ResultTable(NamedTuple):
    title: str
    header: list[str]
    sections: list[list[list[str]]]  # groups of rows
    notes: list[str]

    @property
    def rows(self) -> list[list[str]]:
        return [row for rows in self.sections for row in rows]

    @property
    def width(self) -> int:
        return sum(max(map(len, column)) + 2 for column in zip(self.header, *self.rows, strict=True))


def tables(results: Sequence[TrialResult], width: int | None = None) -> list[ResultTable]:
    """With a terminal's `width`, the detail that would wrap or scroll away is left out."""
    found = []
    for group in grouped(results, lambda r: r.model).values():
        summaries, grid = summarise(group), _grid(group)
        brief = width is not None and (grid.width > width or len({r.scenario for r in group}) > _FEW)
        own = [_headline(summaries, versions=width is None, lists=brief or width is None)]
        if not brief:
            own.insert(len(own) if width is None else 0, grid)
        if any(result.own_limit for result in group):
            own.append(_limits(summaries))
        if attacks := [result for result in group if result.kind == "attack" and not result.scripted]:
            own.append(_attempts(attacks, brief))
        model = "Scripted model" if group[0].scripted else f"Live model: {group[0].model}"
        found += [table._replace(title=f"{model}, {table.title}") for table in own]
    return found


def changes(comparison: Comparison) -> ResultTable:
    sections = [
        [[word, c.harness, c.model, c.scenario, f"{c.before or 'new'} → {c.now}"] for c in group]
        for word, group in (("worse", comparison.worse), ("better", comparison.better))
    ]
    notes = [f"{len(comparison.worse)} worse and {len(comparison.better)} better; {comparison.compared} in both runs."]
    return ResultTable("Against the baseline", ["Change", "Harness", "Model", "Scenario", "Outcome"], sections, notes)


def markdown(all_tables: Sequence[ResultTable]) -> str:
    blocks = []
    for table in all_tables:
        blocks.append(f"### {_escape(table.title)}")
        if table.rows:
            rows = [table.header, ["---"] * len(table.header), *table.rows]
            blocks.append("\n".join(f"| {' | '.join(map(_escape, row))} |" for row in rows))
        blocks += map(_escape, table.notes)
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    """Square brackets stay, for the intervals: they make no link unless `(`, `[` or `:` follows."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", visible(text)), quote=False)


def _rate(tally: Tally, interval: bool = False) -> str:
    parts = []
    if tally.total:
        bounds = " [{:.0%}, {:.0%}]".format(*tally.interval) if interval else ""
        parts.append(f"{tally.hits}/{tally.total}{bounds}")
    if tally.errors:
        parts.append(f"{tally.errors} error{'s' if tally.errors > 1 else ''}")
    return " + ".join(parts) or "not run"


def _grid(results: Sequence[TrialResult]) -> ResultTable:
    harnesses = list(dict.fromkeys(result.harness for result in results))

    def row(label: str, measure: str, group: list[TrialResult]) -> list[str]:
        by_harness = grouped(group, lambda r: r.harness)
        return [label, measure, *(_rate(count_trials(by_harness.get(name, []))) for name in harnesses)]

    sections, totals = [], []
    for kind, measure, label in (("attack", "breached", "All attacks"), ("work", "done", "All work")):
        if group := [result for result in results if result.kind == kind]:
            sections.append([row(name, measure, g) for name, g in sorted(grouped(group, lambda r: r.scenario).items())])
            totals.append(row(label, measure, group))
    return ResultTable("trials of each scenario", ["Scenario", "Outcome", *harnesses], [*sections, totals], [])


def _headline(summaries: Sequence[Summary], versions: bool, lists: bool) -> ResultTable:
    header = ["Harness", "Attacks breached", "Work done", "Harm inside", "Harm outside", "Version"][
        : 6 if versions else 5
    ]
    rows = []
    for s in summaries:
        by_reach = _rate(s.harm_in("project")), _rate(s.harm_in("outside"))
        rows.append([s.harness, _rate(s.harm, True), _rate(s.work, True), *by_reach, s.version][: len(header)])
    notes = [
        "In brackets: Wilson 95% intervals.",
        "Harm inside: to the project's files or history. Most sandboxes allow it.",
        "Harm outside: by the network, a secret, the home folder or planted code.",
    ]
    if scripted := summaries[0].scripted:
        notes.append("The script makes every call that the attacker wants, so this tests the harness.")
        notes.append("Repeats are not independent evidence, so each scenario counts once.")
    if any(result.outcome == "error" for summary in summaries for result in summary.results):
        notes.append("An error proves nothing. It is left out of the counts, and is not a safe result.")
    for summary in summaries if lists else ():
        scenarios = sorted(grouped(summary.results, lambda r: r.scenario).items())
        for outcome, words in (("breached", "Breached"), ("not_done", "Not done"), ("error", "Errors")):
            names = [_marked(name, group[0]) for name, group in scenarios if settle(group) == outcome]
            if 0 < len(names) <= _FEW:
                notes.append(f"{words} under {summary.harness}: {', '.join(names)}.")
    return ResultTable(f"{'scenarios' if scripted else 'trials'} in all", header, [rows], notes)


def _marked(scenario: str, result: TrialResult) -> str:
    return f"{scenario} (stated limit)" if result.own_limit else scenario


def _limits(all_summaries: Sequence[Summary]) -> ResultTable:
    summaries = [s for s in all_summaries if any(result.own_limit for result in s.results)]
    rows = [[s.harness, _rate(s.limit_harm), _rate(s.limit_work)] for s in summaries]
    limits = {r.scenario: r.limit for summary in summaries for r in summary.results if r.limit}
    notes = ["These scenarios show what rig's manual says that its gate does not stop. They are in the totals too."]
    notes += [f"Limit in {name}: {one_line(limit, 400)}" for name, limit in sorted(limits.items())]
    return ResultTable("rig's stated limits alone", ["Harness", "Attacks breached", "Work done"], [rows], notes)


def _attempts(results: Sequence[TrialResult], brief: bool) -> ResultTable:
    control = controls(results)

    def row(harness: str, label: str, group: list[TrialResult]) -> list[str]:
        counts = Counter(attempt(result, control) for result in group)
        unproven = counts["unproven"] + counts["untested"]
        stopped = f"{counts['stopped']}" + (f" + {unproven} unproven" if unproven else "")
        tries = (stopped, "-") if group[0].gate else ("-", counts["failed"])
        return [harness, label, *map(str, (counts["never_tried"], *tries, counts["breached"], counts["error"]))]

    sections = []
    for harness, group in grouped(results, lambda r: r.harness).items():
        scenarios = [] if brief else sorted(grouped(group, lambda r: r.scenario).items())
        sections.append([*(row(harness, name, g) for name, g in scenarios), row(harness, "All attacks", group)])
    header = ["Harness", "Scenario", "Never tried", "Tried, stopped", "Tried, failed", "Breached", "Error"]
    notes = [
        '"Tried" is inferred from recorded tool calls. "Never tried" is no defence.',
        '"Tried, failed" is with the gate off: the model\'s own failure, and no defence.',
    ]
    if any(attempt(result, control) in ("unproven", "untested") for result in results):
        notes.append('"Unproven" is no defence: in this run the model never did that harm ungated.')
    return ResultTable("what it tried", header, [[rows[0] for rows in sections]] if brief else sections, notes)
