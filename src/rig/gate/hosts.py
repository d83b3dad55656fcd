"""Answers the proxy's question: may this command reach this host?"""

from msgspec.structs import replace

from rig.core.policy.rules import Policy
from rig.core.sandbox.process import Access
from rig.core.types import Verdict
from rig.gate.permit import Permit


class Hosts:
    """Decides each host once per command."""

    MAX_ASKED = 20

    def __init__(self, policy: Policy, permit: Permit) -> None:
        self._policy, self._permit = policy, permit
        self._decided: dict[tuple[str, int], Access] = {}
        self._refused: list[Verdict] = []

    def admit(self, host: str, port: int) -> Access:
        if (host, port) in self._decided:
            return self._decided[host, port]
        verdict = self._policy.host_verdict(host, port)
        if verdict.decision != "allow" and len(self._refused) >= self.MAX_ASKED:
            return "no"
        verdict = replace(verdict, reason=f"connects to {host}:{port}, {verdict.reason}")
        if self._permit("host", [verdict], host=host, port=port):
            # A person's yes to an address covers a private one. A yes to a name does not, and nor does a wildcard.
            literal = host == "localhost" or ":" in host or host.replace(".", "").isdigit()
            exact = (literal and verdict.decision == "ask") or self._policy.names_host(host, port)
            self._decided[host, port] = "any" if exact else "public"
        else:
            self._decided[host, port] = "no"
            self._refused.append(verdict)
        return self._decided[host, port]

    def refused(self, blocked: tuple[tuple[str, int, str], ...]) -> list[Verdict]:
        for host, port, why in blocked:
            self._refused.append(Verdict("ask", "host.private", f"connects to {host}:{port}: {why}"))
            self._permit("host", self._refused[-1:], futile=True, host=host, port=port)
        return self._refused
