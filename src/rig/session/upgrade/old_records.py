"""A change set as the releases recorded it, and how it enters today's tables with git's files still as bytes."""

import json
import re
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry
from rig.core.basics.types import Verdict
from rig.core.store.catalogue import Catalogue
from rig.core.store.database import Database
from rig.core.store.ledger import Ledger
from rig.core.store.records import ChangeSet, State
from rig.session.upgrade.looking import WAITING
from rig.session.upgrade.origins import OldOrigin, Recollection

# Version 1 did not always tell these git directories from the one that they lie in.
_INNER_INDEX = re.compile(r"(modules/.+|worktrees/[^/]+)/index")


class OldEntry(Struct, frozen=True, array_like=True):
    kind: Literal["file", "folder", "link", "fifo", "special"]
    mode: int = 0
    content: str = ""
    size: int = 0
    mtime: int = 0
    # For git's index: a digest of what it stages.
    staged: str = ""

    def entry(self) -> Entry:
        return Entry(self.kind, self.mode, self.content, self.size, self.mtime)


class OldChange(Struct, frozen=True, array_like=True):
    path: str
    before: OldEntry | None
    after: OldEntry | None

    def change(self) -> Change:
        return Change(
            self.path, self.before.entry() if self.before else None, self.after.entry() if self.after else None
        )


class Learned(Struct, frozen=True):
    origins: dict[str, OldOrigin | None] = {}
    # The commits that rig made. One that it may not drop stands in for one of the user's.
    commits: dict[str, bool] = {}


class OnlyCopy(Struct, frozen=True):
    path: str
    content: str


class OldChangeSet(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    conversation: str = ""
    subject: str
    by_command: bool = False
    is_routine: bool = False
    is_of_named_draft: bool = False
    changes: list[OldChange]
    verdicts: list[Verdict] = []
    barred: str = ""
    clashes: list[str] = []
    lacks_room: bool = False
    rebuildable: dict[str, str] = {}
    caches: set[str] = set()
    removals: int = 0
    resets_count: bool = False
    # The paths inside git directories, each with its name there.
    git: dict[str, str] = {}
    # By the path of each one's file: the branches that HEAD left and went to, and HEAD and its branch when it was held.
    switched_between: dict[str, str] = {}
    git_state: dict[str, str] = {}
    # Text of the user's that it replaced, on disk or only in git.
    only_copies: list[OnlyCopy] = []
    learned: Learned = field(default_factory=Learned)
    earlier_origins: dict[str, OldOrigin] = {}

    def git_folders(self) -> list[str]:
        folders = {path.removesuffix(name).rstrip("/") or "." for path, name in self.git.items()}
        inner = {path.removesuffix("/index") for path, name in self.git.items() if _INNER_INDEX.fullmatch(name)}
        return sorted(folders | inner)

    def as_bytes(self, ledger: Ledger) -> ChangeSet:
        """It does not count as foreground work, so nothing that it wrote can be dropped for lack of room."""
        known = Recollection(ledger)
        known.add_origins(self.learned.origins)
        known.add_commits(self.learned.commits)
        return ChangeSet(
            id=self.id,
            time=self.time,
            began=int(self.time * 1e9),
            conversation=self.conversation,
            subject=self.subject,
            by_command=self.by_command,
            is_routine=self.is_routine,
            is_of_named_draft=self.is_of_named_draft,
            changes=[each.change() for each in self.changes],
            git_folders=self.git_folders(),
            verdicts=self.verdicts,
            barred=self.barred,
            clashes=self.clashes,
            lacks_room=self.lacks_room,
            rebuildable=self.rebuildable,
            caches=self.caches,
            removals=self.removals,
            resets_count=self.resets_count,
            notes=known.notes(),
        )


def decode(text: str) -> OldChangeSet:
    """Raises ValueError if the text is damaged. Only Python's own json takes a file name that is not valid UTF-8."""
    return msgspec.convert(json.loads(text), OldChangeSet)


def add(
    database: Database, catalogue: Catalogue, old: OldChangeSet, state: State, planned: OldChangeSet | None
) -> None:
    """`planned` is what a transition that was cut off was making of it."""
    ledger = Ledger(database)
    catalogue.add(old.as_bytes(ledger), state)
    if state in ("landing", "undoing", "redoing"):
        under_way = (planned or old).as_bytes(ledger)
        catalogue.begin(_to_put_right(under_way, is_forward=state == "redoing"), state, began=0)
    # A landing is taken back, and an undo or a redo is completed.
    at_rest = planned if planned and state != "landing" else old
    if at_rest.git or at_rest.git_state:
        database.run(f"CREATE TABLE IF NOT EXISTS {WAITING} (change_set TEXT PRIMARY KEY, json TEXT)")
        database.run(f"INSERT INTO {WAITING} VALUES (?, ?)", old.id, json.dumps(msgspec.to_builtins(at_rest)))


def _to_put_right(whole: ChangeSet, *, is_forward: bool) -> ChangeSet:
    """New objects stay in a repository that stays, as a later commit may need them. No object is a reason to stop."""
    made = {change.path for change in whole.changes if not change.before}
    objects = {change.path for change in whole.changes if (whole.git_name(change.path) or "").startswith("objects/")}
    staying = {path for path in objects & made if not is_forward and whole.git_folder_of(path) not in made}
    changes = [change for change in whole.changes if change.path not in staying]
    return replace(whole, changes=changes, rebuildable=whole.rebuildable | {path: path for path in objects})
