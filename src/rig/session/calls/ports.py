"""Says what became of each port that listens in the sandbox: in the journal, and to whoever made the call."""

import threading
from collections.abc import Callable

from rig.core.basics.types import PortFate
from rig.journal import Journal

_MAX_NAMED = 10
_WORDS: dict[PortFate, str] = {
    "published": "The sandbox's port {0} is published at localhost:{0}, for web traffic.",
    "taken": "The sandbox's port {0} is not published, because a server outside it has that port. "
    "On this machine, localhost:{0} shows that other server. Use another port.",
    "secret": "The sandbox's port {0} is not published, because a secret file names that port or its service, "
    "and a password could be sent there. Use another port.",
    "endpoint": "The sandbox's port {0} is not published, because it is a model server's. Use another port.",
    "not web": "A program on this machine was turned away from the sandbox's port {0}, "
    "because only web traffic is let in.",
}


class PortNews:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._lock = journal, threading.Lock()
        self._last: dict[int, PortFate] = {}
        self._turned_away: set[int] = set()
        self._unsaid: dict[tuple[int, PortFate], str] = {}
        # While a person sees a command's output as it comes, this takes the news at once.
        self._live: Callable[[str], None] | None = None
        self._said_live = 0

    def record(self, port: int, fate: PortFate) -> None:
        """Any thread may. A server that restarts on its port is no news."""
        with self._lock:
            if fate == self._last.get(port) or (fate == "not web" and port in self._turned_away):
                return
            words = _WORDS[fate].format(port)
            self._journal.write("port", port=port, allowed=fate == "published", reason=words)
            if fate == "not web":
                self._turned_away.add(port)
            else:
                self._last[port] = fate
            self._unsaid.pop((port, fate), None)
            if self._live and (self._said_live < _MAX_NAMED or fate != "published"):
                self._said_live += 1
                self._live(words)
            else:
                self._unsaid[port, fate] = words

    def say_at_once(self, tell: Callable[[str], None] | None) -> None:
        self._live, self._said_live = tell, 0

    def note(self) -> str:
        """What has not been said yet. Where there is too much, the ports that were not published come first."""
        with self._lock:
            unsaid, self._unsaid = self._unsaid, {}
        named = set(sorted(unsaid, key=lambda each: each[1] == "published")[:_MAX_NAMED])
        lines = [words for each, words in unsaid.items() if each in named]
        if len(unsaid) > len(named):
            lines.append(f"`rig log` names {len(unsaid) - len(named)} more ports.")
        return "\n".join(lines)
