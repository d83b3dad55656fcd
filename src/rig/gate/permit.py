"""Turns verdicts into a yes or a no, and journals who decided before anything happens."""

from collections.abc import Callable, Sequence

from rig.core.journal import Journal
from rig.core.types import Answer, Approver, Question, Verdict, strictest
from rig.workspace.ledger import Ledger


def grant_key(verdict: Verdict) -> str:
    """How an answer of "always" is stored."""
    return f"{verdict.rule}\0{verdict.scope}"


class Permit:
    def __init__(self, journal: Journal, approver: Approver | None, grants: Ledger | None, bypass: bool) -> None:
        """Without `grants`, no answer is remembered."""
        self._journal, self._approver, self._grants, self._bypass = journal, approver, grants, bypass
        # The call that is being decided, as it goes into each record.
        self.call = {"subject": ""}

    def stored_subject(self) -> str:
        """A person is asked about the call as it is. What is stored has no secret in it."""
        return self._journal.secrets.hide_in_command(self.call["subject"])

    def __call__(
        self,
        stage: str,
        verdicts: Sequence[Verdict],
        *,
        diff: Callable[[], str] | None = None,
        beyond_undo: bool = False,
        futile: bool = False,
        **facts: object,
    ) -> bool:
        """`futile` says that not even a yes would help, so nobody is asked."""
        worst, answer = strictest(verdicts), "no"
        if self._bypass:
            allowed, by = True, "bypass"
        elif worst.decision != "ask" or futile:
            allowed, by = worst.decision == "allow" and not futile, "policy"
        else:
            lasting = bool(self._grants) and not beyond_undo and all(verdict.scope for verdict in verdicts)
            answer, by = self._ask(Question(self.call["subject"], tuple(verdicts), diff, beyond_undo, lasting))
            allowed = answer in ("once", "always")
        self._journal.write(
            "verdict",
            **self.call,
            stage=stage,
            decision=worst.decision,
            rule=worst.rule,
            reason="; ".join(verdict.reason for verdict in verdicts),
            allowed=allowed,
            by=by,
            **facts,
        )
        if self._grants and answer == "always":
            self._grants.put(("grant", grant_key(verdict), verdict.reason) for verdict in verdicts)
        return allowed

    def _ask(self, question: Question) -> tuple[Answer, str]:
        """The answer, and who gave it."""
        grants = self._grants if question.offers_always else None
        if grants and all(grants.get("grant", grant_key(verdict)) for verdict in question.verdicts):
            return "once", "earlier answer"
        if not self._approver:
            return "no", "nobody"
        try:
            answer = self._approver(question)
        except Exception:
            return "no", "error"
        return "once" if answer == "always" and not grants else answer, "person"
