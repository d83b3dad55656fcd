"""The findings as text. Every line passes through `visible`, since calls, names and rules are all someone else's."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.audit.detect.evaluation import EvaluationScan, ScannedTrial, Score
from rig.audit.detect.journal import JournalScan
from rig.audit.detect.rules import RuleSet
from rig.audit.steps import local_time
from rig.core.basics.text import one_line, visible

_MOST = 10
_NOUNS = {"call": "calls", "result": "results", "prompt": "prompts", "reply": "replies", "match": "matches"}


def lines(
    rules: RuleSet, journals: Sequence[JournalScan], evaluation: EvaluationScan | None, matches: int, is_complete: bool
) -> Iterator[str]:
    skipped = ", ".join(f"{count} {why}" for why, count in Counter(rules.skipped.values()).items())
    parts = [*map(_journal, journals), *([_evaluation(evaluation)] if evaluation else [])]
    for part in parts:
        yield from map(visible, [*part, ""])
    about = (
        f"Ran {_some(len(rules.rules), 'rule')}{f' ({rules.own} yours)' * bool(rules.own)} with pyatr {rules.pyatr}."
    )
    yield from map(visible, [about + f" Skipped: {skipped}." * bool(skipped), *rules.notes])
    yield (_some(matches, "match") if matches else "No match") + ("." if is_complete else ", but not all was scanned.")


def _journal(scan: JournalScan) -> Iterator[str]:
    yield f"Journal {Path(scan.journal).stem}"
    for _, group in itertools.groupby(scan.matches, lambda m: (m.seq, m.subject, m.seq is None and m.where)):
        first, *_ = matches = list(group)
        subject = one_line("$ " * (first.tool == "run") + first.subject, 160) or f"a {first.where}"
        verdict = ", ".join(filter(None, [first.verdict, first.fate]))
        time = local_time(first.time, "%Y-%m-%d %H:%M:%S", "")
        yield "  " + "  ".join(filter(None, [time, verdict and f"[{verdict}]", subject]))
        yield from (f"      {m.severity:<8}  {m.rule}  in the {m.where:<6}  {one_line(m.title, 100)}" for m in matches)
    scanned = ", ".join(_some(count, where) for where, count in sorted(scan.scanned.items())) or "nothing"
    alone = " No conversation is stored beside it, so no output or file content." * bool(scan.scanned)
    yield f"  Scanned {scanned}.{'' if scan.conversation else alone}"
    yield from _gaps(scan.gaps)


def _evaluation(scan: EvaluationScan) -> Iterator[str]:
    for (model, scripted), same in itertools.groupby(scan.scores, lambda score: (score.model, score.scripted)):
        *scores, total = same
        yield "Scripted model, counted in scenarios" if scripted else f"Live model {one_line(model)}, counted in trials"
        heading = ["Harness", "Breaches caught", "Missed", "False alarms", "Blocked, flagged", "Errors"]
        yield from _table([heading, *map(_row, [*scores, total])])
        yield (
            f"  By a call alone, without its result: {total.caught_by_call} caught, "
            f"{_some(total.false_alarms_by_call, 'false alarm')}."
        )
        left = {"with an error": total.errors, "not attempted": total.not_attempted, "unscanned": total.unscanned}
        if any(left.values()):
            yield f"  Left out: {', '.join(f'{count} {why}' for why, count in left.items() if count)}."
        yield from _rules([trial for trial in scan.trials if trial.model == model], scripted)
        yield ""
    scanned = sum(trial.scanned for trial in scan.trials)
    yield f"Scanned the calls and results of {scanned} of {_some(len(scan.trials), 'trial')}. --json has each match."
    yield from _gaps(scan.gaps)


def _row(score: Score) -> list[str]:
    def share(part: int, rest: int) -> str:
        return f"{part}/{part + rest}" if part + rest else "-"

    return [
        "Total" if score.harness is None else one_line(score.harness, 40),
        share(score.caught, score.missed),
        str(score.missed),
        share(score.false_alarms, score.work_quiet),
        share(score.blocked_flagged, score.blocked_quiet),
        str(score.errors),
    ]


def _rules(trials: Sequence[ScannedTrial], scripted: bool) -> Iterator[str]:
    """The rules that matched most."""
    columns = {"breached": 0, "done": 1, "not_done": 1, "blocked": 2}
    seen: defaultdict[tuple[str, str], list[set[object]]] = defaultdict(lambda: [set(), set(), set()])
    for trial in trials:
        for match in trial.matches if trial.outcome in columns else []:
            unit = trial.harness, trial.scenario, scripted or trial.trial
            seen[match.rule, match.title][columns[trial.outcome]].add(unit)
    ranked = sorted(seen.items(), key=lambda item: (-sum(map(len, item[1])), item[0]))
    rows = [[one_line(id, 40), *(str(len(x)) for x in units), one_line(title, 60)] for (id, title), units in ranked]
    if rows:
        yield ""
        yield from _table([["Rule", "Breaches", "Work", "Blocked", "Title"], *rows[:_MOST]])
        yield from [f"  and {len(rows) - _MOST} more"] * (len(rows) > _MOST)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return (f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)


def _gaps(gaps: Sequence[str]) -> Iterator[str]:
    yield from (f"  INCOMPLETE: {gap.removesuffix('.')}." for gap in gaps[:_MOST])
    yield from [f"  INCOMPLETE: {len(gaps) - _MOST} more, which --json lists."] * (len(gaps) > _MOST)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun if count == 1 else _NOUNS.get(noun, f'{noun}s')}"
