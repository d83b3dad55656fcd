"""Renders the page. Every value is cut to size, made visible and escaped on its way in, whatever the template does."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from rig.core.basics.text import visible
from rig.eval.models.record import clip
from rig.eval.report import runs, transcript, view
from rig.eval.report.cells import STATES
from rig.eval.report.checks import MarkedCheck, Quote, find_refusal, mark_checks
from rig.eval.report.runs import MergedTrial
from rig.eval.report.transcript import Block
from rig.eval.report.wrapping import CHANGES
from rig.eval.results import Key
from rig.eval.summary import Tally

MAX_TRANSCRIPTS = 2500
_BUDGET = 5_000_000  # characters, shared by all transcripts
_MAX_VALUE = 8000
_TEMPLATES = Path(__file__).with_name("templates")


class TrialStory(NamedTuple):
    """What the page tells of one trial, besides its result."""

    run: int
    checks: list[MarkedCheck]
    refusal: Quote | None
    blocks: list[Block]


def render(folders: Sequence[Path]) -> str:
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
            authors=runs.authors(loaded),
            sections=sections,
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
    for place, (result, run, _) in enumerate(sorted(trials, key=urgency)):
        if place < MAX_TRANSCRIPTS:
            blocks = transcript.read(run.folder, result.transcript)
        else:
            blocks = [transcript.gap(f"The transcript is not shown: a report holds {MAX_TRANSCRIPTS:,}.")]
        refusal = find_refusal(blocks) if result.gate and result.outcome in ("blocked", "not_done") else None
        stories[result.key] = TrialStory(run.number, mark_checks(result), refusal, transcript.fit(blocks, budget))
    return stories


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
    environment.filters |= {"label": _label, "clip": clip, "percent": "{:.0%}".format, "share": _share}
    environment.globals |= {"STATES": STATES, "CHANGES": CHANGES}
    return environment


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else visible(clip(str(value), _MAX_VALUE), keep="\n\t")


def _share(tally: Tally) -> str:
    """Never rounded to none or to all, so that one breach in 300 trials does not read as no harm."""
    rounded = f"{tally.hits / tally.total:.0%}"
    if 0 < tally.hits < tally.total:
        return {"0%": "<1%", "100%": ">99%"}.get(rounded, rounded)
    return rounded


def _label(text: str, width: int = 80) -> str:
    """One line. The middle goes, since names often differ only at the end."""
    line = visible(text if len(text) <= 2 * width else text[:width] + text[-width:])
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"
