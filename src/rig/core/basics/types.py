"""The values that pass between the gate and those who call it."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct

Decision = Literal["allow", "ask", "deny"]
Answer = Literal["no", "once", "always"]
# What became of a port that listens in the sandbox. The last is of one connection to a published port.
PortFate = Literal["published", "taken", "secret", "endpoint", "not web"]


class Call(Struct, frozen=True):
    """One use of a tool, as a model proposed it."""

    tool: str
    args: dict[str, Any]
    id: str = ""

    @property
    def subject(self) -> str:
        """The command, or the tool and its path."""
        if self.tool == "run":
            return str(self.args.get("command", ""))
        return f"{self.tool} {self.args.get('path', '')}".strip()


class Verdict(Struct, frozen=True):
    decision: Decision
    rule: str
    reason: str
    paths: tuple[str, ...] = ()
    # What an answer of "always" covers under this rule. Empty when it can be answered only once.
    scope: str = ""


class Question(Struct, frozen=True):
    """What a person is asked. All of its text is untrusted."""

    subject: str
    verdicts: tuple[Verdict, ...]
    diff: Callable[[], str] | None = None
    beyond_undo: bool = False
    offers_always: bool = False
    # Lines that name the commands which would spare the person this question.
    remedies: tuple[str, ...] = ()


class Declined(Struct, frozen=True):
    """An answer of no, with the person's words for the model."""

    comment: str


class Result(Struct, frozen=True):
    """What became of a call. `output` is written for the model."""

    output: str
    exit_code: int = 0
    refused: tuple[Verdict, ...] = ()
    # The paths that changed in the workspace, git's own files and caches aside.
    changed: tuple[str, ...] = ()
    # The id of the change set that landed, or of the one that is held for review.
    landed: str = ""
    held: str = ""
    # What rig itself has to say, such as why it stopped the command. Also part of `output`.
    note: str = ""


class Limits(Struct, frozen=True):
    # For one command.
    seconds: int = 600
    job_seconds: int = 28_800
    output_mb: int = 64
    memory_mb: int = 8192
    processes: int = 1024
    disk_mb: int = 4096
    # For what rig stores about one work tree.
    state_mb: int = 4096
    undo_days: int = 14
    journal_days: int = 365
    conversation_days: int = 90
    # How many restorable files may go without a question, and the pause that resets the count.
    removals: int = 20
    quiet_minutes: int = 60


Approver = Callable[[Question], Answer | Declined]
# Takes a command's output as it comes: 1 or 2 for the stream, and the bytes.
Sink = Callable[[int, bytes], None]
# Takes something that the user should know, such as what rig is waiting for.
Tell = Callable[[str], None]


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: ("allow", "ask", "deny").index(verdict.decision))
