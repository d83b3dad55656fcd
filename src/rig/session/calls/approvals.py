"""A call's approvals, with the commands that would spare the user a question or a refusal."""

import copy
from collections.abc import Sequence
from typing import Self

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.types import Call, Question, Verdict
from rig.core.workspace import Workspace
from rig.journal import Journal
from rig.session import remedies


class CallApprovals(Approvals):
    def __init__(self, call: Call, deciders: Deciders, journal: Journal, workspace: Workspace, draft: str) -> None:
        super().__init__(call, deciders, journal, workspace.repository, workspace.policy)
        self._draft = draft

    def for_call(self, call: Call) -> Self:
        """For one of the calls that a wrapped agent reports."""
        other = copy.copy(self)
        other.call = call
        return other

    def whole_question(self, verdict: Verdict) -> Question:
        """For `rig watch`, where the command itself is what is asked about."""
        offers_always, lasting = self._deciders.can_remember([verdict]), tuple(self.for_question([verdict]))
        return Question(self.call.subject, (verdict,), offers_always=offers_always, remedies=lasting)

    def for_question(self, verdicts: Sequence[Verdict]) -> list[str]:
        return remedies.for_question(self.policy, self.call, verdicts)

    def for_refusal(self, refused: Sequence[Verdict], *, is_held: bool = False) -> list[str]:
        return remedies.for_refusal(self.policy, self.call, refused, self._draft, is_held=is_held)
