"""Tells reasoning from the rest of a reply's text: for good once it is whole, and for show as it arrives."""

import re
from collections.abc import Collection
from typing import Literal

from rig.agent.events import Piece, Show
from rig.agent.model.dialects import any_of, markup
from rig.agent.model.text_calls import without_code, written_calls


def split_thinking(content: str, offered: Collection[str]) -> tuple[str, str]:
    """The reasoning, and the rest. Neither has the tokens that start and end a turn."""
    content = _without_turn_end(content)
    thought, at = _opened_in_prompt(content, offered)
    thoughts, closes = [thought], {tags.open: tags.close for tags in markup().reasoning}
    opening = re.compile(rf"\s*({any_of([*closes, *markup().turn_starts])})")
    while found := opening.match(content, at):
        at = found.end()
        if close := closes.get(found[1]):
            end = content.find(close, at)
            end = len(content) if end < 0 else end
            thoughts.append(content[at:end])
            at = end + len(close)
    return "\n".join(thoughts).strip(), content[at:].strip()


def _without_turn_end(content: str) -> str:
    content = content.rstrip()
    end = next((end for end in markup().turn_ends if content.endswith(end)), "")
    return content.removesuffix(end).rstrip()


def _opened_in_prompt(content: str, offered: Collection[str]) -> tuple[str, int]:
    """Reasoning whose opening tag the template wrote, and where it ends."""
    for tags in markup().reasoning:
        if tags.may_open_in_prompt and tags.close in content:
            # A call's argument or a piece of code may only mention the closing tag.
            written = written_calls(content.strip(), offered)
            end = len(content) - len(written.markup) if written else len(content)
            at = without_code(content[:end]).find(tags.close)
            if at >= 0 and tags.open not in content[:at]:
                return content[:at], at + len(tags.close)
    return "", 0


def encodable(text: str) -> str:
    """Joins the halves of a character that came in two pieces, and replaces any half that is alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Live:
    """Shows pieces, holding back what may turn out to be a tag, a call, or half of a character."""

    def __init__(self, show: Show) -> None:
        self._show, self._held = show, ""
        self._state: Literal["start", "thinking", "text", "markup"] = "start"
        # The tag that will end the reasoning, and the pieces of text that have been shown.
        self._close = ""
        self._shown: list[str] = []

    def __call__(self, piece: Piece) -> None:
        if piece.reasoning:
            self._emit(piece.text, reasoning=True)
        elif self._state != "markup":
            self._held += piece.text
            while self._step():
                pass

    def end(self, text: str) -> None:
        """`text` is the reply's, without its calls. Whatever of it was held back is shown now."""
        shown = "".join(self._shown)
        if self._state != "markup":
            self._emit(self._held, reasoning=self._state == "thinking")
        elif not shown.rstrip().endswith(text):
            self._emit(text.removeprefix(shown), reasoning=False)

    def _step(self) -> bool:
        """Returns whether there is more to do with what is held."""
        if self._state == "start":
            return self._start()
        if self._state == "thinking":
            if not self._show_until([self._close], reasoning=True):
                return False
            self._held, self._state = self._held.removeprefix(self._close), "start"
            return True
        if self._show_until([*markup().call_starts, *markup().turn_ends], reasoning=False):
            self._state = "markup"
        return False

    def _start(self) -> bool:
        self._held = held = self._held.lstrip()
        closes = {tags.open: tags.close for tags in markup().reasoning}
        known = [*closes, *markup().turn_starts, *(t.close for t in markup().reasoning if t.may_open_in_prompt)]
        if any(tag != held and tag.startswith(held) for tag in known):
            return False
        tag = next((tag for tag in known if held.startswith(tag)), "")
        self._held = held.removeprefix(tag)
        if tag in closes:
            self._state, self._close = "thinking", closes[tag]
        elif not tag:
            self._state = "text"
        return True

    def _show_until(self, tags: list[str], reasoning: bool) -> bool:
        """Shows what comes before any of the tags, or before what may become one. Returns whether one has come."""
        held = self._held
        places = [at for tag in tags if (at := held.find(tag)) >= 0]
        cut = min(places) if places else len(held) - _unfinished(held, tags)
        self._held = held[cut:]
        self._emit(held[:cut], reasoning)
        return bool(places)

    def _emit(self, text: str, reasoning: bool) -> None:
        if text:
            text = encodable(text)
            self._show(Piece(text, reasoning))
            if not reasoning:
                self._shown.append(text)


def _unfinished(text: str, tags: list[str]) -> int:
    """How many characters at the end are the start of a tag, or half of a character."""
    firsts = {tag[0] for tag in tags}
    for length in range(min(len(text), max(map(len, tags))), 0, -1):
        if text[-length] in firsts and any(tag.startswith(text[-length:]) for tag in tags):
            return length
    return 1 if "\ud800" <= text[-1:] <= "\udbff" else 0
