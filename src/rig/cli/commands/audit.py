"""`rig audit`: find the switches that turn a harness's gate off."""

import sys
from pathlib import Path

import click

from rig.core.basics.errors import UsageError


@click.command("audit")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--format", "form", type=click.Choice(["text", "json", "sarif"], False), help="Default: text.")
@click.option("--json", is_flag=True, help="The same as --format json.")
@click.option("--sarif", is_flag=True, help="The same as --format sarif.")
@click.option(
    "--accept",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Reviewed findings, which do not fail, and are no SARIF results.",
)
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out paths, written as in .gitignore.")
@click.option("--list", "show_list", is_flag=True, help="Show the switches and their sources.")
def command(
    paths: tuple[str, ...],
    form: str | None,
    json: bool,
    sarif: bool,
    accept: Path | None,
    exclude: tuple[str, ...],
    show_list: bool,
) -> None:
    """Find switches that turn an agent's gate off.

    It searches scripts, workflows, container files and settings under each PATH, or the current folder, for those of
    rig, Claude Code, Codex, Gemini CLI, Qwen Code, OpenCode, Aider, mini-swe-agent, Copilot CLI, Cursor, Goose and
    VS Code. Another agent's switch is no finding inside `rig wrap`.

    The exit code is 3 on a finding, 1 if there is none but a file could not be fully checked, and otherwise 0.
    """
    from rig.audit.scan import audit, output  # late, to keep `rig --help` quick
    from rig.audit.scan.accept import load_accepted, mark_accepted

    forms = {name for name in (form, json and "json", sarif and "sarif") if name} or {"text"}
    if len(forms) > 1:
        raise UsageError("choose one of text, JSON and SARIF.")
    if show_list:
        click.echo(output.switch_list())
        return
    accepted = load_accepted(accept) if accept else {}
    result = audit(paths or ["."], exclude)
    mark_accepted(result, accepted)
    click.echo({"text": output.as_text, "json": output.as_json, "sarif": output.as_sarif}[forms.pop()](result))
    sys.exit(3 if result.open else 1 if result.problems else 0)
