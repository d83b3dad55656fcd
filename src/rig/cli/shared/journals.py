"""Finds the journals that a command line names, and sends those that wait."""

from collections.abc import Sequence
from pathlib import Path

import click

from rig.api import load_policy
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import counted
from rig.core.basics.errors import UsageError
from rig.core.basics.text import visible
from rig.session import stored


def find_journals(names: Sequence[str], everywhere: bool = False) -> list[Path]:
    """A name is a file, or the end of a conversation's id. With none, it is all of the current work tree's."""
    own, found = stored.stored_journals(tell, everywhere=everywhere), []
    for name in names:
        matches = [Path(name)] if Path(name).is_file() else [path for path in own if name and path.stem.endswith(name)]
        if not matches:
            raise UsageError(f"{name!r} is neither a file nor a conversation of this folder. `rig log` lists them.")
        found += matches
    return found or own


def send_journals() -> bool:
    """Whether nothing waits any more."""
    policy = load_policy(Path("/"))
    troubles = stored.send_unsent(policy)
    for kind, address in stored.collectors(policy).items():
        waiting = f"{counted(stored.count_unsent(kind), 'journal')} waiting: {troubles[kind]}"
        click.echo(visible(f"{kind} {address}: {waiting if troubles[kind] else 'nothing waits'}"))
    return not any(troubles.values())
