"""Answers the proxy's question: may this command reach this host?"""

import contextlib
import select
import socket
from collections.abc import Callable, Iterable
from functools import partial

from rig.core import watching
from rig.core.approvals import Approvals
from rig.core.basics.types import Answer, Verdict
from rig.core.door.connections import Access, Undecided
from rig.core.policy import calls, hosts
from rig.core.policy.rules import Policy

MAX_ASKED = 20
# A hook waits longer than this, and a profile has its agent wait longer still.
_QUESTION_SECONDS = 600
Place = tuple[str, int]


def wait_for_watcher(line: socket.socket | None, asker: socket.socket, has_left: int) -> Answer | None:
    """The question on that line is withdrawn when the asker's connection has the poll event `has_left`."""
    if line:
        with line, contextlib.suppress(BlockingIOError):
            waiting = select.poll()
            waiting.register(line, select.POLLIN)
            waiting.register(asker, has_left)
            waiting.poll(_QUESTION_SECONDS * 1000)
            return watching.answer_on(line)
    return None


class Hosts:
    """Decides each host once for one command. A refusal of one of the `side_hosts` is journalled, and not reported.

    Where nobody is at the command's own terminal, the question goes to `rig watch`.
    """

    def __init__(self, policy: Policy, approvals: Approvals, side_hosts: Callable[[], tuple[str, ...]] = tuple) -> None:
        self._policy, self.approvals = policy, approvals
        self._current_side_hosts, self._side_hosts = side_hosts, side_hosts()
        self._decided: dict[Place, Access] = {}
        # What a person has answered, and what they have yet to.
        self._approved: set[Place] = set()
        self._declined: set[Place] = set()
        self._open: dict[Place, socket.socket] = {}
        # Those that were refused for want of a person. They are asked about once somebody watches.
        self._unasked: set[Place] = set()
        self._refused: set[Verdict] = set()
        self._unreported: list[Verdict] = []
        self._allowances = policy.allowances
        # Whether the command was let push, or open a pull request.
        self.has_published = False

    def admit(self, host: str, port: int) -> Access | Undecided:
        # A job or an agent outlasts a change of the policy.
        if self._allowances is not self._policy.allowances or self._side_hosts != self._current_side_hosts():
            self._allowances, self._side_hosts = self._policy.allowances, self._current_side_hosts()
            self._approved = {
                place for place in self._approved if calls.connection(self._policy, *place).decision != "deny"
            }
            self._decided = {place: access for place, access in self._decided.items() if place in self._approved}
        place = calls.loopback_name(self._policy, host, port), port
        if place in self._decided:
            return self._decided[place]
        verdict = calls.connection(self._policy, *place)
        if self.approvals.lacks_a_person(verdict) and not self._is_side_traffic(place):
            if line := self._open.get(place) or self._put_to_watcher(place, verdict):
                try:
                    return self._decide(place, verdict, watching.answer_on(line))
                except BlockingIOError:
                    return Undecided(withdraw=partial(self._withdraw, place, verdict))
            if place in self._unasked:
                return "no"
        is_allowed = verdict.decision == "allow" or self.approvals.is_granted(verdict)
        return self._decide(place, verdict) if is_allowed or len(self._refused) < MAX_ASKED else "no"

    def _is_side_traffic(self, place: Place) -> bool:
        return any(hosts.covers(pattern, *place) for pattern in self._side_hosts)

    def _put_to_watcher(self, place: Place, verdict: Verdict) -> socket.socket | None:
        if place in self._declined or len(self._declined) + len(self._open) >= MAX_ASKED:
            return None
        if line := self.approvals.put_to_watcher(verdict):
            self._open[place] = line
        return line

    def _withdraw(self, place: Place, verdict: Verdict) -> None:
        if place in self._open:
            self._decide(place, verdict)

    def _decide(self, place: Place, verdict: Verdict, from_watcher: Answer | None = None) -> Access:
        host, port = place
        if line := self._open.pop(place, None):
            line.close()
        if from_watcher:
            approvals = self.approvals.with_answer(from_watcher)
            approval = approvals.ask("host", [verdict], host=host, port=port, through="rig watch")
        else:
            approval = self.approvals.ask("host", [verdict], host=host, port=port)
        if approval.by == "person":
            (self._approved if approval.allowed else self._declined).add(place)
        if approval.allowed:
            self._unreported = [each for each in self._unreported if each.scope != verdict.scope]
            self._decided[place] = "any" if calls.may_be_private(self._policy, verdict, host, port) else "public"
            return self._decided[place]
        if approval.by == "nobody" and not self._is_side_traffic(place):
            self._unasked.add(place)
        else:
            self._decided[place] = "no"
        if not self._is_side_traffic(place):
            self.report([verdict])
        return "no"

    def report(self, refused: Iterable[Verdict]) -> None:
        """Each is named once, when the command has ended."""
        for verdict in refused:
            if verdict not in self._refused:
                self._refused.add(verdict)
                self._unreported.append(verdict)

    def newly_refused(self, blocked: list[tuple[str, int, str]]) -> list[Verdict]:
        """`blocked` are the hosts that were admitted, but whose address the proxy refused."""
        for host, port, why in list(blocked):
            if (verdict := calls.private_address(host, port, why)) not in self._refused:
                self.report([verdict])
                self.approvals.ask("host", [verdict], unapprovable=True, host=host, port=port)
        new, self._unreported = self._unreported, []
        return new
