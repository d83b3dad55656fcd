"""What the agent reports as it works. docs/agent.md lists those that `rig run --json` prints."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from rig.core.basics.types import Verdict

VERSION = 1
Reason = Literal["done", "turns", "time", "tokens", "repeats", "interrupted", "error"]


class _Event(Struct, tag_field="event"):
    pass


class Started(_Event, tag="start"):
    conversation: str
    workspace: str
    model: str
    policy: str
    bypass: bool
    resumed: bool


class Piece(_Event, tag="piece"):
    """Part of a reply, as it arrives. A retry can send the same words again."""

    text: str
    reasoning: bool = False


class Replied(_Event, tag="reply"):
    text: str
    reasoning: str
    prompt_tokens: int
    completion_tokens: int


class Called(_Event, tag="call"):
    id: str
    tool: str
    args: dict[str, Any]


class Printed(_Event, tag="printed"):
    """Part of a running command's output."""

    data: bytes


class Heard(_Event, tag="heard"):
    """A line that the user typed during the turn has joined the conversation."""

    text: str


class Returned(_Event, tag="result"):
    id: str
    tool: str
    subject: str
    output: str
    exit_code: int
    refused: tuple[Verdict, ...] = ()
    changed: tuple[str, ...] = ()
    landed: str = ""
    held: str = ""
    note: str = ""


class Notice(_Event, tag="notice"):
    """rig's own words, such as that it is waiting to retry."""

    text: str


class Ended(_Event, tag="end"):
    """The figures are those of the latest task, before a resume included."""

    reason: Reason
    answer: str = ""
    error: str = ""
    changed: list[str] = []
    held: list[str] = []
    refused: int = 0
    turns: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    # Whether rig had to guess some of the tokens, because the server did not count them.
    estimated: bool = False
    # The journal's head hash, for `rig log --verify --head`.
    journal: str = ""


Event = Started | Piece | Replied | Called | Printed | Heard | Returned | Notice | Ended
Show = Callable[[Event], None]
