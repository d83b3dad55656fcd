"""What is stored about a change set."""

import json
from typing import Literal

import msgspec
from msgspec import Struct, field

from rig.core.basics.changes import Change, GitChange, LedgerUpdate, Origin, Taken
from rig.core.basics.types import Verdict

VERSION = 2
# The content of larger files is kept only where undo needs it.
MAX_SHOWN = 1 << 20
# A change set rests in one of the first three states, and is in one of the others while its files change.
State = Literal["held", "landed", "undone", "landing", "undoing", "redoing"]


class OnlyCopy(Struct, frozen=True):
    """Text that the user wrote, which a change set replaced and git cannot restore."""

    path: str
    content: str


class ChangeSet(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    id: str
    time: float
    conversation: str = ""
    # The command, or the file tool and its path.
    subject: str
    by_command: bool = False
    # Whether it is only a background job adding to its log, or changing files of rig's own.
    is_routine: bool = False
    # If its landing is cut off, it is not held, because the draft still has that work.
    is_of_named_draft: bool = False
    changes: list[Change]

    # Why it was not simply allowed, and why no yes can land it.
    verdicts: list[Verdict] = []
    barred: str = ""
    # Paths that were changed outside while the command ran.
    clashes: list[str] = []
    # Whether it was judged too large for undo, so that a yes also allows older undo data to go.
    lacks_room: bool = False

    # The paths inside git directories, each with its name there.
    git: dict[str, str] = {}
    # What it does to branches and commits, in words, and the content that only git has.
    git_events: list[str] = []
    git_changes: list[GitChange] = []
    git_takes: list[Taken] = []
    # The tips of the branches that HEAD leaves and goes to, by the path of each one's file.
    switched_between: dict[str, str] = {}
    # By branch or tag: for each old commit that it brings there, the branches that had that commit, each with its tip.
    builds_on: dict[str, list[dict[str, str]]] = {}
    # The text of HEAD and of its branch when it was held, for a later merge.
    git_state: dict[str, str] = {}
    # The paths that a tool can rebuild, each with the folder that makes it so, and those folders that are mere caches.
    rebuildable: dict[str, str] = {}
    caches: set[str] = set()

    # Whether it replaces a file of the user's that git cannot restore, and the text in those that rig never wrote.
    holds_only_copy: bool = False
    only_copies: list[OnlyCopy] = []
    # The committed text that it replaces. That becomes an only copy if the user rewrites their history.
    committed_copies: list[OnlyCopy] = []
    # The text that it takes from a stash or a branch. After an undo, that is an only copy if the user drops those.
    borrowed: list[OnlyCopy] = []
    # The uncommitted text that it stages or commits. That is an only copy once the user has changed the file.
    given_to_git: list[OnlyCopy] = []
    # How many restorable files it removes, and the change set that began the count to which it added them.
    removals: int = 0
    counted_in: str = ""
    # A person's yes starts the count again.
    resets_count: bool = False
    # What landing teaches the ledger, and the origins that undoing puts back.
    learned: LedgerUpdate = field(default_factory=LedgerUpdate)
    earlier_origins: dict[str, Origin] = {}

    def is_git_object(self, path: str) -> bool:
        return self.git.get(path, "").startswith("objects/")

    def is_minor(self, path: str) -> bool:
        """Whether a later change to the path is no reason to stop. The path is then left alone."""
        return path in self.rebuildable or self.is_git_object(path)

    def is_noticeable(self) -> bool:
        """Whether it did more than refresh caches, file times or git's index."""
        if self.verdicts or self.is_routine:
            return bool(self.verdicts)
        return any(
            change.matters
            and self.rebuildable.get(change.path) not in self.caches
            and not self.is_git_object(change.path)
            for change in self.changes
        )

    def own_work(self) -> list[Change]:
        """The changes to ordinary files, without git's own and what a tool can rebuild."""
        return [c for c in self.changes if c.path not in self.git and c.path not in self.rebuildable and c.matters]


def encode(change_set: ChangeSet) -> str:
    # This is Python's json, because msgspec's refuses a file name that is not valid UTF-8.
    return json.dumps(msgspec.to_builtins(change_set), separators=(",", ":"), check_circular=False)


def decode(text: str) -> ChangeSet:
    """Raises ValueError if the text is damaged."""
    return msgspec.convert(json.loads(text), ChangeSet)
