"""Joins a wrapped agent to the user's terminal. The agent gets a terminal of its own, and never the user's.

So whatever it does to its terminal, such as pushing input into it, stays there. rig asks nothing while it runs.
"""

import contextlib
import fcntl
import os
import select
import signal
import stat
import struct
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator

from rig.core.guest.escapes import EscapeFilter

_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
# Ctrl-Z, as a terminal sends it in each of the ways in which a program can ask for keys.
_SUSPEND = (b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~")
_SECONDS_TO_END, _SECONDS_TO_SUSPEND, _SECONDS_FOR_ANSWERS = 5, 1.0, 0.1


def _is_in_foreground(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False


def has_piped_output() -> bool:
    """What the agent wrote to a pipe was not filtered, and a program such as `tee` may have shown it."""
    modes = [os.fstat(stream).st_mode for stream in (1, 2)]
    return any(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Console:
    """Of rig's three streams, each that is a terminal is one for the agent too. The others are pipes."""

    def __init__(self) -> None:
        self._streams = [number for number in (0, 1, 2) if os.isatty(number)]
        self.takes_terminal = 0 in self._streams
        # With its output in a pipe, another program may be using the terminal too, so its modes are left alone.
        self._is_interactive = {0, 1} <= set(self._streams) and _is_in_foreground(0)
        self._screen = next((number for number in self._streams if number), 0)
        self.filter = EscapeFilter(allows_questions=self._is_interactive)
        # The signal that told rig to stop, if one did.
        self.stopped_by = 0
        self._outer = self._inner = -1
        self._modes: list[int | list[bytes | int]] = []
        self._is_mid_line = False
        self._request: Callable[[bytes], None] = lambda word: None

    def terminal(self, open_terminal: Callable[[], int]) -> dict[int, int]:
        if not self._streams:
            return {}
        self._outer = open_terminal()
        fcntl.ioctl(self._outer, _TIOCSPTLCK, struct.pack("i", 0))
        self._inner = fcntl.ioctl(self._outer, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
        os.set_blocking(self._outer, False)
        modes = termios.tcgetattr(self._streams[0] if self._is_interactive else self._inner)
        if not self._is_interactive:  # The user's terminal still echoes, and ends lines, by itself.
            modes[tty.LFLAG] &= ~termios.ECHO
            modes[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(self._inner, termios.TCSANOW, modes)
        self._resize()
        return dict.fromkeys(self._streams, self._inner)

    def sink(self, stream: int, data: bytes) -> None:
        """For the streams that are pipes."""
        try:
            write_all(stream, data)
        except BrokenPipeError:
            if not self.stopped_by:
                self._on_signal(signal.SIGPIPE)

    @contextlib.contextmanager
    def attending(self, request: Callable[[bytes], None]) -> Iterator[None]:
        self._request = request
        with contextlib.ExitStack() as cleanup:
            handlers = dict.fromkeys((signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), self._on_signal)
            for number, handler in {**handlers, signal.SIGWINCH: self._resize}.items():
                if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    cleanup.callback(signal.signal, number, signal.signal(number, handler))
            if self._streams:
                cleanup.callback(os.close, self._outer)
                self._take_over()
                cleanup.callback(self._give_back)
                pump = threading.Thread(target=self._pump, daemon=True)
                pump.start()
                cleanup.callback(pump.join)
                cleanup.callback(os.close, self._inner)  # The pump ends once nobody has the inner end.
            yield

    def _on_signal(self, number: int, _frame: object = None) -> None:
        """The agent gets a few seconds to save its history. A second signal ends it at once."""
        if self.stopped_by:
            self._request(b"stop")
            return
        self.stopped_by = number
        self._request(b"interrupt" if number == signal.SIGINT else b"terminate")
        timer = threading.Timer(_SECONDS_TO_END, self._request, [b"stop"])
        timer.daemon = True
        timer.start()

    def _resize(self, _number: int = 0, _frame: object = None) -> None:
        if self._streams:
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._outer, termios.TIOCSWINSZ, size)

    def _take_over(self) -> None:
        if self._is_interactive:
            self._modes = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSADRAIN)

    def _give_back(self) -> None:
        with contextlib.suppress(OSError, termios.error):  # The terminal may have gone.
            write_all(self._screen, self.filter.reset() + (b"\r\n" if self._is_mid_line else b""))
            if self._is_interactive:
                # The terminal's answers to the agent's last questions must not be left for the shell.
                deadline = time.monotonic() + 10 * _SECONDS_FOR_ANSWERS
                while self.filter.has_asked and select.select([0], [], [], _SECONDS_FOR_ANSWERS)[0]:
                    if not os.read(0, 4096) or time.monotonic() > deadline:
                        break
                termios.tcsetattr(0, termios.TCSAFLUSH, self._modes)

    def _pump(self) -> None:
        typed, has_input, suspend_until = b"", self.takes_terminal, 0.0
        while True:
            # Reading from the background would stop rig.
            reads = has_input and not typed and _is_in_foreground(0)
            wait = 0.05 if time.monotonic() < suspend_until else 1
            readable, writable, _ = select.select(
                [self._outer, 0] if reads else [self._outer], [self._outer] if typed else [], [], wait
            )
            if self._outer in readable and not self._show():
                return
            with contextlib.suppress(BlockingIOError):
                if writable:
                    typed = typed[os.write(self._outer, typed) :]
                elif 0 in readable:
                    try:
                        typed = os.read(0, 4096)
                    except OSError:
                        typed = b""
                    has_input, typed = bool(typed), typed or b"\x04"
                    if self._is_interactive and any(key in typed for key in _SUSPEND):
                        suspend_until = time.monotonic() + _SECONDS_TO_SUSPEND
            # An agent that takes Ctrl-Z to mean "suspend" first puts its terminal back to reading lines.
            is_quiet = not readable and not typed and time.monotonic() < suspend_until
            if is_quiet and termios.tcgetattr(self._outer)[tty.LFLAG] & termios.ICANON:
                suspend_until = 0
                self._suspend()

    def _show(self) -> bool:
        """Returns whether there may be more."""
        try:
            data = os.read(self._outer, 1 << 16)
        except BlockingIOError:
            return True
        except OSError:
            return False
        if shown := self.filter.feed(data):
            self._is_mid_line = not shown.endswith((b"\n", b"\r")) and (self._is_mid_line or b"\x1b" not in shown)
            with contextlib.suppress(OSError):
                write_all(self._screen, shown)
        return bool(data)

    def _suspend(self) -> None:
        self._request(b"pause")
        self._give_back()
        signal.raise_signal(signal.SIGTSTP)
        self._take_over()
        self._resize()
        self._request(b"resume")
