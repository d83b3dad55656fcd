"""Makes Ctrl-C wait for a short step that could not be cleaned up if it stopped half-way."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Notes the signals that arrive during the block, and raises them after it.

    It swaps the handlers, because a signal mask would pass to child processes, and would not cover other threads.
    """
    arrived: list[int] = []
    try:
        with contextlib.ExitStack() as restore:
            # Python runs handlers in the main thread alone, so no other thread can be interrupted.
            if threading.current_thread() is threading.main_thread():
                for stop in _STOPS:
                    handler = signal.getsignal(stop)
                    if callable(handler):
                        restore.callback(signal.signal, stop, handler)
                        signal.signal(stop, lambda number, _: arrived.append(number))
            yield
    finally:
        for number in dict.fromkeys(arrived):
            signal.raise_signal(number)
