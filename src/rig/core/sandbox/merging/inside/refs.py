"""Merges refs, HEAD, the stashes and the index.

A commit that the work did not make keeps its id. The work's own commits go on the branch that it put them on, unless
it stayed on one branch and the user has since gone on to another from there.
HEAD follows the work only to a commit that has what both sides committed. Otherwise it stays where the user has it.
"""

import contextlib
import itertools
import os
from typing import NamedTuple

from .git import (
    differences,
    git,
    goes_on,
    is_ancestor,
    merge_trees,
    replay,
    short_name,
    tree_of,
    tree_of_index,
    value_of,
    with_entries,
    word,
    write_index,
)
from .plan import BeforeAndAfter, Clash, GitMerged, GitWork, MergePlan, Stash


class Move(NamedTuple):
    """A ref's new value, and what the user should know about it."""

    value: str
    said: str = ""


class GitMerge:
    """What clashes stays as the user has it, and the rest is carried over.

    The work began at the commit `base` and ended at `tip`. The user's HEAD is now at `own`.
    """

    def __init__(self, plan: MergePlan) -> None:
        self._plan, self._work = plan, plan.work
        self._base, self._tip = plan.work.head
        self._own_branch, self._own = word("symbolic-ref", "-q", "HEAD", fine=(0, 1)) or "HEAD", value_of("HEAD")
        listed = word(
            "for-each-ref", "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        )
        self._own_refs = {ref: value for ref, _, value in (row.partition(" ") for row in listed.split("\n") if row)}
        self._own_refs[self._own_branch] = self._own
        self._work_branch = self._own_branch if self._goes_along() else plan.work.branch.after
        self._moves: dict[str, Move] = {}
        # The work's value of each ref that could not be moved.
        self._refused: dict[str, str] = {}
        self._follows = False
        self._staged = ""
        self._outcome = GitMerged([], [], [], False, {})

    def _goes_along(self) -> bool:
        """Whether the work's commits go wherever the user has taken HEAD. People make a branch to land work on."""
        old_branch, new_branch = self._work.branch
        if old_branch != new_branch or self._own_branch in self._work.refs:
            return False
        if new_branch == "HEAD":  # Commits on a detached HEAD belong to no branch.
            return True
        has_gone_on = self._own_branch != "HEAD" and self._base and self._own and is_ancestor(self._base, self._own)
        return bool(has_gone_on) and self._is_all_its_own(self._base, self._tip)

    def run(self) -> GitMerged:
        if self._builds_on_own_head():
            self._put_on_own_head()
        else:
            self._follow_or_stay()
        for ref, sides in self._work.refs.items():
            if ref not in (self._work_branch, self._work.branch.after):
                self._plan_move(ref, sides)
        if not self._follows and self._moves.get(self._own_branch, Move(self._own)).value != self._own:
            # The files would not move with it, and would look like edits that take its new commits back.
            cause = f"{short_name(self._own_branch)} (you have it checked out, and the work began or ended elsewhere)"
            self._refuse(self._own_branch, self._work.refs[self._own_branch].after, [cause])
        self._write_refs()
        merge_stashes(self._work)
        if self._staged:
            write_index(self._staged)
        if self._plan.spare_branch:
            self._keep_refused()
        return self._outcome

    def _builds_on_own_head(self) -> bool:
        """Whether the work stayed on the branch that the user is on, or started a new one from there."""
        branch, (old_branch, new_branch) = self._work_branch, self._work.branch
        if old_branch == new_branch:
            return branch == self._own_branch
        is_new = branch == "HEAD" or (branch in self._work.refs and not self._work.refs[branch].before)
        if not is_new or self._own_refs.get(branch) or not self._is_all_its_own(self._base, self._tip):
            return False
        return self._own_branch == old_branch or bool(self._base and self._own and is_ancestor(self._base, self._own))

    def _put_on_own_head(self) -> None:
        try:
            move = self._merge_ref(self._work_branch, self._work.head, self._own)
            if move.value != self._own and self._work_branch != self._work.branch.after and not move.said:
                move = Move(move.value, f"Its commits are on {short_name(self._work_branch)}, where you are now.")
            self._follow(move)
        except Clash as clash:
            self._refuse(self._work_branch, self._tip, clash.args[0])

    def _follow(self, move: Move) -> None:
        if index := self._plan.index_files:
            self._staged = merge_trees(tree_of_index(index.before), word("write-tree"), tree_of_index(index.after))
        self._moves[self._work_branch], self._follows = move, True

    def _follow_or_stay(self) -> None:
        """One side has gone to a branch or a commit that the other was not on."""
        branch, tip = self._work_branch, self._tip
        if branch in self._work.refs:
            self._plan_move(branch, self._work.refs[branch])
        move = self._moves.get(branch, Move(tip if branch == "HEAD" else self._own_refs.get(branch, "")))
        if branch not in (self._work.branch.before, *self._refused, *self._plan.busy_branches):
            with contextlib.suppress(Clash):
                if merge_trees(tree_of(self._base), tree_of(self._own), tree_of(tip)) == tree_of(move.value):
                    self._follow(move)
                    return
        self._stay()
        is_loose = branch == "HEAD" and not self._existed(tip)
        if is_loose and not any(is_ancestor(tip, ref.after) for ref in self._work.refs.values() if ref.after.isalnum()):
            self._refuse(branch, tip, ["HEAD (the work left commits on no branch)"])

    def _stay(self) -> None:
        """The user's files and index get only what the work left uncommitted, as if it had switched back."""
        left = differences(tree_of(self._base), tree_of(self._tip)) if self._base != self._tip else {}
        self._outcome = self._outcome._replace(ended_elsewhere=True, left_on_branch=left)
        if self._work_branch != self._own_branch and (left or self._work_branch != self._work.branch.before):
            there, here = short_name(self._work_branch), short_name(self._own_branch)
            self._outcome.said.append(f"It ended on {there}. You stay on {here}, with only what it left uncommitted.")
        if not (index := self._plan.index_files):
            return
        try:
            before, after = map(tree_of_index, index)
            if left:
                self._outcome.clashing.extend(path for path in differences(tree_of(self._tip), after) if path in left)
                after = with_entries(after, {p: each for p, each in differences(after, before).items() if p in left})
            self._staged = merge_trees(before, word("write-tree"), after)
        except Clash as clash:
            self._outcome.clashing.extend(clash.args[0])

    def _plan_move(self, ref: str, sides: BeforeAndAfter) -> None:
        own, name = self._own_refs.get(ref, ""), short_name(ref)
        if sides.before and not own and sides.after:
            self._refuse(ref, sides.after, [f"{name} (you have deleted or renamed it)"])
        elif ref in self._plan.busy_branches and own != sides.after:
            self._refuse(ref, sides.after, [f"{name} (you are rebasing it, or have it in another work tree)"])
        else:
            try:
                self._moves[ref] = self._merge_ref(ref, sides, own)
            except Clash as clash:
                self._refuse(ref, sides.after, [f"the history of {name}", *clash.args[0]])

    def _merge_ref(self, ref: str, sides: BeforeAndAfter, own: str) -> Move:
        """Where a ref goes that the work has moved, and that the user has at `own`."""
        (before, after), name = sides, short_name(ref)
        if after and ref not in self._own_refs and (other := self._blocking_ref(ref)):
            raise Clash([f"{name} (git cannot have it beside your {short_name(other)})"])
        if before == after:
            return Move(own)
        if own in (before, after):
            return Move(after)
        is_branch = ref == "HEAD" or ref.startswith("refs/heads/")
        has_history = is_branch or ref.startswith("refs/remotes/")
        # Two branches that each side has made under one name have nothing to do with each other.
        can_join = is_branch and (bool(before) or sides == self._work.head)
        if has_history and f"{before}{after}{own}".isalnum() and after and own and goes_on(before, after):
            if is_ancestor(after, own):
                return Move(own)  # They have landed before, and the user has built on them.
            if is_ancestor(own, after) and goes_on(before, own):
                return Move(after)
            if can_join and self._is_all_its_own(before, after):
                return Move(replay(before, after, own), f"Its commits now stand on top of yours, on {name}.")
            # If the user has rewritten the branch, a merge would bring back the commits that they replaced.
            if can_join and goes_on(before, own):
                tree = merge_trees(tree_of(before), tree_of(own), tree_of(after))
                options = ("--no-gpg-sign", "-m", f"Merge rig's work into {name}", "-p", own, "-p", after)
                said = f"It brought older commits into {name}, so a merge commit joins its work with yours."
                return Move(word("commit-tree", *options, tree), said)
        raise Clash([f"the history of {name}"])

    def _blocking_ref(self, ref: str) -> str:
        """Git cannot have both `a` and `a/b`. If the work knew of the other ref, it has deleted it."""
        others = (other for other, value in self._own_refs.items() if self._work.refs.get(other) != (value, ""))
        return next((other for other in others if ref.startswith(f"{other}/") or other.startswith(f"{ref}/")), "")

    def _is_all_its_own(self, base: str, tip: str) -> bool:
        """Whether the work made every commit that `replay` would make again, and the first of them on `base`."""
        if base == tip or not tip:
            return base == tip
        line = word("rev-list", "--first-parent", "--parents", f"{base}..{tip}" if base else tip).splitlines()
        if not line:
            return False
        # No commit is older than its parent, so the first speaks for them all.
        first, *parents = line[-1].split()
        return (parents[0] if parents else "") == base and not self._existed(first)

    def _existed(self, commit: str) -> bool:
        """Whether the user has the commit, or had it when the work began, or a remote has it."""
        if spare := self._plan.spare_objects:
            given = f"{commit}\n".encode()
            if b" commit " in git("cat-file", "--batch-check", given=given, fine=(0, 128), GIT_OBJECT_DIRECTORY=spare):
                return True
        refs = self._work.refs
        known = [self._base, *(sides.before for sides in refs.values())]
        known += [sides.after for ref, sides in refs.items() if ref.startswith("refs/remotes/")]
        given = "".join(f"^{each}\n" for each in known if each.isalnum()).encode()
        return not git(
            "rev-list", "-1", "--ignore-missing", commit, "--stdin", "--not", "--all", "--reflog", given=given
        )

    def _refuse(self, ref: str, value: str, causes: list[str]) -> None:
        self._moves.pop(ref, None)
        self._refused[ref] = value
        self._outcome.clashing.extend(causes)

    def _write_refs(self) -> None:
        # Deletions come first, because a new ref may need the name of an old one as its folder.
        for ref, (value, said) in sorted(self._moves.items(), key=lambda item: bool(item[1].value)):
            if value == self._own_refs.get(ref, ""):
                continue
            if value.startswith("ref: "):
                git("symbolic-ref", ref, value.removeprefix("ref: "))
            elif value:
                git("update-ref", "--no-deref", "-m", "rig: land", ref, value)
            else:
                git("update-ref", "--no-deref", "-d", ref)
            if said:
                self._outcome.said.append(said)
        if self._follows and self._work_branch not in (self._own_branch, "HEAD"):
            git("symbolic-ref", "-m", "rig: land", "HEAD", self._work_branch)

    def _keep_refused(self) -> None:
        for ref, value in self._refused.items():
            commit = value_of(f"{value}^{{commit}}") if value.isalnum() else ""
            is_in_files = ref == self._work_branch and not self._outcome.ended_elsewhere
            if not commit or (is_in_files and commit == self._base):
                continue
            branch = free_branch(self._plan.spare_branch, commit)
            git("update-ref", f"refs/heads/{branch}", commit)
            if is_in_files:
                self._outcome.said.append(
                    f"Its commits are on the branch {branch}, and their changes are in your files."
                )
            else:
                self._outcome.said.append(f"Its version of {short_name(ref)} is on the branch {branch}.")


def own_stashes() -> list[Stash]:
    """The newest comes first, so that each has the number that git gives it."""
    rows = os.fsdecode(git("log", "-g", "-z", "--format=%H %gs", "--ignore-missing", "refs/stash", "--")).split("\0")
    return [Stash(commit, message) for commit, _, message in (row.partition(" ") for row in rows if row)]


def merge_stashes(work: GitWork) -> None:
    for stash in work.dropped_stashes:
        if stash in (stashes := own_stashes()):
            git("stash", "drop", "-q", f"stash@{{{stashes.index(stash)}}}")
    present = own_stashes() if work.added_stashes else []
    for stash in work.added_stashes:
        if stash not in present:
            git("stash", "store", f"--message={stash.message}", stash.commit)


def free_branch(name: str, tip: str) -> str:
    """An earlier draft of the same name may have left its commits on that branch."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if value_of(f"refs/heads/{each}") in ("", tip))
