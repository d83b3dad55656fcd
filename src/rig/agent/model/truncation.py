"""Notices a server that cuts the prompt without saying so, from the tokens that it says it read.

A low count alone proves nothing: it may leave out what was cached, or be made up. So it is believed only if the server
has stated its window, if its counts have followed the prompt so far, or if the count is itself the size of a window.
"""

from typing import NamedTuple

from rig.agent.model.faults import WINDOW_SETTINGS
from rig.agent.model.history import Message
from rig.agent.model.reply import Overflow
from rig.agent.tokens import at_least, estimate_json

# No server has a smaller window by default.
_SMALLEST = 2048
# What a template adds to a prompt, or a server keeps free at the end of its window.
_SLACK = 32
# A count that follows a smaller step than this may do so by chance.
_TELLING = 16


class _Sized(NamedTuple):
    message: Message
    low: int
    high: int


class TruncationWatch:
    def __init__(self) -> None:
        self._sent: list[_Sized] = []
        self._count, self._step, self._is_proven = 0, 0, False

    def check(self, messages: list[Message], tools: list[Message], count: int, window: int | None) -> None:
        """Raises Overflow. `window` is given only for a server that cuts prompts, and has said where."""
        before, last, step = self._sent, self._count, count - self._count
        same = next((n for n, (a, b) in enumerate(zip(before, messages, strict=False)) if a.message != b), None)
        same = min(len(before), len(messages)) if same is None else same
        new = [_Sized(message, _low(message), estimate_json(message)) for message in messages[same:]]
        sent = before[:same] + new
        low, high = sum(m.low for m in sent), sum(m.high for m in sent) + estimate_json(tools)
        new_low, new_high = sum(m.low for m in new), sum(m.high for m in new)

        was_whole = sum(m.low for m in before) <= last
        can_compare = was_whole and same == len(before) > 0
        # Templates drop earlier reasoning when the user speaks again.
        shed = sum(estimate_json(v) for m in before for k, v in m.message.items() if k.startswith("reasoning"))
        is_short = count < low or (can_compare and step < new_low - shed)
        unseen = sum(m.low for m in new if m.message["role"] != "assistant")
        may_be_cache = same > 0 and unseen <= count <= new_high + _SLACK
        # It rises by the same amount each time, or has never risen.
        is_made_up = step == self._step != 0 or (step == 0 and not self._is_proven)

        is_cut = False
        if window:
            is_cut = high > window or (is_short and count > 0 and high > window * 0.75)
        elif is_short and high > _SMALLEST and not is_made_up:
            nearest = round(count / 1024) * 1024
            window = count if nearest >= _SMALLEST and abs(count - nearest) <= _SLACK else None
            # By chance a count lands near some multiple of 1,024 now and then, but seldom near a power of two.
            is_usual = window and was_whole and not may_be_cache and nearest.bit_count() == 1
            # A server that drops old messages keeps the first and the last.
            may_have_dropped = not may_be_cache and count >= max(sent[0].low + sent[-1].low, 256)
            is_cut = bool(window == nearest or is_usual or (self._is_proven and (window or may_have_dropped)))
        self._sent, self._count, self._step = sent, count, step
        if is_cut:
            self._sent, self._is_proven = [], False
            size = f" of {window:,}" if window else ""
            raise Overflow(
                f"The prompt is too long for the server's window{size}: the server read {count:,} of about {high:,} "
                f"tokens, so its reply was dropped. To raise the window: {WINDOW_SETTINGS}.",
                window,
            )
        if is_short:
            self._is_proven = False
        elif can_compare and new_low >= _TELLING:
            self._is_proven = not may_be_cache and step <= 2 * new_high + _SLACK


def _low(message: Message) -> int:
    texts = [message["content"] or "", *(call["function"]["arguments"] for call in message.get("tool_calls", ()))]
    return 1 + sum(map(at_least, texts))
