"""`rig wrap`: run another agent behind the gate, in the user's own tree or in a draft."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from rig.api import Gate, load_policy
from rig.cli.shared.common import bypass_is_on, fill_closed_streams, policy_option
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.waiting import wrap_end
from rig.core.basics.errors import Forbidden, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.door.addresses import TOOLS
from rig.core.guest.agent import GuestAgent
from rig.core.guest.login_shapes import DISTANT
from rig.core.guest.profile import users_folder
from rig.core.policy.calls import require_model_host
from rig.core.policy.rules import Policy
from rig.guests.wrap import WatchedAgent, WrappedRun, run_wrapped
from rig.session.hooks.notices import without_hook
from rig.wording.refusal import REFUSED, for_person

_MAX_NAMED = 12


@click.command("wrap", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- AGENT [ARGS]...", nargs=-1)
@policy_option
@click.option(
    "--draft", metavar="NAME", help="Work in this draft, a private copy, and leave all of it for `rig review`."
)
@click.option(
    "--profile",
    metavar="NAME|FILE",
    help="Which agent it is, if the program has another name. Or a profile of your own.",
)
def command(words: tuple[str, ...], policy: str | None, draft: str | None, profile: str | None) -> None:
    """Run another agent, such as claude, codex, opencode, qwen or mini, behind the gate.

    It works in your own tree: each step lands in your files within a second, and your edits reach it as fast. What
    needs your yes waits, without holding up the rest. Answer in `rig watch`, at the end, or with `rig review`. The
    agent gets a stand-in for your API key.

    \b
      rig wrap -- claude
      rig wrap --draft night -- codex exec "fix the failing tests"

    The exit code is the agent's, or 125 if its work waits.
    """
    if not words or not words[0].strip():
        raise UsageError("name the agent after `--`, as in `rig wrap -- claude`.")
    if bypass_is_on() or policy == "classic":
        raise UsageError("`rig wrap` needs the guarded policy. Leave out --policy classic and RIG_AUTO_APPROVE.")
    fill_closed_streams()
    wrapped = WatchedAgent(words, profile, Repository(Path.cwd().resolve()).trees)
    for address in wrapped.addresses():  # The core checks too, but only after a draft has been made.
        _require_allowed(load_policy(Path.cwd(), policy), wrapped, address)
    with _kept_back() as tell_later:
        approver = terminal_approver()
        gate = Gate(Path.cwd(), policy=policy, approver=approver, tell=tell_later.tell, draft=draft, agent=wrapped.name)
        with gate:
            gate.learn_secrets()
            folder = gate.draft.path if gate.draft else None
            home = wrapped.home(gate.repository, gate.policy, gate.state, folder, gate.mask_for_model())
            _introduce(wrapped, gate, home.left_out)
            tell_later.is_waiting = True
            run = run_wrapped(gate, wrapped, home)
    _report(run)
    failed = any(not verdict.reason.startswith("connects to ") for verdict in run.result.refused)
    code = REFUSED if failed else 128 + run.stopped_by if run.stopped_by else run.result.exit_code
    if draft is not None:
        tell(f"The work stays in the draft {draft}, and your files are as they were.")
        tell(f"See it with `rig review show {draft}`, and land it with `rig review land {draft}`.")
    elif run.ending and not wrap_end.settle(run.ending, words[0], policy, may_ask=not run.stopped_by):
        code = REFUSED
    sys.exit(code)


def _require_allowed(policy: Policy, wrapped: GuestAgent, address: str) -> None:
    try:
        require_model_host(policy, address, wrapped.door.variables)
    except Forbidden as error:
        origins = visible(" and ".join(dict.fromkeys(wrapped.routing.origins[address])))
        raise Forbidden(
            error.rule,
            f"{error}\n{wrapped.name} has this endpoint because of {origins}. If it needs none there, unset that.",
        ) from error


class _KeptBack:
    """What rig has to say while the agent has the screen."""

    def __init__(self) -> None:
        self.is_waiting, self.messages = False, list[str]()

    def tell(self, message: str) -> None:
        if not self.is_waiting:
            tell(message)
        elif not message.startswith("Now waiting"):
            self.messages.append(message)


@contextlib.contextmanager
def _kept_back() -> Iterator[_KeptBack]:
    kept = _KeptBack()
    try:
        yield kept
    finally:
        for message in dict.fromkeys(kept.messages):
            tell(message)


def _introduce(wrapped: GuestAgent, gate: Gate, left_out: list[str]) -> None:
    addresses = wrapped.addresses()
    models = f" Its model requests go to {' and '.join(addresses)}." if addresses else ""
    if gate.draft:
        tell(f"{wrapped.name} works in the draft {gate.draft.name}, a private copy of the project.{models}")
    else:
        tell(f"{wrapped.name} works in your own tree, and each step lands if the gate allows it.{models}")
        tell("To follow it and answer its questions, run `rig watch` in a second terminal.")
    if not wrapped.has_profile:
        tell(
            f"There is no profile for {wrapped.name}, so it gets none of your settings or keys, and reaches no model.\n"
            f"Name the variables that hold its endpoint and its key in {users_folder() / wrapped.name}.toml, such as:\n"
            '  version = 1\n  [[endpoint]]\n  name = "model"\n  url = ["$OPENAI_BASE_URL"]\n'
            '  keys = ["$OPENAI_API_KEY"]\n'
            "If it is claude, codex, opencode, qwen or mini under another name, say which with --profile.",
            "yellow",
        )
    elif not addresses and not wrapped.routing.not_carried:
        places = [each for endpoint in wrapped.profile.endpoint for each in (*endpoint.keys, *endpoint.url)]
        variables = [place[1:] for place in dict.fromkeys(places) if place.startswith("$")][:3]
        other = f", or set one of {', '.join(variables)}" if variables else ""
        tell(f"No model endpoint or key was found. Set {wrapped.name} up without rig first{other}.", "yellow")
        if wrapped.profile.endpoint_advice:
            tell(wrapped.profile.endpoint_advice, "yellow")
    for kind in wrapped.routing.not_carried:
        tell(f"rig cannot carry {kind} into the sandbox, and puts no other login in its place.", "yellow")
    for address, end in wrapped.routing.ends.items():
        tell(_login_ends(wrapped.name, address, end))
    for provider in wrapped.routing.without_address:
        tell(f"The provider {provider} cannot be reached until its address is in {wrapped.name}'s settings.", "yellow")
    if not wrapped.hook:
        tell(without_hook(wrapped.name, wrapped.profile.hook), "yellow")
    if left_out := [visible(name) for name in left_out]:
        more = f" and {len(left_out) - _MAX_NAMED} more" if len(left_out) > _MAX_NAMED else ""
        tell(
            f"Of your set-up, {wrapped.name} does not get {', '.join(left_out[:_MAX_NAMED])}{more}. "
            "To show a path that holds no secret, run `rig allow readable PATH`.",
            "yellow",
        )
    if wrapped.profile.home_advice:
        tell(wrapped.profile.home_advice)
    if wrapped.has_profile and not wrapped.profile.history:
        tell(f"The profile names no `history`, so nothing that {wrapped.name} saves in its home lasts beyond this run.")
    arguments = [part for argument in wrapped.arguments() for part in argument.split("=", 1)]
    if wrapped.profile.gate_advice and set(wrapped.profile.gate_off).isdisjoint(arguments):
        tell(wrapped.profile.gate_advice, "yellow")


def _login_ends(agent: str, address: str, end: float) -> str:
    when = time.strftime("%a %d %b at %H:%M", time.localtime(min(max(end, 0), DISTANT)))
    return (
        f"Your login for {address} {'ended' if end < time.time() else 'ends'} on {when}. It cannot be renewed in the "
        f"sandbox. When {agent} renews it without rig, this run takes up the new one."
    )


def _report(run: WrappedRun) -> None:
    hosts = [verdict for verdict in run.result.refused if verdict.reason.startswith("connects to ")]
    unknown = [verdict.scope for verdict in hosts if verdict.rule == "host.unknown"]
    for tool in [each for each in unknown if each.endswith(f"{TOOLS}:443")]:
        unknown.remove(tool)
        tell(f"The agent had to do without its provider's {tool.partition('.')[0]} tool, which could reach any site.")
    if unknown:
        tell(f"Nothing was sent to these hosts, which no rule names: {', '.join(unknown)}")
    for verdict in hosts:
        if verdict.rule != "host.unknown":
            tell(f"Refused: {verdict.reason} ({verdict.rule}).")
    if run.result.note:
        tell(for_person(run.result.note))
    if unknown:
        tell("If those are package indexes, `rig allow installs` allows them, also while an agent runs.")
    for remark in run.remarks:
        tell(remark, "yellow")
