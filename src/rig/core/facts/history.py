"""What a change set does to a repository's commits."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.facts.git import Commit, Difference, Git, read_difference
from rig.core.facts.rewrites import Rewrite, find_replays
from rig.core.facts.sources import Sides

_REWRITE = re.compile(r"commit \(amend\)|rebase\b|pull\b.*\(finish\)|rewritten during rebase")
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_MAX_COMMITS = 100_000
_LOG = "log --root --raw -z --no-abbrev --no-renames --no-relative --no-notes --no-color --ignore-submodules=none"


class _Move(NamedTuple):
    """An entry in a reflog."""

    commit: str
    why: str

    @property
    def is_amend(self) -> bool:
        return self.why.startswith("commit (amend)")


class Tips:
    """The commits from which all others are reached, on one side of a change set."""

    def __init__(self, git: Git, sides: Sides, *, after: bool, exists: bool) -> None:
        rows = git.lines("show-ref", "--head", after=after, fine=(0, 1)) if exists else []
        self.refs = {ref: commit for commit, _, ref in (row.partition(" ") for row in rows)}
        self.head = self.refs.pop("HEAD", "")
        self.branch = os.fsdecode(sides.read(child(git.folder, "HEAD"), after=after)).strip().removeprefix("ref: ")
        rebases = (child(git.folder, f"{folder}/orig-head") for folder in ("rebase-merge", "rebase-apply"))
        self.is_rebasing = any(sides.exists(path, after=after) for path in rebases)
        # While a rebase or a merge waits at a conflict, `--autostash` keeps the user's edits in one of these.
        named = (sides.read(child(git.folder, name), 80, after=after).strip() for name in _AUTOSTASHES)
        autostashes = {text.decode() for text in named if text.isalnum()}
        # All stashes but the newest live in a reflog. One counts for itself, and not for the commits below it.
        self.stashes: set[str] = set()
        if self.refs.pop("refs/stash", None):
            self.stashes = set(git.lines("rev-list", "-g", "refs/stash", "--", after=after))
        self.stashes |= autostashes
        self.named = set(self.refs.values())
        self.held = self.named | self.stashes
        in_reflogs = git.lines("rev-list", "--no-walk", "--all", "--reflog", after=after) if exists else []
        self.all = self.held | set(in_reflogs)


class History:
    """One repository, before and after. For a linked work tree, `shared` is the git directory that has its commits."""

    def __init__(self, git: Git, sides: Sides, *, existed: bool, exists: bool, shared: Git | None = None) -> None:
        self.git, self._exists = git, exists
        if shared and not existed:
            self.before = Tips(shared, sides, after=False, exists=True)
            self.before.head = ""
        else:
            self.before = Tips(git, sides, after=False, exists=existed)
        self.after = Tips(git, sides, after=True, exists=exists)

    def _ask(self, *args: str, given: Iterable[str] = (), end: str = "\n") -> list[str]:
        return self.git.lines(*args, after=self._exists, given=given, end=end)

    def log(self, wanted: set[str], apart_from: set[str], names: Iterable[str] = ()) -> list[Commit]:
        """The commits that `wanted` reaches and `apart_from` does not. With `names`, only those that change one."""
        if not wanted - apart_from:
            return []
        given = [*wanted - apart_from, *(f"^{commit}" for commit in apart_from)]
        options = [
            "--format=%H %P\t%at\t%s",
            "--diff-merges=first-parent",
            "--full-history",
            f"-{_MAX_COMMITS}",
            "--stdin",
        ]
        fields = iter(self._ask(*_LOG.split(), *options, "--", *names, given=given, end="\0"))
        commits: list[Commit] = []
        for text in fields:
            if text.lstrip("\n").startswith(":"):
                commits[-1].differences.append(read_difference(text, next(fields)))
            else:
                ids, written, subject = text.split("\t", 2)
                commits.append(Commit(ids.split()[0], ids.split()[1:], written, subject, []))
        if len(commits) == _MAX_COMMITS:
            raise GitError("too many commits to keep track of")
        return commits

    def versions_in(self, tips: set[str], name: str) -> set[str]:
        """The blob ids that a name has had in any commit that these reach."""
        commits = self.log(tips - {""}, set(), [name])
        return {each.new.id for commit in commits for each in commit.differences if each.new}

    @cached_property
    def new(self) -> dict[str, Commit]:
        return {commit.id: commit for commit in self.log(self.after.all, self.before.all)}

    @cached_property
    def revived(self) -> list[Commit]:
        """The commits that a ref or HEAD gains from a stash or a reflog, and those that a stash gains from a reflog."""
        before, after = ((tips.named | {tips.head}) - {""} for tips in (self.before, self.after))
        on_refs = self.log(self.reached_through_new(after) - self.new.keys(), before)
        in_stashes = self.reached_through_new(self.after.stashes) - self.new.keys()
        return on_refs + self.log(in_stashes, before | self.before.stashes)

    def reached_through_new(self, tips: Iterable[str]) -> set[str]:
        """The tips, the new commits below them, and the old commits that those stand on."""
        reached, waiting = set(), list(tips)
        while waiting:
            commit = waiting.pop()
            if commit not in reached:
                reached.add(commit)
                waiting += self.new[commit].parents if commit in self.new else []
        return reached

    @cached_property
    def set_aside(self) -> dict[str, list[Difference]]:
        """By name, what the new commits change that a stash or a ref holds, and HEAD does not."""
        aside = self.reached_through_new(self.after.held) - self.reached_through_new([self.after.head])
        found = defaultdict(list)
        for commit in aside & self.new.keys():
            for difference in self.new[commit].differences:
                found[difference.name].append(difference)
        return found

    def only(self, wanted: set[str], apart_from: set[str], *options: str) -> list[str]:
        """The commits that `wanted` reaches and `apart_from` does not. After a plain commit, git need not be asked."""
        wanted = wanted - self.reached_through_new(apart_from)
        given = [*wanted, *(f"^{commit}" for commit in apart_from)]
        return self._ask("rev-list", *options, "--stdin", given=given) if wanted else []

    @cached_property
    def dropped(self) -> list[Commit]:
        """The commits that left every ref and every stash."""
        gone = self.before.held - self.reached_through_new(self.after.held)
        return self.log(gone, self.after.held) if self._exists else []

    def lost(self, applied_stashes: set[str]) -> set[str]:
        """Commits that nothing reaches any more, and those that left every ref other than by amend or rebase."""
        kept = self.reached_through_new(self.after.named)
        moved = {ref: tip for ref, tip in self.before.refs.items() if tip not in kept}
        given_up, lost = set(), self.before.stashes - self.after.held
        for ref, tip in moved.items():
            if (left_out := self._left_out_by_rewrite(ref, tip)) is None:
                given_up.add(tip)
            else:
                lost |= left_out
        lost |= {*self.only(given_up, self.after.named), *self.only(self.before.all, self.after.all)}
        return lost - applied_stashes

    def left_detached(self) -> list[str]:
        """The commits that only a detached HEAD held, and that it has left other than by amend or rebase."""
        old, keepers = self.before.head, (self.after.held | {self.after.head}) - {""}
        if not old or old in self.before.named or self.before.is_rebasing or self.after.is_rebasing:
            return []
        left = self.only({old}, keepers | self.before.named)
        left_out = self._left_out_by_rewrite("HEAD", old) if left else None
        return left if left_out is None else sorted(left_out)

    def _left_out_by_rewrite(self, ref: str, tip: str) -> set[str] | None:
        """None if there was no amend or rebase. Any command can write in a reflog, so that only says where to look."""
        if not ref.startswith(("refs/heads/", "HEAD")):
            return set() if ref.startswith("refs/remotes/") else None
        final_tip = self.after.head if ref == "HEAD" else self.after.refs.get(ref)
        if not (found := self._last_rewrite(ref, tip) if final_tip else self._rewrite_of_gone(ref, tip)):
            return None
        # The call may have gone on from the rewrite. If it went back, what counts is where the branch ends.
        is_kept = found.commit == final_tip or not self.only({found.commit}, self.after.named, "-1")
        new_tip = found.commit if is_kept else final_tip
        if not new_tip or not self.only({new_tip}, {tip}, "-1"):
            return None  # A branch that only went back has rewritten nothing.
        commits = self.log({tip}, self.after.named | {new_tip})
        if is_kept and found.is_amend and len(commits) == 1:
            return set()  # An amend may change its one commit at will.
        replays, rewrite = find_replays(commits, self.log({new_tip}, {tip})), Rewrite(self.git, tip, new_tip)
        not_replayed = (commit for commit in commits if not replays[commit.id])
        return {commit.id for commit in not_replayed if any(map(rewrite.loses, self._own_differences(commit)))}

    def _reflog(self, ref: str) -> list[_Move]:
        rows = self._ask("log", "-g", "--max-count=200", "--format=%H %gs", ref, "--")
        return [_Move(commit, why) for commit, _, why in (row.partition(" ") for row in rows)]

    def _last_rewrite(self, ref: str, tip: str) -> _Move | None:
        since = takewhile(lambda move: move.commit != tip, self._reflog(ref))
        return next((move for move in since if _REWRITE.match(move.why)), None)

    def _rewrite_of_gone(self, ref: str, tip: str) -> _Move | None:
        """A branch that is merged and deleted, or renamed, takes its reflog along. HEAD's tells of it too."""
        for move, earlier in pairwise(self._reflog("HEAD") if self.after.head else []):
            is_of_it = (move.is_amend and earlier.commit == tip) or move.why.endswith(f"(finish): returning to {ref}")
            if is_of_it and move.commit in self.new:
                return move
        return None

    def _own_differences(self, commit: Commit) -> list[Difference]:
        """Of a merge, only what it has from neither side."""
        found = commit.differences
        for other in commit.parents[1:]:
            names = {each.name for each in self.git.differences(other, commit.id)}
            found = [each for each in found if each.name in names]
        return found

    def made_by_rig(self, earlier: Mapping[str, bool]) -> dict[str, bool]:
        """The commits to remember as rig's, each with whether rig may drop it again."""
        made = dict.fromkeys(self.new, True)
        users = {commit for commit in self.only(self.before.named, self.after.named) if not earlier.get(commit)}
        if not users:
            return made
        # A commit that stands in for one of the user's, after an amend or a rebase, is not rig's to drop.
        # A rebase that stopped at a conflict made some of them in an earlier call.
        new = self.log(self.after.named, self.before.named)
        old = [commit for commit in self.log(users, self.after.named) if commit.id in users]
        replays = find_replays(old, new)
        # If one of theirs was squashed, reworded or split, any new commit may hold its work.
        are_whole = all(any(_names(commit) <= _names(each) for each in replays[commit.id]) for commit in old)
        for commit in chain.from_iterable(replays.values()) if are_whole else new:
            if commit.id in made or earlier.get(commit.id):
                made[commit.id] = False
        return made

    def removed_by_switch(self, names: set[str], rigs: set[str], pending: set[str]) -> set[str]:
        """Those of `names` that went because a checkout, merge or rebase brought in the user's commits."""
        old, new = self.before.head, self.after.head
        found: set[str] = set()
        has_moved = old and new and old != new
        bases = [base for base in self.git.bases(new, rigs, after=True) if base != old] if has_moved else []
        if bases:
            absent = (names & self.git.tree(old, after=False).keys()) - self.git.tree(new, after=True).keys()
            is_checkout = bases == [new] or (old in self.after.named and self.only({old}, {new}, "-1"))
            if is_checkout:
                found = absent.difference(*(self.git.tree(base, after=True) for base in bases))
            else:
                found = absent & self._deleted(old, bases)
        for tip in pending:
            if new and (tip in rigs or not self.only({tip}, self.before.named, "-1")):
                found |= names & self._deleted(new, self.git.bases(tip, rigs, after=True))
        return found

    def _deleted(self, ours: str, theirs: list[str]) -> set[str]:
        """The names that one of `theirs` has deleted since it parted from `ours`."""
        listing = ("diff", "--name-only", "--diff-filter=D", "--no-renames", "--no-relative", "-z")
        return {name for commit in theirs for name in self._ask(*listing, f"{ours}...{commit}", "--", end="\0")}

    def changed_refs(self) -> list[str]:
        before, after = self.before.refs, self.after.refs
        return sorted(ref for ref in before.keys() | after.keys() if before.get(ref) != after.get(ref))

    def rewritten(self, rigs: Container[str]) -> Iterator[tuple[str, str, str]]:
        """Each branch in which commits of rig's take the place of others, with its old tip and its new one."""
        for ref in self.changed_refs():
            old, new = self.before.refs.get(ref), self.after.refs.get(ref)
            if not (ref.startswith("refs/heads/") and old and new and new in rigs):
                continue
            if self.only({old}, {new}, "-1") and self.only({new}, {old}, "-1"):
                yield ref, old, new

    def events(self) -> list[str]:
        """What happened to commits and refs, for a person to read."""
        told = [f"new commit {commit.id[:10]} {commit.subject}" for commit in reversed(self.new.values())]
        if len(told) > 20:
            told = [*told[:19], f"and {len(told) - 19} more new commits"]
        before, after = self.before.refs, self.after.refs
        for ref in self.changed_refs():
            if ref not in after:
                told.append(f"{ref} is deleted. It was at {before[ref][:10]}")
            else:
                told.append(f"{ref} moves to {after[ref][:10]}")
        told += [f"the stash {stash[:10]} is dropped" for stash in sorted(self.before.stashes - self.after.stashes)]
        return told


def _names(commit: Commit) -> set[str]:
    return {each.name for each in commit.differences}
