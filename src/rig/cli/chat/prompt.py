"""Reads what the person types: with editing and history, or plainly where the terminal can do no more."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, completion_is_selected, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from rig.cli.chat.mentions import completed, completions, mention_at_end
from rig.cli.terminal.keyboard import Keyboard
from rig.cli.terminal.screen import can_redraw, paint
from rig.core.basics.text import visible


class Prompt:
    """Between two prompts, `keyboard` takes the keys."""

    def __init__(self, state: Path, workspace: Path, commands: Iterable[str], keyboard: Keyboard) -> None:
        self._keyboard = keyboard
        self._session: PromptSession[str] | None = None
        if not can_redraw():
            return
        output = Vt100_Output.from_pty(sys.stderr, term=os.environ.get("TERM"))
        output.enable_cpr = False  # The terminal's reply could come late, and be read as typing.
        self._session = PromptSession(
            ANSI(paint("> ", "cyan", bold=True)),
            multiline=True,
            prompt_continuation="  ",
            history=_History(state / "history-v1"),
            key_bindings=_keys(workspace),
            completer=_Names(workspace, commands),
            complete_while_typing=Condition(_is_in_a_mention),
            enable_suspend=True,
            output=output,
            color_depth=ColorDepth.from_env(),  # NO_COLOR.
        )

    def read(self, start: str) -> str:
        """`start` is typed already. Raises EOFError for Ctrl-D, and KeyboardInterrupt for Ctrl-C on an empty line."""
        if not (session := self._session):
            return _read_plainly(start)
        try:
            line = session.prompt(default=start, handle_sigint=False)
        except SystemExit:  # A signal can come while it first draws, before it is ready to tidy up.
            with contextlib.suppress(OSError):
                session.output.disable_bracketed_paste()
                session.output.enable_autowrap()
                session.output.show_cursor()
                session.output.flush()
            raise
        for press in get_typeahead(session.input):  # These came with the Enter, and would sit out the whole turn.
            self._keyboard.press(press)
        return line

    def remember_queued(self) -> None:
        """Add the lines that were typed during a turn to the history."""
        entered, self._keyboard.entered = self._keyboard.entered, []
        if self._session:
            for line in entered:
                self._session.history.append_string(line)


class _Names(Completer):
    def __init__(self, workspace: Path, commands: Iterable[str]) -> None:
        self._workspace, self._commands = workspace, list(commands)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if mention := mention_at_end(text):
            yield from (Completion(name, -len(mention)) for name in completions(self._workspace, mention))
        else:
            yield from (Completion(name, -len(text)) for name in self._commands if name.startswith(text))


def _is_in_a_mention() -> bool:
    return bool(mention_at_end(get_app().current_buffer.document.text_before_cursor))


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):  # Losing a line of history must not lose the task.
            os.close(os.open(self.filename, os.O_WRONLY | os.O_CREAT, 0o600))
            super().store_string(string)


def _keys(workspace: Path) -> KeyBindings:
    """In a search of the history, the keys keep their usual meaning."""
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None  # This Enter takes the name that was picked from the list.
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("tab", filter=~is_searching & Condition(_is_in_a_mention) & ~completion_is_selected)
    def complete(event: KeyPressEvent) -> None:
        """The list that comes up while typing may not be ready yet, so this does not wait for it."""
        buffer = event.current_buffer
        mention = mention_at_end(buffer.document.text_before_cursor)
        if (longer := completed(workspace, mention)) != mention:
            buffer.delete_before_cursor(len(mention))
            buffer.insert_text(longer)
        elif buffer.complete_state:
            buffer.complete_next()
        else:
            buffer.start_completion(select_first=True)

    @keys.add("escape", "enter", filter=~is_searching)
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=~is_searching)
    def clear(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.text = ""
        else:
            event.app.exit(exception=KeyboardInterrupt)

    return keys


def _read_plainly(start: str) -> str:
    """`start` cannot be edited here. Enter sends it with whatever is added, and Ctrl-C drops it."""
    lines: list[bytes] = []
    shown = visible(start, keep="\n").replace("\n", "\n  ")
    try:
        while True:
            print("  " if lines else f"> {shown}", end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.buffer.readline()):
                raise EOFError
            lines.append(line.removesuffix(b"\n").removesuffix(b"\\"))
            if not line.endswith(b"\\\n"):
                return start + b"\n".join(lines).decode(errors="surrogateescape")
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        raise
