"""How the endpoint is reached: through which proxy, and trusting which certificates."""

import contextlib
import ipaddress
import os
import ssl
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies_environment

import httpx2
from msgspec import Struct

from rig.core.errors import RigError


class ChosenProxy(Struct, frozen=True):
    variable: str
    # It may hold a password, so messages name the variable instead.
    url: str


def proxy_for(endpoint: SplitResult) -> ChosenProxy | None:
    """httpx2 can read the variables itself, but then fails on one that is not used, and ignores ranges in NO_PROXY."""
    host, proxies = (endpoint.hostname or "").rstrip("."), getproxies_environment()
    port = endpoint.port or (443 if endpoint.scheme == "https" else 80)
    if _is_this_machine(host):
        return None
    if any(_covers(entry, host, port) for entry in proxies.get("no", "").lower().replace(",", " ").split()):
        return None
    for scheme in (endpoint.scheme, "all"):
        if url := proxies.get(scheme, "").strip():
            variable = f"{scheme}_proxy" if os.environ.get(f"{scheme}_proxy") else f"{scheme.upper()}_PROXY"
            return ChosenProxy(variable, url if "://" in url else f"http://{url}")
    return None


def _is_this_machine(host: str) -> bool:
    """To a proxy, such an address would mean the proxy's own machine."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a range of addresses, or a host or domain that may have a port."""
    name = entry.removesuffix(f":{port}").strip("[]").lstrip("*.")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    return entry == "*" or host == name or host.endswith(f".{name}")


def open_transport(endpoint: SplitResult, proxy: ChosenProxy | None) -> httpx2.HTTPTransport:
    # One connection, kept for as long as a command between two requests usually takes.
    limits = httpx2.Limits(max_connections=1, keepalive_expiry=60)
    if not proxy:
        return httpx2.HTTPTransport(verify=_trusted(endpoint.scheme), limits=limits)
    try:
        scheme = urlsplit(proxy.url).scheme
        through = httpx2.Proxy(proxy.url, ssl_context=_trusted(scheme) if scheme == "https" else None)
        if not through.url.host.encode("idna") or (through.url.port or 0) > 65535:
            raise ValueError
        return httpx2.HTTPTransport(verify=_trusted(endpoint.scheme), limits=limits, proxy=through)
    except ImportError:
        raise RigError(
            f"{proxy.variable} names a SOCKS proxy. Install socksio beside rig, or add the host to NO_PROXY."
        ) from None
    except (ValueError, httpx2.InvalidURL):
        raise RigError(f"{proxy.variable} is not a proxy's address. Write it as in http://example.org:3128.") from None


def _trusted(scheme: str) -> ssl.SSLContext:
    """The system's authorities, and the user's own beside them."""
    if scheme != "https":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody, which saves reading the system's store.
    context = httpx2.create_ssl_context(trust_env=False)
    # A stale variable does no harm unless its certificate is needed, and then `trust_advice` names it.
    if file := os.environ.get("SSL_CERT_FILE"):
        with contextlib.suppress(OSError):
            context.load_verify_locations(cafile=file)
    if folder := os.environ.get("SSL_CERT_DIR"):
        with contextlib.suppress(OSError):
            context.load_verify_locations(capath=folder)
    return context


def trust_advice() -> str:
    if file := os.environ.get("SSL_CERT_FILE"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cafile=file)
        except OSError:
            return "SSL_CERT_FILE does not name a readable file of PEM certificates. Correct it."
    return "For a private authority, set SSL_CERT_FILE to its certificate, or add that to the system's store."
