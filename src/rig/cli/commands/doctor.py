"""`rig doctor`: try the gate's promises on this machine, and the model's endpoint."""

import json
import shutil
import signal
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from rig.audit.doctor.check import Check
from rig.audit.doctor.openings import Opening
from rig.cli.shared.common import bypass_is_on, policy_option
from rig.cli.shared.model_options import model_options
from rig.cli.terminal.screen import paint
from rig.core.basics.text import visible

VERSION = 1
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "unproven": "yellow"}


@click.command("doctor")
@policy_option
@click.option("--no-endpoint", is_flag=True, help="Leave out the checks of the model and its server.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@model_options
def command(policy: str | None, no_endpoint: bool, as_json: bool, **flags: Any) -> None:
    """Check that the sandbox, the gate and your model's server work, and say how to mend what does not.

    It tries harmless attacks under this folder's policy, but on throwaway files. Here --request-timeout is 45
    seconds, for a whole check. The exit code is 3 if a check fails or cannot be tried.
    """
    from rig.audit.doctor.promises import try_promises

    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    endpoint: Iterable[Check] = ()
    if not no_endpoint:
        from rig.audit.doctor.endpoint import endpoint_checks

        endpoint = endpoint_checks(flags, policy)
    checks, opened = try_promises(Path.cwd().resolve(), policy, bypass_is_on())
    if as_json:
        checks += endpoint
        report = {"version": VERSION, "ok": all(check.ok for check in checks), "checks": checks, "opened": opened}
        click.echo(json.dumps(msgspec.to_builtins(report), indent=2))
    else:
        _section("Gate", map(_row, checks))
        _section("Opened beyond the built-in policy", _openings(opened) if opened else ["  nothing"], len(checks) > 1)
        _section("Endpoint", ["  left out"] * no_endpoint, end=no_endpoint)
        for check in endpoint:  # One by one, because a model can be slow.
            checks.append(check)
            click.echo(_row(check) + "\n" * (check.id == "window"))
        _section("To mend", _remedies(checks), any(check.fix for check in checks))
        counts = Counter[str](check.status for check in checks)
        click.echo(", ".join(f"{counts[status]} {status}" for status in _COLOURS if counts[status]))
    sys.exit(0 if all(check.ok for check in checks) else 3)


def _stop(number: int, _: object) -> None:
    for each in _STOPPING:
        signal.signal(each, signal.SIG_IGN)  # A second Ctrl-C must not cut the clearing up short.
    sys.exit(128 + number)


def _section(title: str, lines: Iterable[str], wanted: bool = True, end: bool = True) -> None:
    if wanted:
        click.echo("\n".join([paint(title, bold=True), *lines]) + "\n" * end)


def _row(check: Check) -> str:
    word = check.status if check.ok else check.status.upper()
    line = _wrapped(check.detail, f"  {word:<8} {check.id:<16}")
    return line.replace(word, paint(word, _COLOURS[check.status], bold=not check.ok), 1)


def _openings(opened: list[Opening]) -> Iterator[str]:
    groups: dict[str, dict[str, list[str]]] = {}
    for each in opened:
        title, key = (each.source, each.kind)
        if each.kind == "always":
            title, key = 'Answers of "always" (`rig policy --forget` clears them)', each.source
        groups.setdefault(title, {}).setdefault(key, []).append(each.value)
    for title, rows in groups.items():
        yield f"  {visible(title)}"
        yield from (_wrapped(", ".join(values), f"    {visible(key):<22} ") for key, values in rows.items())


def _remedies(checks: list[Check]) -> Iterator[str]:
    """Each once, however many checks it would mend."""
    groups: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        if check.fix:
            groups.setdefault((check.cause, check.fix), []).append(check.id)
    for (cause, fix), names in groups.items():
        yield paint(_wrapped(", ".join(names), "  "), "cyan")
        for line in filter(None, f"{cause}\n{fix}".split("\n")):
            # A command stays on one line, so that it can be pasted.
            yield f"    {visible(line)}" if line.startswith("  ") else _wrapped(line, "    ")


def _wrapped(text: str, margin: str) -> str:
    """In a log a line stays whole, so that it can be searched."""
    if not sys.stdout.isatty():
        return margin + visible(text)
    width = max(shutil.get_terminal_size().columns, len(margin) + 20)
    later = " " * len(margin)
    return textwrap.fill(
        visible(text),
        width,
        initial_indent=margin,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
