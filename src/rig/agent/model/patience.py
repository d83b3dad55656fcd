"""Tries a request again: a few times after a fault, and for minutes while the server is loading or busy."""

import time
from collections.abc import Callable
from typing import TypeVar

from rig.agent.model.transport import ServerBusy, Transient
from rig.core.basics.errors import RigError

Answer = TypeVar("Answer")
WAITS, USUAL_WAIT, MAX_WAIT = (0.5, 1, 2, 4, 8), 15, 60


def persist(
    attempt: Callable[[], Answer], tell: Callable[[str], None], sleep: Callable[[float], None], minutes: int
) -> Answer:
    """With no `minutes`, a busy server gets as many tries as a faulty one."""
    waits, waited, faults = iter(WAITS), 0.0, 0
    while True:
        started = time.monotonic()
        try:
            return attempt()
        except Transient as fault:
            is_busy = isinstance(fault, ServerBusy) and minutes > 0
            faults += not is_busy
            waited += (time.monotonic() - started) * is_busy
            if faults > len(WAITS):
                raise RigError(f"{fault}. Gave up after {faults} tries: see the server's log.") from None
            if is_busy and waited >= minutes * 60:
                raise RigError(f"{fault}. Gave up after {minutes} minutes: see the server's log.") from None
            wait = min(max(next(waits, USUAL_WAIT), fault.wait), MAX_WAIT)
            patience = f", and for up to {minutes} minutes" if is_busy else ""
            tell(f"{fault}. Trying again in {wait:.3g} s{patience}.")
            sleep(wait)
            waited += wait
