"""Asks pip, uv, cargo and Go where their indexes are. Even the default ones are learnt from the programs.

Only the settings that are listed here reach the sandbox, because any other might hold a credential.
"""

import ast
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli_w

from rig.core.basics.users_machine import UsersMachine
from rig.core.door.login_places import LoginPlace
from rig.core.sandbox.box import INSTALL_FILES
from rig.tools.installs.found import NO_PROGRAM, FoundSetup, Kind, kept_at, naming

_PIP_INDEXES: dict[str, Kind] = {"index-url": "python", "extra-index-url": "python", "find-links": "page"}
_PIP_PLAIN = (
    "trusted-host no-index timeout default-timeout retries pre prefer-binary only-binary no-binary require-virtualenv "
    "require-hashes uploaded-prior-to"
)
_UV_INDEXES: dict[str, Kind] = {**_PIP_INDEXES, "default-index": "python", "index": "python"}
_UV_PLAIN = (
    "index-strategy native-tls system-certs no-index allow-insecure-host insecure-host exclude-newer http-timeout "
    "no-build"
)
_GO_PLAIN = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")


def _system_folders(machine: UsersMachine) -> list[Path]:
    return [*map(Path, machine.variables.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")), Path("/etc")]


def _pip_command(machine: UsersMachine) -> list[str]:
    if program := machine.program("pip") or machine.program("pip3"):
        return [program]
    # A Python with no pip of its own still has the one that it puts into new virtual environments.
    wheels = [*Path(sys.base_prefix).glob("lib/python3*/ensurepip/_bundled/pip-*.whl")]
    wheels += Path("/usr/share/python-wheels").glob("pip-*.whl")
    python = os.path.realpath(sys.executable)
    return (
        [python, "-I", f"{wheels[0]}/pip"] if wheels and all(map(machine.is_trusted, (python, str(wheels[0])))) else []
    )


def _default_index_of_pip(machine: UsersMachine) -> str:
    """Its help gives the index that is in force, so it is asked with all settings switched off."""
    command = _pip_command(machine)
    text = machine.output([*command, "--isolated", "install", "--help"], PIP_CONFIG_FILE=os.devnull, COLUMNS="500")
    found = re.search(r"--index-url.*?\(default:?\s+(https?://[^\s)]+)", text, re.DOTALL)
    if not found:
        raise ValueError
    return found[1]


def pip(setup: FoundSetup) -> None:
    machine = setup.machine
    if not (command := _pip_command(machine)):
        setup.notes.append(NO_PROGRAM)
        return
    setup.refuse_links_into_workspace(setup.user_folder / "pip/pip.conf", Path.home() / ".pip/pip.conf")
    listed = re.findall(r"(?m)^([\w:]+)\.([\w-]+)=(.*)$", machine.output([*command, "config", "list"]))
    settings = {
        key: ast.literal_eval(value)
        for wanted in ("global", "install", ":env:")
        for section, key, value in listed
        if section == wanted
    }
    system = [*(folder / "pip/pip.conf" for folder in _system_folders(machine)), Path("/etc/pip.conf")]
    others = [Path(command[0]).parent.parent / "pip.conf", Path(machine.variables.get("PIP_CONFIG_FILE", ""))]
    setup.reads(*system, Path.home() / ".pip/pip.conf", setup.user_folder / "pip/pip.conf", *others, prefix="PIP_")
    if "index-url" not in settings and settings.get("no-index", "0").lower() not in ("1", "true", "yes", "on"):
        setup.index("python", _default_index_of_pip(machine))
    setup.pass_authorities("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
    for key, value in settings.items():
        name = "PIP_" + key.upper().replace("-", "_")
        if key in _PIP_INDEXES:
            setup.variables[name] = " ".join(setup.index(_PIP_INDEXES[key], each) for each in value.split())
        elif key in _PIP_PLAIN.split():
            setup.variables[name] = " ".join(value.split())
        elif key == "cert":
            setup.variables[name] = setup.authority(value)
        elif key == "client-cert":
            setup.needs_login("an index that wants a client certificate")
        elif key == "constraint":
            lines = [line for file in value.split() for line in machine.text(file).splitlines()]
            # An option or an address in such a file could hold a credential.
            pins = [line.partition("#")[0] for line in lines if "://" not in line and not line.startswith("-")]
            setup.variables[name] = setup.file("pip-constraints.txt", "\n".join([*pins, ""]))
    setup.hide_if_it_holds_credentials(*system, *others)


def uv(setup: FoundSetup) -> None:
    """It has no command that lists its settings, so its files are read here. It may be in the project alone."""
    machine = setup.machine
    system = [folder / "uv/uv.toml" for folder in _system_folders(machine)]
    files = [*[file for file in system if os.path.isfile(file)][:1], setup.user_folder / "uv/uv.toml"]
    if chosen := machine.variables.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    setup.reads(*files, prefix="UV_")
    settings: dict[str, Any] = {}
    for file in files:
        settings = _merged(settings, _uv_table(setup, machine.toml(file), LoginPlace(str(file))))
    for key in (*_UV_INDEXES, *_UV_PLAIN.split()):
        name = "UV_" + key.upper().replace("-", "_")
        if not (value := machine.variables.get(name)):
            continue
        if key in _UV_INDEXES:
            separator = "," if key == "find-links" else " "
            # An index may be given as NAME=URL.
            named = re.findall(rf"([\w.-]+=)?([^{separator}]+)", value)
            value = separator.join(
                label + _uv_index(setup, _UV_INDEXES[key], address, label[:-1], LoginPlace(f"${name}"))
                for label, address in named
            )
        setup.variables[name] = value
    used = {place.source for index in setup.indexes for login in index.logins.values() for place in login.places}
    for name in machine.variables:
        if re.fullmatch(r"UV_INDEX_\w+_PASSWORD", name) and f"${name}" not in used:
            setup.notes.append(
                f"{name} is not used, because a project may not say where a login goes. "
                f"Name that index in {files[-1]}, or as NAME=URL in UV_INDEX."
            )
    has_own_default = "index-url" in settings or any(index.get("default") for index in settings.get("index", []))
    if not has_own_default and not {"UV_INDEX_URL", "UV_DEFAULT_INDEX"} & set(setup.variables):
        program = machine.program("uv")
        if not program and not shutil.which("uv"):
            setup.notes.append("It is not installed.")
        else:
            # A uv in the workspace is never run. Its default is the same as pip's.
            text = machine.output([program, "--no-config", "pip", "install", "--help"]) if program else ""
            found = re.search(r"by\s+default:\s+<(https?://[^>]+)>", text)
            setup.index("python", found[1] if found else _default_index_of_pip(machine))
    setup.pass_authorities("SSL_CERT_FILE")
    if settings:
        # As the system's file, it leaves the last word to the project's own settings, as outside.
        setup.file("uv/uv.toml", tomli_w.dumps(settings))
        setup.variables["XDG_CONFIG_DIRS"] = f"{INSTALL_FILES}:/etc/xdg"
    setup.hide_if_it_holds_credentials(*system, *files)


def _uv_index(setup: FoundSetup, kind: Kind, address: str, name: str, named_in: LoginPlace) -> str:
    start = "$UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    places = LoginPlace(f"{start}_USERNAME"), LoginPlace(f"{start}_PASSWORD")
    return setup.index(kind, address, kept_at("Basic", *places, named_by=naming(named_in, address)) if name else None)


def _uv_table(setup: FoundSetup, table: dict[str, Any], file: LoginPlace) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in table.items():
        if key == "pip":
            kept[key] = _uv_table(setup, value, file)
        elif key == "index":
            kept[key] = [
                {name: index[name] for name in ("name", "default", "explicit", "format") if name in index}
                | {"url": _uv_index(setup, _uv_kind(index), index.get("url"), index.get("name", ""), file)}
                for index in value
            ]
        elif key in _UV_INDEXES and isinstance(value, list):
            kept[key] = [setup.index(_UV_INDEXES[key], each) for each in value]
        elif key in _UV_INDEXES:
            kept[key] = setup.index(_UV_INDEXES[key], value)
        elif key in _UV_PLAIN.split():
            kept[key] = value
    return kept


def _uv_kind(index: dict[str, Any]) -> Kind:
    return "page" if index.get("format") == "flat" else "python"


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """As uv merges its files: lists are joined, with the later file's items first."""
    merged = earlier | later
    for key in earlier.keys() & later.keys():
        if isinstance(later[key], dict):
            merged[key] = _merged(earlier[key], later[key])
        elif isinstance(later[key], list):
            merged[key] = later[key] + earlier[key]
    return merged


def cargo(setup: FoundSetup) -> None:
    machine = setup.machine
    if not (program := machine.program("cargo")):
        setup.notes.append(NO_PROGRAM)
        return
    home = Path(machine.variables.get("CARGO_HOME") or Path.home() / ".cargo")
    file = home / "config" if os.path.isfile(home / "config") else home / "config.toml"
    settings = machine.toml(file)
    kept: dict[str, Any] = {"source": {}, "registries": {}}

    with_tokens = [each for each in (home / "credentials", home / "credentials.toml", file) if machine.text(each)]
    setup.reads(file, prefix="CARGO_")

    def index(address: str, name: str = "", named_in: str = "") -> str:
        variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
        spellings = (name, name.replace("_", "-"))
        places = [LoginPlace(str(x), "toml", ("registries", each, "token")) for x in with_tokens for each in spellings]
        named_by = naming(LoginPlace(named_in), address)
        found = (kept_at("plain", place, named_by=named_by) for place in (LoginPlace(f"${variable}"), *places))
        if login := next(filter(None, found), None) if name else None:
            # Cargo does not ask a registry that wants a token unless it has one, and a way to keep it.
            setup.variables[variable] = "rig-stand-in"
            kept["registry"] = {"global-credential-providers": ["cargo:token"]}
        return setup.index("cargo" if address.startswith("sparse+") else "git", address, login)

    for name, source in settings.get("source", {}).items():
        kept["source"][name] = {}
        for key, value in source.items():
            if key == "replace-with":
                kept["source"][name][key] = value
            elif key == "registry" and "replace-with" in source:  # Its address only says which source is meant.
                kept["source"][name][key] = FoundSetup(setup.name, machine).index("git", value)
            elif key == "registry":
                kept["source"][name][key] = index(value)
            elif key in ("directory", "local-registry"):
                kept["source"][name][key] = setup.index("page", str(home.parent / value))
    for name, registry in settings.get("registries", {}).items():
        if "index" in registry:
            kept["registries"][name] = {"index": index(registry["index"], name, str(file))}
    for name, value in machine.variables.items():
        if found := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", name):
            setup.variables[name] = index(value, found[1].lower(), f"${name}")
    if authorities := settings.get("http", {}).get("cainfo"):
        kept["http"] = {"cainfo": setup.authority(str(home.parent / authorities))}
    setup.pass_authorities("CARGO_HTTP_CAINFO", "SSL_CERT_FILE")
    if "replace-with" not in kept["source"].get("crates-io", {}):
        index(_default_index_of_cargo(machine, program))
    # Cargo takes a mirror from no variable, but looks for settings in every folder above the project.
    setup.file("cargo/config.toml", tomli_w.dumps(kept))
    setup.hide_if_it_holds_credentials(file)


def _default_index_of_cargo(machine: UsersMachine, program: str) -> str:
    """Cargo names its index when it complains that it cannot connect to it."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "Cargo.toml")
        manifest.write_text('[package]\nname = "a"\nversion = "0.0.0"\n[lib]\npath = "a"\n[dependencies]\nlibc = "*"\n')
        command = [program, "generate-lockfile", "--manifest-path", str(manifest)]
        no_network = {"CARGO_HTTP_PROXY": "none://none", "CARGO_NET_RETRY": "0", "CARGO_NET_OFFLINE": "false"}
        done = machine.run(command, CARGO_HOME=folder, RUSTUP_AUTO_INSTALL="0", **no_network)
    found = re.search(r"(https://[\w.-]+/)config\.json", os.fsdecode(done.stderr))
    if not found:
        raise ValueError
    return f"sparse+{found[1]}"


def go(setup: FoundSetup) -> None:
    machine = setup.machine
    if not (program := machine.program("go")):
        setup.notes.append(NO_PROGRAM)
        return
    setup.refuse_links_into_workspace(setup.user_folder / "go/env")
    command = [program, "env", "-json", "GOENV", "GOPROXY", "GOSUMDB", *_GO_PLAIN]
    settings = json.loads(machine.output(command, GOTOOLCHAIN="local"))
    setup.reads(settings["GOENV"], prefix=("GOPROXY", "GOSUMDB"))

    def proxy(entry: re.Match[str]) -> str:
        if entry[0] in ("direct", "off"):
            return entry[0]
        return setup.index("go", entry[0] if "://" in entry[0] else f"https://{entry[0]}")

    setup.variables["GOPROXY"] = re.sub(r"[^,|\s]+", proxy, settings["GOPROXY"])
    # It is NAME[+KEY] [URL]. Go asks this database for checksums, unless a proxy offers to.
    database, _, address = settings["GOSUMDB"].partition(" ")
    if database not in ("", "off"):
        noted = setup.index("plain", address.strip() or f"https://{database.partition('+')[0]}")
        database += f" {noted}" if address else ""
    setup.variables |= {"GOSUMDB": database} | {name: settings[name] for name in _GO_PLAIN if settings[name]}
    if settings["GONOPROXY"] not in ("", "none"):
        setup.notes.append(f"Go fetches {settings['GONOPROXY']} with git. That needs `rig allow host`.")
    setup.pass_authorities("SSL_CERT_FILE")
    setup.hide_if_it_holds_credentials(settings["GOENV"])
