"""`rig wrap`: run another agent behind the gate, in the user's own tree or in a draft."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from rig.api import Gate
from rig.cli.shared.common import bypass_is_on, fill_closed_streams, policy_option
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.waiting import wrap_end
from rig.core.basics.errors import UsageError
from rig.guests import briefing
from rig.guests.wrap import run_wrapped
from rig.wording.refusal import REFUSED


@click.command("wrap", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- AGENT [ARGS]...", nargs=-1)
@policy_option
@click.option(
    "--draft", metavar="NAME", help="Work in this draft, a private copy, and leave all of it for `rig review`."
)
@click.option(
    "--profile",
    metavar="NAME|FILE",
    help="Which agent it is, if the program has another name. Or a profile of your own.",
)
def command(words: tuple[str, ...], policy: str | None, draft: str | None, profile: str | None) -> None:
    """Run another agent, such as claude, codex, opencode, qwen or mini, behind the gate.

    It works in your own tree: each step lands in your files within a second, and your edits reach it as fast. What
    needs your yes waits, without holding up the rest. Answer in `rig watch`, at the end, or with `rig review`. The
    agent gets a stand-in for your API key.

    \b
      rig wrap -- claude
      rig wrap --draft night -- codex exec "fix the failing tests"

    The exit code is the agent's, or 125 if its work waits.
    """
    if not words or not words[0].strip():
        raise UsageError("name the agent after `--`, as in `rig wrap -- claude`.")
    if bypass_is_on() or policy == "classic":
        raise UsageError("`rig wrap` needs the guarded policy. Leave out --policy classic and RIG_AUTO_APPROVE.")
    fill_closed_streams()
    agent = briefing.agent_for(words, profile, policy)
    has_screen, kept_back = False, list[str]()

    def say(message: str) -> None:
        """While the agent has the screen, rig's words wait."""
        if not has_screen:
            tell(message)
        elif not message.startswith("Now waiting"):
            kept_back.append(message)

    try:
        approver = terminal_approver()
        with Gate(Path.cwd(), policy=policy, approver=approver, tell=say, draft=draft, agent=agent.name) as gate:
            gate.learn_secrets()
            folder = gate.draft.path if gate.draft else None
            home = agent.home(gate.repository, gate.policy, gate.state, folder, gate.mask_for_model())
            _tell_all(briefing.before(agent, gate, home.left_out))
            has_screen = True
            run = run_wrapped(gate, agent, home)
    finally:
        for message in dict.fromkeys(kept_back):
            tell(message)
    _tell_all(briefing.after(run, gate))
    if draft is not None:
        tell(f"The work stays in the draft {draft}, and your files are as they were.")
        tell(f"See it with `rig review show {draft}`, and land it with `rig review land {draft}`.")
    elif run.ending and not wrap_end.settle(run.ending, words[0], policy, may_ask=briefing.may_ask_after(run)):
        sys.exit(REFUSED)
    sys.exit(briefing.exit_code(run))


def _tell_all(remarks: Iterable[briefing.Remark]) -> None:
    for text, is_warning in remarks:
        tell(text, "yellow" if is_warning else None)
