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

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct

from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Place, Values
from rig.session.merging.commits import Commits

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
        is_on_branch = head.startswith("ref: ")
        return Checkout(
            Ref(place.common, head.removeprefix("ref: ")) if is_on_branch else Ref(place.folder, HEAD), commit
        )

    head, commit = change.moves.get(HEAD, Move(now[HEAD], now[HEAD])), change.moves[COMMIT]
    began, ended = spot(head.old, commit.old), spot(head.new, commit.new)
    return Head(place, began, ended, spot(now[HEAD], now.get(COMMIT, "")), is_unfinished)


class Branches(Struct, frozen=True):
    """What has become of the refs."""

    # What the work did to them, and their values once it has landed.
    moves: Mapping[Ref, Move]
    values: Mapping[Ref, str]
    # Those that could not take the work, and those that some work tree has checked out.
    clashing: Collection[Ref]
    in_use: Collection[Ref]
    # What they will lead to.
    tips: Collection[str]

    def is_new(self, ref: Ref) -> bool:
        return ref in self.moves and not self.moves[ref].old


def settle(head: Head, branches: Branches, commits: Commits) -> Settled:
    began, ended, now = head.began, head.ended, head.now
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
    if _can_follow(head, there, branches, commits):
        return Settled(there, ended.commit)

    if there.is_detached and not commits.is_reached(there.commit, branches.tips):
        return clash("its commits would be on no branch")
    if now.commit and not branches.values.get(now.ref):
        return clash(f"it deleted {now.ref}, which you are on")
    own = branches.moves.get(began.ref) if now.ref == began.ref else None
    return Settled(here, own.new if own else began.commit)


def _can_follow(head: Head, there: Checkout, branches: Branches, commits: Commits) -> bool:
    if there.ref in branches.in_use or there.ref in branches.clashing:
        return False
    if not head.has_moved:
        return there == head.ended
    return branches.is_new(there.ref) and head.has_new_commits and commits.goes_on(head.now.commit, there.commit)
