"""Has inside/catch_up.py write the user's changes through a view. It runs in the sandbox, and so sees no secret."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rig.core.sandbox.draft import NOW, START, Draft
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.private_git import PrivateGit
from rig.core.workspace import Workspace
from rig.session.inside import run_inside
from rig.session.live.written import Stamp


class CatchUpOrder(NamedTuple):
    # Each with whether the view's watchers should hear of it.
    paths: Mapping[str, bool]
    # The paths that hold work of the view's own. So may any that has changed there since this time.
    left: Collection[str]
    since: int
    git_folders: Collection[str]
    changed_in_git: Collection[str]
    objects_since: int
    settled: PrivateGit


class CaughtUp(NamedTuple):
    # What it left at each path. None if the view showed that already.
    stamps: dict[str, Stamp | None]
    # "same", "written", "busy", or "partly" if its values were written but a folder there would not go.
    git: str


def catch_up(workspace: Workspace, view: LiveView, source: Draft, order: CatchUpOrder) -> CaughtUp:
    repository = workspace.repository

    def place(path: str) -> str:
        return os.path.normpath(f"{repository.top}/{path}")

    given = {
        "source": NOW,
        "paths": [(place(path), order.paths[path]) for path in sorted(order.paths)],
        "left": set(map(place, order.left)),
        "since": order.since,
        "git_folders": sorted(map(place, order.git_folders)),
        "changed_in_git": sorted(map(place, order.changed_in_git)),
        "objects_since": order.objects_since,
        "git": workspace.store.git.readers.git or "git",
        "settled": START,
    }
    with view.writer(workspace.store.git.readers, source, order.settled) as writer:
        git, *fields = run_inside(writer, "catch_up", given)
    inside = f"{repository.top}/"
    paths = (
        each.removeprefix(inside) if each.startswith(inside) else repository.relative(each) for each in fields[::2]
    )
    stamps = (None if each == "-" else tuple(map(int, each.split())) for each in fields[1::2])
    return CaughtUp(dict(zip(paths, stamps, strict=True)), git)
