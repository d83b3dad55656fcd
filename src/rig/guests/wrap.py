"""Runs another agent, unmodified, in the sandbox, with copies of its settings and stand-ins for its logins."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from rig.api import Gate
from rig.core.basics.changes import name_of
from rig.core.basics.repository import Repository
from rig.core.basics.types import Call, Result
from rig.core.door.logins import real_keys
from rig.core.door.models import ModelDoor
from rig.core.door.port_claims import claim_endpoint
from rig.core.guest.belongings import Belongings
from rig.core.guest.console import Console
from rig.core.guest.endpoints import read_again, take_logins
from rig.core.guest.history import FILES, MAX_COPIED_MB, History
from rig.core.guest.home import PATH_VARIABLE, AgentHome
from rig.core.guest.network import take_network
from rig.core.guest.places import AgentSetup
from rig.core.guest.profile import Profile, choose_profile
from rig.core.guest.program import find_program
from rig.core.guest.scrub import Scrubber
from rig.session.calls.given import CallStreams, Guest
from rig.session.hooks.files import choose_hook
from rig.session.named.reporting import note_end, note_refusals, note_start

if TYPE_CHECKING:
    from rig.session.live.wrapped import Ending

# What a full-screen program needs to know of the terminal and the user's editor.
_TERMINAL_VARIABLES = ("TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG", "VTE_VERSION", "EDITOR", "VISUAL")


class WrappedRun(Struct, frozen=True):
    result: Result
    # None if it worked in a named draft, or rig itself failed.
    ending: "Ending | None"
    # The signal that told rig to stop, if one did.
    stopped_by: int
    # What the user should know of the run.
    remarks: list[str]


class Wrapped:
    """All that can be wrong with the program, the profile or the settings is found here, before anything starts."""

    def __init__(self, words: Sequence[str], choice: str | None, trees: Sequence[Path]) -> None:
        self.name, found = choose_profile(words[0], choice, trees)
        self.has_profile, self.profile = found is not None, found or Profile(1)
        self.hook = choose_hook(self.profile.hook)
        self._word, self._trees = words[0], trees
        self._program = find_program(words[0], found, trees)
        self._setup = AgentSetup(self.profile, words[1:], trees)
        network, self.routing = take_network(self._setup), take_logins(self._setup)
        again = partial(read_again, partial(AgentSetup, self.profile, words[1:], trees), self.routing)
        self._door = ModelDoor(self.routing.routes, network, again)
        for route in self.routing.routes:
            claim_endpoint(route.url, has_key=bool(real_keys(route.credentials)), variables=network)
        self._scrubber = Scrubber(self._setup, self.routing)
        self._scrubber.scrub()
        self._setup.add_defaults()
        # What the agent does not get of the user's set-up.
        self.left_out: list[str] = []

    def keeps_own_gate(self) -> bool:
        arguments = [part for argument in self._setup.arguments for part in argument.split("=", 1)]
        return bool(self.profile.gate_advice) and set(self.profile.gate_off).isdisjoint(arguments)

    def run(self, gate: Gate, agents_home: AgentHome) -> WrappedRun:
        for key in real_keys(self.routing.secrets):
            gate.journal.secrets.learn(key)
        # A call is text, and an argument may be any bytes.
        command = os.fsencode(shlex.join([self._word, *self._setup.arguments])).decode(errors="replace")
        call, console = Call("run", {"command": command}), Console()
        self._door.on_unlisted, self._door.on_renewed = (
            partial(_record_declined, gate, call),
            gate.journal.secrets.learn,
        )
        guest = Guest(
            self._argv(console),
            agents_home,
            self._program.shown,
            self._variables(gate),
            list(dict.fromkeys(route.address for route in self.routing.routes)),
            self.profile.side_hosts,
            _own_files(self.profile, gate.repository),
            _Attendant(console),
            self._door,
            hook=self.hook,
        )
        if gate.draft:
            gate.draft.note(partial(note_start, gate.journal.secrets.hide_in_command(command)))
        result, ending = gate.host(call, guest, CallStreams(console.sink, None if console.takes_terminal else 0))
        if gate.draft:
            how = "interrupted" if console.stopped_by else f"{self.name} exited with code {result.exit_code}"
            gate.draft.note(partial(note_end, how, ""))
            gate.draft.note(partial(note_refusals, self.name, result))
        remarks = list(self._door.problems.values())
        if hidden := list(dict.fromkeys(self._scrubber.hidden)):
            more = f" and {len(hidden) - 5} more" if len(hidden) > 5 else ""
            remarks.append(f"What looked like a secret was hidden from the agent in {', '.join(hidden[:5])}{more}.")
        if console.filter.has_tried_clipboard:
            remarks.append("The agent tried to use your clipboard, which rig does not pass on. Select text to copy it.")
        return WrappedRun(result, ending, console.stopped_by, remarks)

    def home(self, gate: Gate) -> AgentHome:
        """It also fills `left_out`."""
        documents, scrubber = self._setup.documents, self._scrubber
        settings = [(each.source, each.data) for kind in documents.values() for each in kind]
        given = Belongings(self.profile, settings, gate.repository, gate.policy)
        draft = gate.draft.path if gate.draft else None
        history = History(self.name, given, gate.state, draft, real_keys(self.routing.secrets))
        self.left_out = given.left_out()
        if history.has_left_out:
            self.left_out.insert(0, f"conversations beyond the newest {MAX_COPIED_MB} MB")
        written = {each.source: each.text().encode() for each in self._setup.documents_of_kind("file")}
        return AgentHome(given, history, written, scrubber.scrub_copy)

    def _argv(self, console: Console) -> list[str]:
        argv = self._program.argv(self._setup.arguments, self._trees, takes_terminal=console.takes_terminal)
        for row in (each for each in self.profile.history if each.kind == "database"):
            script = (Path(__file__).parents[1] / "inside/tidy_history.py").read_text("utf-8")
            tidy = [os.path.realpath(sys.executable), script, f"{FILES}/{name_of(row.path)}", " ".join(row.tables)]
            argv = [argv[0], "-c", '"$0" -ISc "$1" "$2" "$3" < /dev/null && shift 3 && exec "$@"', *tidy, *argv]
        return argv

    def _variables(self, gate: Gate) -> dict[str, str]:
        ordinary, inside = gate.policy.environment(os.environ), str(Path.home().resolve())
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


def _own_files(profile: Profile, repository: Repository) -> tuple[str, ...]:
    common = repository.relative(repository.common)
    return tuple(common + each.removeprefix(".git") if each.startswith(".git/") else each for each in profile.own_files)


class _Attendant:
    def __init__(self, console: Console) -> None:
        self._console = console

    def terminal(self, open_terminal: Callable[[], int]) -> dict[int, int]:
        return self._console.open(open_terminal)

    def attending(self, request: Callable[[bytes], None]) -> AbstractContextManager[None]:
        return self._console.attending(request)


def _record_declined(gate: Gate, call: Call, request: str) -> None:
    reason = f"sends {request} to the model endpoint, which is no model request"
    facts = {"stage": "host", "decision": "deny", "rule": "host.model", "allowed": False, "by": "policy"}
    gate.journal.write("verdict", call=call.id, tool=call.tool, subject=call.subject, reason=reason, **facts)
