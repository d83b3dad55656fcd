"""Changes to what another work tree has checked out or staged. Its files would not follow."""

import os
from collections.abc import Iterator

from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.basics.sides import Sides
from rig.core.git.arrivals import Arrival
from rig.core.git.values import HEAD, GitChange


def being_rebased(real: Files, common: str, changes: list[GitChange]) -> set[str]:
    """The branches that a rebase is waiting to move, in the work trees that these changes leave alone."""
    linked = child(common, "worktrees")
    folders = {common, *(real.children(linked) if real.is_folder(linked) else ())}
    folders -= {change.place.folder for change in changes if HEAD in change.moves}
    files = (f"{folder}/rebase-{kind}/head-name" for folder in folders for kind in ("merge", "apply"))
    return {os.fsdecode(real.read(file, 4096)).strip() for file in files}


def moved_under_others(real: Files, common: str, changes: list[GitChange], checked_out: set[str]) -> list[str]:
    """The branches that these changes to one repository move under a work tree that they leave alone."""
    heads = [change.moves[HEAD] for change in changes if HEAD in change.moves]
    following = {value.removeprefix("ref: ") for move in heads for value in (move.old, move.new)}
    left_behind = (checked_out | being_rebased(real, common, changes)) - following
    return [name for change in changes for name in change.refs() if name in left_behind]


def changed_out_of_view(sides: Sides, arrival: Arrival) -> Iterator[str]:
    """The git directories whose HEAD or index changes, of work trees that a command cannot see."""
    for change in arrival.changes:
        folder, stays = change.place.folder, HEAD in change.moves and change.moves[HEAD].new
        # A bare repository has no index.
        if stays and not change.place.work_tree and sides.exists(child(folder, "index"), after=False):
            yield folder
