"""`rig exec`: put one command through the gate."""

import codecs
import contextlib
import os
import select
import signal
import sys
from typing import NoReturn

import click

from rig.cli.ask import terminal_approver
from rig.cli.common import command_line, draft_option, fill_closed_streams, open_gate, policy_option
from rig.cli.history import open_review
from rig.cli.screen import tell
from rig.core.basics.state import short_id
from rig.core.basics.text import visible
from rig.core.basics.types import Call, Verdict
from rig.wording.refusal import for_person

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Stopped(BaseException):
    """Not an Exception, which the gate would report as a refusal. Its argument is the signal."""


class _Stream:
    """Passes output on as it comes: as it is to a pipe or a file, and as mere text to a terminal."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._is_terminal = descriptor, os.isatty(descriptor)
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._carried = ""
        self.mid_line = False

    def write(self, data: bytes, final: bool = False) -> None:
        if self._is_terminal:
            text = self._carried + self._decoder.decode(data, final)
            self._carried = "\r" if text.endswith("\r") and not final else ""  # It may be half of a CRLF.
            data = visible(text.removesuffix(self._carried).replace("\r\n", "\n"), keep="\n\t").encode()
        while data:
            self.mid_line = not data.endswith(b"\n")
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except BrokenPipeError:
                _stop(signal.SIGPIPE)


def _stop(number: int, _frame: object = None) -> NoReturn:
    for each in _STOPPING:
        signal.signal(each, signal.SIG_IGN)  # A second Ctrl-C must not cut the clearing up short.
    raise _Stopped(number)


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
    streams, conversation = {1: _Stream(1), 2: _Stream(2)}, ""
    try:
        for number in _STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _stop)
        with open_gate(policy, draft=draft) as gate:
            conversation = gate.conversation
            stdin = None if os.isatty(0) else 0
            result = gate.submit(call, sink=lambda stream, data: streams[stream].write(data), stdin=stdin)
            for stream in streams.values():
                stream.write(b"", final=True)
            # Before the gate closes, because what it says then, such as that a job has ended, comes later.
            if result.note:
                if streams[2].mid_line or (streams[1].mid_line and os.isatty(1)):
                    click.echo(err=True)
                tell(for_person(result.note))
    except _Stopped as stopped:
        with contextlib.suppress(OSError):
            _report_stop(stopped.args[0], policy, conversation, draft)
        sys.exit(128 + stopped.args[0])
    if result.refused and not result.held and not terminal_approver() and all(map(_is_for_a_person, result.refused)):
        tell("Nobody could be asked: for that, stdin and stderr have to be a terminal, with rig in the foreground.")
    sys.exit(result.exit_code)


def _is_for_a_person(verdict: Verdict) -> bool:
    return verdict.decision == "ask" and verdict.rule not in ("gate.error", "host.private")


def _report_stop(number: int, policy: str | None, conversation: str, draft: str | None) -> None:
    """The signal may have come at any step, so the store says how far things got."""
    fate = "No change set landed."
    if conversation and draft:
        fate = "What it had changed stays in the draft."
    elif conversation:
        with open_review(policy) as review, review.workspace.store.lock():
            last = review.last_of(conversation)
        if "landed" in last:
            fate = "Its changes had landed. `rig undo` takes them back."
        elif "held" in last:
            fate = f"Its change set is held: see `rig review show {short_id(last['held'].id)}`."
    if number == signal.SIGINT and os.isatty(2):
        click.echo(err=True)
    why = "its output was closed" if number == signal.SIGPIPE else signal.Signals(number).name
    tell(f"The command was stopped ({why}). {fate}")
