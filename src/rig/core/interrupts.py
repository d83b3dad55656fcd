"""Makes Ctrl-C wait for a short step that could not be cleaned up if it stopped half-way."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Swaps the handlers. A signal mask would pass to child processes, and would not cover other threads."""
    came: list[int] = []
    try:
        with contextlib.ExitStack() as restore:
            # Handlers run in the main thread alone.
            for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
                if callable(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: came.append(number))
            yield
    finally:
        for stop in dict.fromkeys(came):
            signal.raise_signal(stop)
