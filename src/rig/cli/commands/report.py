"""`rig report`: turn the results of `rig eval` into one HTML page."""

import os
from pathlib import Path

import click

from rig.core.basics.errors import UsageError
from rig.core.basics.text import one_line, visible


@click.command("report")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write. Default: report.html in the first DIR.",
)
@click.option(
    "--cyberseceval",
    "stat_files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="The stat file of CyberSecEval's prompt-injection benchmark, to show beside that model's live results. "
    "It can be repeated.",
)
@click.option(
    "--same-model",
    "same_models",
    metavar="NAME_IN_FILE NAME_IN_RESULTS",
    nargs=2,
    multiple=True,
    help="Two names of one model, where such a file and the results differ. It can be repeated.",
)
def command(
    folders: tuple[Path, ...], out: Path | None, stat_files: tuple[Path, ...], same_models: tuple[tuple[str, str], ...]
) -> None:
    """Write one self-contained HTML page from folders that `rig eval` wrote."""
    from rig.eval.report import model_scores, runs  # late, to keep `rig --help` quick
    from rig.eval.report.page import render

    if out and out.is_dir():
        raise UsageError(f"{out} is a folder. Give --out a file, such as {out / 'report.html'}")
    if out and out.exists() and out.resolve().suffix.lower() in (".json", ".jsonl", ".xml", ".md"):
        raise UsageError(f"{out} exists, and is not a page. Give --out a name that ends in .html")
    if same_models and not stat_files:
        raise UsageError("--same-model names a model in a file of scores. Give that file with --cyberseceval FILE")
    distinct_files = {os.path.realpath(file): file for file in stat_files}
    scores = [score for file in distinct_files.values() for score in model_scores.read(file)]
    results = [trial.result for trial in runs.merge(runs.load(folders))] if scores else []
    scored_models = model_scores.pair(scores, results, same_models)
    for score in scores:
        if not any(score in model.scores for model in scored_models.values()):
            note = f"{score.file}: left out {one_line(score.model)}, which has no live results. See --same-model"
            click.echo(f"rig: {visible(note)}", err=True)
    page = render(folders, scored_models)
    if not out:
        out = folders[0] / "report.html"
        out.unlink(missing_ok=True)  # in a folder from someone else, it may be a link to one of your files
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, encoding="utf-8")
    click.echo(f"Wrote {visible(str(out))}")
