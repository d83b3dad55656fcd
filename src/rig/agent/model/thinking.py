"""Tells `<think>` reasoning from the rest of a reply's text: for good once it is whole, and for show as it arrives."""

import re

from rig.agent.events import Piece, Show
from rig.agent.model.text_calls import OPENINGS, text_calls, without_code

OPEN, CLOSE = "<think>", "</think>"
_BLOCK = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)


def split_thinking(content: str, offered: set[str]) -> tuple[str, str]:
    """The reasoning, and the rest."""
    thoughts, at = [], 0
    # Some templates put the opening tag in the prompt. But a call or a piece of code may only mention the closing one.
    if CLOSE in content and not text_calls(content, offered):
        before, found, _ = without_code(content).partition(CLOSE)
        if found and OPEN not in content[: len(before)]:
            thoughts, at = [content[: len(before)]], len(before) + len(CLOSE)
    while block := _BLOCK.match(content, at):
        thoughts.append(block[1])
        at = block.end()
    return "\n".join(thoughts).strip(), content[at:].strip()


def encodable(text: str) -> str:
    """Joins the halves of a character that came in two pieces, and replaces any half that is alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Live:
    """Shows pieces, holding back what may turn out to be a tag, a call, or half of a character."""

    def __init__(self, show: Show) -> None:
        self._show, self._held = show, ""
        self._state = "start"

    def __call__(self, piece: Piece) -> None:
        if piece.reasoning:
            self._emit(piece.text, reasoning=True)
        elif self._state != "call":
            self._held += piece.text
            self._drain()

    def end(self, text: str) -> None:
        """`text` is the reply's, which is empty if it was made of calls."""
        self._emit(text if self._state == "call" else self._held, self._state == "thinking")

    def _drain(self) -> None:
        while True:
            if self._state == "start":
                self._held = held = self._held.lstrip()
                if any(tag != held and tag.startswith(held) for tag in (OPEN, CLOSE, *OPENINGS)):
                    return
                if held.startswith(OPENINGS):
                    self._state = "call"
                    return
                self._state = "thinking" if held.startswith((OPEN, CLOSE)) else "text"
                self._held = held.removeprefix(OPEN)
            if self._state == "text" or CLOSE not in self._held:
                break
            thought, _, self._held = self._held.partition(CLOSE)
            self._emit(thought, reasoning=True)
            self._state = "start"
        held, is_thinking = self._held, self._state == "thinking"
        keep = next((n for n in range(len(CLOSE), 0, -1) if is_thinking and held.endswith(CLOSE[:n])), 0)
        cut = len(held) - (keep or "\ud800" <= held[-1:] <= "\udbff")
        self._held = held[cut:]
        self._emit(held[:cut], is_thinking)

    def _emit(self, text: str, reasoning: bool) -> None:
        if text:
            self._show(Piece(encodable(text), reasoning))
