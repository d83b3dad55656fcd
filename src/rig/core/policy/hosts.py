"""Host patterns. Nothing here resolves a name."""

import ipaddress
import re
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit


def normal(host: str) -> str:
    """The one spelling of a host. Empty for text that is not a host."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]").removesuffix("."))
        return str(getattr(address, "ipv4_mapped", None) or address)
    with suppress(UnicodeError):
        name = host[:1024].encode("idna").decode().lower().removesuffix(".")
        if len(name) <= 253 and re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
            return name
    return ""


@cache
def split(pattern: str) -> tuple[str, str]:
    """A pattern's host and its port, which is a number, `*` or empty."""
    found = re.fullmatch(r"(\[.*\]|[^:]*):(\*|[1-9][0-9]{0,4})", pattern)
    host, port = (found[1], found[2]) if found else (pattern, "")
    name = normal(host.removeprefix("*."))
    if not (name or host == "*") or (port.isdigit() and int(port) > 65535):
        raise ValueError(f"{pattern!r}: write a host such as example.org, *.example.org or example.org:8443")
    return ("*." if host.startswith("*.") else "") + (name or "*"), port


def covers(pattern: str, host: str, port: int) -> bool:
    """`host` is in its normal spelling."""
    name, ports = split(pattern)
    address = ":" in host or re.fullmatch(r"[0-9]+(\.[0-9]+){3}", host)
    if name == host and not ports and (address or host == "localhost"):
        return True
    named = name in (host, "*") or (name.startswith("*.") and not address and host.endswith(name[1:]))
    return bool(named and host) and (ports in ("*", str(port)) if ports else port in (80, 443))


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def in_url(url: str) -> tuple[str, int]:
    """Its host and port. The host is empty if it has none, or is malformed."""
    try:
        parts = urlsplit(url)
        return normal(parts.hostname or ""), parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        return "", 0


def of_url(url: str) -> str:
    """HOST:PORT, or nothing if this is no web address."""
    host, port = in_url(url)
    return with_port(host, port) if host and urlsplit(url).scheme in ("http", "https") else ""
