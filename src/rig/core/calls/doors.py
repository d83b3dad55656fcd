"""Gives a sandbox's processes the doors that hold logins, and has them trust those doors' authorities."""

import os
import threading
from pathlib import Path

from rig.core.door import authorities
from rig.core.door.models import ModelDoor
from rig.core.door.reading import LoginDoor
from rig.core.policy.rules import Policy
from rig.core.sandbox.box import OWN


class Doors:
    """`own` is the folder that the sandbox shows as rig's own."""

    def __init__(self, policy: Policy, own: Path) -> None:
        self._policy, self._own, self._lock = policy, own, threading.Lock()
        self._logins = LoginDoor(lambda: policy.allowances.all_logins(), lambda: self._trusted)
        self._agents: ModelDoor | None = None
        self._trusted, self._variables = list[str](), dict[str, str]()
        self._written_for: object = None

    def for_process(self, agents: ModelDoor | None) -> ModelDoor:
        """An ordinary command has no model endpoint."""
        self._agents = agents or self._agents
        door = agents or ModelDoor([], os.environ, lambda route: {})
        door.beside = self._logins
        return door

    def authorities(self) -> dict[str, str]:
        """Brings the files of authorities up to date with what is allowed, and returns the variables that name them."""
        with self._lock:
            allowed, agents = self._policy.allowances, self._agents
            if self._written_for != (allowed, agents):
                settings = allowed.installs.files.values() if allowed.installs else ()
                self._trusted = authorities.trusted_certificates(agents.variables if agents else os.environ, settings)
                routes = [*self._logins.routes(), *(agents.routes() if agents else ())]
                hosts = sorted({route.host for route in routes if route.scheme == "https"})
                ours = "".join(authorities.for_host(host)[0] for host in hosts)
                files = authorities.write_for_sandbox(self._own, self._trusted, ours) if ours or agents else {}
                self._variables = {name: f"{OWN}/{file}" for name, file in files.items()}
                self._written_for = allowed, agents
            return self._variables
