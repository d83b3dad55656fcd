"""All that a wrapped agent is given: its command line, variables and home, and a door that holds its real logins."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rig.core.basics.changes import name_of
from rig.core.basics.errors import Forbidden
from rig.core.basics.repository import Repository
from rig.core.door.bodies import Headers
from rig.core.door.logins import real_keys
from rig.core.door.models import ModelDoor
from rig.core.door.port_claims import claim_endpoint
from rig.core.door.screening import Admit, Mask, screen
from rig.core.guest.belongings import Belongings
from rig.core.guest.endpoints import read_again, take_logins
from rig.core.guest.history import FILES, AgentHistory
from rig.core.guest.home import PATH_VARIABLE, AgentHome
from rig.core.guest.hook import add_hook
from rig.core.guest.network import take_network
from rig.core.guest.places import AgentSetup
from rig.core.guest.profile import SYSTEM_PROFILES, Profile, choose_profile, loosening_keys
from rig.core.guest.program import find_program
from rig.core.guest.scrub import Scrubber
from rig.core.policy.rules import Policy, lock_on_loosening

# What a full-screen program needs to know of the terminal and the user's editor.
_TERMINAL_VARIABLES = ("TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG", "VTE_VERSION", "EDITOR", "VISUAL")
_TIDY_HISTORY = Path(__file__).parents[2] / "inside/tidy_history.py"
# Takes the target and the body of a model request that is about to be sent.
OnRequest = Callable[[str, dict[str, Any]], None]


class GuestAgent:
    """All that can be wrong with the program, the profile or the settings is found here, before anything starts."""

    def __init__(self, words: Sequence[str], choice: str | None, trees: Sequence[Path]) -> None:
        self.name, found = choose_profile(words[0], choice, trees)
        self.has_profile, self.profile = found is not None, found or Profile(1)
        self._word, self._choice, self._trees = words[0], choice, trees
        self.program = find_program(words[0], found, trees)
        self._setup = AgentSetup(self.profile, words[1:], trees)
        network, self.routing = take_network(self._setup), take_logins(self._setup)
        again = partial(read_again, partial(AgentSetup, self.profile, words[1:], trees), self.routing)
        self.door = ModelDoor(self.routing.routes, network, again)
        for route in self.routing.routes:
            claim_endpoint(route.url, has_key=bool(real_keys(route.credentials)), variables=network)
        self._scrubber = Scrubber(self._setup, self.routing)
        self._scrubber.scrub()
        self._setup.add_defaults()
        self.hook = add_hook(self._setup)

    def addresses(self) -> list[str]:
        return list(dict.fromkeys(route.address for route in self.routing.routes))

    def arguments(self) -> list[str]:
        return self._setup.arguments

    def command(self) -> str:
        """As text, though an argument may be any bytes."""
        return os.fsencode(shlex.join([self._word, *self._setup.arguments])).decode(errors="replace")

    def hidden(self) -> list[str]:
        """The names of the settings and files in which something was hidden from it."""
        return list(dict.fromkeys(self._scrubber.hidden))

    def open_door(self, learn: Callable[[str], None], mask: Callable[[], Mask], on_request: OnRequest) -> None:
        """Until then, no request passes.

        `learn` gets each real login, renewed ones too, so that it can be kept out of the journal. `mask` is asked once
        for each request, since a secret file may have changed.
        """

        def screened(admit: Admit, target: str, headers: Headers, body: bytes) -> bytes:
            body, request = screen(mask(), admit, target, headers, body)
            if body:
                on_request(target, request)
            return body

        for key in real_keys(self.routing.secrets):
            learn(key)
        self.door.on_renewed, self.door.screen = learn, screened

    def home(self, repository: Repository, policy: Policy, state: Path, draft: Path | None, mask: Mask) -> AgentHome:
        """`draft` is the folder of its named draft, if it has one. `mask` hides the values of the project's secrets."""

        def hide(content: bytes) -> bytes:
            """Without rig the agent could read the secret files, so its conversations and notes may quote them."""
            return os.fsencode(mask(self._scrubber.without_keys(os.fsdecode(content))))

        lock = lock_on_loosening(policy.layers)
        if lock and (keys := loosening_keys(self.profile, self._word, self._choice, self._trees)):
            raise Forbidden(
                "forbid.loosening",
                f"the profile {self.name} has its own `{keys[0]}`, and {lock} forbids loosening. "
                f"Do without this profile, or have an administrator put it in {SYSTEM_PROFILES}.",
            )
        settings = [(each.source, each.data) for kind in self._setup.documents.values() for each in kind]
        given = Belongings(self.profile, settings, repository, policy)
        history = AgentHistory(self.name, given, state, draft, hide)
        written = {each.source: each.text().encode() for each in self._setup.documents_of_kind("file")}
        return AgentHome(given, history, written, partial(self._scrubber.scrub_copy, mask))

    def argv(self, *, takes_terminal: bool) -> list[str]:
        argv = self.program.argv(self._setup.arguments, self._trees, takes_terminal=takes_terminal)
        for row in (each for each in self.profile.history if each.kind == "database"):
            script, database = _TIDY_HISTORY.read_text("utf-8"), f"{FILES}/{name_of(row.path)}"
            tidy = [os.path.realpath(sys.executable), script, database, " ".join(row.tables)]
            argv = [argv[0], "-c", '"$0" -ISc "$1" "$2" "$3" < /dev/null && shift 3 && exec "$@"', *tidy, *argv]
        return argv

    def variables(self, policy: Policy) -> dict[str, str]:
        """Those that it gets beside, or in the place of, an ordinary command's."""
        ordinary, inside = policy.environment(os.environ), str(Path.home().resolve())
        variables = {name: self._scrubber.without_keys(value) for name, value in ordinary.items()}
        variables = {name: value for name, value in variables.items() if value != ordinary[name]}
        variables |= {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        variables |= self.profile.set | self._setup.variables
        for usual, name in self.profile.moved.items():
            variables.pop(name, None)
            if os.environ.get(name):
                variables[name] = inside + usual.removeprefix("~")
        variables |= {each.source: each.text() for each in self._setup.documents_of_kind("variable")}
        return variables | {PATH_VARIABLE: ordinary.get("PATH", "")}
