"""What is stored about a change set."""

from typing import Any

from msgspec import Struct

from rig.core.files import Files
from rig.core.types import Change, ChangeSet, Entry, Verdict
from rig.workspace.ledger import Kind

VERSION = 1
MAX_SHOWN = 1 << 20
# The rule that asks when what a change set replaces cannot be kept.
NO_ROOM = "undo.no-room"


class Record(Struct, kw_only=True):
    version: int = VERSION
    id: str = ""
    time: float = 0
    conversation: str = ""
    # The command, or the file tool and its path.
    subject: str
    by_command: bool = False
    changes: ChangeSet = []
    # Why it was not simply allowed.
    verdicts: list[Verdict] = []
    # The paths inside git directories, each with its name there, and the paths of caches.
    git: dict[str, str] = {}
    disposable: set[str] = set()
    # Paths that were changed outside while the command ran.
    clashes: list[str] = []
    # Why no yes can land it.
    barred: str = ""
    # Whether it replaces the only copy of something of the user's.
    precious: bool = False
    # What landing adds to the running count and to the ledger, and what undoing puts back.
    removals: int = 0
    counted_in: str = ""
    updates: list[tuple[Kind, str, Any]] = []
    previous: list[tuple[Kind, str, Any]] = []

    def is_minor(self, path: str) -> bool:
        """Whether a later change to the path is no reason to stop. The path is then left alone."""
        return path in self.disposable or self.git.get(path, "").startswith("objects/")

    def is_shown(self, path: str, entry: Entry) -> bool:
        """Whether the content is kept even when undo does not need it."""
        if path in self.git:
            return self.git[path] == "index" or (not self.is_minor(path) and entry.size <= MAX_SHOWN)
        return path not in self.disposable and entry.size <= MAX_SHOWN

    def visible(self) -> ChangeSet:
        """The changes that a person would want listed."""
        return [
            change
            for change in self.changes
            if change.matters and change.path not in self.git and change.path not in self.disposable
        ]

    def undoing(self, real: Files) -> tuple[ChangeSet, list[str]]:
        """The changes that reverse these, and the paths of the user's that are in their way."""
        made = tuple(f"{c.path}/" for c in self.changes if self.git.get(c.path) == "" and not c.before)
        # New objects stay, because a later commit of the user's may need them, unless their repository goes too.
        back = {
            c.path: Change(c.path, c.after, c.before)
            for c in self.changes
            if c.before or not self.git.get(c.path, "").startswith("objects/") or c.path.startswith(made)
        }
        theirs = []
        for folder in made:
            for path in real.walk(folder[:-1]):
                if path.startswith(f"{folder}objects/"):
                    back[path] = Change(path, real.describe(path), None)
                elif path not in back and real.status(path) and not real.is_folder(path):
                    theirs.append(path)
        return list(back.values()), theirs
