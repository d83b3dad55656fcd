"""`rig wrap`: run another agent on a draft, and land its work if the gate allows."""

import contextlib
import os
import re
import secrets
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from rig.api import Gate
from rig.cli import review_drafts
from rig.cli.ask import terminal_approver
from rig.cli.common import bypass_is_on, fill_closed_streams, policy_option
from rig.cli.history import effect_lines, merge_lines, open_review
from rig.cli.screen import tell
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.types import Question, Verdict
from rig.guests.console import has_piped_output
from rig.guests.profile import users_folder
from rig.guests.wrap import Wrapped, WrappedRun
from rig.session.errors import NeedsYes
from rig.session.git_events import git_events
from rig.session.held import Landed, Review
from rig.session.named.folder import NamedDraft, all_drafts
from rig.wording.refusal import REFUSED, for_person


@click.command("wrap", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- AGENT [ARGS]...", nargs=-1)
@policy_option
@click.option("--draft", metavar="NAME", help="Work in this draft, and leave the work there for `rig review`.")
@click.option(
    "--profile",
    metavar="NAME|FILE",
    help="Which agent it is, if the program has another name. Or a profile of your own.",
)
def command(words: tuple[str, ...], policy: str | None, draft: str | None, profile: str | None) -> None:
    """Run another agent, such as claude, codex, opencode, qwen or mini, behind the gate.

    It works on a draft, a private copy of the project, and gets a stand-in for your API key. When it ends, its work
    lands in your files if nothing of yours would be lost and nothing protected changes. Otherwise rig asks you, or
    the work waits for `rig review`.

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
    wrapped = Wrapped(words, profile, Repository(Path.cwd().resolve()).trees)
    name = draft if draft is not None else f"{_stem(wrapped.name)}-{secrets.token_hex(3)}"
    with _kept_back() as tell_later:
        gate = Gate(Path.cwd(), policy=policy, approver=terminal_approver(), tell=tell_later.tell, draft=name)
        with gate:
            _introduce(wrapped, gate, name, is_named=draft is not None)
            tell_later.is_waiting = True
            run = wrapped.run(gate)
    _report(run)
    failed = any(not verdict.reason.startswith("connects to ") for verdict in run.result.refused)
    code = REFUSED if failed else 128 + run.stopped_by if run.stopped_by else run.result.exit_code
    if draft is not None:
        tell(f"The work stays in the draft {name}, and your files are as they were.")
        tell(_how_to_review(name))
        sys.exit(code)
    was_cut_off = failed or bool(run.stopped_by) or run.was_killed
    with open_review(policy) as review:
        has_settled = _settle(review, NamedDraft(review.workspace.state, name), words[0], was_cut_off=was_cut_off)
    if not has_settled:
        tell(f"The work waits in the draft {name}, and your files are as they were.")
        tell(_how_to_review(name))
        tell(f"To carry on in it: rig wrap --draft {name} -- {shlex.quote(words[0])}")
    sys.exit(code if has_settled else REFUSED)


def _how_to_review(name: str) -> str:
    return f"See it with `rig review show {name}`, and land it with `rig review land {name}`."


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


def _stem(agent: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", agent))[:40] or "agent"


def _introduce(wrapped: Wrapped, gate: Gate, name: str, *, is_named: bool) -> None:
    addresses = list(dict.fromkeys(route.address for route in wrapped.routing.routes))
    models = f" Its model requests go to {' and '.join(addresses)}." if addresses else ""
    tell(f"{wrapped.name} works in the draft {name}, a private copy of the project.{models}")
    if not wrapped.has_profile:
        tell(
            f"There is no profile for {wrapped.name}, so it gets none of your settings or keys, and reaches no model.\n"
            f"Name the variables that hold its endpoint and its key in {users_folder() / wrapped.name}.toml, such as:\n"
            '  version = 1\n  [[endpoint]]\n  name = "model"\n  url = ["$OPENAI_BASE_URL"]\n'
            '  keys = ["$OPENAI_API_KEY"]\n'
            "If it is claude, codex, opencode, qwen or mini under another name, say which with --profile.",
            "yellow",
        )
    elif not addresses:
        places = [each for endpoint in wrapped.profile.endpoint for each in (*endpoint.keys, *endpoint.url)]
        variables = [place[1:] for place in dict.fromkeys(places) if place.startswith("$")][:3]
        other = f", or set one of {', '.join(variables)}" if variables else ""
        tell(f"No model endpoint or key was found. Set {wrapped.name} up without rig first{other}.", "yellow")
        if wrapped.profile.endpoint_advice:
            tell(wrapped.profile.endpoint_advice, "yellow")
    for provider in wrapped.routing.without_address:
        tell(f"The provider {provider} cannot be reached until its address is in {wrapped.name}'s settings.", "yellow")
    if wrapped.keeps_own_gate():
        tell(wrapped.profile.gate_advice, "yellow")
    if not is_named:
        with gate.core.store.lock():
            earlier = [each for each in all_drafts(gate.state) if each.name.startswith(f"{_stem(wrapped.name)}-")]
            if waiting := [each.name for each in earlier if not each.is_in_use()]:
                tell(f"This draft does not have the earlier work that waits in {', '.join(waiting)}: see `rig review`.")


def _report(run: WrappedRun) -> None:
    hosts = [verdict for verdict in run.result.refused if verdict.reason.startswith("connects to ")]
    unknown = [verdict.scope for verdict in hosts if verdict.rule == "host.unknown"]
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


def _settle(review: Review, draft: NamedDraft, agent: str, *, was_cut_off: bool) -> bool:
    """Returns whether nothing is left to wait. The work of a run that was cut off may be half done, so it waits."""
    reviewer, lock = review_drafts.reviewer(review, draft), review.workspace.store.lock
    try:
        with lock():
            if not draft.exists():
                tell("The draft was landed or dropped in the meantime.")
            elif reviewer.drop_if_empty():
                tell("It changed no file.")
            elif was_cut_off:
                return False
            else:
                _tell_landed(review, reviewer.land(only_if_allowed=True))
        return True
    except NeedsYes as error:
        verdicts = error.verdicts
    except (RigError, OSError) as error:
        tell(f"Nothing landed: {error}.", "red")
        return False
    try:
        if _is_approved(review, draft, agent, verdicts):
            with lock():
                _tell_landed(review, reviewer.land())
            return True
    except KeyboardInterrupt:
        pass
    except (RigError, OSError) as error:
        tell(f"Nothing landed: {error}.", "red")
    return False


def _is_approved(review: Review, draft: NamedDraft, agent: str, verdicts: list[Verdict]) -> bool:
    # Through a pipe, the agent could have set the terminal up to hide a part of the question.
    if has_piped_output() or not (approver := terminal_approver()):
        for verdict in verdicts:
            tell(f"It needs your yes: it {verdict.reason} ({verdict.rule}).")
        return False
    reviewer, workspace = review_drafts.reviewer(review, draft), review.workspace

    def diff() -> str:
        with workspace.store.lock(), reviewer.preview() as preview:
            return preview.diff.unified()

    # The yes is to what is noted as shown here. If another terminal changes the draft meanwhile, it does not land.
    with workspace.store.lock(), reviewer.preview(is_shown=True) as preview:
        verdicts, lacks_room = preview.change_set.verdicts, preview.change_set.lacks_room
    subject = f"the work of {os.path.basename(agent)}, which has ended, in the draft {draft.name}"
    return approver(Question(subject, tuple(verdicts), diff, lacks_room)) in ("once", "always")


def _tell_landed(review: Review, landed: Landed) -> None:
    lines = [*effect_lines(landed.change_set), *merge_lines(review, landed)]
    lines += [f"  git: {event}" for event in git_events(landed.change_set)]
    if landed.change_set.changes or landed.change_set.git:
        tell("\n".join(["The work has landed. `rig diff` shows it, and `rig undo` takes it back.", *lines]))
    else:
        tell("It changed no file.")
