"""Puts an agent together, for `rig run` and for a conversation at the terminal."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from rig.agent.conversation import Chose, Conversation
from rig.agent.events import Ended, Notice, Show, Started
from rig.agent.loop import Agent, Budget, Queued
from rig.agent.model.client import Client
from rig.agent.model.settings import load_settings
from rig.api import Gate, load_policy
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.state import short_id, state_of
from rig.core.basics.text import one_line
from rig.core.basics.types import Tell
from rig.core.policy.calls import require_model_host
from rig.session.named.reporting import note_end, note_start
from rig.session.places import conversations_of
from rig.session.upgrade import open_if_stored

if TYPE_CHECKING:
    from rig.session.held import Review

_BUILT_IN = ("guarded", "classic")


class Session:
    """An agent, and the change sets of its workspace."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @cached_property
    def review(self) -> "Review":
        from rig.session.held import Review  # Late, because the first request does not need it.

        return Review(self.agent.gate.core, lambda: self.agent.gate.journal)

    def unasked_diff(self, landed: str) -> str:
        """Empty if it may show a secret, or if another rig has dropped the change set by now."""
        store = self.agent.gate.core.store
        with contextlib.suppress(RigError, OSError), store.lock():
            record = store.catalogue.load(landed)
            return self.review.diff([record]).unified() if self.review.may_show_unasked(record) else ""
        return ""

    def work(self, task: str | None, budget: Budget, queued: Queued = list) -> Ended:
        began = time.time()
        gate = self.agent.gate
        if gate.draft:
            gate.draft.note(partial(note_start, gate.journal.secrets.hide(task or "")))
        ended = self.agent.work(task, budget, queued)
        if gate.draft:
            gate.draft.note(partial(note_end, ended.reason, gate.journal.secrets.hide(ended.answer or ended.error)))
        return self._with_cut_off_call(ended, began) if self.agent.memory.began and not ended.error else ended

    def _with_cut_off_call(self, ended: Ended, since: float) -> Ended:
        """A call that was stopped has no result, so the store says whether its changes had landed or are held."""
        gate, last = self.agent.gate, {}
        # With no lock: waiting for another rig to let go of it may be the very thing that was stopped.
        with contextlib.suppress(RigError, OSError):
            last = self.review.last_of(gate.conversation)
        for state, record in last.items():
            if record.time < since:
                continue
            if state == "landed":
                paths = [gate.repository.from_workspace(change.path) for change in record.own_work() if change.edits]
                ended = replace(ended, changed=list(dict.fromkeys([*ended.changed, *paths])))
            elif record.id not in ended.held:
                ended = replace(ended, held=[*ended.held, record.id], refused=ended.refused + 1)
                self.agent.tell("The user stopped that call. None of its changes landed: they are held for review.")
        return ended


@contextlib.contextmanager
def open_session(
    show: Show,
    flags: dict[str, Any],
    policy: str | None,
    resume: bool,
    task: str | None = None,
    draft: str | None = None,
    *,
    open_gate: Callable[..., Gate],
    tell: Tell,
    bypass: bool,
) -> Iterator[Session]:
    """`flags` are those of `model_options`. `task` helps to choose which conversation to resume."""
    settings = load_settings(flags)
    with contextlib.ExitStack() as stack:
        earlier = _earlier_conversation(task, draft, tell) if resume else None
        if earlier:
            stack.callback(earlier.close)
            policy, draft = policy or earlier.policy, earlier.draft
        elif resume and not task:
            raise UsageError("there is no conversation to resume in this folder. Start one without --resume.")
        # Before the client, which may ask the endpoint for its models, and before the gate, which may make a draft.
        require_model_host(load_policy(Path.cwd(), policy), settings.base_url)
        client = Client(settings, tell=tell)
        name = earlier.name if earlier else None
        gate = stack.enter_context(open_gate(policy, name, draft, agent="rig", model=client.model))
        stack.enter_context(gate.present("rig's own agent"))
        for secret in client.secrets:
            gate.journal.secrets.learn(secret)
        lasting = os.path.abspath(os.path.expanduser(policy)) if policy and policy not in _BUILT_IN else policy
        folder = conversations_of(gate.state, gate.repository.folder)
        conversation = earlier or Conversation(folder, gate.conversation, lasting, draft)
        stack.callback(conversation.close)
        workspace = str(gate.workspace)
        show(Started(gate.conversation, workspace, client.model, gate.policy.name, bypass, bool(earlier)))
        if resume and not earlier:
            show(Notice("There is no conversation to resume here, so this one starts afresh."))
        agent = Agent(client, gate, conversation, show)
        if earlier:
            gate.learn_secrets()  # The stored tasks may have the secret files' values left out.
            if lasting and lasting != earlier.policy:
                agent.close_calls()  # Nothing may stand between a call and its result.
                agent.memory.record(Chose(lasting))
            if earlier.path.parent != folder:
                agent.tell(f"This conversation began in another folder. Paths and commands now start in {workspace}.")
            if gate.draft and gate.draft.is_new:
                agent.tell(
                    f"The user has {gate.draft.fate()} your earlier work. Read files again before you edit them."
                )
            elif news := _settled_since(gate, agent.memory.held):
                agent.tell(news)
        yield Session(agent)


def _settled_since(gate: Gate, held: dict[str, str]) -> str:
    """What has become of the conversation's held change sets, as far as the model has not been told."""
    lines = []
    for change_set, subject in held.items():
        state = gate.core.store.catalogue.state_of(change_set)
        if state != "held":
            fate = state or _fate_in_journals(gate.state, change_set)
            lines.append(f"The held change set {short_id(change_set)} of `{one_line(subject, 100)}` was {fate}.")
    return "\n".join(lines)


def _fate_in_journals(state: Path, change_set: str) -> str:
    """The store forgets a change set that was dropped, and one that landed merged under a new id."""
    fate = "dropped to make room"
    for journal in sorted((state / "journal").glob("*.jsonl")):
        for line in journal.read_text(encoding="utf-8", errors="replace").splitlines():
            if change_set in line and (found := re.search(r'"event": ?"(land|drop)"', line)):
                fate = "landed" if found[1] == "land" else "dropped by the user"
    return fate


def _earlier_conversation(task: str | None, draft: str | None, tell: Tell) -> Conversation | None:
    """One that began in this folder comes first. Without a new task, any other of the work tree will do."""
    repository = Repository(Path.cwd().resolve())
    # This brings in the conversations that an older rig kept for each subfolder.
    if store := open_if_stored(repository, tell):
        store.close()
    state = state_of(repository.top)
    own = Conversation.latest(conversations_of(state, repository.folder).glob("*.jsonl"), task, draft)
    return own if own or task else Conversation.latest(conversations_of(state, ".").rglob("*.jsonl"), None, draft)
