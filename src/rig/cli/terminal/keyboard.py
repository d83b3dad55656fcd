"""Takes what the user types while the agent works: the lines that are queued, and the one that is half typed."""

import codecs
import contextlib
import os
import re
import select
import sys
import termios
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rig.cli.terminal.screen import can_redraw, clipped, in_foreground, paint, wrapped
from rig.core.basics.text import one_line, visible

if TYPE_CHECKING:
    from prompt_toolkit.input.vt100_parser import Vt100Parser
    from prompt_toolkit.key_binding import KeyPress

_LOCAL_MODES, _SPECIAL_KEYS = 3, 6
_MARK_PASTES, _STOP_MARKING_PASTES = "\x1b[?2004h", "\x1b[?2004l"
# After this many seconds with no key, the user has stopped typing.
_PAUSE = 0.8
_QUEUED_ROWS = _TYPED_ROWS = 3


class Keyboard:
    """`is_command` tells a line that is for rig from one for the model. `complete` gives a text as Tab leaves it."""

    def __init__(
        self, is_command: Callable[[str], bool] = lambda _: False, complete: Callable[[str], str] = str
    ) -> None:
        self.lines: deque[str] = deque()
        self.text = ""
        # Every line that was ever queued, until the prompt has put it in its history.
        self.entered: list[str] = []
        self._is_command, self._complete = is_command, complete
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._parser: Vt100Parser | None = None
        self._modes_before: list[Any] | None = None
        self._last_key, self._after_escape, self._is_gone = 0.0, False, False

    def for_model(self) -> list[str]:
        """Take the lines up to the first command. That has to wait for the turn's end, and the order must hold."""
        taken = []
        while self.lines and not self._is_command(self.lines[0]):
            taken.append(self.lines.popleft())
        return taken

    def unsent(self) -> tuple[str, list[str]]:
        """Take all that is left: the words for the model as one text, and the commands."""
        commands = [line for line in self.lines if self._is_command(line)]
        words = [line for line in self.lines if line not in commands]
        text, self.text = "\n".join(filter(str.strip, [*words, self.text])), ""
        self.lines.clear()
        return text, commands

    def listen(self) -> None:
        """Have the terminal pass on each key at once and show none. Ctrl-C then leaves the keys before it alone."""
        if not in_foreground():
            return
        with contextlib.suppress(termios.error, OSError):  # The terminal may have gone.
            modes = termios.tcgetattr(0)
            if self._modes_before and not modes[_LOCAL_MODES] & termios.ICANON:
                return
            self._modes_before = self._modes_before or termios.tcgetattr(0)
            modes[_LOCAL_MODES] = modes[_LOCAL_MODES] & ~(termios.ECHO | termios.ICANON) | termios.NOFLSH
            modes[_SPECIAL_KEYS][termios.VMIN], modes[_SPECIAL_KEYS][termios.VTIME] = 1, 0
            termios.tcsetattr(0, termios.TCSANOW, modes)
            _send(_MARK_PASTES)

    def release(self) -> None:
        """Take the last keys, and put the terminal back as it was."""
        try:
            self.read()
        finally:
            modes, self._modes_before = self._modes_before, None
            if modes and in_foreground():
                with contextlib.suppress(termios.error, OSError):
                    termios.tcsetattr(0, termios.TCSANOW, modes)
                    _send(_STOP_MARKING_PASTES)

    def read(self) -> None:
        """Take the keys that are there, without waiting for any."""
        if not self._modes_before or not in_foreground():
            return
        self.listen()  # After Ctrl-Z and `fg`, the terminal has the shell's modes.
        while not self._is_gone and select.select([0], [], [], 0)[0]:
            try:
                data = os.read(0, 1 << 16)
            except OSError:
                data = b""
            self._is_gone, self._last_key = not data, time.monotonic()
            self._key_parser().feed(self._decoder.decode(data))
        if self._parser and time.monotonic() - self._last_key > _PAUSE:  # An Escape by itself begins nothing.
            self._parser.flush()
            self._after_escape = False

    def is_in_use(self) -> bool:
        """Whether the next key may belong to a line, and so must not go to a question."""
        self.read()
        if self._is_gone or not in_foreground():
            return False
        if time.monotonic() - self._last_key < _PAUSE:
            return True
        if self.text.strip().lower() in ("y", "n"):  # It is an answer that came too early, and no line.
            self.text = ""
        return bool(self.text.strip())

    def press(self, press: "KeyPress") -> None:
        after_escape, self._after_escape = self._after_escape, press.key == "escape"
        match press.key:
            case "c-m" | "c-j" if after_escape:
                self.text += "\n"
            case "c-m" | "c-j" if self.text.endswith("\\"):
                self.text = self.text[:-1] + "\n"
            case "c-m" | "c-j":
                line, self.text = self.text.encode(errors="replace").decode(), ""
                if line.strip():
                    self.entered.append(line)
                    self.lines.append(line)
            case "c-h":
                self.text = self.text[:-1]
            case "c-w":
                self.text = self.text.rstrip().removesuffix("".join(self.text.split()[-1:]))
            case "c-u":
                self.text = ""
            case "c-d" if not self.text and self._is_command("/exit"):
                self.lines.append("/exit")
            case "c-i":
                self.text = self._complete(self.text)
            case "up" if not self.text:
                with contextlib.suppress(IndexError):  # The model has had them all.
                    self.text = self.lines.pop()
            case "<bracketed-paste>":
                self.text += re.sub(r"\r\n?", "\n", press.data)
            case key if len(key) == 1:
                self.text += key

    def rows(self) -> list[str]:
        lines = list(self.lines)
        rows = [f"  ({len(lines) - _QUEUED_ROWS} more queued)"] if len(lines) > _QUEUED_ROWS else []
        rows += [f"  queued: {one_line(line)}" for line in lines[-_QUEUED_ROWS:]]
        rows = [paint(clipped(row), dim=True) for row in rows]
        if self.text.strip():
            rows += typed_rows(self.text[-1000:])[-_TYPED_ROWS:]
        return rows

    def _key_parser(self) -> "Vt100Parser":
        if not self._parser:
            from prompt_toolkit.input.vt100_parser import Vt100Parser  # Late, because most runs see no key.

            self._parser = Vt100Parser(self.press)
        return self._parser


def typed_rows(text: str) -> list[str]:
    """The user's words, as they look at the prompt."""
    first, *rest = (row for line in text.split("\n") for row in wrapped(visible(line.expandtabs(4)), "  ", "  "))
    return [paint("> ", "cyan", bold=True) + first[2:], *rest]


def _send(code: str) -> None:
    if can_redraw():
        sys.stderr.write(code)
        sys.stderr.flush()
