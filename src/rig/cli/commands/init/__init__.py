"""`rig init`: list what an agent will need in this project, and allow it after one yes."""

import contextlib
import shlex

import click
from msgspec.structs import replace

from rig.cli.commands.allow.stored import Stored
from rig.cli.commands.init import others, services
from rig.cli.commands.init.project import ProjectFiles
from rig.cli.commands.init.rows import Need
from rig.cli.terminal.ask import confirm, terminal_approver
from rig.cli.terminal.screen import own_rows
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.facts.survey import Survey
from rig.core.policy import hosts
from rig.core.policy.allowances import Allowances
from rig.core.policy.globs import any_of
from rig.core.policy.rules import Policy
from rig.session.sharing import sharing_with, where_allowed

_MAX_LEFT_TO_USER = 10
_WHAT_IT_MEANS = "Any command in the sandbox could then use these, and send those hosts what it can read."
_BEYOND_UNDO = "What it changes in a service, such as the rows of a database, is not judged and cannot be undone."


@click.command("init")
def command() -> None:
    """Find what this project needs to be allowed, and ask once.

    It lists package indexes, local services, variables, caches and the repository's remotes, each with its `rig allow`
    command. Only a person at a terminal can say yes. It runs nothing of the project's, and changes no file in it.
    """
    stored = Stored(remove=False)
    needs = [need for need in _find(stored) if _would_help(need, stored.policy)]
    offered = [need for need in needs if need.is_offered]
    if shown := others.shown_anyway(stored.repository):
        _say(f"Commands already see {', '.join(shown)}. What they write there stays with rig.")
        click.echo()
    if left := [need for need in needs if not need.is_offered]:
        _show("Left for you to decide, since rig cannot tell that these are harmless:", left[:_MAX_LEFT_TO_USER])
        if more := left[_MAX_LEFT_TO_USER:]:
            _say(f"And {len(more)} more. A refusal names the command for each.")
            click.echo()
    if offered:
        _show(f"An agent in {where_allowed(stored.repository.top)} will need:", offered)
        _say(f"{_WHAT_IT_MEANS} {_BEYOND_UNDO * any(need.kind == 'host' for need in offered)}")
        _ask(stored, offered)
    else:
        _say(f"Found nothing more to allow in {stored.repository.top}. `rig policy` lists what is allowed.")
    if not stored.policy.allowances.push and "outside" not in stored.policy.forbid:
        _say("A push asks. To let an agent push its own branches and open pull requests: `rig allow push 'agent/*'`")


def _find(stored: Stored) -> list[Need]:
    repository, policy = stored.repository, stored.policy
    with contextlib.ExitStack() as stack:

        def files_of(tree: Repository) -> ProjectFiles:
            survey = stack.enter_context(contextlib.closing(Survey(tree, policy)))
            survey.refresh(files := stack.enter_context(Files(tree.top)))
            return ProjectFiles(files, policy, survey.secrets)

        project = files_of(repository)
        elsewhere = {top: files_of(Repository(top)) for top in sharing_with(repository.top)}
        return [
            *others.installs(project, repository),
            *others.fetch(repository, policy),
            *services.needs(project, elsewhere, policy),
            *others.caches(project),
        ]


def _would_help(need: Need, policy: Policy) -> bool:
    """Not if it is allowed already, or if a rule of the policy would still win."""
    if need.kind == "host":
        name, port = hosts.split(need.argument)
        return policy.host_verdict(name, int(port)).rule == "host.unknown"
    if need.kind == "env":
        tables = [layer.settings.env for layer in policy.layers]
        if any(need.argument in table.set or any_of(table.deny).match(need.argument) for table in tables):
            return False
    return _with(policy.allowances, need) != policy.allowances


def _with(allowed: Allowances, need: Need) -> Allowances:
    if need.kind == "installs":
        return replace(allowed, installs=need.installs)
    if need.kind == "fetch":
        return replace(allowed, fetch=True)
    field = "hosts" if need.kind == "host" else need.kind
    return replace(allowed, **{field: tuple(dict.fromkeys((*getattr(allowed, field), need.argument)))})


def _show(heading: str, needs: list[Need]) -> None:
    _say(heading)
    for need in needs:
        words = ["rig", "allow", need.kind, *filter(None, [need.argument])]
        click.secho(f"  {visible(shlex.join(words))}", bold=True)
        for line in need.about:
            _say(line, "      ")
    click.echo()


def _ask(stored: Stored, needs: list[Need]) -> None:
    if not terminal_approver():
        _say("Nothing was allowed, because nobody is at a terminal. Run `rig init` in one, or give the commands above.")
    elif not confirm("Allow all that it will need?"):
        _say("Nothing was allowed. To allow some of it, give those commands yourself.")
    else:
        stored = Stored(remove=False)  # A lock may have come while the question waited.
        with stored.changing():
            for need in needs:
                stored.now = _with(stored.now, need)
        _say("Allowed. `rig policy` lists it, and each command with --remove takes its part back.")


def _say(text: str, margin: str = "") -> None:
    """Every row keeps the margin, so that no file's name can pass for a line of the list."""
    click.echo("\n".join(own_rows(visible(text.strip()), margin)))
