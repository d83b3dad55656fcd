"""What the gate's callers hand in with a call: its streams, or another agent to host."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from rig.core.basics.types import Sink

if TYPE_CHECKING:
    from rig.core.door.models import ModelDoor
    from rig.core.guest.home import AgentHome
    from rig.core.guest.hook import Hook


class CallStreams(Struct, frozen=True):
    """Where a command's output also goes as it comes, and the descriptor that its input comes from."""

    sink: Sink | None = None
    stdin: int | None = None
    # Whether the sink only looks on, so that the command runs just as it would with none.
    only_watches: bool = False

    @property
    def merged(self) -> bool:
        """Whether stderr shares stdout's pipe, which keeps their order."""
        return self.only_watches or not self.sink


class Attendant(Protocol):
    """What stands between another agent and the user's terminal."""

    def terminal(self, open_terminal: Callable[[], int]) -> dict[int, int]:
        """The descriptor to give the agent for each of its three streams that is not to be a pipe."""

    def attending(self, request: Callable[[bytes], None]) -> AbstractContextManager[None]:
        """It lasts until the agent's last process has gone. `request` is `Process.request`."""


class Guest(Struct, frozen=True):
    """Another agent's whole run. No tool can ask for this."""

    argv: list[str]
    home: "AgentHome"
    # The files and folders of its installation.
    shown: list[Path]
    variables: dict[str, str]
    # The addresses of its model endpoints, for the journal.
    endpoints: list[str]
    # The hosts that it calls of its own accord.
    side_hosts: tuple[str, ...]
    # What it writes for itself in the project, which is no part of its work.
    own_files: tuple[str, ...]
    attendant: Attendant
    models: "ModelDoor"
    hook: "Hook | None" = None
    # The hosts that count as side hosts until it reports a tool call.
    start_hosts: tuple[str, ...] = ()
