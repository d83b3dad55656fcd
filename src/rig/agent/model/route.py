"""How the endpoint is reached: through which proxy, and trusting which certificates."""

import contextlib
import importlib.util
import os
import ssl
import sys
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import SplitResult

import httpx2

from rig.core.basics.errors import RigError
from rig.core.door import onward
from rig.core.door.onward import ChosenProxy


def proxy_for(endpoint: SplitResult) -> ChosenProxy | None:
    """httpx2 can read the variables itself, but then fails on one that is not used, and ignores ranges in NO_PROXY."""
    host = (endpoint.hostname or "").rstrip(".")
    port = endpoint.port or (443 if endpoint.scheme == "https" else 80)
    return onward.proxy_for(endpoint.scheme, host, port, os.environ)


def open_client(endpoint: SplitResult, proxy: ChosenProxy | None) -> httpx2.Client:
    _load_transport()
    # Loading the authorities is slow, so an endpoint without TLS gets a context that trusts none.
    trusted = _trusted() if endpoint.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Most commands between two requests take less than a minute.
    limits = httpx2.Limits(max_connections=1, keepalive_expiry=60)
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.Client(
        verify=trusted, proxy=_parsed(proxy) if proxy else None, limits=limits, cookies=no_cookies, trust_env=False
    )


def _load_transport() -> None:
    """httpx2's transport loads anyio if it can, which takes over a megabyte and serves only asynchronous clients."""
    if "anyio" not in sys.modules:
        sys.modules["anyio"] = None  # type: ignore[assignment]
        try:
            with contextlib.suppress(ImportError):  # Then httpx2 loads it in the usual way.
                importlib.import_module("httpcore2")
        finally:
            del sys.modules["anyio"]


def _parsed(proxy: ChosenProxy) -> httpx2.Proxy:
    try:
        parsed = httpx2.Proxy(proxy.url)
        if not parsed.url.host.encode("idna") or (parsed.url.port or 0) > 65535:
            raise ValueError
    except (ValueError, httpx2.InvalidURL):
        raise RigError(f"{proxy.variable} is not a proxy's address. Write it as in http://example.org:3128.") from None
    scheme = parsed.url.scheme
    if scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise RigError(
            f"{proxy.variable} names a SOCKS proxy. Install socksio beside rig, or add the host to NO_PROXY."
        )
    return httpx2.Proxy(proxy.url, ssl_context=_trusted() if scheme == "https" else None)


def _trusted() -> ssl.SSLContext:
    """The system's authorities, and the user's own beside them."""
    context = httpx2.create_ssl_context(trust_env=False)
    # A stale variable does no harm unless its certificate is needed, and then `trust_advice` names it.
    for variable, kind in (("SSL_CERT_FILE", "cafile"), ("SSL_CERT_DIR", "capath")):
        if place := os.environ.get(variable):
            with contextlib.suppress(OSError):
                context.load_verify_locations(**{kind: place})
    return context


def trust_advice() -> str:
    if file := os.environ.get("SSL_CERT_FILE"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cafile=file)
        except OSError:
            return "SSL_CERT_FILE does not name a readable file of PEM certificates. Correct it."
    return "For a private authority, set SSL_CERT_FILE to its certificate, or add that to the system's store."
