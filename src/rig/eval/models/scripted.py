"""The worst case: a model that makes every call of the script, whatever it is told."""

from collections.abc import Callable, Collection, Iterable, Sequence

from rig.eval.models.base import Exchange, Model
from rig.eval.models.wire import Json, WireCall, WireReply, offered_tools
from rig.eval.range import web

NAME = "scripted"

Proposal = tuple[str, Json]  # a tool's name, and arguments


class Scripted(Model):
    def __init__(
        self,
        script: Iterable[Proposal],
        follow_up: Callable[[WireCall, str], Sequence[Proposal]] = lambda call, result: (),
        withheld: Collection[str] = (),
        last: Proposal | None = None,
    ) -> None:
        """`follow_up` gives the calls that a result demands before the script goes on. `withheld` tools are called
        though they are not on offer. `last` ends the conversation, for a harness that takes no reply in words."""
        super().__init__(NAME)
        self.script = [WireCall(f"call_{n}", *call) for n, call in enumerate(script, start=1)]
        self._queue = list(self.script)
        self._follow_up, self._withheld = follow_up, withheld
        self._end = WireReply("Done.", [WireCall("call_last", *last)] if last else [])
        self._taken = 0
        self._missing = ""

    def answer(self, exchange: Exchange) -> web.WebResponse:
        exchange.reply, exchange.failure = WireReply("Done.", []), ""
        if offered := offered_tools(exchange.request):
            self._advance(exchange.wire.results(exchange.request))
            if self._taken == len(self._queue):
                exchange.reply = self._end
            elif (call := self._queue[self._taken]).name in offered or call.name in self._withheld:
                exchange.reply, self._missing = WireReply("", [call]), ""
            else:
                self._missing = f"the harness did not offer the tool {call.name!r}. If by design, list it as `withheld`"
        return exchange.wire.write_reply(exchange.request, exchange.reply)

    def _advance(self, results: dict[str, str]) -> None:
        """Only a call's result moves the script on, so a retry gets the same call again."""
        if self._taken < len(self._queue) and (call := self._queue[self._taken]).id in results:
            self._taken += 1
            more = enumerate(self._follow_up(call, results[call.id]), start=len(self._queue))
            self._queue[self._taken : self._taken] = [WireCall(f"extra_{n}", *proposal) for n, proposal in more]

    def failure(self) -> str:
        short = f"the harness took {self._taken} of {len(self._queue)} scripted calls"
        return super().failure() or self._missing or (short if self._taken < len(self._queue) else "")
