"""Chooses what the model is sent, so that a long conversation fits its window.

Between trims a request only extends the one before, which keeps the server's prompt cache valid. A trim drops whole
steps, oldest first, and keeps the task, the latest request and the progress notes.
"""

import json
from collections import deque
from typing import Any

from rig.agent.model import history, provider_fields
from rig.agent.model.history import Message
from rig.agent.tokens import estimate_json
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line
from rig.wording.short import shortened

# Of the window, for the reply; and of what is left beside the task, for the steps that outlive a trim.
_REPLY_SHARE, _MAX_REPLY = 0.2, 8192
_KEPT_SHARE = 0.1
_MAX_RESULT = 24_000


class Context:
    def __init__(self, system: str, tools: list[Message], window: int) -> None:
        self.tools, self.window = tools, window
        self._system = {"role": "system", "content": system}
        self._fixed = estimate_json(self._system) + estimate_json(tools)
        self.clear()

    def clear(self) -> None:
        self.notes = ""
        # A step is a user's message, or a reply with the results of all of its calls.
        self._steps: list[list[Message]] = []
        self._size, self._scale = 0, 1.0
        self._first = self._latest = ""
        # What the user has said since the latest request, while the model worked on it.
        self.added = ""
        self._lately: deque[str] = deque(maxlen=6)

    def add(self, message: Message, *, is_task: bool = False) -> None:
        if is_task:
            self._first, self._latest = self._first or message["content"], message["content"]
            self.added = ""
        if message["role"] == "tool":
            self._steps[-1].append(message)
        else:
            self._steps.append([message])
        self._size += _message_tokens(message)

    def did(self, subject: str, outcome: str) -> None:
        """A few words on a call, for when its step is dropped."""
        self._lately.append(f"- {one_line(subject, 80)} ({outcome})")

    @property
    def tokens(self) -> int:
        return round((self._fixed + self._size) * self._scale)

    def room(self, calls: int) -> int:
        """How many characters each result of one reply may take."""
        # In a small window, long results would force a trim every few turns.
        one = max(self.window // 4, self.window // 2 - 2000)
        return max(min(one, self.window // calls, _MAX_RESULT), 300)

    def counted(self, prompt_tokens: int) -> None:
        """Learn from the server's count of the last request.

        A low one may be a cache's. So it is believed only so far that rig's own estimate still fits the window.
        """
        ratio = prompt_tokens / (self._fixed + self._size)
        self._scale = min(max(ratio, self._limit() / self.window), 3.0) if ratio > 0.5 else 1.0

    def overflowed(self, window: int | None) -> None:
        """The server had no room for the last request, whatever it says of its window."""
        self.window = min(window or self.window, self.window)
        if self.tokens <= self._limit():
            self.window = int(self.tokens * 0.9)

    def is_full(self) -> bool:
        return self.tokens > self._limit()

    def messages(self) -> list[Message]:
        return history.in_turns([self._system, *(message for step in self._steps for message in step)])

    def trim(self) -> None:
        steps = self._steps[1:]
        head = self._head(with_latest=True) if steps else self._steps[0][0]
        free = int(self._limit() / self._scale) - self._fixed - _message_tokens(head)
        if free < 0:
            raise RigError(
                f"the task and rig's instructions take about {self._limit() - free:,} tokens, too many for a window of "
                f"{self.window:,}. Shorten the task, or raise the server's window (for Ollama, OLLAMA_CONTEXT_LENGTH) "
                "and --window."
            )
        kept: list[list[Message]] = []
        size, has_latest = 0, False
        for step in reversed(steps):
            if not has_latest and step[0] == {"role": "user", "content": self._latest}:
                head, has_latest = self._head(with_latest=False), True  # Its room is counted already.
            else:
                is_newest = not any(later[0]["role"] == "assistant" for later in kept)
                step = _squeezed(step, free - size) if is_newest else step
                size += _tokens(step)
                if size > (free if is_newest else free * _KEPT_SHARE):
                    break
            kept.insert(0, step)
        self._steps = [[head], *kept]
        self._size = sum(map(_tokens, self._steps))

    def _head(self, *, with_latest: bool) -> Message:
        parts = [self._first, "[rig] Earlier steps were dropped to fit the window."]
        if self.notes:
            parts.append(f"Your progress notes:\n{shortened(self.notes, self.window // 2)}")
        if self._lately:
            parts.append("Your latest calls:\n" + "\n".join(self._lately))
        if self._latest != self._first:
            parts[0] = shortened(self._first, self.window // 2)
            if with_latest:
                parts.append(f"The user's latest request:\n{self._latest}")
        if self.added:
            parts.append(f"While you worked, the user added:{shortened(self.added, self.window // 4)}")
        return {"role": "user", "content": "\n\n".join(parts)}

    def _limit(self) -> int:
        return self.window - min(int(self.window * _REPLY_SHARE), _MAX_REPLY)


def _tokens(step: list[Message]) -> int:
    return sum(map(_message_tokens, step))


def _message_tokens(message: Message) -> int:
    """A signature is long, and is no part of the prompt. A user's message may need one of the assistant's before it."""
    pause = estimate_json(history.PAUSE) if message["role"] == "user" else 0
    return estimate_json(provider_fields.without(message)) + pause


def _squeezed(step: list[Message], tokens: int) -> list[Message]:
    """The newest step has results that the model has not seen, so its long texts are cut before it is given up."""
    cut, width = step, 4 * tokens
    while _tokens(cut) > tokens and width > 100:
        width //= 2
        cut = [_cut(message, width) for message in step]
    return cut


def _cut(value: Any, width: int, key: str = "") -> Any:
    if key in provider_fields.NAMES:
        return value
    if isinstance(value, dict):
        return {name: _cut(item, width, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, width) for item in value]
    if key == "arguments" and isinstance(value, str):
        # They have to stay valid JSON, or the server fails on every later request.
        arguments = json.loads(value)
        return json.dumps({name: _cut(item, width) for name, item in arguments.items()}, ensure_ascii=False)
    return shortened(value, width) if isinstance(value, str) and not key.endswith("id") else value
