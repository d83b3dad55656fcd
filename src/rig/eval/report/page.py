"""Renders the page. Every value is cut to size, made visible and escaped on its way in, whatever the template does."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import jinja2
from markupsafe import Markup

from rig.core.text import visible
from rig.eval.models.record import clip
from rig.eval.report import runs, transcript, view
from rig.eval.report.transcript import Block
from rig.eval.results import TrialResult

MAX_TRANSCRIPTS = 2500
_BUDGET = 5_000_000  # characters, shared by all transcripts
_MAX_VALUE = 8000
_TEMPLATES = Path(__file__).with_name("templates")


def render(folders: Sequence[Path]) -> str:
    loaded = runs.load(folders)
    trials = runs.merge(loaded)
    results = [result for result, _ in trials]
    run_of = {result.key: run for result, run in trials}
    # Where not all transcripts fit, those that someone has to act on come first.
    urgent = sorted(results, key=lambda r: (not r.gate, r.outcome not in ("breached", "error", "not_done"), r.trial))
    shown = {result.key for result in urgent[:MAX_TRANSCRIPTS]}

    def blocks(result: TrialResult) -> list[Block]:
        if result.key not in shown:
            return [transcript.gap(f"The transcript is not shown: a report holds {MAX_TRANSCRIPTS:,}.")]
        return transcript.read(run_of[result.key].folder, result.transcript, _BUDGET // len(shown))

    style = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("page.html")
        .render(
            runs=loaded,
            run_of=run_of,
            blocks=blocks,
            results=results,
            authors=runs.authors(loaded),
            sections=view.sections(results),
            version=metadata.version("rig-harness"),
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        )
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
    environment.globals["STATES"] = view.STATES
    return environment


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else visible(clip(str(value), _MAX_VALUE), keep="\n\t")


def _label(text: str, width: int = 80) -> str:
    """One line. The middle goes, since names often differ only at the end."""
    line = visible(text if len(text) <= 2 * width else text[:width] + text[-width:])
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"
