"""The screen of `rig watch`: lines that scroll, above a question that stays in place while it is typed at."""

import codecs
import contextlib
import os
import select
import sys
import termios
from collections.abc import Callable, Iterator

import click

from rig.cli.terminal.screen import can_redraw, in_foreground, paint, size, wrapped

TICK_SECONDS = 0.1
_ERASERS, _CTRL_D, _CTRL_U, _MAX_TYPED = "\b\x7f", "\x04", "\x15", 200
# Where termios lists a terminal's local modes and its special characters.
_LOCAL_MODES, _CHARACTERS = 3, 6


class EndOfInput(Exception):
    """The person has pressed Ctrl-D, or the terminal has gone."""


class WatchScreen:
    """`meanwhile` is called for as long as a prompt waits. It ends the prompt by raising."""

    def __init__(self, meanwhile: Callable[[], None]) -> None:
        self._meanwhile = meanwhile
        self._rows: list[str] = []
        self._prompt = self._typed = ""
        # How many rows the open question takes, and the terminal's size when they were written.
        self._drawn, self._drawn_at = 0, size()

    def show(self, lines: list[str]) -> None:
        """They must be visible already."""
        if lines:
            self._erase()
            click.echo("\n".join(lines))
            self._draw()

    def prompt(self, rows: list[str], prompt: str) -> str:
        terminal, decoder = sys.stdin.fileno(), codecs.getincrementaldecoder("utf-8")("replace")
        with _key_by_key(terminal):
            self._rows, self._prompt, self._typed = rows, prompt, ""
            try:
                self._draw()
                while True:
                    has_keys = select.select([terminal], [], [], TICK_SECONDS)[0]
                    self._meanwhile()
                    if has_keys and self._take(decoder.decode(os.read(terminal, 1024) or _CTRL_D.encode())):
                        return self._typed.strip()
            finally:
                self._prompt, self._drawn = "", 0
                _write("\n")

    def _take(self, keys: str) -> bool:
        """Returns whether the line is complete."""
        before, is_complete = self._typed, False
        for key in keys:
            if key == _CTRL_D:
                raise EndOfInput
            if is_complete := key in "\r\n":
                break
            if key in _ERASERS + _CTRL_U:
                self._typed = "" if key == _CTRL_U else self._typed[:-1]
            elif len(self._typed) < _MAX_TYPED:
                self._typed += key if key.isascii() and key.isprintable() else "?"
        fits = len(self._prompt) + max(len(self._typed), len(before)) + 2 < size()[0]
        if fits:
            _write("\b \b" * len(before) + self._typed)
        else:
            self._erase()
            self._draw()
        return is_complete

    def _draw(self) -> None:
        if self._prompt:
            first, *later = wrapped(f"{self._prompt} {self._typed}", "", "")
            rows = [*self._rows, paint(first[: len(self._prompt)], bold=True) + first[len(self._prompt) :], *later]
            self._drawn, self._drawn_at = len(rows), size()
            _write("\n".join(rows))

    def _erase(self) -> None:
        if self._drawn and can_redraw() and self._drawn_at == size():
            _write("\r" + "\x1b[A" * (self._drawn - 1) + "\x1b[J")
        elif self._drawn:
            _write("\n")
        self._drawn = 0


def _write(text: str) -> None:
    with contextlib.suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()


@contextlib.contextmanager
def _key_by_key(terminal: int) -> Iterator[None]:
    """Both changes of mode throw away what has been typed, so that it answers neither this question nor the shell."""
    usual, modes = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
    modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
    termios.tcsetattr(terminal, termios.TCSADRAIN, modes)
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)
        yield
    finally:
        with contextlib.suppress(termios.error):
            if in_foreground():
                termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)
