"""Attends one sandboxed command: its input, its output, its connections and its time."""

import contextlib
import os
import queue
import re
import select
import socket
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from rig.core.errors import RigError
from rig.core.sandbox.remedy import SandboxError, explain
from rig.core.types import Limits, Sink

if TYPE_CHECKING:
    from rig.core.sandbox.proxy import Proxy

Access = Literal["no", "public", "any"]
Listeners = Mapping[socket.socket, tuple[str, int] | None]
# What a shell reports for SIGINT, SIGKILL and SIGTERM.
KILLED = (130, 137, 143)


class Streams(NamedTuple):
    sink: Sink
    # Bytes, or a descriptor to copy from. A command never gets the descriptor itself: it could reopen it to write.
    stdin: bytes | int = b""
    admit: Callable[[str, int], Access] = lambda host, port: "no"
    # Whether stderr shares stdout's pipe, which keeps their order.
    merged: bool = False


class Exit(NamedTuple):
    code: int
    # Why the command did not end by itself, if it did not.
    killed: str = ""
    # False once it has used the network or its input, so that running it again would not be the same.
    repeatable: bool = True
    # Hosts that were admitted, but whose address was refused: (host, port, why).
    blocked: tuple[tuple[str, int, str], ...] = ()


class _Network:
    """Runs the proxy, and brings its questions to the calling thread, where the terminal is."""

    def __init__(self) -> None:
        self.proxy: Proxy | None = None
        self._questions: queue.SimpleQueue[tuple[str, int, queue.SimpleQueue[Access]]] = queue.SimpleQueue()
        self.bell, self._ringer = socket.socketpair()

    def accept(self, listener: socket.socket, target: tuple[str, int] | None) -> None:
        from rig.core.sandbox.proxy import Proxy  # Late, because most commands never connect.

        self.proxy = self.proxy or Proxy(self._decide)
        self.proxy.serve(listener.accept()[0], target)

    def _decide(self, host: str, port: int) -> Access:
        answer: queue.SimpleQueue[Access] = queue.SimpleQueue()
        self._questions.put((host, port, answer))
        self._ringer.send(b"?")
        return answer.get()

    def answer(self, admit: Callable[[str, int], Access]) -> None:
        self.bell.recv(1)
        host, port, answer = self._questions.get()
        access: Access = "no"
        try:
            access = admit(host, port)
        finally:
            answer.put(access)

    def close(self, listeners: Listeners) -> None:
        if self.proxy:
            self.proxy.close()
        self._ringer.close()
        self.bell.close()
        while not self._questions.empty():
            self._questions.get()[2].put("no")
        # A connection left waiting must not be served on the next command's permissions.
        while waiting := select.select(list(listeners), [], [], 0)[0]:
            waiting[0].accept()[0].close()


class _Input:
    """Feeds the command's standard input without ever blocking."""

    def __init__(self, source: bytes | int, pipe: int) -> None:
        self._source = source if isinstance(source, int) else None
        self._pending = source if isinstance(source, bytes) else b""
        self._pipe: int | None = pipe
        self.consumed = False
        os.set_blocking(pipe, False)

    def wants(self) -> dict[int, int]:
        if self._pipe is not None and self._pending:
            return {self._pipe: select.POLLOUT}
        if self._pipe is not None and self._source is not None:
            return {self._source: select.POLLIN}
        self.close()
        return {}

    def step(self) -> None:
        try:
            if self._pending and self._pipe is not None:
                self._pending = self._pending[os.write(self._pipe, self._pending) :]
            elif self._source is not None and (data := os.read(self._source, 1 << 16)):
                self._pending, self.consumed = data, True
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


def attend(control: socket.socket, order: bytes, streams: Streams, listeners: Listeners, limits: Limits) -> Exit:
    """Have the keeper carry out `order`. However this ends, the command's processes have ended too."""
    (stdin, feed), *outputs = (os.pipe() for _ in range(4))
    stdout, stderr, status = (ours for ours, _ in outputs)
    if streams.merged:
        os.dup2(outputs[0][1], outputs[1][1], inheritable=False)
    theirs = [stdin, *(end for _, end in outputs), os.memfd_create("order")]
    feeder, network = _Input(streams.stdin, feed), _Network()
    reading, sockets = {stdout, stderr, status}, {listener.fileno(): listener for listener in listeners}
    deadline, size, killed, report, first_error = time.monotonic() + limits.seconds, 0, "", b"", b""
    try:
        try:
            os.pwrite(theirs[-1], order, 0)
            socket.send_fds(control, [b"run"], theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        # The pipes close when the last process has gone, which the keeper sees to.
        while reading and not killed:
            poller, fed = select.poll(), feeder.wants()
            for descriptor in (*reading, *sockets, network.bell.fileno()):
                poller.register(descriptor, select.POLLIN)
            for descriptor, event in fed.items():
                poller.register(descriptor, event)
            for ready, _ in poller.poll(min(60, max(0, deadline - time.monotonic())) * 1000):
                if ready in fed:
                    feeder.step()
                elif ready in sockets:
                    network.accept(sockets[ready], listeners[sockets[ready]])
                elif ready not in reading:
                    asked = time.monotonic()
                    network.answer(streams.admit)
                    deadline += time.monotonic() - asked
                elif not (data := os.read(ready, 1 << 16)):
                    reading.remove(ready)
                elif ready == status:
                    report = (report + data)[-4096:]
                else:
                    size += len(data)
                    # bubblewrap writes its own complaint in pieces.
                    if (ready == stderr or streams.merged) and first_error[:6] in (b"", b"bwrap:"):
                        first_error = (first_error + data)[:4096]
                    streams.sink(1 if ready == stdout else 2, data)
            if size > limits.output_mb << 20:
                killed = "output_mb"
            elif reading and time.monotonic() >= deadline:
                killed = "seconds"
    finally:
        ended = b""
        with contextlib.suppress(OSError):
            if reading:
                control.send(b"stop")
            ended = control.recv(64)
        feeder.close()
        network.close(listeners)
        for descriptor in (stdout, stderr, status):
            os.close(descriptor)
    if not ended:
        raise RigError("the sandbox died. Start rig again")
    killed = killed or ended.removeprefix(b"ended ").decode()
    proxy = network.proxy
    facts = (not (feeder.consumed or (proxy and proxy.used)), tuple(proxy.blocked if proxy else ()))
    if killed:
        return Exit(124, f"it passed the limit {killed} = {getattr(limits, killed)}", *facts)
    if not (code := re.search(rb'"exit-code": (\d+)', report)):
        if not first_error or size > len(first_error):
            return Exit(137, "bubblewrap was killed", *facts)
        raise SandboxError(explain(first_error.decode(errors="replace").strip()))
    return Exit(int(code[1]), "it was killed by a signal" if int(code[1]) in KILLED else "", *facts)
