"""Notices a model that goes round in circles."""

import re
from collections import deque
from collections.abc import Sequence

from rig.agent.events import Returned
from rig.core.basics.types import Call

WARN, STOP = 3, 6
_LONGEST_CYCLE = 4
# A test run's duration differs each time, and is no news.
_DURATION = re.compile(r"\d+\.\d+ ?m?s\b|\d+ ?ms\b")


class Repeats:
    def __init__(self) -> None:
        self._turns: deque[object] = deque(maxlen=STOP * _LONGEST_CYCLE)

    def count(self, calls: Sequence[Call], results: Sequence[Returned]) -> int:
        """Add a turn. Returns how many times in a row the latest turns have had the same calls and results."""
        if any(result.changed and result.tool == "run" for result in results):
            self._turns.append(object())  # The same command can do something new each time.
        else:
            said = [_DURATION.sub("", result.output) for result in results]
            self._turns.append(hash(repr([(call.tool, sorted(call.args.items())) for call in calls] + said)))
        turns = list(reversed(self._turns))
        return max(_rounds(turns, length) for length in range(1, _LONGEST_CYCLE + 1))


def _rounds(turns: list[object], length: int) -> int:
    rounds = 1
    while turns[rounds * length : (rounds + 1) * length] == turns[:length]:
        rounds += 1
    return rounds
