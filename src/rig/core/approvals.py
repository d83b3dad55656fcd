"""Turns one call's verdicts into a yes or a no, and journals who decided before anything happens."""

import copy
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from rig.core import watching
from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of
from rig.core.basics.text import one_line
from rig.core.basics.types import Answer, Approver, Call, Declined, Question, Verdict, strictest
from rig.core.policy.rules import Policy
from rig.core.store.ledger import Grant, Ledger

Decider = Literal["policy", "bypass", "earlier answer", "person", "nobody", "error"]


class Recorder(Protocol):
    """The journal."""

    conversation: str

    def write(self, event: str, **facts: object) -> None:
        """It raises if it cannot, and then nothing happens."""

    def without_secrets(self, command: str) -> str: ...


class Approval(Struct, frozen=True):
    allowed: bool
    by: Decider
    comment: str = ""

    @property
    def is_new_yes(self) -> bool:
        """An earlier "always" is none. If it reset the count of removals, it would let any number of files go."""
        return self.allowed and self.by == "person"


class Deciders(Struct, frozen=True):
    """Who can say yes. Without `grants`, no answer is remembered."""

    approver: Approver | None
    grants: Ledger | None
    bypass: bool = False

    def decide(self, question: Question) -> tuple[Approval, Answer]:
        worst = strictest(question.verdicts)
        if self.bypass:
            return Approval(True, "bypass"), "once"
        if worst.decision != "ask":
            return Approval(worst.decision == "allow", "policy"), "once"
        grants = self.grants if question.offers_always else None
        if grants and all(grants.is_granted(verdict.rule, verdict.scope) for verdict in question.verdicts):
            return Approval(True, "earlier answer"), "once"
        if not self.approver:
            return Approval(False, "nobody"), "no"
        try:
            answer = self.approver(question)
        except Exception:
            return Approval(False, "error"), "no"
        if isinstance(answer, Declined):
            return Approval(False, "person", answer.comment), "no"
        return Approval(answer in ("once", "always"), "person"), answer

    def can_remember(self, verdicts: Iterable[Verdict]) -> bool:
        return self.grants is not None and all(verdict.scope for verdict in verdicts)


class Approvals:
    def __init__(
        self, call: Call, deciders: Deciders, journal: Recorder, repository: Repository, policy: Policy
    ) -> None:
        self.call, self._deciders, self._journal, self._repository = call, deciders, journal, repository
        self.policy, self.conversation = policy, journal.conversation
        self.is_unguarded = deciders.bypass or policy.name == "classic"
        # What the person has said with a no, until the model has been told.
        self.comments: list[str] = []

    def unattended(self) -> Self:
        """For a background job, which cannot break into the terminal with a question."""
        other = copy.copy(self)
        other._deciders, other.comments = replace(self._deciders, approver=None), []
        return other

    def lacks_a_person(self, verdict: Verdict) -> bool:
        """Whether it takes a yes, and nobody is at this rig's own terminal."""
        has_decider = self._deciders.approver or self._deciders.bypass
        return verdict.decision == "ask" and not has_decider and not self.is_granted(verdict)

    def put_to_watcher(self, *verdicts: Verdict, beyond_undo: bool = False) -> socket.socket | None:
        """The command is not what is asked about, and only says who asks, so it may be shortened."""
        offers_always = self._deciders.can_remember(verdicts) and not beyond_undo
        subject, lasting = one_line(self.stored_subject()), tuple(self.for_question(verdicts))
        question = Question(subject, verdicts, None, beyond_undo, offers_always, lasting)
        return watching.put(state_of(self._repository.top), question)

    def with_answer(self, answer: Answer) -> Self:
        """For the one question that a person has answered in `rig watch`."""
        other = copy.copy(self)
        other._deciders = replace(self._deciders, approver=lambda question: answer)
        return other

    def stored_subject(self) -> str:
        """A person is asked about the call as it is. What is stored has no secret in it."""
        return self._journal.without_secrets(self.call.subject)

    def as_seen(self, verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
        """With paths from the workspace, as callers know them."""
        return tuple(replace(each, paths=tuple(map(self._repository.from_workspace, each.paths))) for each in verdicts)

    def is_granted(self, verdict: Verdict) -> bool:
        """Whether an earlier answer of "always" covers it."""
        grants = self._deciders.grants
        return bool(grants and verdict.scope and grants.is_granted(verdict.rule, verdict.scope))

    def for_question(self, verdicts: Sequence[Verdict]) -> list[str]:
        """Lines to show with a question."""
        return []

    def record(self, event: str, **facts: object) -> None:
        self._journal.write(event, call=self.call.id, tool=self.call.tool, subject=self.call.subject, **facts)

    def ask(
        self,
        stage: str,
        verdicts: Sequence[Verdict],
        *,
        diff: Callable[[], str] | None = None,
        beyond_undo: bool = False,
        unapprovable: bool = False,
        **facts: object,
    ) -> Approval:
        """`unapprovable` says that not even a yes would help, so nobody is asked. `facts` go into the journal."""
        offers_always = self._deciders.can_remember(verdicts) and not beyond_undo
        seen = self.as_seen(verdicts)
        lasting = tuple(self.for_question(seen))
        question = Question(self.call.subject, seen, diff, beyond_undo, offers_always, lasting)
        approval, answer = (Approval(False, "policy"), "no") if unapprovable else self._deciders.decide(question)
        if approval.comment:
            self.comments.append(approval.comment)
            facts["comment"] = approval.comment
        worst = strictest(verdicts)
        self.record(
            "verdict",
            stage=stage,
            decision=worst.decision,
            rule=worst.rule,
            reason="; ".join(verdict.reason for verdict in verdicts),
            allowed=approval.allowed,
            by=approval.by,
            **facts,
        )
        if answer == "always" and offers_always and self._deciders.grants:
            self._deciders.grants.grant(Grant(verdict.rule, verdict.scope, verdict.reason) for verdict in verdicts)
        return approval
