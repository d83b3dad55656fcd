"""What the agent knows of its conversation. It is built from stored entries alone, so a resume gets it all back."""

import json
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from rig.agent.context import Context
from rig.agent.conversation import Answered, Began, Conversation, Entry, Said
from rig.agent.events import Ended, Returned
from rig.agent.model.reply import calls_of
from rig.agent.model.thinking import encodable
from rig.core.basics.errors import RigError
from rig.core.basics.known_secrets import HIDDEN, Secrets
from rig.core.basics.state import short_id
from rig.core.basics.types import Call

# The keys of an entry whose values are rig's own, and have to be read back as they are.
_TAGS = ("event", "role", "type", "policy")
# All that rig itself says in the user's turn starts like this.
_FROM_RIG = "[rig] "
_LEFT_OUT = f"\n[rig] {HIDDEN} stands for a secret that is kept from you. Never write it to a file: edit around it."


class Memory:
    def __init__(self, conversation: Conversation, context: Context, secrets: Secrets) -> None:
        self.conversation, self.context, self._secrets = conversation, context, secrets
        self._load()

    def record(self, entry: Entry) -> None:
        try:
            self.conversation.append(self._stored(to_builtins(entry)))
            self._apply(entry)
        except KeyboardInterrupt:  # It may have come between the two.
            self._load()
            raise

    def has_task(self, task: str | None) -> bool:
        return self._secrets.hide(task or "") == self._secrets.hide(self.task)

    def _stored(self, value: Any, key: str = "") -> Any:
        """With no secret in it, and as UTF-8, which a file's name need not be."""
        if key == "message.tool_calls.function.arguments":
            # JSON in a string. Its escapes would keep a secret from being seen, and hiding could break them.
            return json.dumps(self._arguments(json.loads(value)), ensure_ascii=False)
        if isinstance(value, dict):
            inside = f"{key}." if key else ""
            return {name: item if name in _TAGS else self._stored(item, inside + name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._stored(item, key) for item in value]
        return encodable(self._secrets.hide(value)) if isinstance(value, str) else value

    def _arguments(self, value: Any) -> Any:
        """Here the keys are the model's too."""
        if isinstance(value, dict):
            return {self._stored(name): self._arguments(item) for name, item in value.items()}
        return list(map(self._arguments, value)) if isinstance(value, list) else self._stored(value)

    def _load(self) -> None:
        self.context.clear()
        self.task = ""
        # How the latest task would end if it were stopped now.
        self.so_far = Ended("interrupted")
        # The last reply's calls that have no result, and whether the first of them has gone to the gate.
        self.waiting: list[Call] = []
        self.began = False
        # The subject of each change set that was held, until the model has been told what became of it.
        self.held: dict[str, str] = {}
        try:
            for entry in self.conversation.entries():
                self._apply(entry)
        except (LookupError, TypeError, ValueError):
            raise RigError(f"{self.conversation.path} is damaged. Start again without --resume.") from None

    def _apply(self, entry: Entry) -> None:
        so_far = self.so_far
        match entry:
            case Said():
                self.context.add({"role": "user", "content": entry.text}, is_task=entry.is_task)
                if entry.text.startswith(_FROM_RIG):
                    self.held = {key: subject for key, subject in self.held.items() if short_id(key) not in entry.text}
                if entry.is_task:
                    self.task, self.so_far = entry.text, Ended("interrupted")
                elif not entry.text.startswith(_FROM_RIG):
                    # The user has added to the task, so an answer from before does not finish it.
                    self.so_far = replace(so_far, reason="interrupted", answer="")
                    self.context.added += f"\n{entry.text}"
            case Answered():
                self.waiting = calls_of(entry.message)
                if self.waiting or entry.message["content"]:  # Servers refuse a message with neither.
                    self.context.add(entry.message)
                self.so_far = replace(
                    so_far,
                    reason="done" if entry.is_final else "interrupted",
                    answer=entry.message["content"] if entry.is_final else "",
                    turns=so_far.turns + 1,
                    prompt_tokens=so_far.prompt_tokens + entry.prompt_tokens,
                    completion_tokens=so_far.completion_tokens + entry.completion_tokens,
                    estimated=so_far.estimated or entry.estimated,
                )
            case Began():
                self.began = True
            case Returned():
                call, self.began = self.waiting.pop(0), False
                self.context.add({"role": "tool", "tool_call_id": call.id, "content": _for_model(entry)})
                if entry.held:
                    self.held[entry.held] = entry.subject
                if call.tool == "update_progress" and not entry.exit_code:
                    self.context.notes = str(call.args["notes"])
                else:
                    self.context.did(entry.subject, "refused" if entry.refused else f"exit {entry.exit_code}")
                self.so_far = replace(
                    so_far,
                    changed=list(dict.fromkeys([*so_far.changed, *entry.changed])) if entry.changed else so_far.changed,
                    held=[*so_far.held, entry.held] if entry.held else so_far.held,
                    refused=so_far.refused + bool(entry.refused),
                )


def _for_model(result: Returned) -> str:
    output = encodable(result.output) + _LEFT_OUT * (HIDDEN in result.output)
    if result.tool == "run" and not result.refused:
        return f"{output.rstrip()}\n[exit {result.exit_code}]".lstrip("\n")
    return output
