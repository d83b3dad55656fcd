"""Carries out an MCP client's calls one at a time, and stops one that the client has given up on.

The gate stops a command when KeyboardInterrupt is raised in it, and Python delivers signals to the main thread alone.
So the calls run there, the protocol runs in another thread, and a cancellation takes the same path as Ctrl-C.
"""

import contextlib
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from queue import SimpleQueue

from rig.core.basics.types import Call, Result

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Makes the main thread check whether its call is still wanted. `uninterrupted` holds this one back like the others.
_CHECK = signal.SIGALRM
SIGNALS = (*_ENDING, _CHECK)


class CallQueue:
    """`submit` and `end` are for the protocol's thread, and the rest for the main one."""

    def __init__(self) -> None:
        # None only wakes the main thread.
        self._waiting: SimpleQueue[tuple[Call, Future[Result]] | None] = SimpleQueue()
        self._running: Future[Result] | None = None
        self._has_ended = False
        # The signal that ended the work, if one did.
        self.ended_by = 0

    def submit(self, call: Call) -> Future[Result]:
        """Cancelling the future stops the call, or keeps it from starting."""
        future: Future[Result] = Future()
        future.add_done_callback(_check_if_cancelled)
        self._waiting.put((call, future))
        return future

    def end(self) -> None:
        """Stop the call in hand, and start no other."""
        self._has_ended = True
        self._waiting.put(None)
        _check()

    def take_signals(self) -> None:
        """The handlers are never taken off, so that a second signal cannot cut the clearing up short."""
        signal.signal(_CHECK, self._on_signal)
        for number in _ENDING:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # A process inherits its parent's mask.

    def work(self, perform: Callable[[Call], Result]) -> None:
        """Returns after `end`, or a signal that ends rig."""
        while waiting := self._waiting.get():
            call, future = waiting
            # A future that was cancelled in the meantime takes no outcome.
            with contextlib.suppress(KeyboardInterrupt, InvalidStateError):
                try:
                    result = self._interruptibly(perform, call, future)
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

    def _interruptibly(self, perform: Callable[[Call], Result], call: Call, future: Future[Result]) -> Result:
        try:
            self._running = future
            self._interrupt_if_unwanted()
            return perform(call)
        finally:
            self._running = None

    def _on_signal(self, number: int, _frame: object) -> None:
        if number != _CHECK and not self._has_ended:
            self._has_ended, self.ended_by = True, number
            self._waiting.put(None)
        self._interrupt_if_unwanted()

    def _interrupt_if_unwanted(self) -> None:
        """A late signal cannot stop the next call, and no call is interrupted twice."""
        if self._running and (self._has_ended or self._running.cancelled()):
            self._running = None
            raise KeyboardInterrupt


def _check_if_cancelled(future: Future[Result]) -> None:
    if future.cancelled():
        _check()


def _check() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, _CHECK)
