"""`rig run`: give the agent one task."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from rig.agent import events
from rig.agent.events import Ended, Event, Heard, Notice, Piece, Printed, Show
from rig.agent.loop import Budget, OutOfTime
from rig.agent.session import Session, open_session
from rig.cli.chat.mentions import completed
from rig.cli.chat.progress import WAITING, Progress, name_the_wait
from rig.cli.chat.speech import prose, spoken
from rig.cli.shared.common import bypass_is_on, draft_option, head_option, open_gate, policy_option
from rig.cli.shared.model_options import model_options
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.keyboard import Keyboard
from rig.cli.terminal.live import live, tell
from rig.core.basics.errors import RigError, UsageError

MAX_TASK = 1 << 20
_EXIT_CODES = {"done": 0, "error": 1, "interrupted": 130}
_ONE_EVENT_AT_A_TIME = threading.Lock()


@click.command("run")
@click.argument("task", required=False)
@policy_option
@draft_option
@click.option("--resume", is_flag=True, help="Carry on this folder's last conversation. A new TASK follows it up.")
@click.option("--json", "as_json", is_flag=True, help="Print events on stdout, one JSON object a line.")
@click.option(
    "--max-turns", type=click.IntRange(1), metavar="N", default=100, help="Stop after N replies. Default: 100."
)
@click.option("--max-seconds", type=click.IntRange(1, 10**8), metavar="N", help="Stop after N seconds.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Stop once N tokens are used, in and out.")
@model_options
@head_option
def command(
    task: str | None,
    policy: str | None,
    draft: str | None,
    resume: bool,
    as_json: bool,
    max_turns: int,
    max_seconds: int | None,
    max_tokens: int | None,
    wants_head: bool,
    **flags: Any,
) -> None:
    """Give rig's own agent one TASK, in the current folder. Without TASK, or with -, read it from stdin.

    Ordinary changes land in your files as it works, and `rig undo` takes them back. For the others rig asks you, or
    holds them for `rig review` if nobody is there. To leave it alone for long, give it a draft:

    \b
      rig run --draft night "fix the failing tests"
      rig review

    The exit code is 0 if the model finished, 3 if it finished but a call was refused, 4 if it was stopped at a limit
    or for repeating itself, and 1 on an error.
    """
    # On one terminal nobody can tell stdout from stderr, so there the answer is shown as it arrives.
    on_one_terminal = os.isatty(1) and os.isatty(2) and os.path.sameopenfile(1, 2)
    progress = Progress(streams=on_one_terminal, wants_head=wants_head)
    keyboard = Keyboard(complete=partial(completed, Path()))
    # In a pipeline the keys may be meant for another program, such as a pager.
    listens = on_one_terminal and not as_json and terminal_approver()
    show = _show_as_json if as_json else progress
    task = _task(task, resume)
    ended = Ended("interrupted")
    try:
        with (
            _stopping(max_seconds),
            session_here(show, flags, policy, resume, task, draft) as session,
            live.listening(keyboard) if listens else contextlib.nullcontext(),
            _waits_as_notices() if as_json else progress.turn(session),
        ):
            repeated = resume and session.agent.memory.has_task(task)
            ended = session.work(None if repeated else task, Budget(max_turns, max_tokens), keyboard.for_model)
    except KeyboardInterrupt as stop:  # Outside a turn, so there is nothing more to report.
        if isinstance(stop, OutOfTime) and not ended.journal:
            ended = Ended("time")
    except RigError as error:
        if as_json:
            show(replace(ended, reason="error", error=str(error)))
        raise
    if ended.answer and not as_json and not progress.has_spoken:
        print_answer(ended.answer)
    show(ended)
    if unsent := keyboard.unsent()[0]:
        progress.note(f"The model did not get this. `rig run --resume TEXT` sends it:\n{unsent}", "yellow")
    if ended.error and as_json:
        raise RigError(ended.error)
    sys.exit(_EXIT_CODES.get(ended.reason, 4) or 3 * bool(ended.refused))


def session_here(
    show: Show,
    flags: dict[str, Any],
    policy: str | None,
    resume: bool,
    task: str | None = None,
    draft: str | None = None,
) -> contextlib.AbstractContextManager[Session]:
    """A session whose questions and warnings go to this terminal."""
    warn = partial(tell, colour="yellow")
    return open_session(show, flags, policy, resume, task, draft, open_gate=open_gate, tell=warn, bypass=bypass_is_on())


def print_answer(answer: str) -> None:
    text = prose(answer.strip().replace("\r\n", "\n"))
    try:
        click.echo("\n".join(spoken(answer)) if os.isatty(1) else text)
    except BrokenPipeError:  # The reader has had enough. The summary still matters.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _task(given: str | None, resume: bool) -> str | None:
    if given is None and resume:
        return None
    if given == "-" or (given is None and sys.stdin and not sys.stdin.isatty()):
        data = sys.stdin.buffer.read(MAX_TASK + 1) if sys.stdin else b""
    else:
        data = (given or "").encode(errors="surrogateescape")
    return task_from(data)


def task_from(data: bytes) -> str:
    if len(data) > MAX_TASK:
        raise UsageError(f"the task is over {MAX_TASK >> 20} MB. Put the material in a file, and name it in the task.")
    try:
        task = data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise UsageError("the task is not UTF-8 text. Save it as UTF-8.") from None
    if not task:
        raise UsageError('there is no task. Give it as an argument, as in `rig run "fix the tests"`, or on stdin.')
    return task


@contextlib.contextmanager
def _stopping(seconds: int | None) -> Iterator[None]:
    """The time limit and a polite kill stop a request or a command just as Ctrl-C does."""

    def stop(number: int, _: object) -> None:
        raise OutOfTime if number == signal.SIGALRM else KeyboardInterrupt

    signal.signal(signal.SIGALRM, stop)
    before = signal.signal(signal.SIGTERM, stop)
    signal.alarm(seconds or 0)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _waits_as_notices() -> Iterator[None]:
    with live.running(report=lambda wait: _print_json(Notice(f"Still at work: {wait}."))):
        live.wait(WAITING)
        yield


def _show_as_json(event: Event) -> None:
    name_the_wait(event)
    if not isinstance(event, Piece | Printed | Heard):
        _print_json(event)


def _print_json(event: Event) -> None:
    # In ASCII, so that nothing in it can act on a terminal or be taken for a line break.
    with _ONE_EVENT_AT_A_TIME:
        click.echo(json.dumps({"version": events.VERSION, **msgspec.to_builtins(event)}))
