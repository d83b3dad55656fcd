"""Finds the registries of npm, pnpm, Yarn and Corepack. Only the settings that are listed here reach the sandbox."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import yaml

from rig.tools.installs.found import NO_PROGRAM, FoundSetup

_REGISTRY = re.compile(r"(@[\w.-]+:)?registry")
_NPM_PLAIN = (
    "strict-ssl ignore-scripts legacy-peer-deps save-exact save-prefix engine-strict omit-lockfile-registry-resolved "
    "replace-registry-host package-lock fund nodedir before min-release-age minimum-release-age node-linker "
    "shamefully-hoist auto-install-peers strict-peer-dependencies"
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
    settings = json.loads(machine.output(command))
    # An audit would send the index the list of all that the project depends on, with every install.
    lines = ["audit=false", *_npm_lines(setup, settings)]
    setup.pass_authorities("NODE_EXTRA_CA_CERTS")
    files = [settings.get("userconfig", ""), settings.get("globalconfig", "")]
    for file in files:
        for place in re.findall(r"(?m)^\s*//([\w.:-]+?)(?:/\S*)?:(?:_auth|_password|keyfile)", machine.text(file)):
            setup.needs_login(place)
    setup.variables["NPM_CONFIG_USERCONFIG"] = setup.file("npmrc", "\n".join([*lines, ""]))
    for_corepack = machine.variables.get("COREPACK_NPM_REGISTRY") or settings["registry"]
    setup.variables["COREPACK_NPM_REGISTRY"] = setup.index("npm", for_corepack).rstrip("/")
    if keys := machine.variables.get("COREPACK_INTEGRITY_KEYS"):  # They are public keys.
        setup.variables["COREPACK_INTEGRITY_KEYS"] = keys
    setup.hide_if_it_holds_credentials(*files)


def _npm_lines(setup: FoundSetup, settings: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in settings.items():
        if _REGISTRY.fullmatch(key):
            lines.append(f"{key}={setup.index('npm', value)}")
        elif key in _NPM_PLAIN.split() and value is not None:
            lines.append(f"{key}={json.dumps(value)}")
        elif key == "cafile" and value:
            lines.append(f"cafile={setup.authority(value)}")
    return lines


def yarn(setup: FoundSetup) -> None:
    """The project chooses the version of Yarn, so the settings of both kinds are read, whichever is installed."""
    machine = setup.machine
    names_its_own = [_classic_yarn(setup), _modern_yarn(setup)]
    # Corepack comes with Node. That alone opens no public registry for somebody who uses a mirror.
    has_mirror = re.search(r"(?m)^\s*registry\s*=", machine.text(Path.home() / ".npmrc"))
    if any(names_its_own):
        return
    if machine.program("yarn") or machine.program("yarnpkg") or (machine.program("corepack") and not has_mirror):
        setup.index("npm", _default_registry_of_yarn(setup))
    else:
        setup.notes.append(NO_PROGRAM)


def _classic_yarn(setup: FoundSetup) -> bool:
    """Returns whether the user has named a registry."""
    file, kept = Path.home() / ".yarnrc", {}
    settings = dict(re.findall(r'(?m)^"?([^\s"#]+)"?[ \t]+"?([^"\n]*?)"?\s*$', setup.machine.text(file)))
    for key, value in settings.items():
        if _REGISTRY.fullmatch(key):
            kept[key] = json.dumps(setup.index("npm", value))
        elif key == "cafile":
            kept[key] = json.dumps(setup.authority(value))
        elif key in _CLASSIC_YARN_PLAIN.split():
            kept[key] = value if value in ("true", "false") or value.isdigit() else json.dumps(value)
    if address := setup.machine.variables.get("YARN_REGISTRY"):
        setup.variables["YARN_REGISTRY"] = setup.index("npm", address)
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

    def registry(table: dict[str, Any]) -> dict[str, str]:
        address = table.get("npmRegistryServer")
        return {"npmRegistryServer": setup.index("npm", address)} if address else {}

    kept: dict[str, Any] = {key: settings[key] for key in _YARN_PLAIN.split() if key in settings} | registry(settings)
    kept["npmScopes"] = {name: registry(table) for name, table in settings.get("npmScopes", {}).items()}
    if authorities := settings.get("httpsCaFilePath") or settings.get("caFilePath"):
        kept["httpsCaFilePath"] = setup.authority(str(Path.home() / os.path.expanduser(authorities)))
    if address := machine.variables.get("YARN_NPM_REGISTRY_SERVER"):
        setup.variables["YARN_NPM_REGISTRY_SERVER"] = setup.index("npm", address)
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
