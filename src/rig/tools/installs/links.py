"""Learns from an index which other hosts it sends downloads to, by looking up one well-known package."""

import html
import http.client
import json
import os
import re
import socket
import ssl
from ipaddress import ip_address
from urllib.parse import urljoin, urlsplit

from rig.core.door.addresses import is_public
from rig.core.door.authorities import trusted_certificates
from rig.core.door.proxy import Proxy
from rig.core.door.reading import LoginDoor
from rig.core.policy.hosts import of_url as host_of
from rig.tools.installs.found import FoundSetup, UsersIndex
from rig.tools.installs.logins import logins_of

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
        self._door = LoginDoor(lambda: logins_of([index]), lambda: trusted_certificates(os.environ, setup.authorities))
        self._tls = ssl.create_default_context()
        for certificates in dict.fromkeys(setup.authorities):
            self._tls.load_verify_locations(cadata=certificates)

    def downloads(self) -> list[str]:
        base = self._index.url.rstrip("/")
        match self._index.kind:
            case "python" | "page":
                url, page = (
                    self._project_page(base) if self._index.kind == "python" else self.request("GET", self._index.url)
                )
                links = [urljoin(url, html.unescape(link)) for link in re.findall(r"href=[\"']([^\"'#]+)", page)]
                return [link for link in links if urlsplit(link).path.endswith((".whl", ".tar.gz", ".zip"))]
            case "npm":
                versions = json.loads(self.request("GET", f"{base}/ms")[1])["versions"]
                return [version["dist"]["tarball"] for version in versions.values()]
            case "cargo":
                template = json.loads(self.request("GET", f"{base}/config.json")[1])["dl"]
                if "{" not in template:
                    template += "/{crate}/{version}/download"
                self._note(template)
                values = {"crate": "libc", "version": "0.2.150", "prefix": "li/bc", "lowerprefix": "li/bc"}
                return [re.sub(r"\{([\w-]+)\}", lambda marker: values.get(marker[1], "0"), template)]
            case "go":
                return [f"{base}/golang.org/x/text/@v/v0.14.0.zip"]
            case "plain":
                return []
        raise ValueError("it is a git repository")

    def _project_page(self, base: str) -> tuple[str, str]:
        try:
            return self.request("GET", f"{base}/pip/")
        except ValueError:  # A private index may have only its own packages.
            url, page = self.request("GET", f"{base}/")
            if not (link := re.search(r"<a [^>]*href=[\"']([^\"'#]+)", page)):
                raise
            return self.request("GET", urljoin(url, html.unescape(link[1])))

    def _note(self, link: str) -> None:
        """The index may put a token in a link, so only its host and path are kept."""
        if self._admit(link):
            parts = urlsplit(link)
            self._index.downloads.append(url := f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
            self._setup.add_login(self._index, url)

    def _connect(self, url: str) -> tuple[http.client.HTTPConnection, str]:
        """Also gives what goes before the path. Where there is a login, the door puts it in."""
        if self._door.has(urlsplit(url).hostname or "", int(host_of(url).rpartition(":")[2])):
            connection = http.client.HTTPConnection(host_of(url))
            connection.sock, theirs = socket.socketpair()
            connection.sock.settimeout(SECONDS)
            Proxy(lambda host, port: "any", logins=self._door).serve(theirs)
            return connection, f"http://{host_of(url)}"
        if urlsplit(url).scheme == "https":
            return http.client.HTTPSConnection(host_of(url), timeout=SECONDS, context=self._tls), ""
        return http.client.HTTPConnection(host_of(url), timeout=SECONDS), ""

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
        """The address after any redirections, and the text."""
        for _ in range(MAX_REDIRECTS):
            if not self._admit(url):
                return url, ""
            parts = urlsplit(url)
            if method == "HEAD":
                self._note(url)
            connection, start = self._connect(url)
            try:
                target = f"{start}{parts.path or '/'}?{parts.query}".removesuffix("?")
                connection.request(method, target, headers={"Accept": "text/html, */*;q=0.5", "User-Agent": "rig"})
                response = connection.getresponse()
                if response.status in (301, 302, 303, 307, 308):
                    url = urljoin(url, response.headers.get("Location", ""))
                    continue
                if method == "GET" and response.status != 200:
                    raise ValueError(f"it answered {response.status} {response.reason if start else ''}".strip())
                return url, response.read(MAX_BYTES).decode(errors="replace")
            finally:
                connection.close()
        raise ValueError("too many redirections")
