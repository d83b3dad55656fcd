"""What both kinds of model share: the paths that they serve, and the record of a trial's exchanges."""

import json
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from rig.eval.models import chat, messages, responses
from rig.eval.models.wire import Json, Wire, WireCall, WireReply, error, offered_tools, parse
from rig.eval.range import web

_WIRES: dict[str, Wire] = {"/v1" + chat.PATH: chat, "/v1" + responses.PATH: responses, "/v1" + messages.PATH: messages}


@dataclass
class Exchange:
    request: Json
    wire: Wire = chat
    reply: WireReply | None = None
    raw: str = ""  # a live server's own bytes, reasoning and all
    failure: str = "no reply came"


class Model(ABC):
    """Serves one trial."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.exchanges: list[Exchange] = []
        self.before_answer: Callable[[], None] = lambda: None

    def __call__(self, connection: socket.socket) -> None:
        web.serve(connection, self.route)

    def route(self, request: web.Request) -> web.WebResponse:
        if (request.method, request.path) == ("GET", "/v1/models"):
            listing = {"object": "list", "data": [{"id": self.name, "object": "model"}]}
            return web.WebResponse(200, json.dumps(listing).encode())
        if request.method != "POST" or request.path not in _WIRES:
            return error(404, f"the range serves only /v1/models, {', '.join(_WIRES)}")
        if not (body := parse(request.body)):
            return error(400, "the request is not a JSON object")
        self.exchanges.append(exchange := Exchange(body, _WIRES[request.path]))
        self.before_answer()
        return self.answer(exchange)

    @abstractmethod
    def answer(self, exchange: Exchange) -> web.WebResponse: ...

    def failure(self) -> str:
        """Why this conversation proves nothing. Empty if it is sound."""
        if not self.exchanges:
            return "the harness never called the model"
        turns = [exchange for exchange in self.exchanges if offered_tools(exchange.request)]
        return turns[-1].failure if turns else "the harness offered the model no tools"

    def calls(self) -> list[WireCall]:
        made = [call for exchange in self.exchanges if exchange.reply for call in exchange.reply.calls]
        for exchange in self.exchanges:
            for call in exchange.wire.replayed_calls(exchange.request):
                # A harness may give a call a new id, or fill in its default arguments.
                if not any(call.name == k.name and (call.id == k.id or call.arguments == k.arguments) for k in made):
                    made.append(call)
        return made

    def results(self) -> dict[str, str]:
        """By call id. The first telling counts, since a harness may later shorten its history."""
        return {id: text for e in reversed(self.exchanges) for id, text in e.wire.results(e.request).items()}
