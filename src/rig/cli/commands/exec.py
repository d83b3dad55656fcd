"""`rig exec`: put one command through the gate."""

import contextlib
import os
import signal
import sys

import click

from rig.cli.shared.common import command_line, draft_option, fill_closed_streams, open_gate, policy_option
from rig.cli.shared.history import open_review
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.passing_on import PassedOn, Signalled, stop_on_signals
from rig.core.basics.types import Call, Verdict
from rig.wording.refusal import for_person


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1)
@policy_option
@draft_option
@click.option("--outside", is_flag=True, help="Run it with no sandbox and no undo, if a person says yes.")
def command(words: tuple[str, ...], policy: str | None, draft: str | None, outside: bool) -> None:
    """Run one COMMAND behind the gate, as an agent's would be.

    It runs in a sandbox, on a copy of the project. Its changes land in your files if nothing of yours would be lost
    and nothing protected changes. Otherwise rig asks you, or holds them for `rig review`.

    Several words are passed on exactly. One quoted argument is a shell command line, as in 'make && make test'.

    The exit code is the command's own, or 125 when rig refuses.
    """
    call = Call("run", {"command": command_line(words), "outside": outside})
    fill_closed_streams()
    output, conversation = PassedOn(), ""
    try:
        stop_on_signals()
        with open_gate(policy, draft=draft, agent="rig exec") as gate:
            conversation = gate.conversation
            stdin = None if os.isatty(0) else 0
            result = gate.submit(call, sink=output.write, stdin=stdin)
            output.flush()
            # Before the gate closes, because what it says then, such as that a job has ended, comes later.
            if result.note:
                output.end_line()
                tell(for_person(result.note))
    except Signalled as stopped:
        with contextlib.suppress(OSError):
            _report_stop(stopped, policy, conversation, draft)
        sys.exit(stopped.code)
    if result.refused and not result.held and not terminal_approver() and all(map(_is_for_a_person, result.refused)):
        tell("Nobody could be asked: for that, stdin and stderr have to be a terminal, with rig in the foreground.")
    sys.exit(result.exit_code)


def _is_for_a_person(verdict: Verdict) -> bool:
    return verdict.decision == "ask" and verdict.rule not in ("gate.error", "host.private")


def _report_stop(stopped: Signalled, policy: str | None, conversation: str, draft: str | None) -> None:
    """The signal may have come at any step, so the store says how far things got."""
    fate = "No change set landed."
    if conversation and draft:
        fate = "What it had changed stays in the draft."
    elif conversation:
        with open_review(policy) as review, review.lock():
            last = review.last_of(conversation)
            if "landed" in last:
                fate = "Its changes had landed. `rig undo` takes them back."
            elif "held" in last:
                fate = f"Its change set is held: see `rig review show {review.short_id(last['held'].id)}`."
    if stopped.number == signal.SIGINT and os.isatty(2):
        click.echo(err=True)
    tell(f"The command was stopped ({stopped.why}). {fate}")
