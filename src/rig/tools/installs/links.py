"""Learns from an index which other hosts it sends downloads to, by looking up one well-known package."""

import html
import http.client
import json
import re
import socket
import ssl
from ipaddress import ip_address
from urllib.parse import urljoin, urlsplit

from rig.core.door.addresses import is_public
from rig.tools.installs.found import FoundSetup, UsersIndex, host_of

SECONDS, MAX_BYTES, MAX_REDIRECTS, MAX_HOSTS = 10, 4 << 20, 5, 8


def learn_download_hosts(index: UsersIndex, setup: FoundSetup) -> None:
    try:
        visit = _Visit(index, setup)
        for link in {host_of(link): link for link in visit.downloads() if host_of(link)}.values():
            visit.request("HEAD", link)
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException) as error:
        why = error.strerror if isinstance(error, OSError) and error.strerror else error
        setup.notes.append(
            f"Could not learn where {index.url} keeps its downloads ({why}). If that is another host, "
            "a refusal will name it."
        )


def _reach(url: str) -> str:
    """How far inside the user's network this host is."""
    found = {str(each[4][0]) for each in socket.getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)}
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in map(ip_address, found)]
    if any(address.is_link_local for address in addresses):
        return "link-local"
    if any(address.is_loopback or address.is_unspecified for address in addresses):
        return "loopback"
    return "public" if all(map(is_public, found)) else "private"


class _Visit:
    def __init__(self, index: UsersIndex, setup: FoundSetup) -> None:
        self._index, self._setup = index, setup
        self._tls = ssl.create_default_context()
        for certificates in dict.fromkeys(setup.authorities):
            self._tls.load_verify_locations(cadata=certificates)

    def downloads(self) -> list[str]:
        base = self._index.url.rstrip("/")
        match self._index.kind:
            case "python" | "page":
                url, page = self.request("GET", f"{base}/pip/" if self._index.kind == "python" else self._index.url)
                links = [urljoin(url, html.unescape(link)) for link in re.findall(r"href=[\"']([^\"'#]+)", page)]
                return [link for link in links if urlsplit(link).path.endswith((".whl", ".tar.gz", ".zip"))]
            case "npm":
                versions = json.loads(self.request("GET", f"{base}/ms")[1])["versions"]
                return [version["dist"]["tarball"] for version in versions.values()]
            case "cargo":
                template = json.loads(self.request("GET", f"{base}/config.json")[1])["dl"]
                if "{" not in template:
                    template += "/{crate}/{version}/download"
                values = {"crate": "libc", "version": "0.2.150", "prefix": "li/bc", "lowerprefix": "li/bc"}
                return [re.sub(r"\{([\w-]+)\}", lambda marker: values.get(marker[1], "0"), template)]
            case "go":
                return [f"{base}/golang.org/x/text/@v/v0.14.0.zip"]
            case "plain":
                return []
        raise ValueError("it is a git repository")

    def _admit(self, url: str) -> bool:
        """An index must not be able to open a part of the user's network that it is not in itself."""
        host = host_of(url)
        if host in self._index.hosts:
            return True
        if not host or len(self._index.hosts) >= MAX_HOSTS:
            return False
        if (reach := _reach(url)) == "link-local" or reach not in ("public", _reach(self._index.url)):
            self._setup.notes.append(
                f"{self._index.url} links to {host}, a {reach} address, which is left out. "
                f"If you trust it: `rig allow host {host}`."
            )
            return False
        self._index.hosts.append(host)
        return True

    def request(self, method: str, url: str) -> tuple[str, str]:
        """The address after any redirections, and the text. Like the sandbox's proxy, it connects directly."""
        for _ in range(MAX_REDIRECTS):
            if not self._admit(url):
                return url, ""
            parts = urlsplit(url)
            connection = http.client.HTTPConnection(host_of(url), timeout=SECONDS)
            if parts.scheme == "https":
                connection = http.client.HTTPSConnection(host_of(url), timeout=SECONDS, context=self._tls)
            try:
                target = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
                connection.request(method, target, headers={"Accept": "text/html, */*;q=0.5", "User-Agent": "rig"})
                response = connection.getresponse()
                if response.status in (301, 302, 303, 307, 308):
                    url = urljoin(url, response.headers.get("Location", ""))
                    continue
                if method == "GET" and response.status != 200:
                    raise ValueError(f"it answered {response.status}")
                return url, response.read(MAX_BYTES).decode(errors="replace")
            finally:
                connection.close()
        raise ValueError("too many redirections")
