"""`rig check`: explain the verdict on a command, without running it."""

import sys
from pathlib import Path

import click

from rig.api import load_policy
from rig.cli.shared.common import bypass_is_on, command_line, policy_option
from rig.cli.terminal.live import tell
from rig.core.basics.text import visible
from rig.core.basics.types import Call
from rig.session.stored import needs_no_question
from rig.tools import classic


@click.command("check")
@click.argument("words", metavar="[--] COMMAND...", nargs=-1, required=True)
@policy_option
def command(words: tuple[str, ...], policy: str | None) -> None:
    """Say whether COMMAND could start with no question, and by which rule. Nothing is run.

    Give COMMAND as one quoted argument, or as several words after `--`. The exit code is 0 if it would run with no
    question, and 3 if not.
    """
    text, rules, bypass = command_line(words), load_policy(Path.cwd(), policy), bypass_is_on()
    verdict = rules.classify(Call("run", {"command": text}))
    allowed = needs_no_question(rules, text, verdict, tell, bypass=bypass)
    lines = [f"{verdict.decision}: {verdict.reason}", f"rule: {verdict.rule}"]
    if rules.name == "classic":
        lines.append(f"Warning: {classic.WARNING}")
    else:
        lines += [
            f"from: {layer.name} layer, {layer.file}"
            for layer in rules.layers
            for rule in layer.settings.command
            if (rule.id, rule.decision) == (verdict.rule, verdict.decision)
        ]
    if bypass and not allowed:
        lines[:1] = ["deny: RIG_AUTO_APPROVE=1 is set, and the policy forbids bypass", f"otherwise: {lines[0]}"]
    elif bypass:
        lines[:1] = ["allow: BYPASS, because RIG_AUTO_APPROVE=1 is set", f"otherwise: {lines[0]}"]
        lines.append("It would run with no gate, no sandbox and no undo.")
    elif allowed:
        if verdict.decision == "ask":
            lines[:1] = ['allow: you answered "always" (`rig policy --forget` clears that)', f"otherwise: {lines[0]}"]
        if rules.name != "classic":
            lines.append("It would run in the sandbox, and its effects are still judged after it runs.")
    click.echo("\n".join(map(visible, lines)))
    sys.exit(0 if allowed else 3)
