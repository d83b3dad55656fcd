"""Finds the model endpoints in an agent's set-up, and puts the relay's address and stand-in keys in their place."""

from urllib.parse import urlsplit

from msgspec import Struct, field

from rig.core.basics.errors import RigError
from rig.core.basics.plain_settings import is_plain, is_secret_name
from rig.core.guest.documents import Keys
from rig.core.guest.places import AgentSetup, SettingPlace
from rig.core.guest.profile import EndpointPlaces
from rig.core.guest.random_words import is_random

# It is a port of the sandbox's own loopback. It never changes, so that the agent's saved settings stay right.
RELAY_PORT = 31279
USUAL_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


class Route(Struct, frozen=True):
    """One endpoint, as the relay knows it. The agent finds it at /`label`."""

    label: str
    url: str
    requests: tuple[str, ...]
    # Each stand-in, with the real key that it stands for.
    keys: dict[str, str]
    # The headers in which a key may go, in lower case, and the headers that the relay adds.
    key_headers: set[str] = field(default_factory=lambda: set(USUAL_KEY_HEADERS))
    added_headers: dict[str, str] = {}

    @property
    def credentials(self) -> list[str]:
        return [*self.keys.values(), *self.added_headers.values()]

    @property
    def address(self) -> str:
        """For people to read. A password or a token may be anywhere else in the URL."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Routing(Struct):
    routes: list[Route] = []
    # Every real key that was found, whether or not a route uses it.
    secrets: set[str] = set()
    # What was put in the place of an address or a key.
    given: set[str] = set()
    # The providers for which the user has a key, and neither they nor the profile an address.
    without_address: list[str] = []


def route_through_relay(setup: AgentSetup) -> Routing:
    """All is read before anything is replaced, because two endpoints may share a key."""
    routing, routes, replacements = Routing(), dict[SettingPlace, Route](), dict[SettingPlace, str]()
    for endpoint in setup.profile.endpoint:
        for names in _names(setup, endpoint):
            if endpoint.when and not setup.is_true(SettingPlace.parse(endpoint.when).filled(names)):
                continue
            places = [SettingPlace.parse(text).filled(names) for text in endpoint.url]
            keys = _keys(setup, endpoint, names)
            routing.secrets.update(value for place in keys for value in setup.values(place))
            given = [place for place in places if setup.values(place)]
            url = setup.values(given[0])[0] if given else endpoint.default if keys else ""
            # Two entries whose address is in the same place are one endpoint.
            if url and places[0] not in routes:
                label = SettingPlace("", (endpoint.name, *names)).label()
                while any(route.label == label for route in routes.values()):
                    label += "-"
                routes[places[0]] = Route(label, _checked(url, (given or places)[0]), endpoint.requests, {})
                replacements |= dict.fromkeys(given or places[:1], f"http://127.0.0.1:{RELAY_PORT}/{label}")
            if route := routes.get(places[0]):
                for place, key in keys.items():
                    replacements[place] = f"rig-stand-in-for-{place.label()}"
                    route.keys[replacements[place]] = key
                route.key_headers.update(_header_names(setup, endpoint, names))
                if endpoint.header_variable and (lines := setup.values(SettingPlace("$", (endpoint.header_variable,)))):
                    route.added_headers.update(_headers_in(lines[0]))
                    routing.secrets.update(v for name, v in route.added_headers.items() if not is_plain(name, v))
                    replacements[SettingPlace("$", (endpoint.header_variable,))] = ""
            elif keys and names:
                routing.without_address.append(str(names[0]))
    for place, text in replacements.items():
        (setup.replace if setup.values(place) else setup.add)(place, text)
    routing.routes, routing.given = list(routes.values()), set(replacements.values())
    return routing


def _names(setup: AgentSetup, endpoint: EndpointPlaces) -> list[Keys]:
    """What the stars of the endpoint's address can stand for: the names of the providers that the user has."""
    if not (count := SettingPlace.parse(endpoint.url[0]).keys.count("*")):
        return [()]
    found = []
    for pattern in map(SettingPlace.parse, (*endpoint.url, *endpoint.keys, *endpoint.key_variables)):
        if pattern.keys.count("*") >= count:
            for place in setup.matching(pattern):
                pairs = zip(place.keys, pattern.keys, strict=True)
                found.append(tuple(key for key, wanted in pairs if wanted == "*")[:count])
    return list(dict.fromkeys(found))


def _keys(setup: AgentSetup, endpoint: EndpointPlaces, names: Keys) -> dict[SettingPlace, str]:
    def places(texts: tuple[str, ...]) -> list[SettingPlace]:
        found = []
        for pattern in (SettingPlace.parse(text).filled(names) for text in texts):
            # A table of headers also has some that are no keys.
            found += [p for p in setup.matching(pattern) if pattern.keys[-1] != "*" or _is_key_header(setup, p)]
        return found

    variables = [
        SettingPlace("$", (name,)) for place in places(endpoint.key_variables) for name in setup.values(place)[:1]
    ]
    return {place: values[0] for place in (*places(endpoint.keys), *variables) if (values := setup.values(place))}


def _header_names(setup: AgentSetup, endpoint: EndpointPlaces, names: Keys) -> list[str]:
    """A place that ends in a star is a table of headers."""
    patterns = [SettingPlace.parse(text).filled(names) for text in (*endpoint.keys, *endpoint.key_variables)]
    found = [place for pattern in patterns if pattern.keys[-1] == "*" for place in setup.matching(pattern)]
    return [str(place.keys[-1]).lower() for place in found if _is_key_header(setup, place)]


def _is_key_header(setup: AgentSetup, place: SettingPlace) -> bool:
    name = str(place.keys[-1])
    return is_secret_name(name) or any(map(is_random, setup.values(place)))


def _headers_in(lines: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines.splitlines())
    return {name.strip().lower(): value.strip() for name, _, value in pairs if value.strip()}


def _checked(url: str, place: SettingPlace) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        name = ".".join(map(str, place.keys))
        raise RigError(f"{name} is not the address of a model endpoint. Write it as in http://localhost:11434/v1.")
    return url
