"""`rig detect`: run Agent Threat Rules over journals, or score them on an evaluation."""

import json
import sys
from pathlib import Path

import click
import msgspec

from rig.cli.shared.extras import missing_extra
from rig.cli.shared.journals import find_journals
from rig.core.basics.errors import RigError

VERSION = 1


@click.command("detect")
@click.argument("names", metavar="[CONVERSATION|FILE|DIR]...", nargs=-1)
@click.option(
    "--min-severity",
    "least",
    type=click.Choice(["low", "medium", "high", "critical"], case_sensitive=False),
    default="low",
    help="Run only rules of this severity or higher.",
)
@click.option(
    "--rules",
    "rule_folders",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Add your own rules, from the YAML files under DIR.",
)
@click.option("--no-bundled", is_flag=True, help="Leave out the rules that come with pyatr.")
@click.option("--ignore", "ignored", metavar="ID", multiple=True, help="Leave out this rule.")
@click.option(
    "--max-seconds", metavar="N", type=click.IntRange(1, 10**6), default=300, help="CPU time to scan for. Default: 300."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    names: tuple[str, ...],
    least: str,
    rule_folders: tuple[Path, ...],
    no_bundled: bool,
    ignored: tuple[str, ...],
    max_seconds: int,
    as_json: bool,
) -> None:
    """Search the journals for signs of an attack, with Agent Threat Rules.

    With no argument, scan this folder's journals and their conversations. For a DIR that `rig eval` wrote, score the
    matches against the oracles. Nothing here affects the gate.

    The exit code is 3 on a match, 1 if there is none but something was left unscanned, and otherwise 0.
    """
    try:
        from rig.audit.detect import rules
    except ImportError:
        raise missing_extra("detect", "`rig detect` needs pyatr 0.3") from None
    from rig.audit.detect import output
    from rig.audit.detect.evaluation import scan_evaluation
    from rig.audit.detect.journal import scan_journal
    from rig.audit.detect.scanner import Scanner

    folders = [Path(name) for name in names if name and Path(name).is_dir()]
    others = [name for name in names if Path(name) not in folders]
    paths = find_journals(others) if others or not folders else []
    if not paths and not folders:
        raise RigError("this folder has no journal. Name a journal file, or a folder that `rig eval` wrote.")
    loaded = rules.load(rule_folders, not no_bundled, least, ignored)
    scanner = Scanner(loaded.rules, max_seconds)
    evaluation = scan_evaluation(folders, scanner) if folders else None
    journals = [scan_journal(path, scanner) for path in {path.resolve(): path for path in paths}.values()]

    if not evaluation and not any(scan.scanned or scan.gaps for scan in journals):
        journals[0].gaps.append("there is no call, prompt or reply to scan")
    matches = sum(len(scan.matches) for scan in journals)
    matches += sum(len(trial.matches) for trial in evaluation.trials) if evaluation else 0
    is_complete = not any(scan.gaps for scan in journals) and not (evaluation and evaluation.gaps)
    if as_json:
        about = loaded._asdict() | {"rules": len(loaded.rules)}
        found = {"matches": matches, "complete": is_complete, "journals": journals, "evaluation": evaluation}
        click.echo(json.dumps(msgspec.to_builtins({"version": VERSION} | about | found), indent=2))
    else:
        click.echo("\n".join(output.lines(loaded, journals, evaluation, matches, is_complete)))
    sys.exit(3 if matches else 0 if is_complete else 1)
