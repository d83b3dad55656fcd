"""What the commands that use the gate share."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from rig.api import Gate
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.core.basics.errors import UsageError
from rig.tools import classic

MAX_COMMAND = 100_000
policy_option = click.option(
    "--policy",
    metavar="guarded|classic|FILE",
    help="The rules to apply: guarded (the default), classic (no sandbox and no undo), or guarded with your TOML file.",
)
head_option = click.option(
    "--journal-head",
    "wants_head",
    is_flag=True,
    help="End with the hash for `rig log --head` on a terminal too. A log always gets it.",
)
draft_option = click.option(
    "--draft", metavar="NAME", help="Work in this draft, a private copy of the project. `rig review` lands it."
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def bypass_is_on() -> bool:
    """This is the only place that reads the bypass switch."""
    return os.environ.get("RIG_AUTO_APPROVE") == "1"


def open_gate(
    policy: str | None, conversation: str | None = None, draft: str | None = None, *, agent: str, model: str = ""
) -> Gate:
    """The gate of the current folder."""
    gate = Gate(
        Path.cwd(),
        policy=policy,
        approver=terminal_approver(),
        bypass=bypass_is_on(),
        conversation=conversation,
        tell=tell,
        draft=draft,
        agent=agent,
        model=model,
    )
    announce(gate)
    return gate


def announce(gate: Gate) -> None:
    """Say what the user should know of a gate that has just opened."""
    if gate.draft and gate.draft.is_new:
        tell(
            f"Made the draft {gate.draft.name}, a private copy of the project. "
            f"Your files stay as they are until `rig review land {gate.draft.name}`."
        )
    if bypass_is_on():
        tell("BYPASS: RIG_AUTO_APPROVE=1 is set, so every call runs with no gate, no sandbox and no undo.", "red")
    elif gate.policy.name == "classic":
        tell(f"warning: {classic.WARNING}", "yellow")


def fill_closed_streams() -> None:
    """Otherwise one of rig's own files would get the number, and with it the command's input or output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def command_line(words: Sequence[str]) -> str:
    """The shell text that passes `words` on exactly. A lone word with spaces or shell syntax is such text already."""
    import shutil

    if not words or not words[0].strip():
        raise UsageError("the command is empty. Give it after `--`, as in `-- ls -l`.")
    first = words[0]
    if len(words) == 1 and re.search(r"[\s|&;<>()$`\\\"'*?\[{~#]", first) and not shutil.which(first):
        text = f"eval {_quote(first)}" if _NOT_UTF8.search(first) else first
    else:
        text = " ".join(map(_quote, words))
    if len(text) > MAX_COMMAND:
        raise UsageError(f"the command is over {MAX_COMMAND:,} characters long. Put it in a script, or use xargs.")
    return text


def _quote(word: str) -> str:
    """A call is text, so bytes that are not UTF-8 are spelled out for bash."""
    if not _NOT_UTF8.search(word):
        return shlex.quote(word)
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(plain)}'"
