"""Tells the journal, and so `rig watch`, why work that is not held for review has yet to land."""

import time
from collections.abc import Collection

from rig.core.approvals import Approvals

_TOLD_AFTER_SECONDS = 2


class Delays:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals
        self._since: dict[str, float] = {}
        self._told: set[str] = set()

    def note(self, reasons: Collection[str]) -> None:
        """These are all that hold just now. Each is told once, if it lasts."""
        now = time.monotonic()
        self._since = {reason: self._since.get(reason, now) for reason in reasons}
        lasting = {reason for reason, since in self._since.items() if now - since > _TOLD_AFTER_SECONDS}
        for reason in sorted(lasting - self._told):
            self._approvals.record("paused", reason=reason)
        self._told = lasting
