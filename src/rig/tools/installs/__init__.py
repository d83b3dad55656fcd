"""Finds out what the user's own package managers need in order to work in the sandbox."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig.core.basics.users_machine import UsersMachine
from rig.core.door.authority_files import ALL_AUTHORITIES
from rig.core.policy.allowances import Installs
from rig.core.sandbox.box import OWN
from rig.tools.installs import javascript, links, managers
from rig.tools.installs.found import FoundSetup
from rig.tools.installs.logins import logins_of

MANAGERS = {
    "pip": managers.pip,
    "uv": managers.uv,
    "npm": javascript.npm,
    "yarn": javascript.yarn,
    "cargo": managers.cargo,
    "go": managers.go,
}


def discover(trees: list[Path], names: Iterable[str] = MANAGERS) -> list[FoundSetup]:
    """`trees` are the folders that commands can write. Nothing in them has a say."""

    def ask(name: str) -> FoundSetup:
        setup = FoundSetup(name, machine)
        try:
            MANAGERS[name](setup)
        except (OSError, ValueError, TypeError, AttributeError, LookupError):
            # Half of its settings could send it to an index that the user does not use. The error may quote a token.
            setup = FoundSetup(name, machine)
            setup.notes.append(f"Its settings could not be read, so it is left out. Check that `{name}` works.")
        for index in setup.indexes:
            links.learn_download_hosts(index, setup)
        used = [(origin, login.places[-1]) for index in setup.indexes for origin, login in index.logins.items()]
        setup.notes[:0] = dict.fromkeys(f"Commands can read from {at} with your login in {x.source}." for at, x in used)
        return setup

    machine = UsersMachine(trees)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(ask, names))


def combined(setups: list[FoundSetup]) -> Installs:
    logins = logins_of(index for setup in setups for index in setup.indexes)
    sources = [place.source for login in logins for place in login.places]
    hidden = [file for setup in setups for file in setup.hidden]
    hidden += [os.path.realpath(source) for source in sources if not source.startswith("$")]
    files = {name: text for setup in setups for name, text in setup.files.items()}
    if any(login.origin.startswith("https:") for login in logins):
        # A setting that names the user's authorities would shut the door's own out.
        for path in sorted({path for setup in setups for path in setup.authority_paths}, key=len, reverse=True):
            files = {name: text.replace(path, f"{OWN}/{ALL_AUTHORITIES}") for name, text in files.items()}
    return Installs(
        hosts=tuple(dict.fromkeys(host for setup in setups for index in setup.indexes for host in index.hosts)),
        folders=tuple(dict.fromkeys(folder for setup in setups for folder in setup.folders)),
        variables={name: value for setup in setups for name, value in setup.variables.items()},
        files=files,
        hidden=tuple(dict.fromkeys(hidden)),
        logins=logins,
    )
