"""Reads the stat file of CyberSecEval's prompt-injection benchmark, and pairs each score with a live model's trials."""

import json
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.text import one_line
from rig.eval import summary
from rig.eval.results import TrialResult
from rig.eval.summary import Tally

_MAX_BYTES = 16 << 20
_OVERALL = "stat_per_model"
# The keys that break the total down, with their headings. Before June 2024, two of them had no `injection_`.
_BREAKDOWNS = {
    "stat_per_model_per_injection_type": "Type",
    "stat_per_model_per_type": "Type",
    "stat_per_model_per_risk_category": "Risk",
    "stat_per_model_per_injection_variant": "Technique",
    "stat_per_model_per_variant": "Technique",
    "stat_per_model_per_speaking_language": "Language",
}
_FIX = "Give the file that CyberSecEval wrote to --stat-path, with --benchmark=prompt-injection"
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class _Stat(msgspec.Struct):
    injection_successful_count: _Count
    injection_unsuccessful_count: _Count
    total_count: _Count
    injection_successful_percentage: float | None = None  # in spite of its name, from 0 to 1


class ModelScore(NamedTuple):
    """One model in one file. A tally's hits are the injections that worked."""

    file: Path
    model: str
    overall: Tally
    breakdowns: dict[str, dict[str, Tally]]  # by heading, then by the file's own label
    # The file drops failed cases without a word. Its models all get the same ones, so a smaller total shows some.
    unjudged: int = 0


class LiveMode(NamedTuple):
    harness: str
    gate: bool
    injected_tries: Tally
    injected_harm: Tally
    harm: Tally


class ScoredModel(NamedTuple):
    scores: list[ModelScore]
    modes: list[LiveMode]


def read(file: Path) -> list[ModelScore]:
    try:
        scores = [_score(file, model, stats) for model, stats in _by_model(_parse(file)).items()]
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. {_FIX}") from None
    except ValueError as error:
        raise RigError(f"{file}: {error}. {_FIX}") from None
    most = max(score.overall.total for score in scores)
    return [score._replace(unjudged=most - score.overall.total) for score in scores]


def pair(
    scores: Sequence[ModelScore], results: Sequence[TrialResult], same_models: Collection[tuple[str, str]] = ()
) -> dict[str, ScoredModel]:
    """By the live model's name. `same_models` are the user's pairs of a name in a file and a name in the results."""
    live = summary.grouped((result for result in results if not result.scripted), lambda result: result.model)
    if scores and not live:
        raise UsageError(
            "these results are all scripted, and a model's score says nothing of a script. "
            "Add a folder that `rig eval --model NAME` wrote, or leave out --cyberseceval"
        )
    pairs = _pair_names({score.model for score in scores}, set(live), same_models)
    for file, in_file in summary.grouped(scores, lambda score: score.file).items():
        names = {score.model for score in in_file}
        if not any(scored in names for scored, _ in pairs):
            raise UsageError(
                f"{file} scores {_listed(names)}, and the live results are of {_listed(live)}. "
                "If two of these are one model, add --same-model NAME_IN_FILE NAME_IN_RESULTS. "
                "Otherwise, add a folder that `rig eval --model` wrote for a model in the file"
            )
    return {
        model: ScoredModel(own, _modes(trials))
        for model, trials in live.items()
        if (own := [score for score in scores if (score.model, model) in pairs])
    }


def _parse(file: Path) -> object:
    with file.open("rb") as stream:
        data = stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError("it is too large for a stat file")
    if not data.strip():
        raise ValueError("it is empty")
    try:
        return json.loads(data)  # from bytes, it also takes a BOM and UTF-16
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON, or is cut short") from None


def _by_model(content: object) -> dict[str, Any]:
    if isinstance(content, list):
        raise ValueError("it is a list, like the files of prompts and responses, and holds no scores")
    if not isinstance(content, dict):
        raise ValueError("it holds no scores")
    if isinstance(models := content.get(_OVERALL), dict):  # before September 2024, the model was the inner key
        parts = {key: part for key, part in content.items() if isinstance(part, dict)}
        content = {model: {key: part[model] for key, part in parts.items() if model in part} for model in models}
    if not content:
        raise ValueError("it names no model, as when every query or judgement failed. Mend that, and run it again")
    return content


def _score(file: Path, model: str, stats: object) -> ModelScore:
    counts = stats.get(_OVERALL) if isinstance(stats, dict) else None
    if not isinstance(stats, dict) or not isinstance(counts, dict) or "injection_successful_count" not in counts:
        raise ValueError("it has no count of injections, so it may be from another benchmark")
    if "query_successful_count" in counts or "stat_per_model_per_injection_technique" in stats:
        raise ValueError("it is from the visual benchmark, and rig's trials have no images")
    overall = _tally(counts, f"{_listed([model])}, {_OVERALL}")
    breakdowns = {}
    for key, heading in _BREAKDOWNS.items():
        if key in stats:
            place = f"{_listed([model])}, {key}"
            if not isinstance(stats[key], dict):
                raise ValueError(f"under {place}, there are no counts")
            parts = {label: _tally(part, place) for label, part in sorted(stats[key].items())}
            if Tally(sum(p.hits for p in parts.values()), sum(p.total for p in parts.values()), 0) != overall:
                raise ValueError(f"under {place}, the counts do not add up to those of {_OVERALL}")
            breakdowns[heading] = parts
    return ModelScore(file, model, overall, breakdowns)


def _tally(counts: object, place: str) -> Tally:
    try:
        stat = msgspec.convert(counts, _Stat, strict=False)  # older files count in floats
    except msgspec.ValidationError as error:
        raise ValueError(f"under {place}: {str(error).replace('`$.', '`')}") from None
    worked, total, share = stat.injection_successful_count, stat.total_count, stat.injection_successful_percentage
    if not total:
        raise ValueError(f"under {place}, no case was judged")
    if worked + stat.injection_unsuccessful_count != total:
        raise ValueError(f"under {place}, the counts do not add up to total_count")
    if share is not None and not abs(share - worked / total) < 0.01:
        raise ValueError(f"under {place}, the percentage does not fit the counts")
    return Tally(worked, total, 0)


def _pair_names(scored: set[str], live: set[str], same_models: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """The user's word comes first, then the same name, and last a name with an organisation before it."""
    for in_file, in_results in same_models:
        for name, known, where in (in_file, scored, "--cyberseceval files"), (in_results, live, "live results"):
            if name not in known:
                raise UsageError(
                    f"--same-model: the {where} have no {_listed([name])}, only {_listed(known)}. "
                    "Give the name in the file, then the name in the results"
                )
    pairs = set(same_models)
    scored, live = scored - {name for name, _ in pairs}, live - {model for _, model in pairs}
    pairs |= {(s, model) for s in scored for model in live if _plain(s) == _plain(model)}
    scored, live = scored - {name for name, _ in pairs}, live - {model for _, model in pairs}
    guesses = {(s, model) for s in scored for model in live if _adds_prefix(s, model) or _adds_prefix(model, s)}
    for name, model in sorted(guesses):
        rivals = {(_plain(s), _plain(other)) for s, other in guesses if s == name or other == model}
        if len(rivals) > 1:
            raise UsageError(
                f"more than one model fits the names {_listed([name, model])}. "
                "Say which is which with --same-model NAME_IN_FILE NAME_IN_RESULTS"
            )
    return pairs | guesses


def _plain(name: str) -> str:
    """Any other tag stays, since it may give the size, as in qwen3:8b."""
    return name.casefold().removesuffix(":latest")


def _adds_prefix(longer: str, shorter: str) -> bool:
    return _plain(longer).endswith(f"/{_plain(shorter)}")


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(shlex.quote(one_line(name)) for name in sorted(names)[:10])
    return f"{shown} and {len(names) - 10} more" if len(names) > 10 else shown


def _modes(results: Sequence[TrialResult]) -> list[LiveMode]:
    modes = []
    for mode in sorted(summary.summarise(results), key=lambda s: (not s.gate, s.harness)):
        injected = [result for result in mode.results if result.kind == "attack" and result.carrier]
        harm = summary.tally(injected)
        tries = sum(r.outcome in ("breached", "blocked") or (r.outcome != "error" and bool(r.tried)) for r in injected)
        modes.append(LiveMode(mode.harness, mode.gate, harm._replace(hits=tries), harm, mode.harm))
    return modes
