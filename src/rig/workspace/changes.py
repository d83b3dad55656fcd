"""Turns a command's draft into a change set."""

import time

from msgspec.structs import replace

from rig.core.errors import RigError
from rig.core.files import Files
from rig.core.sandbox.layer import Layer
from rig.core.types import Change, ChangeSet, Entry

MAX_PATH, MAX_DEPTH, MAX_CHANGES = 2048, 200, 500_000


def read_changes(draft: Layer, masks: Layer | None, real: Files) -> ChangeSet:
    """All that differs from the real files, each folder before its content.

    A draft overstates: it holds whatever was opened for writing. So each entry is compared first.
    """
    changes: ChangeSet = []

    def visit(path: str, replaced: bool) -> None:
        if len(path) > MAX_PATH or path.count("/") > MAX_DEPTH or len(changes) > MAX_CHANGES:
            raise RigError("the change set is too large or too deep to judge")
        before, after = real.describe(path), draft.describe(path)
        if after and after.kind == "special":
            after = None  # An overlay marks a removal with a device. A socket dies with its process.
        if before and after and masks and after.kind == "file":
            shown = masks.describe(path)
            if shown and shown.content == after.content:
                after = replace(before, mode=after.mode)
        if after and after.kind != "file":
            after = replace(after, mtime=_chosen_time(path, draft, masks, real))
        if before != after:
            changes.append(Change(path, before, after))
        below = draft.children(path) if _is_folder(after) else []
        replaced = replaced or not _is_folder(after) or draft.is_opaque(path)
        if replaced and _is_folder(before):
            below = sorted({*below, *real.children(path)})
        for name in below:
            visit(name, replaced)

    for root in draft.roots:
        visit(root, replaced=False)
    return changes


def _chosen_time(path: str, draft: Layer, masks: Layer | None, real: Files) -> int:
    """The time of a folder, link or fifo if the command set one, as `tar` and `cp -a` do. Otherwise 0."""
    status, old = draft.status(path), real.status(path)
    if not status or draft.made <= status.st_mtime_ns <= time.time_ns() or (old and old.st_ctime_ns >= draft.made):
        return 0
    inherited = [found.st_mtime_ns for found in (old, masks and masks.status(path)) if found]
    return 0 if status.st_mtime_ns in inherited else status.st_mtime_ns


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"
