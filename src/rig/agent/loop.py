"""The agent: ask the model, pass its calls to the gate, repeat."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict, replace

from rig.agent import repeats
from rig.agent.context import Context
from rig.agent.conversation import Answered, Began, Conversation, Said
from rig.agent.events import Called, Ended, Heard, Notice, Printed, Reason, Replied, Returned, Show
from rig.agent.instructions import system_message
from rig.agent.memory import Memory
from rig.agent.model.client import Client
from rig.agent.model.reply import Overflow, Reply
from rig.agent.tokens import estimate_json
from rig.api import Gate
from rig.core.basics.errors import RigError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.types import Call, Result
from rig.tools.next_steps import with_next_step
from rig.tools.schemas import tool_schemas

CUT_OFF = "[rig] This call was interrupted, and may or may not have taken effect. Check before you repeat it."
NOT_RUN = "[rig] This call did not run, because the turn was interrupted."
CIRCLES = "[rig] You are repeating yourself, with the same result. Try another way, or stop and say what is wrong."
_MAX_OVERFLOWS = 8
# Hands over the lines that the user has typed since it was last called.
Queued = Callable[[], list[str]]


class Budget(Struct, frozen=True):
    turns: int
    tokens: int | None = None


class OutOfTime(KeyboardInterrupt):
    """Raised by a timer. It stops a turn just as Ctrl-C does."""


class Agent:
    def __init__(self, client: Client, gate: Gate, conversation: Conversation, show: Show) -> None:
        self.client, self.gate, self._show = client, gate, show
        tools = tool_schemas(outside=gate.can_grant_outside)
        system = system_message(gate, client.window // 2, lambda text: show(Notice(text)))
        self.context = Context(system, tools, client.window)
        self.memory = Memory(conversation, self.context, gate.journal.secrets)

    def work(self, task: str | None, budget: Budget, queued: Queued = list) -> Ended:
        """Take up a new task, or with None carry on the last. However it ends, the conversation can go on."""
        error = ""
        try:
            self.close_calls()
            if task:
                self.memory.record(Said(task, is_task=True))
            reason = self._turns(budget, queued)
        except KeyboardInterrupt as stop:
            reason = "time" if isinstance(stop, OutOfTime) else "interrupted"
        except RigError as fault:
            reason, error = "error", str(fault)
        return replace(self.memory.so_far, reason=reason, error=error, journal=self.gate.journal.head)

    def tell(self, news: str) -> None:
        """Let the model know of something that the user did between tasks, such as an undo."""
        if self.memory.task:
            self.close_calls()
            self.memory.record(Said(f"[rig] {news}"))

    def _turns(self, budget: Budget, queued: Queued) -> Reason:
        memory, circles, start = self.memory, repeats.Repeats(), self.memory.so_far
        while True:
            # At a limit no request follows, so what is queued stays with the user.
            limit = _limit_reached(budget, start, memory.so_far)
            if not limit and self._hear(queued):
                circles = repeats.Repeats()  # The user may well have asked for the same thing again.
            if memory.so_far.reason == "done":
                return "done"
            if limit:
                return limit
            reply = self._ask()
            results = [self._call(call, reply) for call in reply.calls]
            if reply.problem:
                self._nudge(f"[rig] {reply.problem}")
            rounds = circles.count(reply.calls, results) if results or reply.problem else 0
            if rounds >= repeats.STOP:
                return "repeats"
            if rounds == repeats.WARN:
                self._nudge(CIRCLES)

    def _hear(self, queued: Queued) -> bool:
        with uninterrupted():  # Ctrl-C must find each line either in the queue or in the conversation.
            lines = queued()
            for line in lines:
                self._show(Heard(line))
                self.memory.record(Said(line))
        return bool(lines)

    def _ask(self) -> Reply:
        reply, context = self._complete(), self.context
        context.counted(reply.prompt_tokens)
        used = (reply.prompt_tokens or context.tokens, reply.completion_tokens or estimate_json(reply.message))
        is_final = not reply.calls and not reply.problem
        self.memory.record(Answered(reply.message, *used, estimated=not reply.prompt_tokens, is_final=is_final))
        self._show(Replied(reply.text, reply.reasoning, *used))
        return reply

    def _complete(self) -> Reply:
        context, overflows = self.context, 0
        while True:
            if context.is_full():
                context.trim()
                self._show(Notice(f"Dropped old steps to fit the window of {context.window:,} tokens."))
            window = self.client.window
            try:
                return self.client.complete(context.messages(), context.tools, self._show)
            except Overflow as overflow:
                if (overflows := overflows + 1) > _MAX_OVERFLOWS:
                    raise
                self._show(Notice(str(overflow)))
                context.overflowed(overflow.window)
            finally:
                if self.client.window != window and not overflows:  # The server has said what its window is.
                    context.window = self.client.window

    def _call(self, call: Call, reply: Reply) -> Returned:
        self._show(Called(call.id, call.tool, call.args))
        if fault := reply.faults.get(call.id):
            return self._returned(call, Result(f"Error: {fault}", 1))
        self.memory.record(Began())
        room = self.context.room(len(reply.calls))
        result = self.gate.submit(call, room=room, for_model=True, watch=lambda _, data: self._show(Printed(data)))
        return self._returned(call, with_next_step(result))

    def _returned(self, call: Call, result: Result) -> Returned:
        returned = Returned(call.id, call.tool, call.subject, **asdict(result))
        self.memory.record(returned)
        self._show(returned)
        return returned

    def close_calls(self) -> None:
        """Every call needs a result. None is run again for it: whether to repeat one is the model's choice."""
        while self.memory.waiting:
            text = CUT_OFF if self.memory.began else NOT_RUN
            call = self.memory.waiting[0]
            self.memory.record(Returned(call.id, call.tool, call.subject, text, 130))

    def _nudge(self, text: str) -> None:
        self.memory.record(Said(text))
        self._show(Notice(f"Told the model: {text.removeprefix('[rig] ')}"))


def _limit_reached(budget: Budget, start: Ended, now: Ended) -> Reason | None:
    if now.turns - start.turns >= budget.turns:
        return "turns"
    if budget.tokens and _tokens(now) - _tokens(start) >= budget.tokens:
        return "tokens"
    return None


def _tokens(ended: Ended) -> int:
    return ended.prompt_tokens + ended.completion_tokens
