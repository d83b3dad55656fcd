"""Fields that a provider adds to a reply and wants back as they were, such as the signature of its reasoning."""

import json
from typing import Any

from rig.agent.model.fragments import as_object, as_text

# Gemini's is on a call or on the message. OpenRouter's is on the message.
NAMES = ("extra_content", "reasoning_details")
# In a stream, these parts of a block of `reasoning_details` come in pieces.
_STREAMED = ("text", "summary")


class ReasoningDetails:
    """Puts OpenRouter's blocks together again, because a signature is over the whole of a block."""

    def __init__(self) -> None:
        self.blocks: list[dict[str, Any]] | None = None
        self.size = 0

    def add(self, pieces: Any, is_streamed: bool) -> None:
        if not isinstance(pieces, list):
            return
        self.blocks = blocks = self.blocks or []
        for piece in pieces:
            if not isinstance(piece, dict):
                continue
            if is_streamed and blocks and _continues(blocks[-1], piece):
                self.size += _extend(blocks[-1], piece)
            else:
                blocks.append(dict(piece))
                self.size += len(as_text(piece))


def _continues(block: dict[str, Any], piece: dict[str, Any]) -> bool:
    # Some providers give every block the index 0, so the type has to tell them apart too.
    if piece.get("type") not in ("reasoning.text", "reasoning.summary") or piece["type"] != block.get("type"):
        return False
    if block.get("signature") and piece.get("text") and piece.get("signature") != block["signature"]:
        return False
    return all(piece.get(key) is None or block.get(key) in (None, piece[key]) for key in ("index", "id"))


def _extend(block: dict[str, Any], piece: dict[str, Any]) -> int:
    """Returns by how many characters the block grew."""
    grown = 0
    for key, value in piece.items():
        if key in _STREAMED and isinstance(value, str) and isinstance(block.get(key), str):
            block[key] += value
            grown += len(value)
        elif block.get(key) in (None, "") and value not in (None, ""):
            block[key] = value
            grown += len(key) + len(as_text(value))
    return grown


def storable(**fields: Any) -> dict[str, Any]:
    """Those of the fields that were sent, if they are JSON that can be stored and sent again."""
    try:
        return as_object(json.dumps({name: value for name, value in fields.items() if value is not None})) or {}
    except RecursionError:
        return {}


def without(message: dict[str, Any], names: tuple[str, ...] = NAMES) -> dict[str, Any]:
    """A copy of the message in which neither it nor its calls have these fields."""
    copy = {name: value for name, value in message.items() if name not in names}
    if "tool_calls" in copy:
        copy["tool_calls"] = [without(call, names) for call in copy["tool_calls"]]
    return copy
