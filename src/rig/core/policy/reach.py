"""Carries the rules on paths into every repository in view, so that it does not matter where rig was started."""

import os
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.core.basics.repository import git_folders, possible_tops
from rig.core.policy.globs import from_above, from_folder
from rig.core.policy.schema import Paths, PolicyLayer, Settings

Move = Callable[[str], str]


def further_layers(
    layers: Iterable[PolicyLayer], top: Path, below: Sequence[str], proofread: Callable[[Path], None]
) -> Iterator[PolicyLayer]:
    """They only tighten. `below` are the repositories under the top. Their `rig.toml` counts, as does one above."""
    outer = [folder for folder in possible_tops(top.parent) if os.path.isfile(git_folders(folder).own / "HEAD")]
    above = [str(top.relative_to(folder)) for folder in outer]
    moves: list[Move] = [partial(from_folder, folder=folder) for folder in below]
    moves += [partial(from_above, way=way) for way in above]
    for layer in layers:
        if layer.name in ("system", "user"):
            # A pattern that matches at any depth stays as it is, and is in force already.
            moved = _tightening(layer.settings, lambda pattern: {move(pattern) for move in moves} - {pattern, ""})
            yield replace(layer, settings=moved, anchors=(".",))
    for folder in below:
        if os.path.lexists(file := top / folder / "rig.toml"):
            yield PolicyLayer("workspace", str(file), _tightening(_read(file, proofread), lambda x: [x]), (folder,))
    for place in (each for each in top.parents if any(map(each.is_relative_to, outer))):
        if os.path.lexists(file := place / "rig.toml"):
            settings = _tightening(_read(file, proofread), partial(_from_above, way=str(top.relative_to(place))))
            yield PolicyLayer("workspace", str(file), settings)


def _from_above(pattern: str, way: str) -> set[str]:
    return {from_above(pattern, way)} - {""}


def _read(file: Path, proofread: Callable[[Path], None]) -> Settings:
    if file.is_symlink():
        raise RigError(f"{file} is a link. A workspace's policy has to be a regular file.")
    try:
        proofread(file)
        return msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), Settings)
    except (OSError, ValueError, RecursionError) as error:
        raise RigError(f"{file}: {error}") from error


def _tightening(settings: Settings, forms: Callable[[str], Iterable[str]]) -> Settings:
    def each(patterns: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(form for pattern in patterns for form in forms(pattern)))

    rules = (replace(rule, match=each(rule.match)) for rule in settings.path)
    listed = {key: each(getattr(settings.paths, key)) for key in ("secret", "protected", "not_rebuildable")}
    return Settings(path=tuple(rule for rule in rules if rule.match), paths=Paths(**listed))
