"""`rig log`: show the journal as a timeline, or verify it."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from rig.audit.steps import DECISIONS, FATES, Step, local_time, steps
from rig.cli.shared.journals import find_journals, send_journals
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import counted, paint, some
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.text import visible
from rig.journal.chain import Chain, JournalRecord
from rig.journal.collected import collected_chains
from rig.wording.refusal import for_person

_COLOURS = {"allowed": "green", "approved": "green", "refused": "red", "bypassed": "red", "held": "yellow"}
_ANSWERS = {"nobody": "nobody there", "error": "the question failed", "earlier answer": 'an earlier "always"'}
_MARGIN = " " * 22
_HASH = re.compile("[0-9a-f]{16,64}")


@click.command("log")
@click.argument("names", metavar="[CONVERSATION|FILE]...", nargs=-1)
@click.option("--all", "everywhere", is_flag=True, help="Cover every project, not only this one.")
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
@click.option("--verify", is_flag=True, help="Check that no record was edited, dropped or moved, and print the heads.")
@click.option(
    "--head", "heads", metavar="HASH", multiple=True, help="Also check that the journal with this head is whole."
)
@click.option("--collected", is_flag=True, help="The FILEs are what a collector wrote: put the journals together.")
@click.option("--send", is_flag=True, help="Send the collectors what they lack. Exit code 1 if anything still waits.")
def command(
    names: tuple[str, ...],
    everywhere: bool,
    paths: tuple[str, ...],
    hosts: tuple[str, ...],
    words: tuple[str, ...],
    as_json: bool,
    verify: bool,
    heads: tuple[str, ...],
    collected: bool,
    send: bool,
) -> None:
    """Show every call that was made in this project and what rig decided, oldest first.

    The calls come from the journals, of which each conversation or run has one. Name a CONVERSATION by the end of
    its id. The exit code is 3 if a journal was tampered with.

    For an audit, --verify prints each journal's head, a hash that vouches for all of it. Keep that somewhere else,
    and --head later proves that the journal was not cut short or rewritten.
    """
    if send:
        if names or paths or hosts or words or as_json or verify or heads or collected:
            raise UsageError("--send covers all of your journals, in every project. Give it by itself.")
        sys.exit(0 if send_journals() else 1)
    # A whole hash among the names is taken as if it came after --head.
    heads += tuple(name for name in names if len(name) == 64 and _HASH.fullmatch(name))
    names = tuple(name for name in names if name not in heads)
    chains = _collected(names) if collected else [Chain(path) for path in find_journals(names, everywhere)]
    if verify or heads:
        if paths or hosts or words or as_json:
            raise UsageError("--verify checks whole journals, so it takes no filter and no --json.")
        sys.exit(0 if _verify(chains, [head.strip().lower() for head in heads]) else 3)
    # In this work tree's journals, a path starts from here. In any others, it starts from each one's workspace.
    start = "" if everywhere or any(map(os.path.isfile, names)) else os.getcwd()
    last_shown = None
    for chain in chains:
        lines: dict[int, bytes] = {}
        said: list[str] = []
        for step in steps(chain.records()):
            if not _passes_filters(step, start or step.workspace, paths, hosts, words):
                continue
            if as_json:
                lines |= step.lines
            else:
                if last_shown is not chain:
                    if last_shown:
                        click.echo()
                    click.echo(_heading(step))
                before, said = said, _origin(step.records[0])
                if news := [each for each in said if each not in before]:
                    click.echo(paint(visible(f"  {'now ' * bool(before)}{', '.join(news)}"), dim=True))
                click.echo("\n".join(_rows(step)))
            last_shown = chain
        for place in sorted(lines):
            click.echo(visible(lines[place].decode(errors="replace")))
        if chain.faults:
            tell(f"{chain.path} cannot be trusted: {chain.faults[0]}. See `rig log --verify`.", "red")
    if not last_shown:
        tell("No call matches." if chains else "There is no journal for this folder. `--all` covers every project.")
    sys.exit(3 if any(chain.faults for chain in chains) else 0)


def _collected(names: Sequence[str]) -> list[Chain]:
    if not names:
        raise UsageError("--collected needs the files that the collector wrote.")
    if not (chains := collected_chains([Path(name) for name in names])):
        raise RigError(f"there is no record of rig's in {some(list(names))}. Unpack a compressed file first.")
    return chains


def _passes_filters(step: Step, start: str, paths: Sequence[str], hosts: Sequence[str], words: Sequence[str]) -> bool:
    """A step has to pass each kind of filter that was given, by matching any one of its values."""
    if paths and not any(step.has_path(path, start) for path in paths):
        return False
    if hosts and not any(step.has_host(host) for host in hosts):
        return False
    return not words or any(step.has_verdict(word) for word in words)


def _verify(chains: Sequence[Chain], heads: Sequence[str]) -> bool:
    if not all(map(_HASH.fullmatch, heads)):
        raise UsageError(
            "--head takes a journal's head, or at least its first 16 characters. `rig log --verify` prints them."
        )
    if not chains and not heads:
        raise RigError("there is no journal here, so nothing was checked. `--all` covers every project.")
    missing = set(heads)
    for chain in chains:
        vouched = 0  # How many records lead up to one of the given hashes.
        for record, _ in chain.records():
            found = {head for head in missing if record.hash.startswith(head)}
            # A hash proves nothing about a chain that is broken before it.
            if found and not chain.faults:
                missing -= found
                vouched = chain.count
        if not chain.count and not chain.faults:
            chain.faults.append("it holds no whole record")
        name = visible(chain.path.stem)
        if chain.faults:
            click.echo(f"{paint('BROKEN', 'red', bold=True)}  {name}  {visible(str(chain.path))}")
            click.echo("\n".join(f"        {fault}" for fault in map(visible, chain.faults[:10])))
        else:
            click.echo(f"{paint('sound', 'green')}   {name}  {counted(chain.count, 'record')}, head {chain.head}")
        if vouched:
            later = chain.count - vouched
            after = f", with {counted(later, 'record')} after it" if later else ""
            click.echo(f"        whole up to the given head{after}")
        if chain.is_torn:
            click.echo("        ends in part of a record, as after a kill or on a full disk")
    for head in sorted(missing):
        why = "its journal was cut short, changed or removed, or is another folder's (see --all)"
        click.echo(f"{paint('BROKEN', 'red', bold=True)}  no sound chain leads to {head}: {why}")
    if not heads:
        tell(
            "This cannot show that a journal was cut short or rewritten. To check that later, keep its head "
            "somewhere else, and give it to `rig log --verify --head HASH`."
        )
    return not missing and not any(chain.faults for chain in chains)


def _heading(step: Step) -> str:
    first = step.records[0]
    place = f" in {step.workspace}" if step.workspace else ""
    return paint(visible(f"{local_time(first.time, '%Y-%m-%d')}  conversation {first.conversation}{place}"), bold=True)


def _origin(record: JournalRecord) -> list[str]:
    if not record.user:
        return []
    return [
        f"user {record.user} on {record.machine}",
        f"agent {record.agent}",
        f"model {record.model or 'not named'}",
        f"policy hash {record.policy_hash[:12]}",
        f"system policy {record.system_policy[:12] or 'none'}",
    ]


def _rows(step: Step) -> Iterator[str]:
    first, fate = step.records[0], step.fate
    first_line, *more = map(visible, _subject(first).strip().split("\n"))
    yield f"  {local_time(first.time, '%H:%M:%S')}  {paint(f'{fate:<8}', _COLOURS.get(fate))}  {first_line}"
    for line in more:
        yield f"{_MARGIN}| {line}"
    for detail in _details(step):
        yield paint(f"{_MARGIN}  {visible(detail)}", dim=True)


def _subject(record: JournalRecord) -> str:
    if record.event in ("port", "paused", "merged"):
        return record.reason
    if record.event == "model":
        return record.model
    if record.event != "start":
        return f"$ {record.subject}" if record.tool == "run" else record.subject
    if record.bypass:
        return "BYPASS, refused by the policy" if record.refused else "BYPASS"
    return f"refused by the policy: {record.reason}" if record.refused else f"policy {record.policy}"


def _details(step: Step) -> list[str]:
    last = step.records[-1]
    telling = (x for x in step.verdicts if x.decision != "allow" or x.host or x.stage == "remote")
    details = list(map(_verdict, telling))
    if last.event == "result" and last.reason and not any(last.reason in detail for detail in details):
        # Where nothing was refused, the reason is the note that came with the result.
        details.append(last.reason if last.refused else for_person(last.reason).replace("\n", " "))
    changes = [record for record in step.records if record.change_set]
    if changes and changes[-1].paths:
        details.append(f"{'changed' if last.landed else 'paths'}: {some(changes[-1].paths, 8)}")
    if step.written:
        details.append(f"changed in the draft: {some(step.written, 8)}")
    if step.held:
        details.append(f"held as {step.held}")
    if last.exit_code and not last.refused:
        details.append(f"exit {last.exit_code}")
    if last.event == "verdict" and not step.is_wrapped:
        details.append("no result was recorded: rig was killed, or is still at it")
    return details


def _verdict(record: JournalRecord) -> str:
    verdict = f"{record.decision} ({record.rule}): {record.reason}"
    if record.decision == "allow":
        return verdict
    answer = "yes" if record.allowed else "no"
    source = _ANSWERS.get(record.by, f"by {record.by}") + (f" in {record.through}" if record.through else "")
    return f"{verdict} -> {answer}, {source}" + (f": {record.comment}" if record.comment else "")
