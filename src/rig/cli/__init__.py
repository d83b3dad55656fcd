"""The `rig` command. It finds the subcommand in `commands/`, and words errors."""

import gc
import importlib
import os
import sys

import click

from rig.cli import overview
from rig.cli.overview import COMMANDS
from rig.core.basics.errors import Forbidden, RigError, UsageError
from rig.core.basics.text import visible


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"rig.cli.commands.{name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if " " in args[0]:
            raise UsageError('that is not a command. To give the agent a task, use `rig run "TASK"`, or just `rig`.')
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise UsageError(overview.about_unknown(args[0]))
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        overview.write(ctx, formatter, _chat())


def _chat() -> click.Command:
    command: click.Command = importlib.import_module("rig.cli.commands.chat").command
    return command


def _is_chat(args: list[str]) -> bool:
    if not args:
        return "_RIG_COMPLETE" not in os.environ  # That is the shell, asking click for completions.
    return args[0].startswith("-") and args[0] not in ("-h", "--help", "--version", "--")


@click.group(
    cls=_Commands, subcommand_metavar="[COMMAND [ARGS]...]", context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="rig-harness", message="rig %(version)s")
def rig() -> None:
    """Its help is in overview.py."""


def main() -> None:
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    try:
        (_chat() if _is_chat(sys.argv[1:]) else rig)(prog_name="rig")
    except (RigError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
        click.echo("rig: " + visible(message, keep="\n"), err=True)
        if isinstance(error, Forbidden):
            from rig.api import record_refusal  # Late, because help does not need it.

            record_refusal(" ".join(["rig", *filter(str.isalpha, sys.argv[1:2])]), error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # Python would otherwise search them all for garbage as it ends.
