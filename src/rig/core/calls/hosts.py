"""Answers the proxy's question: may this command reach this host?"""

from rig.core.approvals import Approvals
from rig.core.basics.types import Verdict
from rig.core.policy import calls, hosts
from rig.core.policy.rules import Policy
from rig.core.sandbox.connections import Access

MAX_ASKED = 20


class Hosts:
    """Decides each host once for one command. A refusal of one of the `side_hosts` is journalled, and not reported."""

    def __init__(self, policy: Policy, approvals: Approvals, side_hosts: tuple[str, ...] = ()) -> None:
        self._policy, self.approvals, self._side_hosts = policy, approvals, side_hosts
        self._decided: dict[tuple[str, int], Access] = {}
        self._approved: set[tuple[str, int]] = set()
        self._refused: list[Verdict] = []
        self._reported = 0
        self._allowances = policy.allowances

    def admit(self, host: str, port: int) -> Access:
        if self._allowances is not self._policy.allowances:  # A job outlasts a change that `rig allow` makes.
            self._allowances = self._policy.allowances
            self._decided = {place: access for place, access in self._decided.items() if place in self._approved}
        host = calls.loopback_name(self._policy, host, port)
        if (host, port) in self._decided:
            return self._decided[host, port]
        verdict = calls.connection(self._policy, host, port)
        if verdict.decision != "allow" and len(self._refused) >= MAX_ASKED:
            return "no"
        approval = self.approvals.ask("host", [verdict], host=host, port=port)
        if approval.allowed and approval.by == "person":
            self._approved.add((host, port))
        if approval.allowed:
            self._decided[host, port] = "any" if calls.may_be_private(self._policy, verdict, host, port) else "public"
        else:
            self._decided[host, port] = "no"
            is_side_traffic = any(hosts.covers(pattern, host, port) for pattern in self._side_hosts)
            if not is_side_traffic and verdict not in self._refused:
                self._refused.append(verdict)
        return self._decided[host, port]

    def newly_refused(self, blocked: list[tuple[str, int, str]]) -> list[Verdict]:
        """`blocked` are the hosts that were admitted, but whose address the proxy refused."""
        for host, port, why in list(blocked):
            if (verdict := calls.private_address(host, port, why)) not in self._refused:
                self._refused.append(verdict)
                self.approvals.ask("host", [verdict], unapprovable=True, host=host, port=port)
        new = self._refused[self._reported :]
        self._reported += len(new)
        return new
