"""Attends one sandboxed command: its input, its output, its connections and its time."""

import contextlib
import os
import re
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from rig.core.basics.errors import RigError, SandboxError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.types import Limits, Sink
from rig.core.door.connections import Admit, Connections, ServeRemotes
from rig.core.door.loopback import Loopback

if TYPE_CHECKING:
    from rig.core.door.models import ModelDoor

# What a shell reports for SIGINT, SIGKILL and SIGTERM.
_KILLED = (130, 137, 143)
_TICK_SECONDS = 0.2


class Bay(Struct):
    """rig's end of one of the keeper's bays, with the listener that is the proxy for the commands in it."""

    control: socket.socket
    proxy_listener: socket.socket

    def close(self) -> None:
        self.control.close()
        self.proxy_listener.close()


class Streams(Struct):
    sink: Sink
    # A descriptor to copy input from. A command never gets the descriptor itself: it could reopen it to write.
    stdin: int | None = None
    admit: Admit = lambda host, port: "no"
    # Whether stderr shares stdout's pipe, which keeps their order.
    merged: bool = False
    # Whether input comes from `Process.send`.
    converses: bool = False
    # Whether it is another agent's whole run, which has no limit on its time or its output.
    is_guest: bool = False
    # For some of the three streams: the sandbox's own terminal, to use in place of a pipe.
    terminal: dict[int, int] = {}
    # For another agent: what serves its model endpoints.
    models: "ModelDoor | None" = None
    remotes: ServeRemotes | None = None


class Exit(Struct, frozen=True):
    code: int
    # Why the command did not end by itself, if it did not.
    killed: str = ""
    # False once it has used the network or its input, so that what it wrote could not be made again.
    repeatable: bool = True


class _Input:
    """Feeds the command's standard input without ever blocking."""

    def __init__(self, pipe: int, streams: Streams) -> None:
        self._source, self._stays_open = streams.stdin, streams.converses
        self._pipe: int | None = pipe
        self.pending, self.was_read = b"", False
        os.set_blocking(pipe, False)

    def wants(self) -> dict[int, int]:
        if self._pipe is not None and self.pending:
            return {self._pipe: select.POLLOUT}
        if self._pipe is not None and self._source is not None:
            return {self._source: select.POLLIN}
        if not self._stays_open:
            self.close()
        return {}

    def step(self) -> None:
        try:
            if self.pending and self._pipe is not None:
                self.pending = self.pending[os.write(self._pipe, self.pending) :]
            elif self._source is not None and (data := os.read(self._source, 1 << 16)):
                self.pending, self.was_read = data, True
            else:
                self.close()
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe = None


class Process:
    """A command that a bay has been ordered to run. Once `close` returns, none of its processes is left."""

    def __init__(self, bay: Bay, order: int, streams: Streams, loopback: Loopback, limits: Limits) -> None:
        self.bay, self.streams, self._loopback, self._limits = bay, streams, loopback, limits
        self.has_ended = False
        # Set when the shell has ended and left processes running: descriptors of their mount namespace and their trees.
        self.view: list[int] | None = None
        self.is_paused = threading.Event()
        # What it sees of the host, and what the policy called readable when that was last brought up to date.
        self.shown, self.readable = set[object](), list[object]()
        # Whether it answers the mirrors of the machine's ports, and whether it publishes the sandbox's own.
        self.serves_mirrors, self.publishes = True, False
        self.time_limit, self.deadline = "seconds", time.monotonic() + limits.seconds
        self._max_output: float = limits.output_mb << 20
        if streams.is_guest or streams.converses:
            self.deadline = self._max_output = float("inf")
        self._passed_limit, self._output_size, self._report, self._first_error = "", 0, b"", b""
        self._next_tick = time.monotonic() + _TICK_SECONDS
        stdin, feed = os.pipe()
        (self._stdout, stdout), (self._stderr, stderr), (self._status, status) = os.pipe(), os.pipe(), os.pipe()
        if streams.merged:
            os.dup2(stdout, stderr, inheritable=False)
        self._reading = {self._stdout, self._stderr, self._status}
        self._input = _Input(feed, streams)
        self.connections = Connections(bay.proxy_listener, loopback, streams.models, streams.remotes)
        try:
            given = [streams.terminal.get(number, pipe) for number, pipe in enumerate((stdin, stdout, stderr))]
            socket.send_fds(bay.control, [b"run a guest" if streams.is_guest else b"run"], [*given, status, order])
        finally:
            for descriptor in (stdin, stdout, stderr, status):
                os.close(descriptor)

    def send(self, data: bytes) -> None:
        """Each order has the time of a command."""
        self._input.pending += data
        self.deadline = time.monotonic() + max(self._limits.seconds, Limits().seconds)

    def end_input(self) -> None:
        self._input.close()

    def request(self, word: bytes) -> None:
        """Tell the bay to stop, pause, resume, interrupt or terminate it. Any thread may."""
        with contextlib.suppress(OSError):
            self.bay.control.send(word)

    def attend(self, until: Callable[[], bool]) -> None:
        while not self.has_ended and not until():
            self._step()
        # What was written just before the end is still in the pipes.
        for pipe in select.select(list(self._reading), [], [], 0)[0]:
            while self._read(pipe) and self.has_ended and select.select([pipe], [], [], 0)[0]:
                pass
        if self.has_ended:
            self.connections.stop_waiting()

    def _step(self) -> None:
        poller, fed = select.poll(), self._input.wants()
        serving = self.connections.listeners(with_mirrors=self.serves_mirrors, with_published=self.publishes)
        listeners = {listener.fileno(): listener for listener in serving if listener.fileno() >= 0}
        bell, control = self.connections.bell.fileno(), self.bay.control.fileno()
        for descriptor in (*self._reading, *listeners, bell, control):
            poller.register(descriptor, select.POLLIN)
        for descriptor, event in fed.items():
            poller.register(descriptor, event)
        for ready, _ in poller.poll(_TICK_SECONDS * 1000):
            if ready in fed:
                self._input.step()
            elif ready in listeners:
                with contextlib.suppress(OSError):  # A job's thread may have taken it, or closed the listener.
                    serving[listeners[ready]](listeners[ready].accept()[0])
            elif ready == bell:
                asked = time.monotonic()
                self.connections.answer(self.streams.admit)
                self.deadline += time.monotonic() - asked
            elif ready == control:
                with uninterrupted():  # If the word that it has ended were lost, `close` would wait for ever.
                    self._hear_from_bay()
            else:
                self._read(ready)
        if time.monotonic() >= self.deadline:
            self._pass_limit(self.time_limit)
        if time.monotonic() >= self._next_tick and not self.streams.converses:
            self._next_tick = time.monotonic() + _TICK_SECONDS
            self.connections.ask_again(self.streams.admit)
            if self.serves_mirrors or self.publishes:  # rig's own commands leave the ports as they are.
                self._loopback.refresh(publish=self.publishes)

    def _hear_from_bay(self) -> None:
        message, descriptors, _, _ = socket.recv_fds(self.bay.control, 64, 3)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if descriptors:
            self.view = descriptors
        elif message == b"paused":
            self.is_paused.set()
        elif message != b"job":
            self.has_ended = True
            self._passed_limit = self._passed_limit or message.removeprefix(b"ended ").decode()
            self.is_paused.set()
            if not message:
                raise RigError("the sandbox died. Try again")

    def _read(self, pipe: int) -> bool:
        data = os.read(pipe, 1 << 16)
        if not data:
            self._reading.remove(pipe)
        elif pipe == self._status:
            self._report = (self._report + data)[-4096:]
        elif self._output_size <= self._max_output:
            self._output_size += len(data)
            # Bubblewrap writes its own complaint in pieces.
            if (pipe == self._stderr or self.streams.merged) and self._first_error[:6] in (b"", b"bwrap:"):
                self._first_error = (self._first_error + data)[:4096]
            self.streams.sink(1 if pipe == self._stdout else 2, data)
            if self._output_size > self._max_output:
                self._pass_limit("output_mb")
        return bool(data)

    def _pass_limit(self, name: str) -> None:
        if not self._passed_limit and not (self.has_ended and name == self.time_limit):
            self._passed_limit = name
            self.request(b"stop")

    def passed_limit(self) -> str:
        limit = self._passed_limit
        return f"it passed the limit {limit} = {getattr(self._limits, limit)}" if limit else ""

    def exit(self) -> Exit:
        """How its shell ended. Raises SandboxError if it never began."""
        repeatable = not (self._input.was_read or self.connections.were_made)
        if why := self.passed_limit():
            return Exit(124, why, repeatable)
        if found := re.search(rb'"exit-code": (\d+)', self._report):
            return Exit(int(found[1]), "it was killed by a signal" if int(found[1]) in _KILLED else "", repeatable)
        if not self._first_error or self._output_size > len(self._first_error):
            return Exit(137, "bubblewrap was killed", repeatable)
        raise SandboxError(self._first_error.decode(errors="replace").strip())

    @uninterrupted()
    def close(self) -> None:
        try:
            if not self.has_ended:
                self.request(b"stop")
            while not self.has_ended:
                self._hear_from_bay()
        finally:
            self._input.close()
            for descriptor in (self._stdout, self._stderr, self._status, *(self.view or ())):
                os.close(descriptor)
            self.connections.close(with_mirrors=self.serves_mirrors)
