"""`rig allow installs`."""

import click
from msgspec.structs import replace

from rig.cli.commands.allow.stored import Stored, remove_option, say, warn_of_stricter_rule
from rig.core.basics.errors import RigError

WHAT_AN_INDEX_RECEIVES = (
    "Any command in the sandbox can now send these hosts anything that it can read, your source included: in the "
    "name of a package that it asks for, or, where you have no login, as an upload with a token of its own. Your "
    "logins stay outside the sandbox, and work only for reading. rig switches npm's audit off. A package's install "
    "scripts run in the sandbox, but what lands runs with your rights once you use it outside."
)


@click.command()
@remove_option
def installs(remove: bool) -> None:
    """Let pip, uv, npm, pnpm, Yarn, cargo and Go install packages into the project.

    They can reach the package indexes that your own settings name. Run this again when those change.
    """
    from rig.tools.installs import combined, discover

    stored = Stored(remove)
    setups = [] if remove else discover(stored.repository.trees)
    for setup in setups:
        click.echo(setup.name)
        for index in setup.indexes:
            downloads = f", with downloads from {', '.join(index.hosts[1:])}" if index.hosts[1:] else ""
            say(index.url + downloads, "  ")
            for host in index.hosts:
                warn_of_stricter_rule(stored, host, "  ")
        for line in (*setup.folders, *setup.notes):
            say(line, "  ")
    found = combined(setups)
    if not remove and not found.hosts and not found.folders:
        raise RigError("found no package index. Nothing was changed. `rig allow host HOST` allows one by name.")
    with stored.changing():
        stored.now = replace(stored.now, installs=None if remove else found)
    stored.report("installs into the workspace", remove)
    if found.hosts:
        click.echo()
        say(WHAT_AN_INDEX_RECEIVES)
