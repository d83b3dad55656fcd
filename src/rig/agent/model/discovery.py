"""Asks a server which models it has, and how large a window it gives them."""

import contextlib
from typing import Any

from msgspec import Struct

from rig.agent.model import faults
from rig.agent.model.response import MAX_LINE
from rig.agent.model.settings import ModelSettings
from rig.agent.model.transport import Server, Transient, parsed
from rig.core.errors import RigError

_SECONDS, _ASIDE_SECONDS = 10, 3
# Few servers say what a model is for, so its name has to.
_NOT_FOR_CHAT = ("embed", "rerank", "minilm", "bge-", "paraphrase-multilingual")
_MAX_CHOICES = 20


class ListedModel(Struct, frozen=True):
    name: str
    window: int | None = None


def list_models(settings: ModelSettings, timeout: float = _SECONDS) -> list[ListedModel]:
    """The server's chat models. A RigError names the fix."""
    server = Server(settings)
    try:
        page = _get(server, f"{server.path}/models", min(timeout, settings.request_timeout))
    except Transient as fault:
        raise RigError(f"{fault}. Try again, or see the server's log.") from None
    if not isinstance(page, dict) or "data" not in page:
        raise faults.not_an_endpoint(server, "it has no list of models")
    found = {}
    for entry in _entries(page, "data"):
        name, meta = entry.get("id"), entry.get("meta")
        if isinstance(name, str) and name.isprintable() and name and _chats(f"{name} {entry.get('type')}"):
            # vLLM, then gateways, then llama.cpp, whose n_ctx_train is not what it serves.
            stated = entry.get("max_model_len") or entry.get("context_length")
            found[name] = ListedModel(name, _window(stated or (meta.get("n_ctx") if isinstance(meta, dict) else None)))
    return list(found.values())


def only_model(settings: ModelSettings) -> ListedModel:
    models, server = list_models(settings), Server(settings)
    if not models:
        raise RigError(f"{server.url} has no chat model. Get one that supports tools, as with `ollama pull qwen3`.")
    if len(models) > 1:
        raise RigError(f"{server.url} has several models. Choose with --model or RIG_MODEL: {_names(server, models)}")
    return models[0]


def choices(settings: ModelSettings) -> str:
    """The models' names for a message, if they can be had."""
    try:
        return _names(Server(settings), list_models(settings, _ASIDE_SECONDS))
    except RigError:
        return ""


def served_window(settings: ModelSettings, model: str, is_ollama: bool) -> int | None:
    """Ollama chooses a window as it loads a model, so it can tell only after a reply."""
    server = Server(settings)
    with contextlib.suppress(RigError):
        if not is_ollama:
            return next((m.window for m in list_models(settings, _ASIDE_SECONDS) if m.name == model), None)
        page = _get(server, f"{server.path.removesuffix('/v1')}/api/ps", _ASIDE_SECONDS)
        for entry in _entries(page, "models"):
            if str(entry.get("name")).lower() in (model.lower(), f"{model.lower()}:latest"):
                return _window(entry.get("context_length"))
    return None


def _get(server: Server, path: str, timeout: float) -> Any:
    with server.request(path, None, timeout) as response:
        try:
            faults.check(response)
        except faults.Refusal as refusal:
            raise faults.explained(refusal, server, "") from None
        return parsed(response.read(MAX_LINE))


def _entries(page: Any, key: str) -> list[dict[str, Any]]:
    entries = page.get(key) if isinstance(page, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _chats(name: str) -> bool:
    return not any(word in name.lower() for word in _NOT_FOR_CHAT)


def _window(value: object) -> int | None:
    return value if isinstance(value, int) and 256 <= value <= 10**8 else None


def _names(server: Server, models: list[ListedModel]) -> str:
    names = ", ".join(server.quote(model.name) for model in models[:_MAX_CHOICES])
    return names + (f" and {len(models) - _MAX_CHOICES} more" if len(models) > _MAX_CHOICES else "")
