"""Keeps a sandboxed server from taking the place of a model endpoint on this machine's loopback.

rig publishes the ports of a sandbox on the machine. If the endpoint's server were down, or listened on only one of
the two loopback addresses, a command could listen on its port and be sent the key. So whoever publishes a port, and
whoever sends model requests to one, first claims it, and then looks for a claim of the other kind. A claim is the name
of an abstract socket. Every rig that shares the ports sees it, and it ends with its process.
"""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from rig.core.basics.errors import RigError

_PUBLISHED, _ENDPOINT = "rig-published", "rig-endpoint"
# These claims last as long as the process.
_endpoints: dict[int, socket.socket] = {}


def claim_for_publishing(port: int) -> socket.socket | None:
    """Close it when the port is no longer published. None means that the port is a model endpoint's."""
    return _claim(_PUBLISHED, port, unless=_ENDPOINT)


def published_ports() -> set[int]:
    """Those of every rig."""
    return set(map(int, re.findall(rf"@{_PUBLISHED}-(\d+)-".encode(), Path("/proc/net/unix").read_bytes())))


def claim_endpoint(url: str, *, has_key: bool, variables: Mapping[str, str] = os.environ) -> None:
    """With no key to lose, a model server that the user runs in a sandbox is welcome."""
    _claim_address(url, has_key)
    if url.lower().startswith("http:") and not is_this_machine(urlsplit(url).hostname or ""):
        # A proxy reads all of a request that is not encrypted.
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            with contextlib.suppress(ValueError):  # Then no request can go through it.
                _claim_address("//" + variables.get(name, "").rpartition("://")[2], has_key)


def _claim_address(url: str, has_key: bool) -> None:
    parts = urlsplit(url)
    if not parts.port or parts.port in _endpoints or not is_this_machine(parts.hostname or ""):
        return
    if claim := _claim(_ENDPOINT, parts.port, unless=_PUBLISHED):
        _endpoints[parts.port] = claim
    elif has_key:
        raise RigError(
            f"a command in a sandbox listens on port {parts.port}, so it would get your key in place of the model's "
            "server. Stop that job or agent first. `rig jobs` lists the jobs of a project."
        )


def is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return address.is_loopback or address.is_unspecified
    return host.rstrip(".") == "localhost" or host.rstrip(".").endswith(".localhost")


def _claim(kind: str, port: int, *, unless: str) -> socket.socket | None:
    with contextlib.ExitStack() as on_failure:
        claim = on_failure.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        claim.bind(f"\0{kind}-{port}-{os.urandom(8).hex()}")
        if f"@{unless}-{port}-".encode() in Path("/proc/net/unix").read_bytes():
            return None
        on_failure.pop_all()
        return claim
