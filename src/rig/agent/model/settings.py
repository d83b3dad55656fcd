"""Which endpoint and model to use, and how: from flags, then the environment, then the user's config."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository, passes_through
from rig.core.basics.state import xdg_folder
from rig.core.basics.text import one_line
from rig.core.basics.tomlfile import read_toml

VERSION = 1
_MAX_BYTES = 64 * 1024
# rig could not read the reply if these were changed.
_OWN_FIELDS = ("model", "messages", "tools", "stream", "stream_options")
_OWN_HEADERS = ("accept-encoding", "connection", "content-length", "content-type", "transfer-encoding")
# A shorter header, such as "true", is no secret, and hiding it would garble ordinary words.
_SHORTEST_SECRET = 6


class ModelSettings(Struct, frozen=True):
    base_url: str = "http://localhost:11434/v1"
    # Empty for the server's only model.
    model: str = ""
    api_key: str = ""
    window: Annotated[int, Meta(ge=1024, le=10**8)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    reply_tokens: Annotated[int, Meta(ge=1, le=10**8)] | None = None
    # A local model can spend many minutes on a prompt before it sends a byte.
    request_timeout: Annotated[float, Meta(gt=0, le=10**6)] = 1800
    # These are added to every request, and come from the config alone.
    extra_body: dict[str, Any] = {}
    extra_headers: dict[str, str] = {}

    @property
    def secrets(self) -> set[str]:
        """The key, each header's value, and the token in a value such as `Bearer TOKEN`."""
        values = set(self.extra_headers.values())
        values |= {re.sub(r"(?i)^(bearer|basic|token|(api-?)?key) +", "", value) for value in values}
        return {value for value in values if len(value) >= _SHORTEST_SECRET} | ({self.api_key} - {""})

    def __repr__(self) -> str:
        return f"ModelSettings(model={self.model!r}, ...)"  # Never the key.


# The key is in the environment alone: others can read a command line, and config files get shared.
_TYPES = {field.name: field.type for field in msgspec.structs.fields(ModelSettings) if field.name != "api_key"}


def load_settings(flags: dict[str, Any]) -> ModelSettings:
    path = xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
    config = _read(path)
    chosen: dict[str, Any] = {}
    for name in _TYPES:
        variable = f"RIG_{name.upper()}"
        if name in _TABLES:
            if not isinstance(table := config.get(name, {}), dict):
                raise RigError(f"{name} in {path} has to be a table. See docs/agent.md.")
            chosen[name] = _TABLES[name](table, f"{name} in {path}")
        elif flags.get(name) not in (None, ""):
            chosen[name] = _checked(name, flags[name], "--" + name.replace("_", "-"), UsageError)
        elif value := os.environ.get(variable, "").strip():
            chosen[name] = _checked(name, value, variable, RigError)
        elif name in config:
            chosen[name] = _checked(name, config[name], f"{name} in {path}", RigError)
    key = os.environ.get("RIG_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise RigError("RIG_API_KEY holds a character that no key has. Set it again.")
    return ModelSettings(api_key=key, **chosen)


def _checked(name: str, value: object, source: str, fault: type[RigError]) -> Any:
    try:
        checked = msgspec.convert(value, _TYPES[name], strict=False)
        msgspec.json.encode(checked)
    except (msgspec.ValidationError, UnicodeError) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else str(error).replace(" | null", "")
        raise fault(f"{source} is not valid: {reason}. See docs/agent.md.") from None
    if name == "base_url" and (advice := _url_advice(checked)):
        raise fault(f"{source} {advice}.")  # It may hold a password, so it is not repeated.
    return checked


def _checked_body(table: dict[str, Any], source: str) -> dict[str, Any]:
    if own := [name for name in table if name in _OWN_FIELDS]:
        raise RigError(f"{source} cannot set `{own[0]}`, which rig sets itself. Remove it.")
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise RigError(f"{source} has a value that JSON lacks, such as a date or nan. Put it in quotes.") from None
    return table


def _checked_headers(table: dict[str, Any], source: str) -> dict[str, str]:
    """No message repeats a value, or a name that is not one, since either may be a secret."""
    for name, value in table.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise RigError(f'{source} has a name that no header has. Write each as in X-Team = "value".')
        if name.lower() in _OWN_HEADERS:
            raise RigError(f"{source} cannot set `{name}`, which rig sets itself. Remove it.")
        if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
            raise RigError(f"{source}: the value of `{name}` has to be one line of ASCII, in quotes.")
    return {name: value.strip() for name, value in table.items()}


_TABLES = {"extra_body": _checked_body, "extra_headers": _checked_headers}


def _url_advice(url: str) -> str:
    example = "as in http://localhost:11434/v1"
    if not url.lower().startswith(("http://", "https://")):
        return f"has to start with http:// or https://, {example}"
    try:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            return "cannot hold a name or password. Put the key in RIG_API_KEY"
        if parts.hostname and parts.hostname.encode("idna") and parts.port != 0 and all(" " < c < "\x7f" for c in url):
            return ""
    except ValueError:
        pass
    return f"is not an address. Write it {example}"


def _work_trees() -> list[Path]:
    """Where a command could write, from whichever folder of the repository rig was started."""
    try:
        return Repository(Path.cwd().resolve()).trees
    except UsageError:  # The home folder and those above it are never workspaces.
        return []


def _read(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    if passes_through(path, _work_trees()):
        raise RigError(f"{path} is in the workspace, which may not choose the model. Point XDG_CONFIG_HOME elsewhere.")
    try:
        data = read_toml(path, _MAX_BYTES)
    except OSError as error:
        raise RigError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise RigError(f"{path}: {error}.") from None
    if (version := data.pop("version", VERSION)) != VERSION:
        raise RigError(f"{path} has version {version!r}, and this rig reads {VERSION}. Correct it, or upgrade rig.")
    if "api_key" in data:
        raise RigError(f"{path} cannot hold api_key. Put the key in RIG_API_KEY.")
    if unknown := [key for key in data if key not in _TYPES]:
        raise RigError(f"{path} has the unknown key `{one_line(unknown[0])}`. The keys are: {', '.join(_TYPES)}.")
    return data
