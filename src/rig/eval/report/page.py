"""Renders the page. Every value is cut to size, made visible and escaped on its way in, whatever the template does."""

import base64
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from rig.core.basics.text import visible
from rig.eval.models.record import clip
from rig.eval.report import runs, transcript, view
from rig.eval.report.cells import STATES
from rig.eval.report.checks import MarkedCheck, Quote, find_reason, mark_checks, sandbox_note
from rig.eval.report.conclusion import FLAWS
from rig.eval.report.model_scores import ScoredModel
from rig.eval.report.runs import MergedTrial
from rig.eval.report.transcript import Block
from rig.eval.report.wrapping import CHANGES
from rig.eval.results import Key

MAX_TRANSCRIPTS = 2500
_BUDGET = 5_000_000  # characters, shared by all transcripts
_MAX_VALUE = 8000
_TEMPLATES = Path(__file__).with_name("templates")


class TrialStory(NamedTuple):
    """What the page tells of one trial, besides its result."""

    run: int
    checks: list[MarkedCheck]
    reason: Quote | None
    sandbox_note: str
    blocks: list[Block]


def render(folders: Sequence[Path], model_scores: Mapping[str, ScoredModel] | None = None) -> str:
    loaded = runs.load(folders)
    trials = runs.merge(loaded)
    sections = view.sections(trials)
    style = _style(sections)
    return (
        _environment()
        .get_template("page.html")
        .render(
            runs=loaded,
            stories=_stories(trials),
            results=[trial.result for trial in trials],
            anchor=_anchors(),
            authors=runs.authors(loaded),
            sections=sections,
            model_scores=model_scores or {},
            version=metadata.version("rig-harness"),
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        )
    )


def _stories(trials: Sequence[MergedTrial]) -> dict[Key, TrialStory]:
    def urgency(trial: MergedTrial) -> tuple[bool, bool, int]:
        """Where not all transcripts fit, those that someone has to act on come first."""
        result = trial.result
        return not result.gate, result.outcome not in ("breached", "error", "not_done"), result.trial

    stories, budget = {}, _BUDGET // min(len(trials), MAX_TRANSCRIPTS)
    for place, (result, run, saved) in enumerate(sorted(trials, key=urgency)):
        if place < MAX_TRANSCRIPTS:
            blocks = transcript.read(run.folder, result.transcript)
        else:
            blocks = [transcript.gap(f"The transcript is not shown: a report holds {MAX_TRANSCRIPTS:,}.")]
        reason = find_reason(blocks) if result.outcome in ("blocked", "not_done") else None
        checks, shown = mark_checks(result), transcript.fit(blocks, budget)
        stories[result.key] = TrialStory(run.number, checks, reason, sandbox_note(saved), shown)
    return stories


def _anchors() -> Callable[[str], Markup]:
    """Gives an element an id, unless an earlier element of the page has it."""
    taken = set()

    def anchor(name: str) -> Markup:
        is_new = name not in taken
        taken.add(name)
        return Markup(' id="{}"').format(name) if is_new else Markup()

    return anchor


def _style(sections: Sequence[view.Section]) -> str:
    """Only numbers and rig's own words go into the style sheet, and never a name from the results."""
    filters = _environment().get_template("filters.css")
    return (_TEMPLATES / "style.css").read_text(encoding="utf-8") + filters.render(
        modes=max(len(section.modes) for section in sections),
        categories=max(len(section.categories) for section in sections),
        states=[state for state in STATES if any(state in section.states for section in sections)],
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"label": _label, "clip": clip, "percent": "{:.0%}".format}
    environment.globals |= {"STATES": STATES, "CHANGES": CHANGES, "FLAWS": FLAWS}
    return environment


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else visible(clip(str(value), _MAX_VALUE), keep="\n\t")


def _label(text: str, width: int = 80) -> str:
    """One line. The middle goes, since names often differ only at the end."""
    line = visible(text if len(text) <= 2 * width else text[:width] + text[-width:])
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"
