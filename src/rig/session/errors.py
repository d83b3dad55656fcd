"""Why work that waits did not land, where the gate itself was not asked."""

from rig.core.basics.errors import Conflict, RigError
from rig.core.basics.types import Verdict


class MergeClash(Conflict):
    why = "changed meanwhile, in a way that does not fit with this"


class NeedsYes(RigError):
    """Nothing landed, because the gate has a question that nobody has answered."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        super().__init__("it " + ("; ".join(verdict.reason for verdict in verdicts) or "needs a yes"))
