"""Finds the journals that a command line names, and sends those that wait."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import click

from rig.api import load_policy
from rig.cli.shared.common import stored_state
from rig.cli.terminal.screen import counted
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.basics.text import visible
from rig.core.policy import load
from rig.journal.origin import system_layer
from rig.sending.outbox import KINDS, start_sender, trouble_file, unsent_journals


def find_journals(names: Sequence[str], everywhere: bool = False) -> list[Path]:
    """A name is a file, or the end of a conversation's id. With none, it is all of the current work tree's."""
    folders = list(state_root().glob("*")) if everywhere else _own_state()
    own = sorted((path for folder in folders for path in folder.glob("journal/*.jsonl")), key=lambda path: path.name)
    found = []
    for name in names:
        matches = [Path(name)] if Path(name).is_file() else [path for path in own if name and path.stem.endswith(name)]
        if not matches:
            raise UsageError(f"{name!r} is neither a file nor a conversation of this folder. `rig log` lists them.")
        found += matches
    return found or own


def send_journals() -> bool:
    """Whether nothing waits any more."""
    system, root = system_layer(load_policy(Path("/"))), state_root()
    if not system or not (table := system.settings.journal):
        raise UsageError(f"{load.SYSTEM_POLICY} has no `[journal]` table, so no record is sent anywhere.")
    senders = {kind: start_sender(root, kind, system.file, once=True) for kind in KINDS if getattr(table, kind)}
    for kind, sender in senders.items():
        state = "nothing waits"
        if sender.wait():
            why = "its sender failed"
            with contextlib.suppress(OSError):
                why = trouble_file(root, kind).read_text()
            state = f"{counted(len(list(unsent_journals(root, kind))), 'journal')} waiting: {why}"
        click.echo(visible(f"{kind} {getattr(table, kind)}: {state}"))
    return not any(sender.returncode for sender in senders.values())


def _own_state() -> list[Path]:
    folder = Path.cwd().resolve()
    with contextlib.suppress(RigError):  # A journal can be read even where no gate can open.
        if any(state_root().glob("*/ledger.sqlite")):
            with stored_state():
                pass  # That has brought in the journals which an older rig kept for each subfolder.
        return list({state_of(Repository(folder).top), state_of(folder)})
    return [state_of(folder)]
