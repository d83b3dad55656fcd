"""What is stored about a change set."""

import json
from typing import Literal

import msgspec
from msgspec import Struct

from rig.core.basics.changes import Change, below, is_within
from rig.core.basics.types import Verdict
from rig.core.git.values import JOTTINGS, GitChange, Pack

# The content of larger files is kept only where undo needs it.
MAX_SHOWN = 1 << 20

# A change set rests in one of the first three states, and is in one of the others while its files change.
State = Literal["held", "landed", "undone", "landing", "undoing", "redoing"]


class ChangeSet(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    # When its work first saw the files, in nanoseconds. It is 0 for a job, which keeps up with them.
    began: int = 0
    conversation: str = ""
    # The command, or the file tool and its path.
    subject: str
    by_command: bool = False
    # Whether it came from a call that nobody could write through: no job, and no connection or input.
    is_foreground: bool = False
    # Whether it is only a background job writing its output.
    is_routine: bool = False
    # If its landing is cut off, it is not held, because the draft still has that work.
    is_of_named_draft: bool = False
    changes: list[Change]
    # The git directories that it touches, what it does to their values, and the objects that go with that.
    git_folders: list[str] = []
    git: list[GitChange] = []
    packs: list[Pack] = []
    # The commits that it brings, by repository and newest first, each with its subject.
    commits: dict[str, dict[str, str]] = {}
    # The paths that it changes in an index or in those commits.
    recorded: list[str] = []
    # The branches that it was judged to move under another work tree.
    moved_under_others: list[str] = []
    # The older commits that its commits and branches stand on, by repository.
    stands_on: dict[str, list[str]] = {}
    # If it did not land at once, or was undone: the commit that each of its work trees had checked out.
    heads: list[GitChange] = []
    # Why it was not simply allowed, and why no yes can land it.
    verdicts: list[Verdict] = []
    barred: str = ""
    # Paths that were changed outside while the command ran, and rebuildable ones that were open there.
    clashes: list[str] = []
    # Whether it was judged too large for undo, so that a yes also allows older undo data to go.
    lacks_room: bool = False
    # The paths that a tool can rebuild, each with the folder or file that makes it so, and the mere caches among those.
    rebuildable: dict[str, str] = {}
    caches: set[str] = set()
    # How many files it adds to the advice's count of removals. A person's yes starts that count again.
    removals: int = 0
    resets_count: bool = False
    # What the advice has to say of it, and wants to be reminded of once it has landed.
    remarks: list[str] = []
    self_running: list[str] = []
    notes: dict[str, str] = {}

    def git_folder_of(self, path: str) -> str | None:
        return max((folder for folder in self.git_folders if is_within(path, folder)), key=len, default=None)

    def git_name(self, path: str) -> str | None:
        """Its name in the git directory that it lies in, if it lies in one."""
        folder = self.git_folder_of(path) if self.git_folders else None
        return None if folder is None else below(path, folder)

    def is_minor(self, path: str) -> bool:
        """Whether a later change to the path is no reason to stop. The path is then left alone."""
        name = self.git_name(path) or ""
        return path in self.rebuildable or name in JOTTINGS or name.startswith("lfs/")

    def is_noticeable(self) -> bool:
        """Whether it did more than refresh caches, file times or git's own notes."""
        if self.verdicts or self.is_routine:
            return bool(self.verdicts)
        return any(change.changed() for change in self.git) or any(
            change.matters
            and self.rebuildable.get(change.path) not in self.caches
            and (change.path in self.rebuildable or not self.is_minor(change.path))
            for change in self.changes
        )

    def own_work(self) -> list[Change]:
        """The changes to ordinary files, without git's own and what a tool can rebuild."""
        return [
            c for c in self.changes if c.path not in self.rebuildable and c.matters and self.git_name(c.path) is None
        ]


def encode(change_set: ChangeSet) -> str:
    try:
        return msgspec.json.encode(change_set).decode()
    except UnicodeEncodeError:  # Only Python's own json takes a file name that is not valid UTF-8.
        return json.dumps(msgspec.to_builtins(change_set), separators=(",", ":"), check_circular=False)


def decode(text: str) -> ChangeSet:
    """Raises ValueError if the text is damaged."""
    return msgspec.convert(json.loads(text), ChangeSet)
