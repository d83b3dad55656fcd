"""Finds the registries of npm, pnpm, Yarn and Corepack. Only the settings that are listed here reach the sandbox."""

import json
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import yaml

from rig.core.door.login_places import Login, LoginPlace, npmrc_settings, with_variables
from rig.core.door.port_claims import is_this_machine
from rig.tools.installs.found import NO_PROGRAM, FoundSetup, kept_at, naming

_REGISTRY = re.compile(r"(@[\w.-]+:)?registry")
_NPM_PLAIN = (
    "strict-ssl ignore-scripts legacy-peer-deps save-exact save-prefix engine-strict omit-lockfile-registry-resolved "
    "replace-registry-host package-lock fund nodedir before min-release-age minimum-release-age node-linker "
    "shamefully-hoist auto-install-peers strict-peer-dependencies"
)
_NPM_LOGINS: tuple[tuple[Literal["Basic", "Bearer"], tuple[str, ...]], ...] = (
    ("Bearer", ("_authToken",)),
    ("Basic", ("_auth",)),
    ("Basic", ("username", "_password")),
)
_YARN_PLAIN = (
    "unsafeHttpWhitelist enableStrictSsl enableScripts enableGlobalCache nodeLinker httpTimeout httpRetry "
    "defaultSemverRangePrefix npmMinimalAgeGate"
)
_CLASSIC_YARN_PLAIN = "strict-ssl ignore-scripts ignore-engines save-prefix network-timeout"


def npm(setup: FoundSetup) -> None:
    """pnpm, Bun and Yarn 1 read npm's settings too, and Corepack fetches those programs from npm's registry."""
    machine = setup.machine
    if not (program := machine.program("npm")):
        setup.notes.append(NO_PROGRAM)
        return
    setup.refuse_links_into_workspace(Path.home() / ".npmrc")
    # Without `--global` it would look for a project's settings too.
    command = [program, "config", "list", "--json", "--global", "--no-update-notifier", "--logs-max=0"]
    listed = json.loads(machine.output(command))
    files = [listed.get("globalconfig", ""), *_npm_files(setup), listed.get("userconfig", "")]
    setup.reads(*files, prefix=("NPM_CONFIG_", "COREPACK_"))
    # It does not list an address that has a password, nor what pnpm keeps in its own files.
    written = _npm_settings(setup)
    settings = listed | {key: value for key, (value, _) in written.items() if _REGISTRY.fullmatch(key)}
    # An audit would send the index the list of all that the project depends on, with every install.
    lines = ["audit=false", *_npm_lines(setup, settings)]
    if "registry" not in written:  # npm's default, if it were written out, would win over Yarn's own mirror.
        lines = [line for line in lines if not line.startswith("registry=")]
    setup.pass_authorities("NODE_EXTRA_CA_CERTS")
    setup.variables["NPM_CONFIG_USERCONFIG"] = setup.file("npmrc", "\n".join([*lines, ""]))
    address, login = settings["registry"], None
    if machine.variables.get("COREPACK_NPM_REGISTRY"):
        address = machine.variables["COREPACK_NPM_REGISTRY"]
        named_by = naming(LoginPlace("$COREPACK_NPM_REGISTRY"), address)
        token, *pair = (LoginPlace(f"$COREPACK_NPM_{name}") for name in ("TOKEN", "USERNAME", "PASSWORD"))
        login = kept_at("Bearer", token, named_by=named_by) or kept_at("Basic", *pair, named_by=named_by)
    setup.variables["COREPACK_NPM_REGISTRY"] = _registry(setup, address, login).rstrip("/")
    _registries_named_by_logins(setup)
    if (keys := machine.variables.get("COREPACK_INTEGRITY_KEYS")) is not None:  # They are public keys.
        setup.variables["COREPACK_INTEGRITY_KEYS"] = keys
    setup.hide_if_it_holds_credentials(*files)


def _npm_files(setup: FoundSetup) -> list[str | Path]:
    variables = {name.upper(): value for name, value in setup.machine.variables.items()}
    users = variables.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"
    return [setup.user_folder / "pnpm/rc", setup.user_folder / "pnpm/auth.ini", users]


def _npm_settings(setup: FoundSetup) -> dict[str, tuple[str, LoginPlace]]:
    """Each with its value and its place."""
    found = {}
    for source in setup.sources:
        if source.lower().startswith("$npm_config_"):
            key = source[len("$npm_config_") :]
            found[key if "/" in key else key.lower()] = setup.machine.variables[source[1:]], LoginPlace(source)
        elif not source.startswith("$"):
            for key, value in npmrc_settings(setup.machine.text(source)).items():
                found[key] = value, LoginPlace(source, "npmrc", (key,))
    return found


def _registry(setup: FoundSetup, address: str, login: Login | None = None) -> str:
    """As npm does, it takes the login of the nearest path at or above the registry's."""
    parts, places = urlsplit(address), {key: place for key, (_, place) in _npm_settings(setup).items()}
    start = f"//{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
    is_written = False
    while not login and start != "//":
        for sent_as, keys in _NPM_LOGINS:
            if all(f"{start}:{key}" in places for key in keys):
                is_written = True
                login = login or kept_at(sent_as, *(places[f"{start}:{key}"] for key in keys))
        start = start[:-1] if start.endswith("/") else start[: start.rindex("/") + 1]
    if is_written and not login:
        setup.lacks_login(parts.netloc.rpartition("@")[2])
    return setup.index("npm", address, login)


def _registries_named_by_logins(setup: FoundSetup) -> None:
    """It is often the project that ties a scope to a registry. The user's own login for it says where that is."""
    for key in _npm_settings(setup):
        address, _, name = key.rpartition(":")
        if address.startswith("//") and name in ("_authToken", "_auth", "_password"):
            _registry_without_scheme(setup, address, lambda url: _registry(setup, url))
        elif address.startswith("//") and name == "keyfile":
            setup.needs_login(urlsplit(address).netloc)


def _registry_without_scheme(setup: FoundSetup, address: str, add: Callable[[str], str]) -> None:
    """One that the user's settings name, at or below this address, is enough."""
    same_host = [each.url for each in setup.indexes if urlsplit(each.url).netloc == urlsplit(address).netloc]
    below = [url for url in same_host if f"{url.partition(':')[2]}/".startswith(address.rstrip("/") + "/")]
    scheme = "http" if is_this_machine(urlsplit(address).hostname or "") else "https"
    for url in below or [f"{urlsplit(same_host[0]).scheme if same_host else scheme}:{address}"]:
        add(url)


def _npm_lines(setup: FoundSetup, settings: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in settings.items():
        if _REGISTRY.fullmatch(key):
            lines.append(f"{key}={_registry(setup, value)}")
        elif key in _NPM_PLAIN.split() and value is not None:
            lines.append(f"{key}={json.dumps(value)}")
        elif key == "cafile" and value:
            lines.append(f"cafile={setup.authority(value)}")
    return lines


def yarn(setup: FoundSetup) -> None:
    """The project chooses the version of Yarn, so the settings of both kinds are read, whichever is installed."""
    machine = setup.machine
    own_files = Path.home() / ".yarnrc", Path.home() / ".yarnrc.yml"
    setup.reads(*_npm_files(setup), *own_files, prefix=("NPM_CONFIG_", "YARN_"))
    names_its_own = [_classic_yarn(setup), _modern_yarn(setup)]
    # Corepack comes with Node. That alone opens no public registry for somebody who uses a mirror.
    has_mirror = re.search(r"(?m)^\s*registry\s*=", machine.text(Path.home() / ".npmrc"))
    if any(names_its_own):
        return
    if machine.program("yarn") or machine.program("yarnpkg") or (machine.program("corepack") and not has_mirror):
        _registry(setup, _default_registry_of_yarn(setup))
    else:
        setup.notes.append(NO_PROGRAM)


def _classic_yarn(setup: FoundSetup) -> bool:
    """Returns whether the user has named a registry."""
    file, kept = Path.home() / ".yarnrc", {}
    settings = dict(re.findall(r'(?m)^"?([^\s"#]+)"?[ \t]+"?([^"\n]*?)"?\s*$', setup.machine.text(file)))
    for key, value in settings.items():
        if _REGISTRY.fullmatch(key):
            kept[key] = json.dumps(_registry(setup, value))
        elif key == "cafile":
            kept[key] = json.dumps(setup.authority(value))
        elif key in _CLASSIC_YARN_PLAIN.split():
            kept[key] = value if value in ("true", "false") or value.isdigit() else json.dumps(value)
    if address := setup.machine.variables.get("YARN_REGISTRY"):
        setup.variables["YARN_REGISTRY"] = _registry(setup, address)
    lines = [f'"{key}" {value}\n' for key, value in (kept | {"disable-self-update-check": "true"}).items()]
    setup.file("home/.yarnrc", "".join(lines))
    return "registry" in kept or bool(address)


def _modern_yarn(setup: FoundSetup) -> bool:
    """Returns whether the user has named a registry."""
    machine, file = setup.machine, Path.home() / ".yarnrc.yml"
    try:
        settings = yaml.safe_load(machine.text(file)) or {}
    except yaml.YAMLError as error:
        raise ValueError from error

    def login(address: str, *table: str) -> Login | None:
        token, pair = (LoginPlace(str(file), "yaml", (*table, key)) for key in ("npmAuthToken", "npmAuthIdent"))
        named_by = naming(LoginPlace(str(file)), address) if "://" in address else None
        named_by = named_by if named_by and named_by[1] in machine.text(file) else None
        found = kept_at("Bearer", token, named_by=named_by) or kept_at("Basic", pair, named_by=named_by)
        return found if machine.is_trusted(file) else None

    def registry(table: dict[str, Any], *way: str) -> dict[str, str]:
        if not (address := with_variables(table.get("npmRegistryServer", ""))):
            return {}
        return {"npmRegistryServer": _registry(setup, address, login(address, *way))}

    kept: dict[str, Any] = {key: settings[key] for key in _YARN_PLAIN.split() if key in settings} | registry(settings)
    scopes = settings.get("npmScopes", {})
    kept["npmScopes"] = {name: registry(table, "npmScopes", name) for name, table in scopes.items()}
    if authorities := settings.get("httpsCaFilePath") or settings.get("caFilePath"):
        kept["httpsCaFilePath"] = setup.authority(str(Path.home() / os.path.expanduser(authorities)))
    if address := machine.variables.get("YARN_NPM_REGISTRY_SERVER"):
        named_by = naming(LoginPlace("$YARN_NPM_REGISTRY_SERVER"), address)
        found = kept_at("Bearer", LoginPlace("$YARN_NPM_AUTH_TOKEN"), named_by=named_by) or login("")
        setup.variables["YARN_NPM_REGISTRY_SERVER"] = _registry(setup, address, found)
    for name in settings.get("npmRegistries", {}):
        if found := login("", "npmRegistries", name):
            add = partial(_registry, setup, login=found)
            if name.startswith("//"):
                _registry_without_scheme(setup, name, add)
            else:
                add(name)
    if hosts := machine.variables.get("YARN_UNSAFE_HTTP_WHITELIST"):
        setup.variables["YARN_UNSAFE_HTTP_WHITELIST"] = hosts
    # It looks for settings in every folder above the project, and the nearest wins.
    setup.file("root/.yarnrc.yml", yaml.safe_dump(kept | {"enableTelemetry": False}))
    return "npmRegistryServer" in kept or bool(address)


def _default_registry_of_yarn(setup: FoundSetup) -> str:
    """Corepack names it when it may not fetch Yarn from there. Yarn itself is asked with no settings."""
    machine = setup.machine
    with tempfile.TemporaryDirectory() as folder:
        alone = {"HOME": folder, "COREPACK_HOME": folder, "COREPACK_ENABLE_NETWORK": "0", "COREPACK_NPM_REGISTRY": ""}
        for name, *arguments in (
            ("corepack", "yarn@1.22.22", "--version"),
            ("yarn", "config", "get", "registry"),
            ("yarnpkg", "config", "get", "registry"),
            ("yarn", "config", "get", "npmRegistryServer"),
        ):
            if program := machine.program(name):
                done = machine.run([program, *arguments], **alone)
                said = os.fsdecode(done.stdout + done.stderr)
                if found := re.search(r"(?m)(?:^|can't reach )(https://[\w.-]+)", said):
                    return found[1]
    raise ValueError
