"""Bare `rig`: a conversation at the terminal."""

import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from rig.agent.loop import Budget
from rig.agent.session import Session
from rig.cli.chat.mentions import completed
from rig.cli.chat.progress import Progress
from rig.cli.chat.speech import spoken
from rig.cli.commands import run
from rig.cli.commands.chat import slash
from rig.cli.overview import COMMANDS
from rig.cli.shared.common import bypass_is_on, draft_option, head_option, policy_option
from rig.cli.shared.model_options import model_options
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.keyboard import Keyboard, typed_rows
from rig.cli.terminal.live import live
from rig.cli.terminal.screen import clipped, is_terminal, own_rows, paint, wrapped
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.text import one_line, visible
from rig.wording.short import shortened

_COMMANDS = {
    "/diff": "show what the agent has changed in your files (--last, --names)",
    "/undo": "take back what the last command or edit changed (--all, --keep-edited)",
    "/redo": "put back what the last undo took",
    "/jobs": "list what commands have left running",
    "/review": "list drafts and held change sets; then /review show, land or drop NAME",
    "/continue": "carry on with a task that was stopped",
    "/help": "show this",
    "/exit": "leave; `rig --resume` comes back",
}
_KEYS = {
    "Enter": "send; while the agent works, queue the line for its next step",
    "@, Tab": "complete a file's name, or a command",
    "Alt-Enter": "start a new line, as does \\ before Enter",
    "Up, Ctrl-R": "recall or search what you typed before",
    "Ctrl-C": "stop the agent and its command, or clear the line",
    "Ctrl-D": "leave",
}
_LIKE_A_COMMAND = re.compile(r"/[\w?-]*")


@click.command("rig", context_settings={"allow_interspersed_args": False, "help_option_names": ["-h", "--help"]})
@click.argument("words", nargs=-1, metavar="")
@policy_option
@draft_option
@click.option("--resume", is_flag=True, help="Carry on this folder's last conversation.")
@click.option(
    "--max-turns", type=click.IntRange(1), metavar="N", default=100, help="Pause after N replies. Default: 100."
)
@model_options
@head_option
@click.pass_context
def command(
    context: click.Context,
    /,
    words: tuple[str, ...],
    policy: str | None,
    draft: str | None,
    resume: bool,
    max_turns: int,
    wants_head: bool,
    **flags: Any,
) -> None:
    """Talk with rig's own agent in the current folder. With a pipe or a file on stdin, do the task that it holds.

    `rig --help` lists the other commands.
    """
    if words and words[0] in COMMANDS:
        raise UsageError(f"options go after the command, as in `rig {words[0]} [OPTIONS]`. Nothing ran.")
    if words:
        raise UsageError('a conversation takes no argument. For one task, use `rig run [OPTIONS] "TASK"`.')
    if not os.isatty(0):
        context.invoke(run.command, task="-", **{key: value for key, value in context.params.items() if key != "words"})
    elif not terminal_approver():
        raise UsageError("a conversation needs a terminal on stdin and stderr, in the foreground. Use `rig run TASK`.")
    else:
        progress = Progress(streams=True, in_chat=True, wants_head=wants_head)
        with run.session_here(progress, flags, policy, resume, draft=draft) as session:
            _Chat(session, progress, Budget(max_turns)).hold()
            if session.agent.memory.task:
                progress.note_head(session.agent.gate.journal.head)


class _Chat:
    def __init__(self, session: Session, progress: Progress, budget: Budget) -> None:
        self._session, self._progress, self._budget = session, progress, budget
        self._interrupted = 0.0
        self._keyboard = Keyboard(_is_command, partial(completed, session.agent.gate.workspace))
        # Whether lines that are still queued are taken up by themselves. After a stop, the user has to look first.
        self._goes_on = True

    def hold(self) -> None:
        self._greet()
        from rig.cli.chat.prompt import Prompt  # Late, because it takes longer to load than all the rest.

        gate = self._session.agent.gate
        prompt = Prompt(gate.state, gate.workspace, _COMMANDS, self._keyboard)
        signal.signal(signal.SIGINT, self._interrupt)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            # As an exception, so that the command is stopped and the terminal is put right.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
        while True:
            try:
                live.say("")
                line = self._next_line(prompt.read)
                self._interrupted, self._goes_on = 0.0, False
                try:
                    self._goes_on = self._take(line)
                finally:
                    prompt.remember_queued()
            except EOFError:
                break
            except KeyboardInterrupt:
                self._note("Ctrl-D or /exit leaves.")
            except (RigError, OSError) as error:
                if not is_terminal():
                    raise
                self._note(str(error), "red")
        if self._session.agent.memory.task:
            self._note("`rig --resume` comes back to this conversation.")

    def _next_line(self, read: Callable[[str], str]) -> str:
        if self._goes_on and self._keyboard.lines:
            line = self._keyboard.lines.popleft()
            live.say(*typed_rows(line))
            return line
        text, commands = self._keyboard.unsent()
        if commands:
            self._note(f"Not run, because the work before it was stopped: {', '.join(commands)}", "yellow")
        return read(text)

    def _interrupt(self, *_: object) -> None:
        """A second Ctrl-C on the heels of the first must not cut the clearing up short."""
        if time.monotonic() - self._interrupted > 1:
            self._interrupted = time.monotonic()
            raise KeyboardInterrupt

    def _take(self, line: str) -> bool:
        """Returns whether it was carried out to its end."""
        if not line.strip():
            return True
        if not _is_command(line):
            return self._work(run.task_from(line.encode(errors="surrogateescape")))
        name, *arguments = line.split()
        known = name.lower()
        if known in ("/exit", "/quit", "exit", "quit"):
            raise EOFError
        if known in ("/help", "/?"):
            _help()
        elif known == "/continue":
            memory = self._session.agent.memory
            if arguments:
                raise UsageError("/continue takes nothing more. To add to the task, just type it.")
            if not memory.task or memory.so_far.reason == "done":
                raise UsageError("there is no stopped task to carry on with.")
            return self._work(None)
        elif known in slash.NAMES:
            if bypass_is_on() or self._session.agent.gate.policy.name == "classic":
                self._note("This conversation has no sandbox, so its changes are not tracked here.", "yellow")
            elif (draft := self._session.agent.gate.draft) and known in ("/diff", "/undo", "/redo"):
                self._note(f"This is about the real files. For the draft, use `/review show {draft.name}`.", "yellow")
            slash.perform(self._session, known, arguments)
        else:
            raise UsageError(f"there is no command {name}. /help lists them. To send it as a task, put a space first.")
        return True

    def _work(self, task: str | None) -> bool:
        with live.listening(self._keyboard):
            with self._progress.turn(self._session):
                ended = self._session.work(task, self._budget, self._keyboard.for_model)
            if ended.answer and not os.isatty(1):
                run.print_answer(ended.answer)
            self._progress(ended)
        return ended.reason == "done"

    def _greet(self) -> None:
        agent = self._session.agent
        folder, policy = agent.gate.workspace, "BYPASS" if bypass_is_on() else agent.gate.policy.name
        with contextlib.suppress(ValueError, RuntimeError):
            folder = "~" / folder.relative_to(Path.home().resolve())
        setting = visible(f"model {agent.client.model}, policy {policy}, in {folder}")
        if agent.gate.draft:
            setting += f", in the draft {agent.gate.draft.name}"
        first, *rest = wrapped(setting, "rig  ", "     ", words=True)
        live.say(paint("rig", "cyan", bold=True) + first[3:], *rest)
        live.say(paint(clipped("     /help lists commands and keys. Ctrl-D leaves."), dim=True))
        if task := agent.memory.task:
            live.say("")
            self._note(f"Resumed. The last task was: {one_line(task)}")
            live.say(*spoken(shortened(agent.memory.so_far.answer, 600)))
            if agent.memory.so_far.reason != "done":
                self._note("It was not finished. `/continue` carries on.", "yellow")

    def _note(self, text: str, colour: str | None = None) -> None:
        live.say(*(paint(row, colour, dim=not colour) for row in own_rows(text, "rig: ")))


def _is_command(line: str) -> bool:
    """Whether it is for rig and not for the model. A mistyped command is, but a path that exists is not."""
    name = line.split()[0]
    if name.lower() in (*_COMMANDS, "/quit", "/?") or line.lower() in ("exit", "quit"):
        return True
    return line.startswith("/") and bool(_LIKE_A_COMMAND.fullmatch(name)) and (name == "/" or not os.path.lexists(name))


def _help() -> None:
    for table in (_COMMANDS, _KEYS):
        live.say("")
        for name, meaning in table.items():
            first, *rest = wrapped(meaning, " " * 14, " " * 14, words=True)
            live.say(paint(f"  {name:<12}", bold=True) + first[14:], *rest)
