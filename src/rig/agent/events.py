"""What the agent reports as it works.

`rig run --json` prints all but `piece`, `printed` and `heard`, each with its tag as `event`. An interrupted call has no
`result`. An error at start-up gives an `end` with no `start`, and a bad flag or task gives no event.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from rig.core.basics.state import short_id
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
    """A call's `Result`, with `output` as it was cut for the model. core/basics/types.py has that, and `Verdict`."""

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
    changed: list[str] = []  # Paths. What a command changed with no sandbox is not tracked.
    held: list[str] = []  # The ids of change sets.
    refused: int = 0  # A count of calls.
    turns: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    # Whether rig had to guess some of the tokens, because the server did not count them.
    estimated: bool = False
    # The journal's head hash, for `rig log --verify --head`.
    journal: str = ""

    @property
    def held_names(self) -> list[str]:
        """As `rig review` takes them."""
        return [short_id(each, self.held) for each in self.held]


Event = Started | Piece | Replied | Called | Printed | Heard | Returned | Notice | Ended
Show = Callable[[Event], None]
