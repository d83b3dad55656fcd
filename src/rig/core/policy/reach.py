"""Carries the rules on paths into every repository in view, so that it does not matter where rig was started."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.core.basics.repository import is_top, possible_tops
from rig.core.policy.globs import from_above, from_folder
from rig.core.policy.reading import Proofread, read_layer
from rig.core.policy.schema import Paths, PolicyLayer, Settings

# Turns a pattern that starts at another folder into one that starts at the top. Empty if it can match nothing here.
Move = Callable[[str], str]


def further_layers(
    layers: Iterable[PolicyLayer], top: Path, below: Sequence[str], proofread: Proofread
) -> Iterator[PolicyLayer]:
    """They only tighten. `below` are the repositories under the top. Their `rig.toml` counts, as does one above."""
    outer = list(filter(is_top, possible_tops(top.parent)))
    moves: dict[Path, Move] = {top / folder: partial(from_folder, folder=folder) for folder in below}
    for folder in (each for each in top.parents if any(map(each.is_relative_to, outer))):
        moves[folder] = partial(from_above, way=str(top.relative_to(folder)))
    into_each = [moves[folder] for folder in (*outer, *(top / each for each in below))]
    for layer in layers:
        if layer.name in ("system", "user"):
            yield _tightening(layer, into_each)
    for folder, move in moves.items():
        try:
            if os.path.lexists(file := folder / "rig.toml") and (own := read_layer("workspace", file, proofread)):
                yield _tightening(own, [move])
        except RigError as error:
            raise RigError(f"{str(error).rstrip('.')} (if this file is another program's, rename it)") from error


def _tightening(layer: PolicyLayer, moves: list[Move]) -> PolicyLayer:
    def each(patterns: Iterable[str]) -> tuple[str, ...]:
        moved = {move(pattern) for pattern in patterns for move in moves} - {""}
        # A general pattern that matches at any depth stays as it is, and is in force already.
        return tuple(sorted(moved if layer.name == "workspace" else moved.difference(patterns)))

    rules = (replace(rule, match=each(rule.match)) for rule in layer.settings.path)
    listed = {key: each(getattr(layer.settings.paths, key)) for key in ("secret", "protected", "not_rebuildable")}
    return PolicyLayer(layer.name, layer.file, Settings(path=tuple(x for x in rules if x.match), paths=Paths(**listed)))
