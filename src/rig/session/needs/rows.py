"""The rows of needs.toml, and what is made of them."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from rig.core.policy.allowances import Installs


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    port: int
    # The words in the names of its variables, the schemes of its URLs, and the names of its container images.
    words: tuple[str, ...]
    schemes: tuple[str, ...] = ()
    images: tuple[str, ...] = ()


class KnownTools(Struct, frozen=True, forbid_unknown_fields=True):
    manifests: list[str]
    templates: list[str]
    compose_files: list[str]
    skipped: list[str]
    risky_ports: set[int]
    general_words: list[str]
    services: list[Service]
    caches: dict[str, list[str]]


class Need(Struct, frozen=True):
    """One `rig allow`. Its words are shown to the user, so they hold no variable's value."""

    kind: Literal["installs", "fetch", "host", "env", "readable"]
    argument: str
    about: tuple[str, ...]
    # If not, the user has to give the command themselves.
    is_offered: bool = True
    installs: Installs | None = None


KNOWN = msgspec.convert(tomllib.loads(Path(__file__).with_name("needs.toml").read_text("utf-8")), KnownTools)


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if len(distinct) > 3 else "")
