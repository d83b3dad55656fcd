"""What a tool's call can ask for. A tool turns its arguments into one of these, and touches nothing itself."""

from collections.abc import Callable

from msgspec import Struct

from rig.core.basics.types import Result
from rig.core.calls.actions import FileUse


class Command(Struct, frozen=True):
    text: str
    # Whether it asks to run with no sandbox.
    outside: bool = False


class SaveNotes(Struct, frozen=True):
    text: str


class JobUse(Struct, frozen=True):
    """Looking at a background job, or stopping it. Number 0 lists them all."""

    number: int
    stop: bool


class FromMemory(Struct, frozen=True):
    """The tool can answer from its own memory."""

    result: Callable[[], Result]


Action = Command | FileUse | SaveNotes | JobUse | FromMemory
