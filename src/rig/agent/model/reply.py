"""A model's reply, in the one form that the loop sees whatever the server sent."""

import json
from typing import Any

from msgspec import Struct

from rig.core.basics.errors import RigError
from rig.core.basics.types import Call


class Reply(Struct, kw_only=True):
    """With neither `calls` nor a `problem`, it is the final answer. All of its text can be encoded as UTF-8."""

    # The assistant message to send back from now on. `content` is a string, and each call's `arguments` is
    # a JSON object in a string.
    message: dict[str, Any]
    reasoning: str = ""
    # By call id, why a call cannot be run. It then has no arguments.
    faults: dict[str, str] = {}
    # For the model: why a reply without calls is no answer either.
    problem: str = ""
    # As the server counted them, or 0.
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def text(self) -> str:
        return str(self.message["content"])

    @property
    def calls(self) -> list[Call]:
        return calls_of(self.message)


class Overflow(RigError):
    """The request did not fit the server's window. The message names the server's setting."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


def calls_of(message: dict[str, Any]) -> list[Call]:
    return [
        Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        for call in message.get("tool_calls", ())
    ]
