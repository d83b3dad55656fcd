"""`rig log`: show the journal as a timeline, or verify it."""

import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from rig.audit.steps import DECISIONS, FATES, Step, steps
from rig.cli.journals import find_journals
from rig.cli.screen import counted, paint, some, tell
from rig.core.errors import UsageError
from rig.core.journal.chain import Chain, JournalRecord
from rig.core.text import visible

_COLOURS = {"allowed": "green", "approved": "green", "refused": "red", "bypassed": "red", "held": "yellow"}
_ANSWERS = {"nobody": "nobody there", "error": "the question failed", "earlier answer": 'an earlier "always"'}
_MARGIN = " " * 22
_HASH = re.compile("[0-9a-f]{16,64}")


@click.command("log")
@click.argument("names", metavar="[CONVERSATION|FILE]...", nargs=-1)
@click.option("--all", "everywhere", is_flag=True, help="Cover every workspace, not only the current folder.")
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Only calls on this file, folder or glob.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Only calls to this host or glob.")
@click.option(
    "--verdict",
    "words",
    type=click.Choice(DECISIONS + FATES, case_sensitive=False),
    metavar="WORD",
    multiple=True,
    help=f"Only calls with this verdict ({', '.join(DECISIONS)}) or this end ({', '.join(FATES)}).",
)
@click.option("--json", "as_json", is_flag=True, help="Print the records as they are stored.")
@click.option("--verify", is_flag=True, help="Check that no record was edited, dropped or moved.")
@click.option("--head", "heads", metavar="HASH", multiple=True, help="Also check that this run's journal is whole.")
def command(
    names: tuple[str, ...],
    everywhere: bool,
    paths: tuple[str, ...],
    hosts: tuple[str, ...],
    words: tuple[str, ...],
    as_json: bool,
    verify: bool,
    heads: tuple[str, ...],
) -> None:
    """Show what was decided in this folder, oldest first. The exit code is 3 if a journal was tampered with."""
    heads += tuple(name for name in names if len(name) == 64 and _HASH.fullmatch(name))
    chains = [Chain(path) for path in find_journals([name for name in names if name not in heads], everywhere)]
    if verify or heads:
        if paths or hosts or words or as_json:
            raise UsageError("--verify checks whole journals, so it takes no filter and no --json.")
        sys.exit(0 if _verify(chains, [head.strip().lower() for head in heads]) else 3)
    shown = None
    for chain in chains:
        for step in steps(chain.records()):
            tests = ((step.has_path, paths), (step.has_host, hosts), (step.has_verdict, words))
            if all(any(map(test, wanted)) for test, wanted in tests if wanted):
                heading = [] if shown is chain else [""] * bool(shown) + [_heading(step)]
                rows = [line.decode(errors="replace") for line in step.lines]
                click.echo("\n".join(map(visible, rows) if as_json else [*heading, *_rows(step)]))
                shown = chain
        if chain.faults:
            tell(f"{chain.path} cannot be trusted: {chain.faults[0]}. See `rig log --verify`.", "red")
    if not shown:
        tell("No call matches." if chains else "There is no journal for this folder. `--all` covers every workspace.")
    sys.exit(3 * any(chain.faults for chain in chains))


def _verify(chains: Sequence[Chain], heads: Sequence[str]) -> bool:
    if not all(map(_HASH.fullmatch, heads)):
        raise UsageError("--head takes the hash that a run printed, or at least its first 16 characters.")
    missing = set(heads)
    for chain in chains:
        vouched = 0
        for record, _ in chain.records():
            # Only a chain that is sound up to here is vouched for by this hash.
            if not chain.faults and (found := {head for head in missing if record.hash.startswith(head)}):
                missing, vouched = missing - found, chain.count
        name = visible(chain.path.stem)
        if chain.faults:
            click.echo(f"{paint('BROKEN', 'red', bold=True)}  {name}  {visible(str(chain.path))}")
            click.echo("\n".join(f"        {fault}" for fault in chain.faults[:10]))
        else:
            click.echo(
                f"{paint('sound', 'green')}   {name}  {counted(chain.count, 'record')}, head {chain.head or '-'}"
            )
        if vouched:
            later = chain.count - vouched
            click.echo(
                "        whole up to the given head" + f", with {counted(later, 'record')} after it" * bool(later)
            )
        if chain.is_torn:
            click.echo("        ends in part of a record, as after a kill or on a full disk")
    for head in sorted(missing):
        why = "its journal was cut short, changed or removed, or is another folder's (see --all)"
        click.echo(f"{paint('BROKEN', 'red', bold=True)}  no sound chain leads to {head}: {why}")
    if not heads:
        tell(
            "Without --head, a cut end or a rewritten journal cannot be seen."
            if chains
            else "There is no journal here."
        )
    return not missing and not any(chain.faults for chain in chains)


def _heading(step: Step) -> str:
    first = step.records[0]
    return paint(
        visible(f"{_time(first, '%Y-%m-%d')}  conversation {first.conversation} in {step.workspace}"), bold=True
    )


def _rows(step: Step) -> Iterator[str]:
    first, last, fate = step.records[0], step.records[-1], step.fate
    subject = "$ " * (first.tool == "run") + first.subject
    if first.event == "start":
        subject = (
            f"BYPASS{', refused by the policy' * bool(first.refused)}" if first.bypass else f"policy {first.policy}"
        )
    line, *more = map(visible, subject.strip().split("\n"))
    yield f"  {_time(first, '%H:%M:%S')}  {paint(f'{fate:<8}', _COLOURS.get(fate))}  {line}"
    yield from (f"{_MARGIN}| {line}" for line in more)
    details = [_verdict(x) for x in step.verdicts if x.decision != "allow" or x.host]
    if last.event == "result" and last.reason and not any(last.reason in detail for detail in details):
        details.append(last.reason)
    changes = [record for record in step.records if record.change_set]
    if paths := changes[-1].paths if changes else []:
        details.append(f"{'changed' if last.landed else 'paths'}: {some(paths, 8)}")
    details += [f"held as {last.held}"] * bool(last.held)
    details += [f"exit {last.exit_code}"] * bool(last.exit_code and not last.refused)
    details += ["no result was recorded: rig was killed, or is still at it"] * (last.event == "verdict")
    yield from (paint(f"{_MARGIN}  {visible(detail)}", dim=True) for detail in details)


def _verdict(record: JournalRecord) -> str:
    answer = f"{'yes' if record.allowed else 'no'}, {_ANSWERS.get(record.by, f'by {record.by}')}"
    return f"{record.decision} ({record.rule}): {record.reason}" + f" -> {answer}" * (record.decision != "allow")


def _time(record: JournalRecord, form: str) -> str:
    try:
        return datetime.fromisoformat(record.time).astimezone().strftime(form)
    except (ValueError, OverflowError):
        return "?"
