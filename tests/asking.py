"""What the tests of the model client share."""

import pytest
from fake_model import FakeModel, Raw

from rig.agent.events import Notice, Piece
from rig.agent.model.client import Client
from rig.agent.model.settings import ModelSettings
from rig.core.basics.errors import RigError
from rig.tools.schemas import tool_schemas

TOOLS = tool_schemas()
START = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "List the files."}]


class Asker:
    """A client that notes what it shows, and its waits in place of waiting."""

    def __init__(self, server, **settings):
        self.waits, self.shown = [], []
        self.client = Client(
            ModelSettings(**{"base_url": server.url, "model": "scripted"} | settings), self.waits.append
        )

    def ask(self, messages=START):
        return self.client.complete(messages, TOOLS, self.shown.append)

    def fails(self):
        with pytest.raises(RigError) as caught:
            self.ask()
        assert str(caught.value).isprintable(), "it has to be one line"
        return str(caught.value)

    @property
    def notices(self):
        return [event.text for event in self.shown if isinstance(event, Notice)]

    def pieces(self, reasoning=False):
        return "".join(event.text for event in self.shown if isinstance(event, Piece) and event.reasoning == reasoning)


def ask(reply):
    with FakeModel([reply]) as server:
        return Asker(server).ask()


def runnable(reply):
    return [(call.tool, call.args) for call in reply.calls if call.id not in reply.faults]


def error(status, message, headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def fragment(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}
