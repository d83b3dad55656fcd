"""The flags that choose the endpoint, the model and its sampling. rig.agent.model.settings checks their values."""

from collections.abc import Callable
from typing import TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., None])
_OPTIONS = (
    ("--base-url", str, "URL", "The model's server. Default: http://localhost:11434/v1. Put its key in RIG_API_KEY."),
    ("--model", str, "NAME", "The model. Default: the server's only one."),
    ("--window", int, "TOKENS", "The model's context window. Default: what the server says, or 32768."),
    ("--temperature", float, "X", "Sampling temperature, 0 to 2."),
    ("--top-p", float, "X", "Nucleus sampling, up to 1."),
    ("--seed", int, "N", "Sampling seed."),
    ("--reply-tokens", int, "N", "Cut each reply at N tokens."),
    ("--request-timeout", float, "SECONDS", "How long to wait for the server's next word. Default: 1800."),
)


def model_options(command: _Command) -> _Command:
    for flag, kind, metavar, text in reversed(_OPTIONS):
        command = click.option(flag, type=kind, metavar=metavar, help=text)(command)
    return command
