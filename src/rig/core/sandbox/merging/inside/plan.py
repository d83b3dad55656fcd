"""What the merge is told, and what it answers."""

import json
from typing import NamedTuple

# The mode that git gives for a path that a tree lacks.
ABSENT = "000000"


class BeforeAndAfter(NamedTuple):
    before: str
    after: str


class Stash(NamedTuple):
    commit: str
    message: str


class GitWork(NamedTuple):
    """What the work did in git. A detached HEAD's branch is `HEAD`, and a ref that is not there has an empty value."""

    branch: BeforeAndAfter
    head: BeforeAndAfter
    # Each changed ref, other than the stash.
    refs: dict[str, BeforeAndAfter]
    # The oldest comes first.
    added_stashes: list[Stash]
    dropped_stashes: list[Stash]


class TextSides(NamedTuple):
    """The user's file, and the files that hold its other two versions."""

    path: str
    before: str
    after: str
    takes_both: bool


class MergePlan(NamedTuple):
    top: str
    texts: list[TextSides]
    work: GitWork
    # The files that hold the two versions of the index, if the work changed it.
    index_files: BeforeAndAfter | None
    # Whether the user has changed git's state too, so that commits, refs and the index have to be merged.
    merges_git: bool
    # The branches that the user is rebasing, or has checked out in another work tree.
    busy_branches: list[str]
    spare_objects: str
    # Empty unless both sides of a clash are to be kept.
    spare_branch: str


class TreeEntry(NamedTuple):
    mode: str
    blob: str


class GitMerged(NamedTuple):
    clashing: list[str]
    # Those of the clashing files that are no text, and so have no conflict markers.
    unmarked: list[str]
    said: list[str]
    # Whether the work ended on another branch than the one that the user stays on.
    ended_elsewhere: bool
    # If so, what the work's last commit has at each path where it differs from the commit that it began at.
    left_on_branch: dict[str, TreeEntry]


class Clash(Exception):
    """Holds the paths or the refs on which the two sides disagree."""


def read_plan(text: str) -> MergePlan:
    """JSON has each record as a plain list."""
    top, texts, work, index, merges_git, busy_branches, spare_objects, spare_branch = json.loads(text)
    branch, head, refs, added, dropped = work
    work = GitWork(
        BeforeAndAfter(*branch),
        BeforeAndAfter(*head),
        {ref: BeforeAndAfter(*sides) for ref, sides in refs.items()},
        [Stash(*each) for each in added],
        [Stash(*each) for each in dropped],
    )
    texts, index = [TextSides(*each) for each in texts], BeforeAndAfter(*index) if index else None
    return MergePlan(top, texts, work, index, merges_git, busy_branches, spare_objects, spare_branch)
