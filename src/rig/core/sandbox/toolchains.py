"""Finds the folders that the user's programs need. Nothing that a command can write has a say in it."""

import contextlib
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rig.core.basics.repository import passes_through

PLACES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
READ_ONLY: dict[str, str] = PLACES["read_only"]
DOWNLOADS: dict[str, str] = PLACES["downloads"]
LASTING_CACHES: list[str] = PLACES["lasting_caches"]


def is_trusted(trees: list[Path], path: Path) -> bool:
    """Whether it exists, and no command that can write to `trees` could have changed where it leads."""
    return path.is_absolute() and os.path.exists(path) and not passes_through(path, trees)


def is_trusted_folder(trees: list[Path], path: Path) -> bool:
    """One that holds the home folder is not."""
    return is_trusted(trees, path) and path.is_dir() and not Path.home().resolve().is_relative_to(path.resolve())


def on_path(home: Path, environment: Mapping[str, str], trees: list[Path]) -> list[Path]:
    programs = [Path(sys.base_prefix, "bin"), *map(Path, environment.get("PATH", "").split(":"))]
    roots = [Path(environment.get(name, "")) for name in PLACES["root_variables"]]
    programs += [root / "bin" for root in roots]
    found = [*(home / name for name in PLACES["in_home"]), *roots]
    for name in PLACES["library_variables"]:
        found += map(Path, environment.get(name, "").split(":"))
    seen: set[Path] = set()
    for folder in programs:  # The loop also visits the folders that it adds to this list.
        if folder not in seen and is_trusted(trees, folder):
            seen.add(folder)
            found += [folder, *_prefix(folder, home)]
            programs += _linked(folder)
    return [path for path in dict.fromkeys(found) if is_trusted(trees, path)]


def downloads(folders: Mapping[str, str], home: Path, variables: Mapping[str, str]) -> dict[Path, Path]:
    """Each folder's usual place, where a command looks since it lacks these variables, and where the user has it."""
    found = {}
    for name, own_variable in folders.items():
        places = [
            Path(variables[variable] + name.removeprefix(folder))
            for folder, variable in {name: own_variable, **PLACES["download_roots"]}.items()
            if variables.get(variable) and f"{name}/".startswith(f"{folder}/")
        ]
        found[home / name] = next(filter(os.path.exists, places), home / name)
    return found


def _prefix(folder: Path, home: Path) -> list[Path]:
    """The folders that the programs in `folder` need.

    Its parent, the prefix, is shown whole only if it is marked as a toolchain. Any other may hold a project or data.
    """
    prefix = folder.parent
    if home.is_relative_to(prefix.resolve()) or prefix.resolve() == home / ".local" or prefix == Path("/usr"):
        return []
    if folder.name == "shims" or _is_marked(prefix):
        return [prefix]
    if folder.name == "bin":
        return [prefix / name for name in ("lib", "lib64", "libexec", "include", "share")]
    return []


def _is_marked(prefix: Path) -> bool:
    return any(os.path.exists(prefix / mark) for mark in PLACES["marks"])


def _linked(folder: Path) -> set[Path]:
    """The `bin` folders that links lead to, as a virtual environment's lead to the Python that made it."""
    if not folder.resolve().is_relative_to("/usr"):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            targets = {os.path.dirname(os.readlink(entry)) for entry in entries if entry.is_symlink()}
            return {Path(os.path.normpath(folder.resolve() / t)) for t in targets if os.path.basename(t) == "bin"}
    return set()


def editable_sources(environment: Mapping[str, str], trees: list[Path]) -> list[Path]:
    """The folders on PYTHONPATH, and of packages installed with `pip install -e` into the environments on PATH."""
    prefixes = {Path(folder).parent for folder in environment.get("PATH", "").split(":")}
    trusted = partial(is_trusted, trees)
    environments = (prefix for prefix in prefixes if _is_marked(prefix) and trusted(prefix))
    found = set(environment.get("PYTHONPATH", "").split(":"))
    for packages in (each for prefix in environments for each in prefix.glob("lib/python*/site-packages")):
        for file in filter(trusted, (*packages.glob("*.pth"), *packages.glob("__editable__*_finder.py"))):
            with contextlib.suppress(OSError):
                # A .pth file lists folders. The finder that setuptools writes maps names to quoted ones.
                pattern = r"(?m)^(/.*?)\s*$" if file.suffix == ".pth" else r"'(/[^']+)'"
                found.update(re.findall(pattern, os.fsdecode(file.read_bytes())))
    return list(filter(trusted, map(Path, sorted(found))))
