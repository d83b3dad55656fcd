"""Finds the model endpoints in an agent's set-up, and puts stand-ins in the place of their logins."""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from rig.core.basics.credentials import MARK
from rig.core.basics.errors import RigError
from rig.core.basics.plain_settings import is_secret_name
from rig.core.door.addresses import normal_host
from rig.core.door.logins import Route
from rig.core.guest.documents import Keys
from rig.core.guest.login_shapes import DISTANT, claims_in, hide_random_words, stand_in_for
from rig.core.guest.places import AgentSetup, SettingPlace
from rig.core.guest.profile import EndpointPlaces, UncarriedLogin

_ENDING = 20


class Routing(Struct):
    routes: list[Route] = []
    # Every real key that was found, whether or not a route uses it.
    secrets: set[str] = set()
    # What the agent gets in the place of the user's values, and the place of each stand-in that the door swaps.
    replacements: dict[SettingPlace, Any] = {}
    places: dict[str, SettingPlace] = {}
    # For each address, the places of the settings that brought it in.
    origins: dict[str, list[str]] = {}
    # When the login for an address ends, in seconds since 1970.
    ends: dict[str, float] = {}
    # The kinds of login that the user has and the door cannot carry, and the providers with a key and no address.
    not_carried: list[str] = []
    without_address: list[str] = []


class _UsersEndpoint:
    """What the user has for one of a profile's endpoints. `names` are what its stars stand for: one provider."""

    def __init__(self, setup: AgentSetup, endpoint: EndpointPlaces, names: Keys) -> None:
        self.endpoint, self.names = endpoint, names
        self.urls = [SettingPlace.parse(text, names) for text in endpoint.url]
        self.given = [place for place in self.urls if setup.values(place)]
        direct, naming = _key_places(setup, endpoint.keys, names), _key_places(setup, endpoint.key_variables, names)
        variables = [SettingPlace("$", (name,)) for place in naming for name in setup.values(place)[:1]]
        self.keys = {place: values[0] for place in (*direct, *variables) if (values := setup.values(place))}
        self.key_headers = [header for header in (direct | naming).values() if header]


def take_logins(setup: AgentSetup) -> Routing:
    """All is read before anything is replaced, because two endpoints may share a key."""
    routing = _find(setup)
    for place, value in routing.replacements.items():
        setup.put(place, value)
    return routing


def read_again(read: Callable[[], AgentSetup], first: Routing, route: Route) -> dict[str, str]:
    """The logins that its stand-ins now stand for. One that is now for another address is not taken."""
    with contextlib.suppress(RigError, OSError):  # A file may be half written.
        now = _find(read())
        keys = {now.places[s]: key for each in now.routes if each.url == route.url for s, key in each.keys.items()}
        return {stand_in: keys[first.places[stand_in]] for stand_in in route.keys if first.places[stand_in] in keys}
    return {}


def _find(setup: AgentSetup) -> Routing:
    entries = [_UsersEndpoint(setup, each, names) for each in setup.profile.endpoint for names in _names(setup, each)]
    routing, by_place = Routing(), dict[SettingPlace, Route]()
    # A key that no route uses has a stand-in too, so that the agent chooses among its logins as it would without rig.
    for place, key in (pair for entry in entries for pair in entry.keys.items()):
        routing.secrets.update(setup.values(place))
        routing.replacements[place] = stand_in_for(key, place.label())
    # The user has named these as the key for an address of their own, so they go to no `usual` address.
    spoken_for = {place for entry in entries if entry.endpoint.key_variables and entry.given for place in entry.keys}
    for entry in (each for each in entries if _applies(setup, each.endpoint, each.names)):
        if not entry.given and not entry.names:
            entry.keys = {place: key for place, key in entry.keys.items() if place not in spoken_for}
        # Two entries whose address is in the same place are one endpoint.
        first = entry.urls[:1]
        if route := _route(setup, entry, routing) or next(map(by_place.get, first), None):
            by_place |= dict.fromkeys(first, route)
            _take_login(setup, entry, route, routing)
        elif entry.keys and entry.names:
            routing.without_address.append(str(entry.names[0]))
    routing.replacements |= dict(_endings(setup, routing))
    routing.not_carried = [each.kind for each in setup.profile.cannot_carry if _applies(setup, each, ())]
    return routing


def _applies(setup: AgentSetup, entry: EndpointPlaces | UncarriedLogin, names: Keys) -> bool:
    is_excluded = any(setup.is_set(each, names) for each in entry.unless)
    return not is_excluded and (not entry.when or setup.is_set(entry.when, names))


def _route(setup: AgentSetup, entry: _UsersEndpoint, routing: Routing) -> Route | None:
    def variable(found: re.Match[str]) -> str:
        return "".join(setup.values(SettingPlace.parse(found[1]))[:1])

    endpoint = entry.endpoint
    if given := entry.given:
        url = setup.values(given[0])[0]
    elif (entry.keys or endpoint.when) and (
        url := re.sub(r"\{(\$\w+)\}", variable, endpoint.usual) or endpoint.default
    ):
        given = [] if endpoint.usual else entry.urls[:1]
    else:
        return None
    parts = urlsplit(_checked(url, ".".join(map(str, given[0].keys)) if given else url))
    # The door adds a password or a query that is in the address, so the agent has no need of them.
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    routing.replacements |= dict.fromkeys(given, plain if "@" in parts.netloc or parts.query else url)
    if not (route := next((each for each in routing.routes if each.url == url), None)):
        routing.routes.append(route := Route(url))
    routing.secrets.update(route.credentials)
    if parts.password:
        routing.secrets.add(parts.password)
        login = unquote(f"{parts.username}:{parts.password}").encode()
        route.added_headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return route


def _take_login(setup: AgentSetup, entry: _UsersEndpoint, route: Route, routing: Routing) -> None:
    endpoint, keys = entry.endpoint, entry.keys
    origins = entry.given[:1] or keys or filter(None, [endpoint.when])
    routing.origins.setdefault(route.address, []).extend(map(str, origins))
    route.requests.extend((*endpoint.requests, *endpoint.more_requests))
    route.key_headers.update(entry.key_headers)
    for place, key in keys.items():
        stand_in = stand_in_for(key, place.label())
        route.keys[stand_in], routing.places[stand_in] = key, place
        if isinstance(end := claims_in(key).get("exp"), int):
            routing.ends[route.address] = end
    for place in map(SettingPlace.parse, endpoint.withheld):
        for value in setup.values(place):
            routing.secrets.add(value)
            routing.replacements[place] = stand_in_for(value, place.label())
    if keys and endpoint.ends:
        place = SettingPlace.parse(endpoint.ends)
        for document in setup.documents.get(place.holder, ()):
            if isinstance(end := document.get(place.keys), int | float) and 0 <= end < DISTANT * 1000:
                routing.ends[route.address], routing.replacements[place] = end / 1000, DISTANT * 1000
    routing.replacements |= {SettingPlace.parse(place): value for place, value in endpoint.gives.items()}
    if endpoint.header_variable and (lines := setup.values(place := SettingPlace("$", (endpoint.header_variable,)))):
        route.added_headers.update(_headers_in(lines[0]))
        routing.secrets.update(route.credentials)
        routing.replacements[place] = ""


def _endings(setup: AgentSetup, routing: Routing) -> Iterator[tuple[SettingPlace, str]]:
    """What the user has answered about a key holds for its stand-in. The end of any other key is hidden."""
    pairs = [pair for route in routing.routes for pair in route.keys.items()]
    stand_ins = {key[-_ENDING:]: stand_in[-_ENDING:] for stand_in, key in reversed(pairs)}
    for text in setup.profile.key_endings:
        for place in setup.matching(text):
            yield from ((place, stand_ins.get(ending, MARK)) for ending in setup.values(place)[:1])


def _names(setup: AgentSetup, endpoint: EndpointPlaces) -> list[Keys]:
    """What the stars of the endpoint's address can stand for: the names of the providers that the user has."""
    if not endpoint.url or not (count := SettingPlace.parse(endpoint.url[0]).keys.count("*")):
        return [()]
    found = []
    for text in (*endpoint.url, *endpoint.keys, *endpoint.key_variables):
        stars = [number for number, key in enumerate(SettingPlace.parse(text).keys) if key == "*"]
        if len(stars) >= count:
            found += [tuple(place.keys[number] for number in stars[:count]) for place in setup.matching(text)]
    return list(dict.fromkeys(found))


def _key_places(setup: AgentSetup, texts: tuple[str, ...], names: Keys) -> dict[SettingPlace, str]:
    """Each with its header's name, if it is in a table of headers: a pattern that ends in a star. Not all are keys."""
    found = {}
    for text in texts:
        for place in setup.matching(text, names):
            name, values = str(place.keys[-1]), setup.values(place)
            if SettingPlace.parse(text, names).keys[-1] != "*":
                found[place] = ""
            elif is_secret_name(name) or any(hide_random_words(value) != value for value in values):
                found[place] = name.lower()
    return found


def _headers_in(lines: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines.splitlines())
    return {name.strip().lower(): value.strip() for name, _, value in pairs if value.strip()}


def _checked(url: str, name: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(normal_host(parts.hostname or "")) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise RigError(f"{name} is not the address of a model endpoint. Write it as in http://localhost:11434/v1.")
    return url
