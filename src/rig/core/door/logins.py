"""What the door knows of an endpoint, and what it does to a request and a reply. No I/O.

A real login takes the place of its stand-in only in a header that carries keys, and only in a request that is listed
for that endpoint. Any other key is left out, since it would put the request in a stranger's account.
"""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from msgspec import Struct, field

from rig.core.basics.credentials import MARK
from rig.core.basics.plain_settings import is_plain, is_secret_name
from rig.core.door.addresses import normal_host
from rig.core.door.port_claims import is_this_machine

USUAL_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_BETAS = "anthropic-beta"
# No dots in a row and no escapes, so that the path which is checked is the one that the endpoint will act on.
_PLAIN_PATH = re.compile(r"(/[\w:@-]+(\.[\w:@-]+)*)+", re.ASCII)
# No profile can list these. A refresh token may work only once, so a lost answer would log the user out.
RENEWS_OR_REVOKES = re.compile(r"(?i)/(oauth2?|auth)/(.*/)?(token|refresh)$|/revo[ck]\w*$")
_NOT_PASSED_ON = re.compile(
    r"connection|host|keep-alive|te|trailer|transfer-encoding|upgrade|expect|content-length|accept-encoding|proxy-.*"
    r"|x-(http-)?method(-override)?|x-original-ur[il]|x-rewrite-url|(x-)?forwarded.*|(if-)?range"
)


class Route(Struct, frozen=True):
    """One model endpoint, at the address that the user has for it."""

    url: str
    # A method and a path below that address, in which `*` stands for a part of one name.
    requests: list[str] = []
    # Each stand-in, with the real login that it stands for.
    keys: dict[str, str] = {}
    # The headers in which a key may go, in lower case, and the headers that the door adds.
    key_headers: set[str] = field(default_factory=lambda: set(USUAL_KEY_HEADERS))
    added_headers: dict[str, str] = {}

    @property
    def credentials(self) -> list[str]:
        """Beside its keys, a header or the address's query may hold one. They may also hold a project's name."""
        query = (pair.partition("=") for pair in urlsplit(self.url).query.split("&"))
        keys = [value for name, _, value in query if is_secret_name(name) or _is_long_and_odd(name, value)]
        in_query = [*keys, *map(unquote, keys)]
        in_headers = [
            value for name, value in self.added_headers.items() if name != _BETAS and not is_plain(name, value)
        ]
        return [*self.keys.values(), *in_headers, *in_query]

    @property
    def address(self) -> str:
        """For people to read. A password or a token may be anywhere else in the URL."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    @property
    def scheme(self) -> str:
        return urlsplit(self.url).scheme

    @property
    def host(self) -> str:
        return normal_host(urlsplit(self.url).hostname or "")

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (443 if self.scheme == "https" else 80)

    def is_at(self, host: str, port: int) -> bool:
        """A connection to the machine's loopback comes with an address, where the user may have written a name."""
        return port == self.port and (host == self.host or (is_this_machine(host) and is_this_machine(self.host)))

    def lists(self, method: str, path: str) -> bool:
        base = urlsplit(self.url).path.rstrip("/")
        below = path.removeprefix(base).removesuffix("/")
        if not path.startswith(base) or not _PLAIN_PATH.fullmatch(below) or RENEWS_OR_REVOKES.search(base + below):
            return False
        asked = [f"{method} {form}" for form in (below, re.sub(r"^/v1(beta)?(?=/)", "", below))]
        pairs = ((form, each) for form in asked for each in self.requests)
        return any(form.count("/") == each.count("/") and fnmatch.fnmatchcase(form, each) for form, each in pairs)

    def target(self, path: str, query: str) -> str:
        asked = [pair for pair in query.split("&") if not is_secret_name(unquote(pair.partition("=")[0]))]
        query = "&".join(filter(None, (urlsplit(self.url).query, *asked)))
        return f"{path}?{query}" if query else path

    def swapped(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Where the user has no key, an agent may make one up for a local server, or have logged in inside."""
        found, for_keys = {}, {"cookie", *(name.replace("_", "-") for name in self.key_headers)}
        for name, value in headers.items():
            if _NOT_PASSED_ON.fullmatch(name.replace("_", "-")):
                continue
            if not self.keys or name.replace("_", "-") not in for_keys:
                found[name] = value
            elif name in self.key_headers and (key := self.keys.get(value.removeprefix("Bearer "))):
                found[name] = f"Bearer {key}" if value.startswith("Bearer ") else key
        # The agent's own list of these is what its request relies on.
        betas = dict.fromkeys(filter(None, (found.get(_BETAS), self.added_headers.get(_BETAS))))
        return found | self.added_headers | ({_BETAS: ",".join(betas)} if betas else {})


def _is_long_and_odd(name: str, value: str) -> bool:
    """A version such as `2025-04-01-preview` is shorter."""
    return len(value) >= 20 and not is_plain(name, value)


def route_for(routes: Iterable[Route], method: str, path: str, headers: Mapping[str, str]) -> Route | None:
    """Of those that list the request, the one whose stand-in it has. One with a key comes before one with none."""
    given = {value.removeprefix("Bearer ") for value in headers.values()}
    listing = [route for route in routes if route.lists(method, path)]
    return max(listing, key=lambda route: (not given.isdisjoint(route.keys), bool(route.keys)), default=None)


def is_real_key(value: str) -> bool:
    """A local server is given a word such as `ollama` for its key. Hiding that everywhere would garble plain text."""
    return len(value) >= 20 or (len(value) >= 8 and not re.fullmatch(r"[A-Za-z_ -]+", value))


def real_keys(values: Iterable[str]) -> list[str]:
    """Longest first, each also without a scheme such as `Bearer`."""
    forms = {form for value in values for form in (value, *value.split()[-1:])}
    return sorted(filter(is_real_key, forms), key=len, reverse=True)


def without(keys: Sequence[bytes], pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A key may be split between two pieces. Only an end that could start one is kept back, so a stream stays live."""
    waiting = b""
    for piece in pieces:
        waiting += piece
        for key in keys:
            waiting = waiting.replace(key, MARK.encode())
        kept = max((_start_of(key, waiting) for key in keys), default=0)
        if ready := waiting[: len(waiting) - kept]:
            yield ready
            waiting = waiting[len(ready) :]
    if waiting:
        yield waiting


def _start_of(key: bytes, text: bytes) -> int:
    """How long the longest end of `text` is with which the key starts."""
    at = text.find(key[:1], max(0, len(text) - len(key)))
    while at >= 0 and not key.startswith(text[at:]):
        at = text.find(key[:1], at + 1)
    return len(text) - at if at >= 0 else 0
