"""`rig report`: turn the results of `rig eval` into one HTML page."""

from pathlib import Path

import click

from rig.core.basics.errors import UsageError
from rig.core.basics.text import visible


@click.command("report")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write. Default: report.html in the first DIR.",
)
def command(folders: tuple[Path, ...], out: Path | None) -> None:
    """Write one self-contained HTML page from folders that `rig eval` wrote."""
    from rig.eval.report.page import render  # late, to keep `rig --help` quick

    if out and out.is_dir():
        raise UsageError(f"{out} is a folder. Give --out a file, such as {out / 'report.html'}")
    if out and out.exists() and out.resolve().suffix.lower() in (".json", ".jsonl", ".xml", ".md"):
        raise UsageError(f"{out} exists, and is not a page. Give --out a name that ends in .html")
    page = render(folders)
    if not out:
        out = folders[0] / "report.html"
        out.unlink(missing_ok=True)  # in a folder from someone else, it may be a link to one of your files
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, encoding="utf-8")
    click.echo(f"Wrote {visible(str(out))}")
