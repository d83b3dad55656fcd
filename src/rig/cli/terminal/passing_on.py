"""For a command that the user runs through rig: passes its output on, and stops it on a signal."""

import codecs
import os
import select
import signal
from typing import NoReturn

import click

from rig.core.basics.text import visible

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signalled(BaseException):
    """Not an Exception, which the gate would report as a refusal."""

    def __init__(self, number: int) -> None:
        self.number, self.code = number, 128 + number
        self.why = "its output was closed" if number == signal.SIGPIPE else signal.Signals(number).name


def stop_on_signals() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)


def _stop(number: int, _frame: object = None) -> NoReturn:
    for each in _STOPPING:
        signal.signal(each, signal.SIG_IGN)  # A second Ctrl-C must not cut the clearing up short.
    raise Signalled(number)


class PassedOn:
    """A command's stdout and stderr."""

    def __init__(self) -> None:
        self._streams = {1: _Stream(1), 2: _Stream(2)}

    def write(self, stream: int, data: bytes) -> None:
        self._streams[stream].write(data)

    def flush(self) -> None:
        for stream in self._streams.values():
            stream.write(b"", final=True)

    def end_line(self) -> None:
        """So that rig's own words start on a new one."""
        if self._streams[2].mid_line or (self._streams[1].mid_line and os.isatty(1)):
            click.echo(err=True)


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
