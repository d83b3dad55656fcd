"""What a check found."""

from typing import Literal

from msgspec import Struct

# `unproven` means that the check could not be tried, or could not have failed. It never counts as a pass.
Status = Literal["pass", "warn", "fail", "unproven"]


class Check(Struct, frozen=True):
    """An entry of `checks` in `rig doctor --json`. The wording of `detail`, `cause` and `fix` can change.

    The ids are policy, folder, sandbox, ordinary-job, undo, those in probes.py, endpoint, tool-calls and window.
    With a collector there is also syslog or otlp. One more, trial, appears if an error ends the checks early.
    """

    id: str
    status: Status
    detail: str
    cause: str = ""
    # Its indented lines are commands, to be pasted as they are.
    fix: str = ""

    @property
    def ok(self) -> bool:
        return self.status in ("pass", "warn")
