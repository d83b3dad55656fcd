"""The bottom of the terminal: text that is still arriving, what rig is waiting for, and what the user is typing.

Where rows cannot be drawn again, as in a log, a long wait gets a line of its own now and then.
"""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

import click

from rig.cli.terminal.keyboard import Keyboard
from rig.cli.terminal.screen import can_redraw, clipped, glyphs, in_foreground, is_terminal, own_rows, paint, size
from rig.core.basics.text import visible

Rows = Callable[[], list[str]]
_TICK = 0.05
# Seconds until a wait shows: on a terminal that redraws, on one that does not, and in a log. Then it is repeated.
_PATIENCE, _PLAIN_PATIENCE, _LOG_PATIENCE, _REPEAT = 0.4, 2, 10, 30
_FINISH_THE_LINE = "A question is waiting. First send your line with Enter, or clear it with Ctrl-U."


class _Live:
    """All that is written during a turn goes through here. Rows that are passed in must be visible and wrapped."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._arriving: Rows = list
        self._for_log: Rows = list
        self._keyboard: Keyboard | None = None
        self._report: Callable[[str], None] | None = None
        # The rows that are on the screen now and will be erased. The cursor stands at the end of the last.
        self._drawn: list[str] = []
        self._label = self.gauge = ""
        self._since = self._next_sign = self._next_news = 0.0
        self._is_named = self._has_question = False

    def say(self, *rows: str) -> None:
        """Write rows that stay."""
        with self._lock:
            self._next_sign = time.monotonic() + self._patience()
            self._draw("".join(f"{row}\n" for row in rows))

    def show(self, arriving: Rows = list, for_log: Rows = list) -> None:
        """`arriving` gives the rows that may still change. Where none can, `for_log` gives those that are new."""
        with self._lock:
            self._arriving, self._for_log = arriving, for_log

    def wait(self, label: str, *, is_new: bool = True) -> None:
        """Name what rig is waiting for. Unless the wait `is_new`, its clock runs on."""
        with self._lock:
            self._label = label
            if is_new:
                self._since, self._is_named = time.monotonic(), False
                self._next_sign, self._next_news = self._since + self._patience(), self._since + 1

    @contextlib.contextmanager
    def running(self, report: Callable[[str], None] | None = None) -> Iterator[None]:
        """With `report`, nothing is drawn, and each sign of life goes there."""
        done, self._report = threading.Event(), report
        before = signal.signal(signal.SIGCONT, self._forget_drawn)
        threading.Thread(target=self._keep_up, args=(done,), daemon=True).start()
        try:
            yield
        finally:
            done.set()
            with self._lock, contextlib.suppress(OSError):
                signal.signal(signal.SIGCONT, before)
                self._label, self._report = "", None
                self.show()
                self._draw()

    @contextlib.contextmanager
    def listening(self, keyboard: Keyboard) -> Iterator[None]:
        """What is typed meanwhile goes to `keyboard`."""
        try:
            self._keyboard = keyboard
            keyboard.listen()
            yield
        finally:
            self._keyboard = None
            keyboard.release()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a question. Nothing else is written or read until it is answered."""
        with self._lock:
            label, keyboard = self._label, self._keyboard
            try:
                if keyboard:
                    self._let_finish(keyboard)
                    keyboard.release()
                self._label = ""
                self._draw()
                yield
            finally:
                self.wait(label)
                if keyboard:
                    keyboard.listen()

    def _let_finish(self, keyboard: Keyboard) -> None:
        """The end of a line must never be read as an answer, and "today" ends in a y."""
        has_said = False
        try:
            while keyboard.is_in_use():
                self._has_question = bool(keyboard.text.strip())
                if self._has_question and not has_said and not can_redraw():
                    self.say(*own_rows(_FINISH_THE_LINE, "rig: "), *keyboard.rows())
                    has_said = True
                self._draw()
                time.sleep(_TICK)
        finally:
            self._has_question = False

    def _forget_drawn(self, *_: object) -> None:
        """After Ctrl-Z and `fg`, the rows above the cursor are the shell's."""
        self._drawn = []

    def _patience(self) -> float:
        return _PLAIN_PATIENCE if is_terminal() and not self._report else _LOG_PATIENCE

    def _keep_up(self, done: threading.Event) -> None:
        # A signal has to wake the main thread, wherever that is waiting.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError):
            while not done.wait(_TICK):
                with self._lock:
                    if done.is_set() or not self._label:
                        continue
                    if self._keyboard:
                        self._keyboard.read()
                    if can_redraw() and not self._report:
                        self._draw()
                    else:
                        self._log()

    def _log(self) -> None:
        now = time.monotonic()
        sign = f"{self._label} ({now - self._since:.0f} s)"
        if now >= self._next_news and (news := self._for_log()):
            self.say(*([] if self._is_named else own_rows(sign, "... ")), *news)
            self._is_named, self._next_news = True, now + 1
        elif now >= self._next_sign:
            if self._report:
                self._report(sign)
            else:
                self.say(*own_rows(sign, "... "))
            self._is_named, self._next_sign = True, now + _REPEAT

    def _draw(self, lasting: str = "") -> None:
        rows = self._bottom() if self._label and can_redraw() and not self._report and in_foreground() else []
        old, self._drawn = self._drawn, rows
        if not lasting and rows == old:
            return
        # The rows at the top that are right already stay, so that they do not flicker.
        same = 0
        while not lasting and same < min(len(old), len(rows)) - 1 and old[same] == rows[same]:
            same += 1
        erase = "\r" + "\x1b[A" * (len(old) - same - 1) + "\x1b[J" if old else ""
        click.echo(erase + lasting + "\n".join(rows[same:]), nl=False, err=True)

    def _bottom(self) -> list[str]:
        rows, typed = self._arriving(), self._keyboard.rows() if self._keyboard else []
        seconds = time.monotonic() - self._since
        if self._has_question:
            rows = [*rows, *(paint(row, "yellow") for row in own_rows(_FINISH_THE_LINE, "rig: "))]
        elif typed or seconds > _PATIENCE:
            rows = [*rows, paint(self._status(seconds), dim=True)]
        # The cursor could not get back to a row that has left the screen.
        return [*rows, *typed][-max(size()[1] - 2, 1) :]

    def _status(self, seconds: float) -> str:
        frames = glyphs("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "-\\|/")
        columns, notes = size()[0], [self.gauge]
        if self._keyboard and columns >= 80:
            notes.append("type to steer")
        end = f"  ({', '.join(notes)})" if self.gauge and columns >= 50 else ""
        return clipped(f"{frames[int(seconds * 8) % len(frames)]} {seconds:.0f}s  {self._label}", len(end)) + end


# There is one terminal, which progress and questions share.
live = _Live()


def tell(message: str, colour: str | None = None) -> None:
    """rig's own words, on stderr."""
    live.say(*(paint(f"rig: {visible(line)}", colour) for line in message.split("\n")))
