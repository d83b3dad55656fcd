"""`rig allow host` and `rig allow search`."""

import click

from rig.cli.commands.allow.stored import Stored, remove_option, say, warn_of_stricter_rule
from rig.core.basics.errors import UsageError
from rig.core.door.addresses import SEARCH
from rig.core.policy import hosts


@click.command()
@click.argument("name", metavar="HOST[:PORT]")
@remove_option
def host(name: str, remove: bool) -> None:
    """Let commands connect to HOST.

    With no port, a name means ports 80 and 443, and an address or localhost means every port. *.example.org covers
    the names below example.org.
    """
    try:
        hostname, port = hosts.split(name)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if hostname == "*":
        raise UsageError("that would allow every host. Name one, or write the rule in your policy file.")
    name = f"[{hostname}]" if ":" in hostname else hostname
    if port:
        name += f":{port}"
    stored = Stored(remove)
    stored.change_list("hosts", name, remove)
    stored.report(f"connections to {name}", remove)
    if not remove:
        say("Any command in the sandbox can now send it anything that it can read, your source included.")
        warn_of_stricter_rule(stored, name)


@click.command()
@remove_option
def search(remove: bool) -> None:
    """Let a wrapped agent use its provider's web search and fetch.

    These run at the provider, as Claude Code's WebSearch and Codex's web search do, and can reach any site.
    """
    stored = Stored(remove)
    stored.change_list("hosts", SEARCH, remove)
    stored.report("the provider's web search and fetch", remove)
    if not remove:
        say("Any command of a wrapped agent can now have the provider send what it can read to any site.")
        warn_of_stricter_rule(stored, SEARCH)
