"""The values that pass between the parts of rig."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct

Decision = Literal["allow", "ask", "deny"]
Answer = Literal["no", "once", "always"]
# Whose a path is: made by rig, restorable from the baseline commit, or the user's only copy.
Origin = Literal["rig", "restorable", "other"]


class Call(Struct, frozen=True):
    """One use of a tool, as a model proposed it."""

    tool: str
    args: dict[str, Any]
    id: str = ""

    @property
    def subject(self) -> str:
        """The command, or the tool and its path."""
        return (
            str(self.args.get("command", ""))
            if self.tool == "run"
            else f"{self.tool} {self.args.get('path', '')}".strip()
        )


class Verdict(Struct, frozen=True):
    decision: Decision
    rule: str
    reason: str
    paths: tuple[str, ...] = ()
    # What an answer of "always" covers under this rule. Empty when it can be answered only once.
    scope: str = ""


class Question(Struct, frozen=True):
    """What a person is asked. All of its text is untrusted."""

    subject: str
    verdicts: tuple[Verdict, ...]
    diff: Callable[[], str] | None = None
    beyond_undo: bool = False
    offers_always: bool = False


class Result(Struct, frozen=True):
    """What became of a call. `output` is written for the model."""

    output: str
    exit_code: int = 0
    refused: tuple[Verdict, ...] = ()
    # The paths that changed in the workspace, git's own files and caches aside.
    changed: tuple[str, ...] = ()
    # The id of the change set that landed, or of the one that is held for review.
    landed: str = ""
    held: str = ""
    # What rig itself has to say, such as why it stopped the command. Also part of `output`.
    note: str = ""


class Entry(Struct, frozen=True, omit_defaults=True):
    """What is at a path."""

    kind: Literal["file", "folder", "link", "fifo", "special"]
    mode: int = 0
    # A file's git blob id, or a link's target.
    content: str = ""
    size: int = 0
    mtime: int = 0


class Change(Struct, frozen=True):
    """`path` is relative to the workspace. It starts with `..` for the rest of the repository."""

    path: str
    before: Entry | None
    after: Entry | None

    @property
    def edits(self) -> bool:
        """Whether content comes, goes or differs."""
        sides = [(e.kind, e.content) if e and e.kind != "folder" else None for e in (self.before, self.after)]
        return sides[0] != sides[1]

    @property
    def matters(self) -> bool:
        """Whether more than a time differs."""
        return self.edits or not self.before or not self.after or self.before.mode != self.after.mode


ChangeSet = list[Change]


class Facts(Struct):
    """What is known about a change set, apart from its paths' names."""

    origins: dict[str, Origin] = {}
    disposable: set[str] = set()
    # Files that are removed, emptied or replaced by another kind of thing, and those that only moved.
    gone: set[str] = set()
    moves: dict[str, str] = {}
    # Folders that lose the last of the user's files, at any depth.
    emptied: set[str] = set()
    # Files whose uncommitted edits give way to the committed text.
    reverted: set[str] = set()
    removed_so_far: int = 0
    # Paths that are protected for what they are used as, whatever their name, each with the reason.
    guarded: dict[str, str] = {}
    # Paths that links lead to, each with the secret or protected names that it goes by.
    aliases: dict[str, list[str]] = {}
    # Paths in git directories, each with its name there. Outside `.git` they are ordinary files as well.
    git: dict[str, str] = {}
    in_dot_git: set[str] = set()
    # The files of a git directory that rig made and now removes.
    own_git: set[str] = set()
    # Unchanged files that become a new git directory's hooks or pointers, each with its name there.
    awakened: dict[str, str] = {}
    git_scripts: dict[str, bytes] = {}
    # By git directory.
    new_repositories: set[str] = set()
    git_settings: dict[str, list[tuple[str, str]]] = {}
    lost_commits: dict[str, list[str]] = {}
    git_doubts: set[str] = set()


class Limits(Struct, frozen=True):
    # For one command.
    seconds: int = 600
    output_mb: int = 64
    memory_mb: int = 8192
    processes: int = 1024
    disk_mb: int = 4096
    # For the undo data and held change sets of one workspace.
    state_mb: int = 4096
    undo_days: int = 14
    # How many restorable files may go without a question, and the pause that resets the count.
    removals: int = 20
    quiet_minutes: int = 60


Approver = Callable[[Question], Answer]
# Takes a command's output as it comes: 1 or 2 for the stream, and the bytes.
Sink = Callable[[int, bytes], None]


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: ("allow", "ask", "deny").index(verdict.decision))
