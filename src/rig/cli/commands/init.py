"""`rig init`: list what an agent will need in this project, and allow it after one yes."""

import shlex

import click

from rig.cli.commands.allow import open_stored
from rig.cli.terminal.ask import confirm, terminal_approver
from rig.cli.terminal.screen import own_rows
from rig.core.basics.text import visible
from rig.session.needs import allow, find, shown_anyway
from rig.session.needs.rows import Need

_MAX_LEFT_TO_USER = 10
_WHAT_IT_MEANS = "Any command in the sandbox could then use these, and send those hosts what it can read."
_BEYOND_UNDO = "What it changes in a service, such as the rows of a database, is not judged and cannot be undone."


@click.command("init")
def command() -> None:
    """Find what this project needs to be allowed, and ask once.

    It lists package indexes, local services, variables, caches and the repository's remotes, each with its `rig allow`
    command. Only a person at a terminal can say yes. It runs nothing of the project's, and changes no file in it.
    """
    stored = open_stored()
    needs = find(stored)
    offered = [need for need in needs if need.is_offered]
    if shown := shown_anyway(stored.repository):
        _say(f"Commands already see {', '.join(shown)}. What they write there stays with rig.")
        click.echo()
    if left := [need for need in needs if not need.is_offered]:
        _show("Left for you to decide, since rig cannot tell that these are harmless:", left[:_MAX_LEFT_TO_USER])
        if more := left[_MAX_LEFT_TO_USER:]:
            _say(f"And {len(more)} more. A refusal names the command for each.")
            click.echo()
    if offered:
        _show(f"An agent in {stored.place} will need:", offered)
        _say(f"{_WHAT_IT_MEANS} {_BEYOND_UNDO * any(need.kind == 'host' for need in offered)}")
        _ask(offered)
    else:
        _say(f"Found nothing more to allow in {stored.repository.top}. `rig policy` lists what is allowed.")
    if not stored.policy.allowances.push and "outside" not in stored.policy.forbid:
        _say("A push asks. To let an agent push its own branches and open pull requests: `rig allow push 'agent/*'`")


def _show(heading: str, needs: list[Need]) -> None:
    _say(heading)
    for need in needs:
        words = ["rig", "allow", need.kind, *filter(None, [need.argument])]
        click.secho(f"  {visible(shlex.join(words))}", bold=True)
        for line in need.about:
            _say(line, "      ")
    click.echo()


def _ask(needs: list[Need]) -> None:
    if not terminal_approver():
        _say("Nothing was allowed, because nobody is at a terminal. Run `rig init` in one, or give the commands above.")
    elif not confirm("Allow all that it will need?"):
        _say("Nothing was allowed. To allow some of it, give those commands yourself.")
    else:
        allow(open_stored(), needs)  # Opened anew, since a lock may have come while the question waited.
        _say("Allowed. `rig policy` lists it, and each command with --remove takes its part back.")


def _say(text: str, margin: str = "") -> None:
    """Every row keeps the margin, so that no file's name can pass for a line of the list."""
    click.echo("\n".join(own_rows(visible(text.strip()), margin)))
