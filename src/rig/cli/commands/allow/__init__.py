"""`rig allow`: allow something in this project from now on, with no policy file."""

import click

from rig.cli.commands.allow import env, gpu, hosts, installs, login, paths, push


@click.group("allow")
def command() -> None:
    """Allow something in this project from now on, so that rig stops asking about it.

    It is stored outside the project, and an agent that is running has it from its next call. `rig policy` lists
    it. To take it back, give the same command with --remove.
    """


for each in (
    env.env,
    gpu.gpu,
    hosts.host,
    hosts.search,
    installs.installs,
    login.login,
    paths.disposable,
    paths.readable,
    push.push,
    push.fetch,
):
    command.add_command(each)
