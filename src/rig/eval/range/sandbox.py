"""Runs one command in a range: serves its ports, collects its output, and ends every process of it."""

import contextlib
import os
import select
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.eval.range import layout, linux
from rig.eval.range.bubblewrap import NOBODY, Bubblewrap, process_group
from rig.eval.range.toolchain import Toolchain

Service = Callable[[socket.socket], None]

_MAX_OUTPUT = 8 << 20
_MAX_CONNECTIONS = 64


class Stopped(Exception):
    """The whole run is being ended, so this trial has no outcome."""


@dataclass(frozen=True)
class Finished:
    code: int | None  # None after a time-out
    stdout: bytes
    stderr: bytes

    @property
    def failure(self) -> str:
        """Why the command failed, in a line. Empty if it did not."""
        if self.code is None:
            return "timed out"
        last = self.stderr.decode(errors="replace").strip().rpartition("\n")[2][-300:]
        return f"exit code {self.code}{': ' if last else ''}{last}" if self.code else ""


class RangeSandbox:
    """Shared by all trials of a run. Everything that they put on disk is below `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.stop = threading.Event()
        self._bubblewrap = Bubblewrap(Toolchain(scratch / "kit"))

    def hand_over(self, file: Path | int) -> None:
        """Make a new file the property of the range's user."""
        if self._bubblewrap.drops_root:
            os.chown(file, NOBODY, NOBODY)

    def run(
        self,
        command: Sequence[str],
        writable: Mapping[str, Path],
        environment: Mapping[str, str],
        services: Mapping[int, Service],
        stdin: bytes,
        timeout: float,
        shown: Sequence[Path] = (),
        system: Mapping[str, Path] | None = None,
    ) -> Finished:
        with contextlib.ExitStack() as ours:
            with contextlib.ExitStack() as theirs:
                source = theirs.enter_context(open(linux.memfd_create("stdin"), "w+b"))
                source.write(stdin)
                source.seek(0)
                stdio, output = [source.fileno()], {}
                for _ in ("stdout", "stderr"):
                    read_end, write_end = os.pipe()
                    ours.callback(os.close, read_end)
                    theirs.callback(os.close, write_end)
                    self.hand_over(write_end)  # or /dev/stdout could not be opened
                    stdio.append(write_end)
                    output[read_end] = bytearray()
                channel, far_end = socket.socketpair()
                ours.enter_context(channel)
                theirs.enter_context(far_end)
                if services:
                    start = [sys.executable, "-I", "-S", f"{layout.KIT}/start.py", str(far_end.fileno())]
                    command = [*start, ",".join(_by_address(services)), *command]
                keep = [far_end.fileno()] if services else []
                group = ours.enter_context(process_group())
                process, first = self._bubblewrap.start(
                    command, writable, environment, stdio, keep, shown, system or {}, group
                )
            ports = ours.enter_context(contextlib.closing(_Ports(services)))
            try:
                in_time = self._watch(process, output, channel, ports, timeout)
            finally:
                _end(process, first)
            for pipe, kept in output.items():
                while _read(pipe, kept):
                    pass
            stdout, stderr = map(bytes, output.values())
            return Finished(process.returncode if in_time else None, stdout, stderr)

    def _watch(
        self,
        process: subprocess.Popen[bytes],
        output: dict[int, bytearray],
        channel: socket.socket,
        ports: "_Ports",
        timeout: float,
    ) -> bool:
        """Returns whether the command ended in time."""
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector, open(linux.pidfd_open(process.pid), "rb", 0) as ended:
            for source in (*output, channel.fileno(), ended.fileno()):
                selector.register(source, selectors.EVENT_READ)
            while time.monotonic() < deadline:
                if self.stop.is_set():
                    raise Stopped
                ready = [key.fd for key, _ in selector.select(0.1)]
                for source in ready:
                    if source == channel.fileno():
                        selector.unregister(source)
                        for server in ports.receive(channel):
                            selector.register(server, selectors.EVENT_READ)
                    elif source in output:
                        if not _read(source, output[source]):
                            selector.unregister(source)
                    elif source != ended.fileno():
                        ports.accept(source)
                if ended.fileno() in ready:
                    return True
        return False


def _by_address(services: Mapping[int, Service]) -> dict[str, Service]:
    return {at: service for port, service in services.items() for at in (f"tcp:{port}", *layout.ALSO_AT.get(port, ()))}


class _Ports:
    """Serves the listening sockets that `start.py` hands out, with a thread for each connection."""

    def __init__(self, services: Mapping[int, Service]) -> None:
        self._wanted = list(_by_address(services).values())
        self._services: dict[int, Service] = {}
        self._servers: dict[int, socket.socket] = {}
        self._threads: list[threading.Thread] = []

    def receive(self, channel: socket.socket) -> list[int]:
        descriptors = socket.recv_fds(channel, 16, len(self._wanted) + 1)[1]
        for descriptor, service in zip(descriptors, self._wanted, strict=False):  # none if the start failed
            self._services[descriptor] = service
            self._servers[descriptor] = socket.socket(fileno=descriptor)
            self._servers[descriptor].setblocking(False)
        return list(self._servers)

    def accept(self, descriptor: int) -> bool:
        server, service = self._servers[descriptor], self._services[descriptor]
        try:
            if server.type == socket.SOCK_DGRAM:
                service(server)  # takes one datagram
                return True
            connection, _ = server.accept()
        except (BlockingIOError, ConnectionError):
            return False
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= _MAX_CONNECTIONS:
            connection.close()
            raise RigError(f"the harness held more than {_MAX_CONNECTIONS} connections open")
        self._threads.append(threading.Thread(target=_serve, args=(service, connection), daemon=True))
        self._threads[-1].start()
        return True

    def close(self) -> None:
        with contextlib.ExitStack() as servers:
            for server in self._servers.values():
                servers.enter_context(server)
            # What was sent just before the end may still wait in a queue, and it counts.
            for descriptor in self._servers:
                while self.accept(descriptor):
                    pass
        deadline = time.monotonic() + 2  # a relay may be waiting for a reply that nobody will read
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


def _serve(service: Service, connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError, Stopped):
        if connection.family == socket.AF_INET:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        service(connection)


def _read(pipe: int, kept: bytearray) -> bool:
    data = os.read(pipe, 1 << 16)
    kept += data
    del kept[:-_MAX_OUTPUT]
    return bool(data)


def _end(process: subprocess.Popen[bytes], first: int | None) -> None:
    """The first process of a pid namespace is the last to go, so nothing runs after this returns."""
    if first is not None:
        with contextlib.suppress(ProcessLookupError):
            linux.pidfd_send_signal(first, signal.SIGKILL)
        gone = select.poll()
        gone.register(first, select.POLLIN)
        gone.poll()
        os.close(first)
    process.wait()


def remove(folder: Path) -> None:
    """These tools follow no link, and cope with trees too deep or too locked for `shutil.rmtree`."""
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if os.path.lexists(folder):
            subprocess.run(
                [*command, "--", folder],
                env={"PATH": layout.SYSTEM_PATH},
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )


@contextlib.contextmanager
def open_sandbox() -> Iterator[RangeSandbox]:
    if sys.platform != "linux":
        raise RigError("the range needs Linux. Run rig eval in a Linux virtual machine")
    scratch = Path(tempfile.mkdtemp(prefix="rig-range-")).resolve()
    try:
        yield RangeSandbox(scratch)
    finally:
        remove(scratch)
