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
from rig.core.guest.login_shapes import DISTANT, claims_in, stand_in_for
from rig.core.guest.places import AgentSetup, SettingPlace
from rig.core.guest.profile import EndpointPlaces
from rig.core.guest.random_words import is_random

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

    @property
    def given(self) -> set[str]:
        return {value for value in self.replacements.values() if isinstance(value, str)}


def take_logins(setup: AgentSetup) -> Routing:
    """All is read before anything is replaced, because two endpoints may share a key."""
    routing = _find(setup)
    for place, value in routing.replacements.items():
        (setup.replace if isinstance(value, str) and setup.values(place) else setup.add)(place, value)
    return routing


def read_again(read: Callable[[], AgentSetup], first: Routing, route: Route) -> dict[str, str]:
    """The logins that its stand-ins now stand for. One that is now for another address is not taken."""
    with contextlib.suppress(RigError, OSError):  # A file may be half written.
        now = _find(read())
        keys = {now.places[s]: key for each in now.routes if each.url == route.url for s, key in each.keys.items()}
        return {stand_in: keys[first.places[stand_in]] for stand_in in route.keys if first.places[stand_in] in keys}
    return {}


def _find(setup: AgentSetup) -> Routing:
    # Two entries whose address is in the same place are one endpoint.
    routing, by_place = Routing(), dict[SettingPlace, Route]()
    spoken_for = set(_named_variables(setup))
    for endpoint in setup.profile.endpoint:
        for names in _names(setup, endpoint):
            keys = _keys(setup, endpoint, names)
            if not _applies(setup, endpoint.when, endpoint.unless, names):
                continue
            routing.secrets.update(value for place in keys for value in setup.values(place))
            places = [SettingPlace.parse(text).filled(names) for text in endpoint.url]
            if not any(map(setup.values, places)):
                keys = {place: key for place, key in keys.items() if place not in spoken_for or names}
            route = _route(setup, endpoint, places, routing, is_used=bool(keys or endpoint.when))
            if route := route or next((by_place[place] for place in places[:1] if place in by_place), None):
                origins = [*filter(setup.values, places)][:1] or [*keys] or filter(None, [endpoint.when])
                routing.origins.setdefault(route.address, []).extend(map(str, origins))
                by_place |= dict.fromkeys(places[:1], route)
                route.requests.extend((*endpoint.requests, *endpoint.more_requests))
                route.key_headers.update(_header_names(setup, endpoint, names))
                _take_login(setup, endpoint, keys, route, routing)
            elif keys and names:
                routing.without_address.append(str(names[0]))
    # A key that no route uses has a stand-in too, so that the agent chooses among its logins as it would without rig.
    for endpoint in setup.profile.endpoint:
        for names in _names(setup, endpoint):
            for place, key in _keys(setup, endpoint, names).items():
                routing.secrets.update(setup.values(place))
                routing.replacements.setdefault(place, stand_in_for(key, place.label()))
    routing.replacements |= dict(_endings(setup, routing))
    routing.not_carried = [each.kind for each in setup.profile.cannot_carry if _applies(setup, each.when, each.unless)]
    return routing


def _named_variables(setup: AgentSetup) -> Iterator[SettingPlace]:
    """Those that the user has named as the key for an address of their own. They go to no `usual` address."""
    for endpoint in setup.profile.endpoint:
        for names in _names(setup, endpoint) if endpoint.key_variables else ():
            if any(setup.values(SettingPlace.parse(text).filled(names)) for text in endpoint.url):
                yield from _keys(setup, endpoint, names)


def _applies(setup: AgentSetup, when: str | None, unless: tuple[str, ...], names: Keys = ()) -> bool:
    def is_set(text: str) -> bool:
        where, _, wanted = text.partition("=")
        place = SettingPlace.parse(where).filled(names)
        return setup.values(place)[:1] == [wanted] if wanted else setup.is_set(place)

    return (not when or is_set(when)) and not any(map(is_set, unless))


def _route(
    setup: AgentSetup, endpoint: EndpointPlaces, places: list[SettingPlace], routing: Routing, *, is_used: bool
) -> Route | None:
    def variable(found: re.Match[str]) -> str:
        return "".join(setup.values(SettingPlace.parse(found[1]))[:1])

    if given := [place for place in places if setup.values(place)]:
        url = setup.values(given[0])[0]
    elif is_used and (url := re.sub(r"\{(\$\w+)\}", variable, endpoint.usual) or endpoint.default):
        given = [] if endpoint.usual else places[:1]
    else:
        return None
    parts = urlsplit(_checked(url, ".".join(map(str, given[0].keys)) if given else url))
    # The door adds a password or a query that is in the address, so the agent has no need of them.
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    routing.replacements |= dict.fromkeys(given, plain if "@" in parts.netloc or parts.query else url)
    if not (route := next((each for each in routing.routes if each.url == url), None)):
        routing.routes.append(route := Route(url, []))
    routing.secrets.update(route.credentials)
    if parts.password:
        routing.secrets.add(parts.password)
        login = unquote(f"{parts.username}:{parts.password}").encode()
        route.added_headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return route


def _take_login(
    setup: AgentSetup, endpoint: EndpointPlaces, keys: dict[SettingPlace, str], route: Route, routing: Routing
) -> None:
    for place, key in keys.items():
        routing.replacements[place] = stand_in = stand_in_for(key, place.label())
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
        for place in setup.matching(SettingPlace.parse(text)):
            yield from ((place, stand_ins.get(ending, MARK)) for ending in setup.values(place)[:1])


def _names(setup: AgentSetup, endpoint: EndpointPlaces) -> list[Keys]:
    """What the stars of the endpoint's address can stand for: the names of the providers that the user has."""
    if not endpoint.url or not (count := SettingPlace.parse(endpoint.url[0]).keys.count("*")):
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


def _checked(url: str, name: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(normal_host(parts.hostname or "")) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise RigError(f"{name} is not the address of a model endpoint. Write it as in http://localhost:11434/v1.")
    return url
