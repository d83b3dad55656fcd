"""`rig allow env`."""

import contextlib
import os
import re

import click

from rig.cli.commands.allow.stored import Stored, remove_option, say
from rig.core.basics.errors import UsageError
from rig.core.basics.files import Files
from rig.core.facts import env_files
from rig.core.facts.survey import Survey


@click.command()
@click.argument("name")
@remove_option
def env(name: str, remove: bool) -> None:
    """Give commands the real value of the variable NAME.

    It comes from the shell that starts rig, or else from the project's env files, such as .env. There, only this
    name shows its real value. rig stores the name, and not the value.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # What was given is not repeated, since it may be the value.
        raise UsageError("give one variable's name, with no `$`, value or wildcard: `rig allow env DATABASE_URL`.")
    stored = Stored(remove)
    if name == "RIG_API_KEY" and not remove:
        raise UsageError("RIG_API_KEY is the key to rig's model, and no command ever gets it.")
    stored.change_list("env", name, remove)
    stored.report(f"the variable {name}", remove)
    if remove:
        say("A wrapped agent or a background job that is running has it until it ends. Restart it to stop that.")
        return
    stored.policy.catch_up()
    if name not in stored.policy.allowed_variables():
        say(f"An `env.deny` or `env.set` in your policy still covers {name}, and it wins. `rig policy` shows where.")
        return
    say(_source(stored, name))
    say("Any command can now read it, and send it to a host that you have allowed.")


def _source(stored: Stored, name: str) -> str:
    if name in os.environ:
        return "Commands get the value that it has in the shell that starts rig."
    with contextlib.closing(Survey(stored.repository, stored.policy)) as survey, Files(stored.repository.top) as real:
        survey.refresh(real)
        shown = env_files.as_shown(real, {path: [] for path in survey.secrets if real.is_file(path)}, stored.policy)
    values = env_files.values_by_file(shown, name, stored.policy.environment(os.environ))
    files = ", ".join(sorted(map(stored.repository.from_workspace, values)))
    if not values:
        return (
            "It is not set in this shell or in an env file of the project. Files for production or staging, backups "
            "and files under a rule on reading do not count."
        )
    if len(set(values.values())) > 1:
        return (
            f"{files} give it different values, so a program gets the one in the file that it loads. "
            f"For ${name} itself, export it in the shell that starts rig."
        )
    if not all(map(env_files.is_usable, values.values())):
        return (
            f"Its value in {files} is made from a command or from a variable that is hidden, so ${name} stays unset. "
            "Allow that variable too, or export this one in the shell that starts rig."
        )
    return f"Commands get the value that it has in {files}."
