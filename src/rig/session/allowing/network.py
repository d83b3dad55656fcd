"""Allows what leaves the machine: hosts, search, installs, logins, fetching and pushing."""

import contextlib
import os
import re
import socket
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import git_settings
from rig.core.basics.users_machine import UsersMachine
from rig.core.door.addresses import SEARCH, normal_host
from rig.core.door.login_places import Login, LoginPlace
from rig.core.door.port_claims import is_this_machine
from rig.core.policy import hosts
from rig.core.remote.depot import without_login
from rig.session.allowing.stored import Stored
from rig.session.fittings.remotes import remotes_of
from rig.tools.installs import combined, discover
from rig.tools.installs.found import origin_of

WHAT_AN_INDEX_RECEIVES = (
    "Any command in the sandbox can now send these hosts anything that it can read, your source included: in the "
    "name of a package that it asks for, or, where you have no login, as an upload with a token of its own. Your "
    "logins stay outside the sandbox, and work only for reading. rig switches npm's audit off. A package's install "
    "scripts run in the sandbox, but what lands runs with your rights once you use it outside."
)
_HOW = "Write one host, such as api.example.org, localhost:8000 or https://example.org/api, with no login in it."
_NEEDED = ("PATH", "HOME", "SHELL", "USER", "PWD", "LANG", "TERM", "RIG_API_KEY")


def host(stored: Stored, name: str) -> None:
    try:
        hostname, port = hosts.split(name)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if hostname == "*":
        raise UsageError("that would allow every host. Name one, or write the rule in your policy file.")
    name = f"[{hostname}]" if ":" in hostname else hostname
    if port:
        name += f":{port}"
    stored.change_list("hosts", name)
    stored.report(
        f"connections to {name}",
        "Any command in the sandbox can now send it anything that it can read, your source included.",
    )
    stored.warn_of_stricter_rule(name)


def search(stored: Stored) -> None:
    stored.change_list("hosts", SEARCH)
    stored.report(
        "the provider's web search and fetch",
        "Any command of a wrapped agent can now have the provider send what it can read to any site.",
    )
    stored.warn_of_stricter_rule(SEARCH)


def installs(stored: Stored) -> None:
    setups = [] if stored.removes else discover(stored.repository.trees)
    for setup in setups:
        stored.say(setup.name)
        for index in setup.indexes:
            downloads = f", with downloads from {', '.join(index.hosts[1:])}" if index.hosts[1:] else ""
            stored.say(f"  {index.url}{downloads}")
            for host in index.hosts:
                stored.warn_of_stricter_rule(host, "  ")
        for line in (*setup.folders, *setup.notes):
            stored.say(f"  {line}")
    found = combined(setups)
    if not stored.removes and not found.hosts and not found.folders:
        raise RigError("found no package index. Nothing was changed. `rig allow host HOST` allows one by name.")
    stored.change(installs=None if stored.removes else found)
    stored.report("installs into the workspace")
    if found.hosts:
        stored.say("")
        stored.say(WHAT_AN_INDEX_RECEIVES)


def login(stored: Stored, host: str, variable: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", variable):
        # The shell may have put the token there, so it is not repeated.
        raise UsageError("give the variable's name, with no `$`: rig allow login api.example.org SERVICE_TOKEN")
    origins, path = _address(host)
    place = hosts.of_url(origins[0])
    if not stored.removes:
        _require_usable(stored, variable)
    paths = (path, f"{path}/*") if path else ("/*",)
    new = tuple(Login(origin, paths, (LoginPlace(f"${variable}"),)) for origin in origins)
    with stored.changing():
        others = tuple(
            each
            for each in stored.now.logins
            if (hosts.of_url(each.origin), each.paths, each.variable) != (place, paths, variable)
        )
        if stored.removes and others == stored.now.logins:
            raise UsageError("that login is not among what you have allowed. `rig policy` lists that.")
        stored.now = replace(stored.now, logins=others if stored.removes else others + new)
    stored.report(
        f"reading from {place}{path} with the login in {variable}",
        f"Commands that start from now on get a stand-in in {variable}. They can read all that your login can read "
        "there, and send that host what fits in an address or a header. rig stores no value: it takes the one in the "
        "shell where you start it.",
    )
    if not stored.removes and not os.environ.get(variable):
        stored.say(f"{variable} is not set in this shell. Export it before you start rig.")
    stored.warn_of_stricter_rule(place)


def _address(text: str) -> tuple[list[str], str]:
    """The origins and the path. A port of this machine may speak either HTTP or HTTPS."""
    url = text if "://" in text else f"https://{text}"
    try:
        parts = urlsplit(url)
        name = normal_host(parts.hostname or "")
        if not hosts.of_url(url) or re.search(r"[@?#\s]", url) or re.search(r"/\.\.|[*?\[]", unquote(parts.path)):
            raise ValueError
    except ValueError:
        raise UsageError(_HOW) from None
    is_bare = "://" not in text
    if is_bare and is_this_machine(name) and not parts.port:
        raise UsageError(f"give the port too, as in {text}:8000. Any program may listen on another one.")
    schemes = ("https", "http") if is_bare and parts.port and _is_local(name) else (parts.scheme,)
    return [origin_of(f"{scheme}://{parts.netloc}") for scheme in schemes], unquote(parts.path).rstrip("/")


def _is_local(name: str) -> bool:
    with contextlib.suppress(OSError):
        return all(is_this_machine(str(each[4][0])) for each in socket.getaddrinfo(name, None))
    return False


def _require_usable(stored: Stored, variable: str) -> None:
    if variable in _NEEDED:
        raise UsageError(f"{variable} cannot hold a stand-in. Name the variable that holds the service's token.")
    if variable not in os.environ and variable in os.environ.values():
        raise UsageError("that is a variable's value. Give its name, with no `$`.")
    if variable in stored.policy.allowances.env:
        raise UsageError(f"commands get the real {variable}. First take that back: rig allow env {variable} --remove")


def push(stored: Stored, pattern: str) -> None:
    pattern = pattern.removeprefix("refs/heads/")
    if not pattern or re.search(r"[\x00-\x20\x7f:~^\\]|\A[-+/]|/\Z|\Arefs/", pattern):
        raise UsageError(f"{pattern!r} fits no branch. Give a name or a pattern, in quotes: rig allow push 'agent/*'")
    remotes = "" if stored.removes else _remotes(stored)
    stored.change_list("push", pattern)
    stored.report(
        f"pushing the branches {pattern}",
        f"An agent can now move them forward at {remotes}, open pull requests for them, and fetch.",
        "A push cannot be undone, and it starts the remote's CI, which runs the agent's code with whatever secrets "
        "your workflows give to such a branch.",
    )


def fetch(stored: Stored) -> None:
    remotes = "" if stored.removes else _remotes(stored)
    stored.change(fetch=not stored.removes)
    stored.report("reading from the remotes" if stored.removes else f"reading from {remotes}")
    if stored.removes and stored.now.push:
        stored.say("`rig allow push` still allows it. `rig policy` lists those patterns.")


def _remotes(stored: Stored) -> str:
    """Without a remote, the allowance would hold for whichever one came first."""
    repository = stored.repository
    if "outside" in stored.policy.forbid:
        raise RigError("the policy forbids `outside`, and git would run there. Nothing was changed.")
    remotes = remotes_of(repository, git_settings(UsersMachine(repository.trees).program("git"), repository.top))
    if not remotes:
        raise RigError("this project has no remote. Add one with `git remote add`, then run this again.")
    return " and ".join(f"{name} ({without_login(urls[0])})" for name, urls in remotes.items())
