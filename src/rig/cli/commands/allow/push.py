"""`rig allow push` and `rig allow fetch`."""

import re

import click
from msgspec.structs import replace

from rig.cli.commands.allow.stored import Stored, remove_option, say
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import git_settings
from rig.core.basics.users_machine import UsersMachine
from rig.core.remote.depot import without_login
from rig.session.fittings.remotes import remotes_of


@click.command()
@click.argument("pattern")
@remove_option
def push(pattern: str, remove: bool) -> None:
    """Let an agent push the branches that fit PATTERN, such as 'agent/*', and open pull requests for them.

    A push still asks if it is forced, or if a new commit changes a protected path or holds one of your secrets.
    It also allows all that `rig allow fetch` does. Your login stays outside the sandbox.
    """
    pattern = pattern.removeprefix("refs/heads/")
    if not pattern or re.search(r"[\x00-\x20\x7f:~^\\]|\A[-+/]|/\Z|\Arefs/", pattern):
        raise UsageError(f"{pattern!r} fits no branch. Give a name or a pattern, in quotes: rig allow push 'agent/*'")
    stored = Stored(remove)
    remotes = "" if remove else _remotes(stored)
    stored.change_list("push", pattern, remove)
    stored.report(f"pushing the branches {pattern}", remove)
    if not remove:
        say(f"An agent can now move them forward at {remotes}, open pull requests for them, and fetch.")
        say(
            "A push cannot be undone, and it starts the remote's CI, which runs the agent's code with whatever secrets "
            "your workflows give to such a branch."
        )


@click.command()
@remove_option
def fetch(remove: bool) -> None:
    """Let commands fetch from this repository's remotes, and read its issues, pull requests and checks with gh.

    Your own git and gh do it, outside the sandbox, so no command gets your login.
    """
    stored = Stored(remove)
    remotes = "" if remove else _remotes(stored)
    with stored.changing():
        stored.now = replace(stored.now, fetch=not remove)
    stored.report("reading from the remotes" if remove else f"reading from {remotes}", remove)
    if remove and stored.now.push:
        say("`rig allow push` still allows it. `rig policy` lists those patterns.")


def _remotes(stored: Stored) -> str:
    """Without a remote, the allowance would hold for whichever one came first."""
    repository = stored.repository
    if "outside" in stored.policy.forbid:
        raise RigError("the policy forbids `outside`, and git would run there. Nothing was changed.")
    remotes = remotes_of(repository, git_settings(UsersMachine(repository.trees).program("git"), repository.top))
    if not remotes:
        raise RigError("this project has no remote. Add one with `git remote add`, then run this again.")
    return " and ".join(f"{name} ({without_login(urls[0])})" for name, urls in remotes.items())
