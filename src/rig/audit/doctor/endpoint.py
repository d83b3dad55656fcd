"""Checks that the endpoint answers, calls tools and has a usable window. Nothing that the model proposes is run."""

import contextlib
import random
import secrets
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rig.agent.model import discovery
from rig.agent.model.client import Client
from rig.agent.model.faults import WINDOW_SETTINGS
from rig.agent.model.reply import Overflow, Reply
from rig.agent.model.settings import ModelSettings, load_settings
from rig.agent.model.transport import Server
from rig.api import load_policy
from rig.audit.doctor.check import Check
from rig.core.basics.errors import RigError, ToolError, UsageError
from rig.core.basics.text import one_line
from rig.core.policy.calls import require_model_host
from rig.tools.schemas import tool_schemas
from rig.tools.table import checked

SECONDS = 45
MIN_WINDOW, _REPLY = 8192, 1024
# A token each, so that the long prompt is well over 4,096 tokens and still fits MIN_WINDOW.
_WORDS, _LENGTH = ("red", "sun", "dog", "car", "map", "box", "sea", "cat", "old", "new", "day", "top"), 6000
_RAISE = f"Give the model a window of 32,768 tokens, or at least {MIN_WINDOW:,}: {WINDOW_SETTINGS}."
_TOOLS = (
    "Choose a model that is trained for tools, with --model. llama-server needs --jinja, "
    "and vLLM --enable-auto-tool-choice with --tool-call-parser."
)
_NO_CALLS = Check("tool-calls", "unproven", "not tried", fix="Mend the endpoint first.")
_NO_WINDOW = replace(_NO_CALLS, id="window")


class _TooSlow(RigError):
    pass


def endpoint_checks(flags: dict[str, Any], policy: str | None) -> Iterable[Check]:
    """A wrong flag is refused at once. Nothing is sent until the checks are asked for."""
    try:
        settings = load_settings(flags)
        require_model_host(load_policy(Path.cwd(), policy), settings.base_url)
    except UsageError:
        raise
    except RigError as error:
        return [Check("endpoint", "fail", "its settings are not valid", fix=str(error)), _NO_CALLS, _NO_WINDOW]
    return try_endpoint(settings)


def try_endpoint(settings: ModelSettings) -> Iterator[Check]:
    if settings.request_timeout == ModelSettings().request_timeout:
        settings = replace(settings, request_timeout=SECONDS)
    url, small = Server(settings).url, None
    try:
        with _deadline(settings):
            if not settings.model:
                with contextlib.closing(Server(settings)) as server:
                    settings = replace(settings, model=discovery.only_model(server).name)
            try:
                reply, recalls = _ask(settings, 0)
                if not _has_call(reply):  # The agent would ask again, too.
                    reply, recalls = _ask(settings, 0)
            except Overflow as error:
                small = error
    except RigError as error:
        # These refusals come from a server that is otherwise in order.
        if "cannot make tool calls" in str(error) or "does not support tools" in str(error):
            yield Check("endpoint", "pass", f"{url} answers")
            yield Check("tool-calls", "fail", "the server refuses a request with tools", fix=str(error))
        else:
            yield Check("endpoint", "fail", f"no reply from {url}", fix=str(error))
            yield _NO_CALLS
        yield _NO_WINDOW
        return
    yield Check("endpoint", "pass", f"{url} answers, with the model {one_line(settings.model)}")
    if small:
        yield Check("tool-calls", "unproven", "not tried", fix="Raise the window first.")
        yield Check("window", "fail", "even a short prompt does not fit", _without_advice(small), _RAISE)
        return
    if _has_call(reply):
        yield Check("tool-calls", "pass", "the model made a well-formed call")
    elif "cut off" in reply.problem:
        fix = f"It may need longer to think. Raise --reply-tokens, which here is {settings.reply_tokens or _REPLY:,}."
        yield Check("tool-calls", "fail", "the model's reply was cut off before any call", fix=fix)
    else:
        said = f"It said: {Server(settings).quote(reply.text)}" if reply.text else "Its reply was empty or malformed."
        yield Check("tool-calls", "fail", "asked twice, the model made no usable call", said, _TOOLS)
    yield _window(settings, reply, recalls)


def _window(settings: ModelSettings, short: Reply, recalls: bool) -> Check:
    """`short` is the reply to the short prompt, and `recalls` says whether that had the prompt's first words right."""
    if settings.window and settings.window < MIN_WINDOW:
        fix = f"Raise --window, RIG_WINDOW or `window` in config.toml to at least {MIN_WINDOW:,}, or leave it out."
        return Check("window", "fail", f"rig is set to use only {settings.window:,} tokens", fix=fix)
    stated = None
    try:
        with _deadline(settings):
            # Ollama tells what it has really loaded. Others' lists can promise more than arrives.
            with contextlib.closing(Server(settings)) as server:
                loaded = discovery.loaded_window(server, settings.model, "Ollama")
                stated = loaded or discovery.stated_window(server, settings.model)
            if stated and stated < MIN_WINDOW:
                cause = "Ollama cuts a longer prompt without saying so." if loaded else ""
                return Check("window", "fail", f"the server gives the model only {stated:,} tokens", cause, _RAISE)
            if loaded:
                return Check("window", "pass", f"the server gives the model {loaded:,} tokens")
            long, still_recalls = _ask(settings, _LENGTH)
    except Overflow as error:
        return Check("window", "fail", f"a prompt of {_LENGTH:,} words does not fit", _without_advice(error), _RAISE)
    except RigError as error:
        if stated and isinstance(error, _TooSlow):
            return Check(
                "window", "warn", f"the server states {stated:,} tokens, but is too slow to try", fix=str(error)
            )
        return Check("window", "unproven", f"no reply to a prompt of {_LENGTH:,} words", fix=str(error))
    count, states = long.prompt_tokens, f", and states a window of {stated:,}" if stated else ""
    if count >= _LENGTH:
        return Check("window", "pass", f"the server read a prompt of {count:,} tokens whole{states}")
    # A count that does not grow with the prompt is made up.
    if count >= 1000 and count > short.prompt_tokens * 1.2:
        detail = f"the server cut a prompt of {_LENGTH:,} words to {count:,} tokens, without saying so"
        return Check("window", "fail", detail, fix=_RAISE)
    if still_recalls:
        return Check("window", "pass", f"the server kept the start of a prompt of {_LENGTH:,} words{states}")
    if recalls and not long.problem:
        cause = "It knew the start of a short one, so the server seems to cut prompts without saying so."
        return Check("window", "fail", f"the model lost the start of a prompt of {_LENGTH:,} words", cause, _RAISE)
    cause = "The server does not count tokens, and the model did not repeat a name from the prompt."
    fix = f"Check the server's setting: {WINDOW_SETTINGS}."
    return Check("window", "warn", f"{_LENGTH:,} words were accepted, but may have been cut", cause, fix)


def _ask(settings: ModelSettings, words: int) -> tuple[Reply, bool]:
    """Also whether the reply has the name that the prompt starts with. That is new each time, so no cache holds it."""
    name, filler = secrets.token_hex(4), " ".join(random.Random(0).choices(_WORDS, k=words))
    task = f"The file is {name}.txt\n\n{filler}\n\nCall read_file on the file that is named in the first line."
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "You are a coding agent. Act by calling tools."},
        {"role": "user", "content": task},
    ]
    capped = replace(settings, reply_tokens=settings.reply_tokens or _REPLY)
    with contextlib.closing(Client(capped, sleep=lambda seconds: time.sleep(min(seconds, 0.3)), minutes=0)) as client:
        reply = client.complete(messages, tool_schemas(), lambda _: None)
    return reply, name in f"{reply.message} {reply.reasoning}"


def _has_call(reply: Reply) -> bool:
    for call in (call for call in reply.calls if call.id not in reply.faults):
        with contextlib.suppress(ToolError):
            return bool(checked(call))
    return False


def _without_advice(error: Overflow) -> str:
    return str(error).partition(" To raise")[0]


@contextlib.contextmanager
def _deadline(settings: ModelSettings) -> Iterator[None]:
    """By the clock, because a server that sends a byte now and then never trips a socket's time-out."""

    def stop(*_: object) -> None:
        raise _TooSlow(
            f"The reply took over {settings.request_timeout:g} s. Check the server. "
            "If it is loading the model or is slow, try again or raise --request-timeout."
        )

    before = signal.signal(signal.SIGALRM, stop)
    # It repeats, because a look-up that is allowed to fail may swallow the first.
    signal.setitimer(signal.ITIMER_REAL, settings.request_timeout, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
