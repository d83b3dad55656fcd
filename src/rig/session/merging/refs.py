"""Decides where each ref that the work moved goes, now that the user may have moved it too. The first row that fits:

| The ref                                                      | Its new value                                       |
| has the work's value, or both fetched it                     | the user's                                          |
| is in use elsewhere, or its name is taken                    | a conflict                                          |
| was moved by both: a branch, which the work moved forward    | the work's commits, replayed on the user's          |
| was moved by both in any other way                           | a conflict                                          |
| is a new branch, not pinned, and the user has committed      | the work's commits, replayed on the user's          |
| was moved by the work alone                                  | the work's, or its copy if that has been replayed   |

It is also a conflict if the new value would bring back a commit that the user has let go, or if a commit that would be
replayed is one that a superproject names, or has an edit that the user has taken back. A ref with a conflict stays as
the user has it.
"""

import itertools
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from rig.core.git.values import HEAD, JOTTINGS, Move
from rig.session.merging.commits import Clash, Commits
from rig.session.merging.heads import BRANCH, Branches, Checkout, Head, Ref

REMOTES = "refs/remotes/"


def follow_users_switch(head: Head, moves: dict[Ref, Move], commits: Commits) -> tuple[Head, dict[Ref, Move]]:
    """If the user has switched to a branch that goes on from where the work began, added commits go on that one."""
    began, ended, now = head.began, head.ended, head.now
    is_on_one_branch = began.ref == ended.ref and began.ref in moves and not began.is_detached
    is_free_branch = now.ref not in moves and not now.is_detached
    have_both_gone_on = (commits.goes_on(began.commit, each.commit) for each in (now, ended))
    if not (is_on_one_branch and is_free_branch and all(have_both_gone_on)):
        return head, moves
    head = replace(head, began=Checkout(now.ref, began.commit), ended=Checkout(now.ref, ended.commit))
    return head, {now.ref if ref == began.ref else ref: move for ref, move in moves.items()}


def move_refs(branches: Branches) -> None:
    def turn(ref: Ref) -> tuple[bool, ...]:
        """Deletions come first, to free their names. Then what is replayed, so that the rest can follow the copies."""
        move = branches.moves[ref]
        return bool(move.new), not ref.is_branch, branches.values.get(ref, "") == move.old, bool(move.old)

    for ref in sorted(branches.moves, key=turn):
        try:
            branches.values[ref] = _new_value(ref, branches.moves[ref], branches)
        except Clash as clash:
            branches.clashing[ref] = clash


def _new_value(ref: Ref, move: Move, branches: Branches) -> str:
    """Raises Clash."""
    yours = branches.values.get(ref, "")
    have_both_moved = yours != move.old
    if yours == move.new or ref.name in JOTTINGS or (have_both_moved and ref.name.startswith(REMOTES)):
        return yours
    head = next((head for head in branches.heads if head.now.ref == ref), None)
    if not head and ref in branches.in_use:
        raise Clash("you are rebasing it, or have it in another work tree")
    if head and (head.began.ref != ref or (head.is_unfinished and head.has_moved)):
        raise Clash("you have it checked out")
    others = (other for other, value in branches.values.items() if value and other.folder == ref.folder)
    if not yours and (other := next((other for other in others if _are_nested(ref.name, other.name)), None)):
        raise Clash(f"git cannot have it beside your {other}")
    value = _on_top_of(yours, ref, move, branches) if have_both_moved else _carried_over(ref, move, branches)
    if value.isalnum() and branches.commits.brings_back(value):
        raise Clash("that would bring back a commit that you have amended or removed")
    return value


def _are_nested(one: str, other: str) -> bool:
    return one.startswith(f"{other}/") or other.startswith(f"{one}/")


def _on_top_of(yours: str, ref: Ref, move: Move, branches: Branches) -> str:
    commits = branches.commits
    can_be_replayed = ref.is_branch and ref not in branches.pinned and yours.isalnum()
    if not (can_be_replayed and commits.goes_on(move.old, move.new)):
        raise Clash("you have changed it too, and the work did not just add commits to it")
    if commits.goes_on(move.new, yours):
        return yours
    have_only_added = commits.goes_on(move.old, yours)
    if have_only_added and commits.goes_on(yours, move.new):
        return move.new

    value = _replayed(move.new, move.old, yours, branches)
    if not have_only_added and commits.goes_on(move.old, value):
        raise Clash("you have rewritten it, and the work merges its old history in")
    # Commits that it did not make are not copied. So if it fast-forwarded over some, it takes a merge.
    return value if value != move.new and commits.goes_on(yours, value) else commits.join(yours, move.new)


def _carried_over(ref: Ref, move: Move, branches: Branches) -> str:
    commits = branches.commits
    if not move.new.isalnum() or ref in branches.pinned:
        return move.new
    if not ref.is_branch:
        return commits.copy_of_tag(move.new)
    head = next((head for head in branches.heads if head.has_new_commits), None)
    if head and not move.old:
        return _replayed(move.new, head.began.commit, head.now.commit, branches)
    return commits.copies.get(move.new, move.new)


def _replayed(tip: str, old: str, new: str, branches: Branches) -> str:
    def check(commits: list[str]) -> None:
        if set(commits).intersection(branches.linked()):
            raise Clash("you have committed in this submodule too, and the work records its own commit by id")
        for head in branches.heads:
            is_onto_head = (head.began.commit, head.now.commit) == (old, new)
            if is_onto_head and head.place.work_tree and (paths := branches.taken_back(head, tip)):
                raise Clash("it committed an edit of yours that you have since changed or taken back", paths)

    return branches.commits.replay(tip, old, new, check)


def detached_moves(heads: Iterable[Head]) -> dict[Ref, Move]:
    """What the work did to each HEAD that was detached all along."""
    return {
        Ref(head.place.folder, HEAD): Move(head.began.commit, head.ended.commit)
        for head in heads
        if head.began.is_detached and head.ended.is_detached and head.began != head.ended
    }


def spare_branch(wanted: str, taken: Collection[str]) -> str:
    """`wanted`, or else `wanted-2` and so on. `taken` are the names of the refs."""
    if BRANCH + wanted.partition("/")[0] in taken:
        wanted = wanted.replace("/", "-")
    numbered = (f"{BRANCH}{wanted}-{number}" for number in itertools.count(2))
    names = itertools.chain([BRANCH + wanted], numbered)
    return next(name for name in names if not any(name == other or _are_nested(name, other) for other in taken))
