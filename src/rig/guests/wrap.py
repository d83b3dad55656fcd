"""Runs another agent through the gate, and notes what the user should hear of it. The core decides what it is given."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from msgspec import Struct

from rig.api import Gate
from rig.core.basics.repository import Repository
from rig.core.basics.types import Call, Result
from rig.core.guest.agent import GuestAgent
from rig.core.guest.console import Console
from rig.core.guest.home import AgentHome
from rig.core.guest.profile import Profile
from rig.session.calls.given import CallStreams, Guest
from rig.session.named.reporting import note_end, note_refusals, note_start

if TYPE_CHECKING:
    from rig.session.live.wrapped import Ending


class WrappedRun(Struct, frozen=True):
    result: Result
    # None if it worked in a named draft, or rig itself failed.
    ending: "Ending | None"
    # The signal that told rig to stop, if one did.
    stopped_by: int
    # What the user should know of the run.
    remarks: list[str]


def _model_in(target: str, request: dict[str, Any]) -> str:
    """Gemini, Vertex, Bedrock and Azure go by the path."""
    if in_path := re.search(r"/(?:models?|deployments)/([^/?]+?)(?::[A-Za-z]+$|/)", target.partition("?")[0]):
        return unquote(in_path[1])
    return model[:1000] if isinstance(model := request.get("model"), str) else ""


def run_wrapped(gate: Gate, agent: GuestAgent, home: AgentHome) -> WrappedRun:
    def note_model(target: str, request: dict[str, Any]) -> None:
        if model := _model_in(target, request):
            gate.use_model(model)

    agent.open_door(gate.journal.secrets.learn, gate.mask_for_model, note_model)
    call, console = Call("run", {"command": agent.command()}), Console()
    agent.door.on_unlisted = partial(_record_declined, gate, call)
    guest = Guest(
        agent.argv(takes_terminal=console.takes_terminal),
        home,
        agent.program.shown,
        agent.variables(gate.policy),
        agent.addresses(),
        agent.profile.side_hosts,
        _own_files(agent.profile, gate.repository),
        console,
        agent.door,
        hook=agent.hook,
        start_hosts=agent.profile.start_hosts,
    )
    if gate.draft:
        gate.draft.note(partial(note_start, gate.journal.secrets.hide_in_command(agent.command())))
    result, ending = gate.host(call, guest, CallStreams(console.sink, None if console.takes_terminal else 0))
    if gate.draft:
        how = "interrupted" if console.stopped_by else f"{agent.name} exited with code {result.exit_code}"
        gate.draft.note(partial(note_end, how, ""))
        gate.draft.note(partial(note_refusals, agent.name, result))
    remarks = list(agent.door.problems.values())
    if hidden := agent.hidden():
        more = f" and {len(hidden) - 5} more" if len(hidden) > 5 else ""
        remarks.append(f"What looked like a secret was hidden from the agent in {', '.join(hidden[:5])}{more}.")
    if console.filter.has_tried_clipboard:
        remarks.append("The agent tried to use your clipboard, which rig does not pass on. Select text to copy it.")
    return WrappedRun(result, ending, console.stopped_by, remarks)


def _own_files(profile: Profile, repository: Repository) -> tuple[str, ...]:
    common = repository.relative(repository.common)
    return tuple(common + each.removeprefix(".git") if each.startswith(".git/") else each for each in profile.own_files)


def _record_declined(gate: Gate, call: Call, request: str) -> None:
    reason = f"sends {request} to the model endpoint, which is no model request"
    facts = {"stage": "host", "decision": "deny", "rule": "host.model", "allowed": False, "by": "policy"}
    gate.journal.write("verdict", call=call.id, tool=call.tool, subject=call.subject, reason=reason, **facts)
