"""`/diff`, `/undo`, `/redo`, `/review` and `/jobs`: the subcommands of the same names, inside a conversation."""

import contextlib
import importlib
import io
import re

import click

from rig.agent.session import Session
from rig.cli.terminal.live import live
from rig.cli.terminal.screen import diff_lines, paint, wrapped
from rig.core.basics.errors import RigError, UsageError
from rig.wording.short import shortened

NAMES = ("/diff", "/undo", "/redo", "/review", "/jobs")
_DEEDS = ("Undid", "Redid", "Landed: ", "Dropped: ")
_ADVICE = ("Next: ", "NAME is ")
_HINT = re.compile(r"\brig (?=undo|redo|review)")


def perform(session: Session, name: str, arguments: list[str]) -> None:
    module, printed = importlib.import_module(f"rig.cli.commands.{name[1:]}"), io.StringIO()
    # The conversation's policy holds.
    options = [option for option in module.command.params if option.name != "policy"]
    command = click.Command(name, params=options, help=module.command.help)
    try:
        with contextlib.redirect_stdout(printed), contextlib.suppress(click.exceptions.Exit):
            given = command.make_context(name, arguments).params
            if name == "/jobs":
                module.jobs()
            else:
                getattr(module, name[1:])(session.review, **given)
    except click.ClickException as error:
        raise UsageError(f"{error.format_message()} See `{name} --help`.") from None
    except RigError as error:
        raise RigError(_HINT.sub("/", str(error))) from None
    finally:  # An undo can stop half way.
        text = printed.getvalue()
        if text.startswith(_DEEDS):
            session.agent.tell(f"The user ran {name}. Read files again before you edit them.\n{shortened(text, 1000)}")
        _show(text)


def _show(text: str) -> None:
    """Indented, so that no name or line of a file can pass for a verdict."""
    for line, colour in diff_lines(text):
        line = _HINT.sub("/", line) if line.startswith(_ADVICE) else line
        live.say(*(paint(row, colour) for row in wrapped(line.expandtabs(4), "  ", "  : ", words=not colour)))
