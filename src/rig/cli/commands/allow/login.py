"""`rig allow login`."""

import contextlib
import os
import re
import socket
from urllib.parse import unquote, urlsplit

import click
from msgspec.structs import replace

from rig.cli.commands.allow.stored import Stored, remove_option, say, warn_of_stricter_rule
from rig.core.basics.errors import UsageError
from rig.core.door.addresses import normal_host
from rig.core.door.login_places import Login, LoginPlace
from rig.core.door.port_claims import is_this_machine
from rig.core.policy import hosts
from rig.tools.installs.found import origin_of

_HOW = "Write one host, such as api.example.org, localhost:8000 or https://example.org/api, with no login in it."
_NEEDED = ("PATH", "HOME", "SHELL", "USER", "PWD", "LANG", "TERM", "RIG_API_KEY")


@click.command()
@click.argument("host")
@click.argument("variable")
@remove_option
def login(host: str, variable: str, remove: bool) -> None:
    """Let commands read from HOST with the token in VARIABLE.

    They get a stand-in in VARIABLE. rig puts the real value in its place, in the headers of GET and HEAD requests to
    HOST, and refuses other requests there. HOST is reached over HTTPS. A URL allows only what is below it.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", variable):
        # The shell may have put the token there, so it is not repeated.
        raise UsageError("give the variable's name, with no `$`: rig allow login api.example.org SERVICE_TOKEN")
    origins, path = _address(host)
    stored, place = Stored(remove), hosts.of_url(origins[0])
    if not remove:
        _require_usable(stored, variable)
    paths = (path, f"{path}/*") if path else ("/*",)
    new = tuple(Login(origin, paths, (LoginPlace(f"${variable}"),)) for origin in origins)
    with stored.changing():
        others = tuple(
            each
            for each in stored.now.logins
            if (hosts.of_url(each.origin), each.paths, each.variable) != (place, paths, variable)
        )
        if remove and others == stored.now.logins:
            raise UsageError("that login is not among what you have allowed. `rig policy` lists that.")
        stored.now = replace(stored.now, logins=others if remove else others + new)
    stored.report(f"reading from {place}{path} with the login in {variable}", remove)
    if remove:
        return
    say(
        f"Commands that start from now on get a stand-in in {variable}. They can read all that your login can read "
        "there, and send that host what fits in an address or a header. rig stores no value: it takes the one in the "
        "shell where you start it."
    )
    if not os.environ.get(variable):
        say(f"{variable} is not set in this shell. Export it before you start rig.")
    warn_of_stricter_rule(stored, place)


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
