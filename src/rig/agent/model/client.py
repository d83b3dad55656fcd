"""Asks an OpenAI-compatible endpoint for one reply, and tries again where that can help."""

import itertools
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rig.agent.events import Notice, Show
from rig.agent.model import discovery, faults, history
from rig.agent.model.assemble import assemble
from rig.agent.model.history import Demand, Message
from rig.agent.model.patience import persist
from rig.agent.model.quoting import Offered
from rig.agent.model.reply import Overflow, Reply
from rig.agent.model.settings import ModelSettings
from rig.agent.model.stream import Garbled, RawReply
from rig.agent.model.thinking import Live
from rig.agent.model.transport import Server
from rig.agent.model.truncation import TruncationWatch
from rig.agent.tokens import estimate_json

DEFAULT_WINDOW = 32768
# A window may be as small as 4,096 tokens, so it has to be known well before a prompt is that long.
_WINDOW_MATTERS = 2048
_ABOUT_THE_CAP = re.compile(r"max_tokens|(in|for) the completion|[1-9]\d* output tokens")
_TO_RAISE_WINDOW: dict[discovery.Loader, str] = {
    "Ollama": "set OLLAMA_CONTEXT_LENGTH for the server, or the model's num_ctx",
    "LM Studio": "load the model with a larger context length, as with `lms load --context-length 32768`",
}


class Client:
    """With a model named, the first thing sent is the first prompt. So `window` can change after a reply."""

    def __init__(
        self,
        settings: ModelSettings,
        sleep: Callable[[float], None] = time.sleep,
        tell: Callable[[str], None] = lambda text: None,
        minutes: int = 15,
    ) -> None:
        """`minutes` is how long to wait for a busy server. `tell` hears of any wait for the model's name."""
        self._settings, self._sleep, self._minutes, self._server = settings, sleep, minutes, Server(settings)
        # What has to stay out of all that is stored.
        self.secrets = settings.secrets
        model = discovery.ListedModel(settings.model or "")
        if not settings.model:
            model = persist(partial(discovery.only_model, self._server), tell, sleep, minutes)
        self.model, self.window = model.name, settings.window or model.window or DEFAULT_WINDOW
        self._knows_window, self._has_asked_loader = bool(model.window), False
        self._cuts_at: int | None = None
        self._demands: set[Demand] = set()
        self._watch = TruncationWatch()
        # Nine letters and digits, which is all that Mistral's templates take.
        self._ids = (f"call{number:05}" for number in itertools.count(1))

    def complete(self, messages: list[Message], tools: list[Message], show: Show) -> Reply:
        try:
            attempt = partial(self._attempt, messages, tools, show, self._settings.reply_tokens)
            received, live = persist(attempt, lambda text: show(Notice(text)), self._sleep, self._minutes)
            self._learn_window(received, messages, show)
            # Cached tokens are part of the prompt's, except on a server that plainly counts them apart.
            prompt, cached = received.prompt_tokens, received.cached_tokens
            self._watch.check(messages, tools, prompt + cached if cached > prompt else prompt, self._cuts_at)
        except Overflow:
            self._knows_window = True  # What really fits counts for more than what a list says.
            raise
        taken = {message.get("tool_call_id") for message in messages}
        reply = assemble(received, _offered(tools), messages, (spare for spare in self._ids if spare not in taken))
        live.end(reply.text)
        return reply

    def close(self) -> None:
        self._server.close()

    def _attempt(
        self, messages: list[Message], tools: list[Message], show: Show, cap: int | None
    ) -> tuple[RawReply, Live]:
        server, body = self._server, self._body(messages, tools, cap)
        received, live = RawReply(), Live(show)
        try:
            with server.request(f"{server.path}/chat/completions", body, self._settings.request_timeout) as response:
                faults.check(response)
                received.read(response, live)
        except Garbled as why:
            raise faults.not_an_endpoint(server, server.quote(str(why))) from None
        except faults.Refusal as refusal:
            fault = faults.explained(refusal, server, self.model, partial(discovery.choices, server))
            if not isinstance(fault, Overflow) and self._adapts_to(refusal):
                return self._attempt(messages, tools, show, cap)
            # vLLM wants room for the whole cap. Where there is less, the window caps the reply.
            if isinstance(fault, Overflow) and cap and _ABOUT_THE_CAP.search(refusal.details):
                return self._attempt(messages, tools, show, None)
            raise fault from None
        return received, live

    def _adapts_to(self, refusal: faults.Refusal) -> bool:
        """Whether the refusal names something that later requests will do differently."""
        for demand in Demand:
            if demand not in self._demands and re.search(demand.value, refusal.details, re.IGNORECASE | re.DOTALL):
                self._demands.add(demand)
                return True
        return False

    def _body(self, messages: list[Message], tools: list[Message], cap: int | None) -> dict[str, Any]:
        settings, demands = self._settings, self._demands
        streams = Demand.NO_STREAM not in demands
        body = {
            "model": self.model,
            "messages": history.for_server(messages, _offered(tools), demands),
            "tools": tools or None,
            "stream": streams,
            "stream_options": {"include_usage": True} if streams and Demand.NO_STREAM_OPTIONS not in demands else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": settings.seed,
            "max_completion_tokens" if Demand.NEWER_CAP in demands else "max_tokens": cap,
        }
        return settings.extra_body | {name: value for name, value in body.items() if value is not None}

    def _learn_window(self, received: RawReply, messages: list[Message], show: Show) -> None:
        """A server that cuts in silence is asked at once. Others complain, so they can wait until it matters."""
        chosen, served = self._settings.window, None
        loader = discovery.loader_of(received.fingerprint, self.model)
        if loader and not self._has_asked_loader:
            self._has_asked_loader = True
            self._cuts_at = served = discovery.loaded_window(self._server, self.model, loader)
            if served and served < (chosen or DEFAULT_WINDOW // 2):
                advice = f"To raise it, {_TO_RAISE_WINDOW[loader]}."
                show(Notice(f"{loader} gives this model a window of only {served:,} tokens. {advice}"))
        elif not chosen and not self._knows_window and _window_matters(received, messages):
            self._knows_window = True
            served = discovery.stated_window(self._server, self.model)
        if served:
            self._knows_window, self.window = True, min(chosen or served, served)


def _window_matters(received: RawReply, messages: list[Message]) -> bool:
    """A server may give no count, or that of a prompt which it has cut."""
    return received.finish == "length" or max(received.prompt_tokens, estimate_json(messages)) > _WINDOW_MATTERS


def _offered(tools: list[Message]) -> Offered:
    return {tool["function"]["name"]: list(tool["function"]["parameters"]["properties"]) for tool in tools}
