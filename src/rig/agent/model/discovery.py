"""Asks a server which models it has, and how large a window it gives them."""

import contextlib
from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct

from rig.agent.model import faults
from rig.agent.model.response import MAX_LINE
from rig.agent.model.transport import Server, found_at, parsed
from rig.core.basics.errors import RigError

_SECONDS, _ASIDE_SECONDS = 10, 3
# Few servers say what a model is for, so its name has to.
_NOT_FOR_CHAT = ("embed", "rerank", "minilm", "bge-", "paraphrase-multilingual")
_MAX_CHOICES = 20


# The servers that choose a window as they load a model, and cut a longer prompt in silence.
Loader = Literal["Ollama", "LM Studio"]


class ListedModel(Struct, frozen=True):
    name: str
    window: int | None = None


def list_models(server: Server, timeout: float = _SECONDS) -> dict[str, int | None]:
    """The server's chat models, each with its window. A RigError names the fix."""
    page = _get(server, f"{server.path}/models", min(timeout, server.settings.request_timeout))
    if not isinstance(page, dict) or "data" not in page:
        raise faults.not_an_endpoint(server, "it has no list of models")
    found = {}
    for entry in _entries(page, "data"):
        name = entry.get("id")
        if isinstance(name, str) and name.isprintable() and name and _chats(f"{name} {entry.get('type')}"):
            # vLLM and SGLang, then gateways, then llama.cpp, whose n_ctx_train is not what it serves.
            stated = entry.get("max_model_len") or entry.get("context_length") or found_at(entry, "meta", "n_ctx")
            found[name] = _window(stated)
    return found


def only_model(server: Server) -> ListedModel:
    models = list_models(server)
    if not models:
        raise RigError(f"{server.url} has no chat model. Get one that supports tools, as with `ollama pull qwen3`.")
    if len(models) > 1:
        raise RigError(f"{server.url} has several models. Choose with --model or RIG_MODEL: {_names(server, models)}")
    name, window = models.popitem()
    return ListedModel(name, window or loaded_window(server, name, "LM Studio"))


def choices(server: Server) -> str:
    """The models' names for a message, if they can be had."""
    try:
        return _names(server, list_models(server, _ASIDE_SECONDS))
    except RigError:
        return ""


def loader_of(fingerprint: str, model: str) -> Loader | None:
    """Which server sent a reply, by its `system_fingerprint`."""
    if fingerprint == "fp_ollama":
        return "Ollama"
    return "LM Studio" if fingerprint == model else None


def stated_window(server: Server, model: str) -> int | None:
    listed = None
    with contextlib.suppress(RigError):
        listed = list_models(server, _ASIDE_SECONDS).get(model)
    return listed or loaded_window(server, model, "LM Studio")


def loaded_window(server: Server, model: str, loader: Loader) -> int | None:
    """None until the model is loaded, which may take a first request."""
    root = server.path.removesuffix("/v1")
    with contextlib.suppress(RigError):
        if loader == "Ollama":
            return _ollama_window(_get(server, f"{root}/api/ps", _ASIDE_SECONDS), model)
        return _lm_studio_window(_get(server, f"{root}/api/v1/models", _ASIDE_SECONDS), model)
    return None


def _ollama_window(page: Any, model: str) -> int | None:
    for entry in _entries(page, "models"):
        if str(entry.get("name")).lower() in (model.lower(), f"{model.lower()}:latest"):
            return _window(entry.get("context_length"))
    return None


def _lm_studio_window(page: Any, model: str) -> int | None:
    """A request names one loaded instance, or a model that may have several. `max_context_length` is not served."""
    windows = []
    for entry in _entries(page, "models"):
        for instance in _entries(entry, "loaded_instances"):
            window = _window(found_at(instance, "config", "context_length"))
            if instance.get("id") == model:
                return window
            if window and entry.get("key") == model:
                windows.append(window)
    return min(windows, default=None)


def _get(server: Server, path: str, timeout: float) -> Any:
    with server.request(path, None, timeout) as response:
        try:
            faults.check(response)
        except faults.Refusal as refusal:
            raise faults.explained(refusal, server) from None
        return parsed(response.read(MAX_LINE))


def _entries(page: Any, key: str) -> list[dict[str, Any]]:
    entries = found_at(page, key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _chats(name: str) -> bool:
    return not any(word in name.lower() for word in _NOT_FOR_CHAT)


def _window(value: object) -> int | None:
    return value if isinstance(value, int) and 256 <= value <= 10**8 else None


def _names(server: Server, models: Collection[str]) -> str:
    names = ", ".join(map(server.quote, list(models)[:_MAX_CHOICES]))
    return names + (f" and {len(models) - _MAX_CHOICES} more" if len(models) > _MAX_CHOICES else "")
