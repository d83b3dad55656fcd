"""The port on which a hook reports. A connection carries one report and one answer, and a NUL ends each."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

MAX_REPORT = 8 << 20
_MAX_OPEN, _SENDING_SECONDS = 16, 10
# Takes a report, or None for one that is too large, and the connection, which can be read once the hook has gone.
Answering = Callable[[bytes | None, socket.socket], str]


class Channel:
    def __init__(self, listener: socket.socket, answer: Answering) -> None:
        self._listener, self._answer = listener, answer
        self._open: set[socket.socket] = set()
        self._changed = threading.Condition()
        listener.setblocking(True)
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._is_closed = False
        self._accepting.start()

    def _accept(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: len(self._open) < _MAX_OPEN or self._is_closed)
            try:
                connection = self._listener.accept()[0]
            except OSError:
                if self._is_closed:
                    return
                time.sleep(0.1)  # There may be no descriptor free just now.
                continue
            with self._changed:
                self._open.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # A hook that gets no answer refuses.
                answer = self._answer(_report_on(connection), connection)
                connection.settimeout(_SENDING_SECONDS)
                connection.sendall(answer.replace("\0", "").encode(errors="replace") + b"\0", socket.MSG_NOSIGNAL)
        finally:
            with self._changed:
                connection.close()
                self._open.remove(connection)
                self._changed.notify_all()

    def close(self) -> None:
        """Nothing is journalled after this has returned."""
        with self._changed:
            self._is_closed = True
            self._listener.shutdown(socket.SHUT_RDWR)
            self._changed.notify_all()
        self._accepting.join()
        self._listener.close()
        with self._changed:
            for connection in self._open:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self._changed.wait_for(lambda: not self._open)


def _report_on(connection: socket.socket) -> bytes | None:
    """One that is too large is read to its end all the same, so that the hook can hear why it is refused."""
    report, deadline = bytearray(), time.monotonic() + _SENDING_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        connection.settimeout(left)
        if not (data := connection.recv(1 << 16)):
            break
        data, end, _ = data.partition(b"\0")
        if len(report) <= MAX_REPORT:
            report += data
        if end:
            return bytes(report) if len(report) <= MAX_REPORT else None
    raise ConnectionError("the report did not end")
