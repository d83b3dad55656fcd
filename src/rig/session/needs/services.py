"""Finds the local services that the project uses, and the variables that lead to them.

Only a known kind of service on this machine is offered. A variable is offered only if its name is one that such a
service has, and it leads there in every place that sets it. So no file can have another variable of the user's passed.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import yaml

from rig.core.basics.plain_settings import is_plain
from rig.core.basics.repository import text_of
from rig.core.facts.env_files import FOR_REAL_USE
from rig.core.policy import hosts
from rig.core.policy.rules import Policy
from rig.session.needs.project import SHELL, ProjectFiles, VariableSource, filled_in
from rig.session.needs.rows import KNOWN, Need, Service, some

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_VARIABLE = re.compile(
    r"(?P<family>(?:[A-Z]+_)*?(?:PG|[A-Z]+(?=_)))_?"
    r"(?P<role>URL|URI|DSN|BACKEND|HOST|SERVER|PORT|PASSWORD|PASS|PWD|USER|USERNAME|NAME|DB|DATABASE)"
    r"(?P<use>_TEST|_DEV|_LOCAL)?"
)
# More than this would not be read before the yes.
_MAX_SERVICES, _MAX_VARIABLES = 6, 12


class ServiceAddress(NamedTuple):
    host: str
    port: int
    # None if it is of no known kind.
    service: str | None


def _kind_named_by(name: str) -> Service | None:
    return next((row for row in KNOWN.services if set(row.words) & set(name.split("_"))), None)


def _endpoint(host: str, port: object, row: Service | None, name: str | None = None) -> ServiceAddress | None:
    digits, host = str(port or (row.port if row else "")), hosts.normal(host)
    if not host or not re.fullmatch(r"[0-9]{1,5}", digits) or not 0 < int(digits) < 65536:
        return None
    return ServiceAddress("localhost" if host in _LOOPBACK else host, int(digits), row.name if row else name)


def _from_url(value: str, family: str) -> ServiceAddress | None:
    with contextlib.suppress(ValueError):
        url = urlsplit(value.removeprefix("jdbc:"))
        scheme = url.scheme.partition("+")[0]
        row = next((row for row in KNOWN.services if scheme in row.schemes), None)
        if scheme in ("http", "https") and (by_name := _kind_named_by(family)) and not by_name.schemes:
            row = by_name
        if not re.search(r"(?i)host|service", url.query):  # That would outrank the address.
            return _endpoint(url.hostname or "", url.port, row)
    return None


def _endpoints(source: VariableSource) -> dict[str, ServiceAddress | None]:
    """Where each of a service's variables leads. A password goes with the address beside it, or its URL."""
    families: dict[tuple[str, str], dict[str, str]] = {}
    for name in source.values:
        found = _VARIABLE.fullmatch(name) if len(name) < 64 and not FOR_REAL_USE.search(name) else None
        if found and (_kind_named_by(found["family"]) or set(found["family"].split("_")) & {*KNOWN.general_words}):
            families.setdefault((found["family"], found["use"]), {})[found["role"]] = name
    leads: dict[str, ServiceAddress | None] = {}
    in_urls: dict[str, ServiceAddress | None] = {}
    for (family, _), names in families.items():
        values = {role: source.values[name] for role, name in names.items()}
        urls = {
            names[role]: _from_url(values[role], family) for role in names.keys() & {"URL", "URI", "DSN", "BACKEND"}
        }
        addresses = set(urls.values())
        in_urls |= {source.values[name]: endpoint for name, endpoint in urls.items()}
        if host := values.get("HOST") or values.get("SERVER") or ("PORT" in values and not urls and "localhost"):
            addresses.add(_endpoint(host, values.get("PORT"), _kind_named_by(family), "A database or queue"))
        leads |= dict.fromkeys(names.values(), addresses.pop() if len(addresses) == 1 else None) | urls
    for name in (each for each in leads if not leads[each] and "PASS" in each):
        ends = {endpoint for url, endpoint in in_urls.items() if f":{source.values[name]}@" in url}
        leads[name] = ends.pop() if len(ends) == 1 else None
    return leads


def _published(project: ProjectFiles, path: str, values: dict[str, str]) -> Iterator[ServiceAddress | None]:
    """The ports at which a Compose file publishes known services."""
    with contextlib.suppress(
        yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError, ValueError, OverflowError
    ):
        # With this loader, all is text. Any other would take 5432:54 for a number, and stop at Compose's own tags.
        services: dict[str, Any] = yaml.load(project.text(path), yaml.BaseLoader)["services"]
        for service in services.values():
            image = re.split("[:@]", filled_in(service.get("image", ""), values).rpartition("/")[2])[0]
            for row in (row for row in KNOWN.services if image in row.images):
                for port in service.get("ports", []):
                    text = f"{port.get('published')}:{port.get('target')}" if isinstance(port, dict) else port
                    if found := re.search(rf"(?:^|:)(\d+):{row.port}(/tcp)?$", filled_in(text, values)):
                        yield _endpoint("localhost", found[1], row)


def _is_safe(endpoint: ServiceAddress | None, shell: VariableSource) -> bool:
    if not endpoint or endpoint.host != "localhost" or not endpoint.service:
        return False
    # A proxy would lead on to any host, and the other variables name a daemon or a model.
    others = (
        value for name, value in shell.values.items() if re.search(r"(?i)proxy$|_base_url$|^(docker|ollama)_", name)
    )
    is_taken = any(re.search(rf":{endpoint.port}\b", value) for value in others)
    return endpoint.port >= 1024 and endpoint.port not in KNOWN.risky_ports and not is_taken


def _running(source: VariableSource) -> Iterator[ServiceAddress | None]:
    """Services of any other kind. They count only if they are up, since most such URLs are the project's own."""
    ports = re.findall(r"(?:localhost|127\.0\.0\.1):(\d+)", " ".join(source.values.values()))
    sockets = text_of("/proc/net/tcp") + text_of("/proc/net/tcp6") if ports else ""
    listening = {str(int(port, 16)) for port in re.findall(r":(\w{4}) 0+:0000 0A", sockets)}
    return (_endpoint("localhost", port, None) for port in ports if port in listening)


def needs(project: ProjectFiles, others: dict[Path, ProjectFiles], policy: Policy) -> list[Need]:
    """`others` are the work trees that share the allowances, where the same variable may have another value."""
    sources = project.sources()
    ports = list(_ports(project, sources, policy))
    offered = {need.argument for need in ports if need.is_offered}
    elsewhere = [x._replace(name=f"{top}/{x.name}") for top, files in others.items() for x in files.sources()[1:]]
    return [*ports, *_variables(sources, elsewhere, offered, policy)]


def _ports(project: ProjectFiles, sources: list[VariableSource], policy: Policy) -> Iterator[Need]:
    shell, real = sources[0], [source for source in sources if not source.is_template]
    named: list[tuple[ServiceAddress | None, str]] = []
    for source in sources:
        for name, endpoint in _endpoints(source).items():
            if not source.is_template or not any(name in each.values for each in real):
                named.append((endpoint, source.name))
    settings = next((source.values for source in real if source.name == ".env"), {})
    for path in project.named(KNOWN.compose_files):
        if not FOR_REAL_USE.search(path):
            named += [(endpoint, path) for endpoint in _published(project, path, settings)]
    named += [(endpoint, source.name) for source in sources[1:] for endpoint in _running(source)]

    offered: set[int] = set()
    # A host of another name may be a container's, or production. The user knows, and a refusal will name it.
    local = [(endpoint, place) for endpoint, place in named if endpoint and endpoint.host == "localhost"]
    for port, endpoint in {endpoint.port: endpoint for endpoint, _ in reversed(local)}.items():
        places = some(place for each, place in local if each.port == port)
        if policy.host_verdict("localhost", port).decision == "deny":
            continue
        if _is_safe(endpoint, shell) and len(offered) < _MAX_SERVICES:
            offered.add(port)
            yield Need("host", f"localhost:{port}", (f"{endpoint.service} on this machine, named in {places}.",))
        else:
            about = f"Named in {places}. Check what listens there first."
            yield Need("host", f"localhost:{port}", (about,), is_offered=False)


def _variables(
    sources: list[VariableSource], elsewhere: list[VariableSource], offered: set[str], policy: Policy
) -> Iterator[Need]:
    """`offered` has the services that are in the one yes, each as HOST:PORT."""
    shell, real = sources[0], [source for source in (*sources, *elsewhere) if not source.is_template]
    leads = {source.name: _endpoints(source) for source in real}
    passed, count = policy.environment(shell.values), 0
    of_project = (name for source in sources[1:] for name in source.values)
    for name in dict.fromkeys([*leads[SHELL], *of_project]):
        setters = [source for source in real if source.values.get(name)]
        if not setters or name in passed or name == "RIG_API_KEY":
            continue
        places, ends = some(source.name for source in setters), [leads[x.name].get(name) for x in setters]
        is_hidden = shell in setters or not all(is_plain(name, source.values[name]) for source in setters)
        if (
            all(end and _is_safe(end, shell) and f"localhost:{end.port}" in offered for end in ends)
            and count < _MAX_VARIABLES
        ):
            if is_hidden or "://" in setters[0].values[name]:
                count += 1
                yield Need("env", name, (f"Its value in {places}, which is for a service on this machine.",))
        elif is_hidden:
            yield Need("env", name, (f"Set in {places}. It may be a secret, or lead to another machine.",), False)
