"""A change set as the releases recorded it, and how it enters today's tables with git's files still as bytes."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rig.core.store.catalogue import Catalogue
from rig.core.store.database import Database
from rig.core.store.records import ChangeSet, State
from rig.session.upgrade.looking import WAITING
from rig.session.upgrade.origins import OldOrigin, Recollection

# Version 1 did not always tell these git directories from the one that they lie in.
_INNER_INDEX = re.compile(r"(modules/.+|worktrees/[^/]+)/index")


class Learned(Struct, frozen=True):
    origins: dict[str, OldOrigin | None] = {}
    # The commits that rig made. One that it may not drop stands in for one of the user's.
    commits: dict[str, bool] = {}


class OldChangeSet(Struct, frozen=True):
    """Version 3's record. The fields that have kept their meaning are in `whole`, with git's files as bytes."""

    text: str
    # It does not count as foreground work, so nothing that it wrote can be dropped for lack of room.
    whole: ChangeSet
    # An index's entry has a sixth field: a digest of what it stages.
    changes: list[tuple[str, list[Any] | None, list[Any] | None]]
    # By the path of each one's file: the branches that HEAD left and went to, and HEAD and its branch when it was held.
    switched_between: dict[str, str] = {}
    git_state: dict[str, str] = {}
    # Text of the user's that it replaced, on disk or only in git. Each has the blob id as its `content`.
    only_copies: list[dict[str, Any]] = []
    learned: Learned = field(default_factory=Learned)
    earlier_origins: dict[str, OldOrigin | None] = {}


def decode(text: str) -> OldChangeSet:
    """Raises ValueError if the text is damaged. Only Python's own json takes a file name that is not valid UTF-8."""
    record = msgspec.convert(json.loads(text), dict[str, Any])
    names = msgspec.convert(record.pop("git", {}), dict[str, str])  # Each path's name in its git directory.
    old = msgspec.convert(record | {"text": text, "whole": record}, OldChangeSet)
    folders = {path.removesuffix(name).rstrip("/") or "." for path, name in names.items()}
    folders |= {path.removesuffix("/index") for path, name in names.items() if _INNER_INDEX.fullmatch(name)}
    known = Recollection()
    known.add_origins(old.learned.origins)
    known.add_commits(old.learned.commits)
    whole = replace(old.whole, began=int(old.whole.time * 1e9), git_folders=sorted(folders), notes=known.notes())
    return replace(old, whole=whole)


def add(
    database: Database,
    catalogue: Catalogue,
    known: Recollection,
    old: OldChangeSet,
    state: State,
    planned: OldChangeSet | None = None,
) -> None:
    """`planned` is what a transition that was cut off was making of it."""
    catalogue.add(old.whole, state)
    if state != "held":  # An undo or a redo brings these versions back.
        known.add_origins(old.earlier_origins)
        known.add_origins(old.learned.origins)
    if state in ("landing", "undoing", "redoing"):
        catalogue.begin(_to_put_right((planned or old).whole, is_forward=state == "redoing"), state, began=0)
    # A landing is taken back, and an undo or a redo is completed.
    at_rest = planned if planned and state != "landing" else old
    if at_rest.whole.git_folders or at_rest.git_state:
        database.run(f"CREATE TABLE IF NOT EXISTS {WAITING} (change_set TEXT PRIMARY KEY, json TEXT)")
        database.run(f"INSERT INTO {WAITING} VALUES (?, ?)", old.whole.id, at_rest.text)


def _to_put_right(whole: ChangeSet, *, is_forward: bool) -> ChangeSet:
    """New objects stay in a repository that stays, as a later commit may need them. No object is a reason to stop."""
    made = {change.path for change in whole.changes if not change.before}
    objects = {change.path for change in whole.changes if (whole.git_name(change.path) or "").startswith("objects/")}
    staying = {path for path in objects & made if not is_forward and whole.git_folder_of(path) not in made}
    changes = [change for change in whole.changes if change.path not in staying]
    return replace(whole, changes=changes, rebuildable=whole.rebuildable | {path: path for path in objects})
