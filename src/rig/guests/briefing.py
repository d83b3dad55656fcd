"""Chooses the agent that `rig wrap` runs, and words what the user should know before and after the run."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rig.api import Gate, load_policy
from rig.core.basics.errors import Forbidden
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.door.addresses import TOOLS
from rig.core.guest.agent import GuestAgent
from rig.core.guest.console import has_piped_output
from rig.core.guest.login_shapes import DISTANT
from rig.core.guest.profile import users_folder
from rig.core.policy.calls import require_model_host
from rig.guests.wrap import WrappedRun
from rig.session.hooks.notices import without_hook
from rig.wording.refusal import REFUSED, for_person

_MAX_NAMED = 12


class Remark(NamedTuple):
    text: str
    is_warning: bool = False


def agent_for(words: Sequence[str], profile: str | None, policy: str | None) -> GuestAgent:
    """The core checks its endpoints too, but only after a draft has been made."""
    agent = GuestAgent(words, profile, Repository(Path.cwd().resolve()).trees)
    for address in agent.addresses():
        try:
            require_model_host(load_policy(Path.cwd(), policy), address, agent.door.variables)
        except Forbidden as error:
            origins = visible(" and ".join(dict.fromkeys(agent.routing.origins[address])))
            why = f"{agent.name} has this endpoint because of {origins}. If it needs none there, unset that."
            raise Forbidden(error.rule, f"{error}\n{why}") from error
    return agent


def before(agent: GuestAgent, gate: Gate, left_out: list[str]) -> Iterator[Remark]:
    name, profile, addresses = agent.name, agent.profile, agent.addresses()
    models = f" Its model requests go to {' and '.join(addresses)}." if addresses else ""
    if gate.draft:
        yield Remark(f"{name} works in the draft {gate.draft.name}, a private copy of the project.{models}")
    else:
        yield Remark(f"{name} works in your own tree, and each step lands if the gate allows it.{models}")
        yield Remark("To follow it and answer its questions, run `rig watch` in a second terminal.")
    yield from (Remark(text, True) for text in _shortfalls(agent, gate, left_out) if text)
    for address, end in agent.routing.ends.items():
        when = time.strftime("%a %d %b at %H:%M", time.localtime(min(max(end, 0), DISTANT)))
        yield Remark(
            f"Your login for {address} {'ended' if end < time.time() else 'ends'} on {when}. It cannot be renewed in "
            f"the sandbox. When {name} renews it without rig, this run takes up the new one."
        )
    if profile.home_advice:
        yield Remark(profile.home_advice)
    if agent.has_profile and not profile.history:
        yield Remark(f"The profile names no `history`, so nothing that {name} saves in its home lasts beyond this run.")
    arguments = [part for argument in agent.arguments() for part in argument.split("=", 1)]
    if profile.gate_advice and set(profile.gate_off).isdisjoint(arguments):
        yield Remark(profile.gate_advice, True)


def _shortfalls(agent: GuestAgent, gate: Gate, left_out: list[str]) -> Iterator[str]:
    name, profile, routing = agent.name, agent.profile, agent.routing
    if not agent.has_profile:
        yield (
            f"There is no profile for {name}, so it gets none of your settings or keys, and reaches no model.\n"
            f"Name the variables that hold its endpoint and its key in {users_folder() / name}.toml, such as:\n"
            '  version = 1\n  [[endpoint]]\n  name = "model"\n  url = ["$OPENAI_BASE_URL"]\n'
            '  keys = ["$OPENAI_API_KEY"]\n'
            "If it is claude, codex, opencode, qwen or mini under another name, say which with --profile."
        )
    elif not agent.addresses() and not routing.not_carried:
        places = [each for endpoint in profile.endpoint for each in (*endpoint.keys, *endpoint.url)]
        variables = [place[1:] for place in dict.fromkeys(places) if place.startswith("$")][:3]
        other = f", or set one of {', '.join(variables)}" if variables else ""
        yield f"No model endpoint or key was found. Set {name} up without rig first{other}."
        yield profile.endpoint_advice
    for kind in routing.not_carried:
        yield f"rig cannot carry {kind} into the sandbox, and puts no other login in its place."
    for provider in routing.without_address:
        yield f"The provider {provider} cannot be reached until its address is in {name}'s settings."
    if not agent.hook:
        yield without_hook(name, profile.hook)
    if left_out:
        more = f" and {len(left_out) - _MAX_NAMED} more" if len(left_out) > _MAX_NAMED else ""
        fix = " To show a path that holds no secret, run `rig allow readable PATH`."
        names = visible(", ".join(left_out[:_MAX_NAMED]))
        yield f"Of your set-up, {name} does not get {names}{more}.{'' if gate.policy.lock_on_allowing else fix}"


def after(run: WrappedRun, gate: Gate) -> Iterator[Remark]:
    hosts = [verdict for verdict in run.result.refused if verdict.reason.startswith("connects to ")]
    unknown = [verdict.scope for verdict in hosts if verdict.rule == "host.unknown"]
    for place in [each for each in unknown if each.endswith(f"{TOOLS}:443")]:
        unknown.remove(place)
        tool = place.partition(".")[0]
        yield Remark(f"The agent had to do without its provider's {tool} tool, which could reach any site.")
    if unknown:
        yield Remark(f"Nothing was sent to these hosts, which no rule names: {', '.join(unknown)}")
    yield from (Remark(f"Refused: {each.reason} ({each.rule}).") for each in hosts if each.rule != "host.unknown")
    if run.result.note:
        yield Remark(for_person(run.result.note))
    if unknown and not gate.policy.lock_on_allowing:
        yield Remark("If those are package indexes, `rig allow installs` allows them, also while an agent runs.")
    yield from (Remark(remark, True) for remark in run.remarks)


def exit_code(run: WrappedRun) -> int:
    """A host that was refused is no failure of the run."""
    if any(not verdict.reason.startswith("connects to ") for verdict in run.result.refused):
        return REFUSED
    return 128 + run.stopped_by if run.stopped_by else run.result.exit_code


def may_ask_after(run: WrappedRun) -> bool:
    """Through a pipe, the agent could have set the terminal up to hide a part of a question."""
    return not run.stopped_by and not has_piped_output()
