"""`rig allow`: allow something in this project from now on, with no policy file."""

import textwrap

import click

from rig.api import load_policy
from rig.cli.terminal.live import tell
from rig.core.basics.text import visible
from rig.session.allowing import local, network
from rig.session.allowing.stored import Stored

_remove_option = click.option("--remove", is_flag=True, help="Take it back.")


@click.group("allow")
def command() -> None:
    """Allow something in this project from now on, so that rig stops asking about it.

    It is stored outside the project, and an agent that is running has it from its next call. `rig policy` lists
    it. To take it back, give the same command with --remove.
    """


@command.command()
@click.argument("name")
@_remove_option
def env(name: str, remove: bool) -> None:
    """Give commands the real value of the variable NAME.

    It comes from the shell that starts rig, or else from the project's env files, such as .env. There, only this
    name shows its real value. rig stores the name, and not the value.
    """
    local.env(open_stored(remove), name)


@command.command()
@_remove_option
def gpu(remove: bool) -> None:
    """Let commands use the GPU: the NVIDIA, AMD and DRI devices."""
    local.gpu(open_stored(remove))


@command.command()
@click.argument("name", metavar="HOST[:PORT]")
@_remove_option
def host(name: str, remove: bool) -> None:
    """Let commands connect to HOST.

    With no port, a name means ports 80 and 443, and an address or localhost means every port. *.example.org covers
    the names below example.org.
    """
    network.host(open_stored(remove), name)


@command.command()
@_remove_option
def search(remove: bool) -> None:
    """Let a wrapped agent use its provider's web search and fetch.

    These run at the provider, as Claude Code's WebSearch and Codex's web search do, and can reach any site.
    """
    network.search(open_stored(remove))


@command.command()
@_remove_option
def installs(remove: bool) -> None:
    """Let pip, uv, npm, pnpm, Yarn, cargo and Go install packages into the project.

    They can reach the package indexes that your own settings name. Run this again when those change.
    """
    network.installs(open_stored(remove))


@command.command()
@click.argument("host")
@click.argument("variable")
@_remove_option
def login(host: str, variable: str, remove: bool) -> None:
    """Let commands read from HOST with the token in VARIABLE.

    They get a stand-in in VARIABLE. rig puts the real value in its place, in the headers of GET and HEAD requests to
    HOST, and refuses other requests there. HOST is reached over HTTPS. A URL allows only what is below it.
    """
    network.login(open_stored(remove), host, variable)


@command.command()
@click.argument("path")
@_remove_option
def disposable(path: str, remove: bool) -> None:
    """Let commands remove or wipe PATH with no question.

    PATH is a file or folder of the project.
    """
    local.disposable(open_stored(remove), path)


@command.command()
@click.argument("path")
@_remove_option
def readable(path: str, remove: bool) -> None:
    """Let commands read PATH, a file or folder outside the project.

    A wrapped agent or a background job that is running has it within a second. Secret files near the top of a folder,
    such as .env, stay hidden.
    """
    local.readable(open_stored(remove), path)


@command.command()
@click.argument("pattern")
@_remove_option
def push(pattern: str, remove: bool) -> None:
    """Let an agent push the branches that fit PATTERN, such as 'agent/*', and open pull requests for them.

    A push still asks if it is forced, or if a new commit changes a protected path or holds one of your secrets.
    It also allows all that `rig allow fetch` does. Your login stays outside the sandbox.
    """
    network.push(open_stored(remove), pattern)


@command.command()
@_remove_option
def fetch(remove: bool) -> None:
    """Let commands fetch from this repository's remotes, and read its issues, pull requests and checks with gh.

    Your own git and gh do it, outside the sandbox, so no command gets your login.
    """
    network.fetch(open_stored(remove))


def open_stored(remove: bool = False) -> Stored:
    return Stored(load_policy, _say, tell, removes=remove)


def _say(text: str) -> None:
    """Every row keeps the text's indent. A command in backquotes stays on one, so that it can be copied."""
    parts, indent = visible(text).split("`"), "  " * text.startswith("  ")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    rows = textwrap.wrap("`".join(parts), 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    click.echo("\n".join(rows).replace("\0", " "))
