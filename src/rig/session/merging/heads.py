"""Decides where a work tree's HEAD goes, once the branches have moved.

| What happened                                                | HEAD             | The files and the index get      |
| The user's branch, or the work's new one, has a conflict     | stays            | files: all. The index: nothing   |
| The work stopped in a merge or a rebase, and HEAD has moved  | the same         | the same                         |
| Neither side switched                                        | stays            | all of the work                  |
| Only the work switched, and the user has not committed since | follows          | all of the work                  |
| The work made a branch, which was replayed on their commits  | follows          | all of the work                  |
| Otherwise                                                    | stays            | what it left uncommitted         |

In the last case it is a conflict if the work's commits would be on no branch, or if it deleted the user's.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec import Struct

from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Place, Values, tips
from rig.session.merging.commits import Clash, Commits

BRANCH = "refs/heads/"


class Ref(NamedTuple):
    # The git directory that has it.
    folder: str
    name: str

    def __str__(self) -> str:
        return self.name.removeprefix(BRANCH)

    @property
    def is_branch(self) -> bool:
        """A detached HEAD moves as a branch does."""
        return self.name == HEAD or self.name.startswith(BRANCH)


class Checkout(NamedTuple):
    # The branch that is checked out, or HEAD itself if it is detached.
    ref: Ref
    # Empty on a branch that has no commit yet.
    commit: str

    @property
    def is_detached(self) -> bool:
        return self.ref.name == HEAD

    def as_head(self) -> str:
        return self.commit if self.is_detached else f"ref: {self.ref.name}"


class Head(Struct, frozen=True):
    place: Place
    # Where the work began and ended, and where the user is now.
    began: Checkout
    ended: Checkout
    now: Checkout
    # Whether the work stopped part of the way through a merge, a rebase or the like.
    is_unfinished: bool

    @property
    def has_moved(self) -> bool:
        return self.now != self.began

    @property
    def has_new_commits(self) -> bool:
        """Whether the user is still on the branch where the work began, but at another commit."""
        return self.has_moved and self.now.ref == self.began.ref and bool(self.began.commit and self.now.commit)


class Settled(Struct, frozen=True):
    spot: Checkout
    # The work's commit up to which the user's files get what it committed.
    taken: str
    # If so, the index stays as it is.
    has_clashed: bool = False
    # Why HEAD itself is a conflict, if it is.
    why: str = ""


def head_of(change: GitChange, now: Values, *, is_unfinished: bool) -> Head:
    place = change.place

    def spot(head: str, commit: str) -> Checkout:
        is_on_branch, branch = head.startswith("ref: "), Ref(place.common, head.removeprefix("ref: "))
        return Checkout(branch if is_on_branch else Ref(place.folder, HEAD), commit)

    head, commit = change.moves.get(HEAD, Move(now[HEAD], now[HEAD])), change.moves[COMMIT]
    began, ended = spot(head.old, commit.old), spot(head.new, commit.new)
    return Head(place, began, ended, spot(now[HEAD], now.get(COMMIT, "")), is_unfinished)


class Branches(Struct, frozen=True):
    """One repository's refs, and all that bears on where they go."""

    commits: Commits
    heads: list[Head]
    # What the work did to them.
    moves: Mapping[Ref, Move]
    # The branches that any work tree has checked out, or is rebasing.
    in_use: Collection[Ref]
    # New branches that stay where the work made them: under a new work tree's files, or on a remote's branch.
    pinned: Collection[Ref]
    # Gives the commits that the work has recorded, in another repository, as a submodule's.
    linked: Callable[[], Collection[str]]
    # Gives the files in which a commit has an edit of the user's that they have since taken back.
    taken_back: Callable[[Head, str], list[str]]
    # The user's, until refs.py has moved them. A deleted one's is empty.
    values: dict[Ref, str]
    clashing: dict[Ref, Clash] = {}

    def is_new(self, ref: Ref) -> bool:
        return ref in self.moves and not self.moves[ref].old


def named_by_refs(values: Mapping[Ref, str], common: str) -> set[str]:
    shared = {ref.name: value for ref, value in values.items() if ref.folder == common}
    return tips({name: value for name, value in shared.items() if name.startswith("refs/")})


def settle(head: Head, branches: Branches) -> Settled:
    began, ended, now, commits = head.began, head.ended, head.now, branches.commits
    here = Checkout(now.ref, branches.values.get(now.ref) or now.commit)

    def clash(why: str = "") -> Settled:
        return Settled(here, ended.commit, has_clashed=True, why=why)

    if head.is_unfinished and head.has_moved:
        return clash("it stopped in a merge, a rebase or the like, which cannot be left unfinished where you are now")
    if now.ref in branches.clashing or (ended.ref in branches.clashing and branches.is_new(ended.ref)):
        return clash()
    if began.ref == ended.ref == now.ref:
        return Settled(Checkout(now.ref, branches.values.get(now.ref, "")), ended.commit)

    if ended.is_detached:
        there = Checkout(ended.ref, commits.copies.get(ended.commit, ended.commit))
    else:
        there = Checkout(ended.ref, branches.values.get(ended.ref, ""))
    if _can_follow(head, there, branches):
        return Settled(there, ended.commit)

    if there.is_detached and not commits.is_reached(there.commit, named_by_refs(branches.values, head.place.common)):
        return clash("its commits would be on no branch")
    if now.commit and not branches.values.get(now.ref):
        return clash(f"it deleted {now.ref}, which you are on")
    own = branches.moves.get(began.ref) if now.ref == began.ref else None
    return Settled(here, own.new if own else began.commit)


def _can_follow(head: Head, there: Checkout, branches: Branches) -> bool:
    if there.ref in branches.in_use or there.ref in branches.clashing:
        return False
    if not head.has_moved:
        return there == head.ended
    is_replayed = branches.is_new(there.ref) and head.has_new_commits
    return is_replayed and branches.commits.goes_on(head.now.commit, there.commit)
