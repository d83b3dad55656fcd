"""Decides where the work's refs go in one repository, now that the user may have moved them too."""

import itertools
from collections.abc import Collection

from msgspec import Struct

from rig.core.git.program import Git
from rig.core.git.values import COMMIT, HEAD, JOTTINGS, STASHES, GitChange, Move, Values, moved, tips
from rig.session.merging.replay import Clash, Replay

_BRANCH = "refs/heads/"


class Head(Struct):
    """One work tree's HEAD. Each of `began`, `ended` and `now` is a branch's name, or HEAD if it is detached."""

    folder: str
    began: str
    ended: str
    now: str
    began_at: str
    ended_at: str
    now_at: str
    # Whether the work stopped part of the way through a merge, a rebase or the like.
    is_unfinished: bool
    # The work's commit whose files the user gets as committed, and whether its index is left out.
    takes: str = ""
    keeps_index: bool = False

    @property
    def has_moved(self) -> bool:
        return (self.began, self.began_at) != (self.now, self.now_at)


def head_of(change: GitChange, now: Values, *, is_unfinished: bool) -> Head:
    head, commit = change.moves.get(HEAD, Move(now[HEAD], now[HEAD])), change.moves[COMMIT]
    names = [
        value.removeprefix("ref: ") if value.startswith("ref: ") else HEAD for value in (head.old, head.new, now[HEAD])
    ]
    began, ended, current = names
    return Head(
        change.place.folder,
        began,
        ended,
        current,
        commit.old,
        commit.new,
        now.get(COMMIT, ""),
        is_unfinished,
        commit.new,
    )


class RefMerge:
    """`now` has the values of each of the repository's git directories, and `wanted` becomes what they should be.

    What clashes is left as the user has it. With a `spare` name, its commits go on a branch of that name.
    """

    def __init__(
        self, git: Git, common: str, now: dict[str, Values], old_tips: set[str], in_use: Collection[str], spare: str
    ) -> None:
        self._git, self._common, self._now, self._in_use, self._spare = git, common, now, in_use, spare
        self._tips_now = {tip for values in now.values() for tip in tips(values)}
        self._old_tips, self._replay = old_tips, Replay(git, old_tips | self._tips_now)
        self.wanted = {folder: dict(values) for folder, values in now.items()}
        # Each with the files that are why.
        self.clashes: dict[tuple[str, str], list[str]] = {}
        self.said: list[str] = []
        self._pinned: set[str] = set()

    def merge(self, changes: list[GitChange], heads: list[Head], new_work_trees: list[GitChange]) -> None:
        moves = {
            (each.place.folder, name): move for each in changes for name, move in each.refs().items() if name != HEAD
        }
        for head in heads:
            self._follow_users_switch(head, moves)
            if head.began == head.ended == HEAD and head.began_at != head.ended_at:
                moves[head.folder, HEAD] = Move(head.began_at, head.ended_at)
        checked_out = {head.now: head for head in heads}
        # The branch of a new work tree stays under that tree's files.
        self._pinned = {each.moves[HEAD].new.removeprefix("ref: ") for each in new_work_trees}
        # Branches that the user moved come first and tags last, so that the rest can follow the copies of commits.
        for key, move in sorted(moves.items(), key=lambda each: self._order(*each)):
            try:
                self._set(key, self._target(key, move, heads, checked_out.get(key[1])))
            except Clash as clash:
                self._keep_apart(key, move.new, clash.paths)
        for head in heads:
            self._settle(head, moves)
        for change in (each for each in changes if STASHES in each.moves):
            now = self._now[self._common].get(STASHES, "")
            self.wanted[self._common][STASHES] = value = moved(STASHES, now, change.moves[STASHES]) or ""
            if any(map(self._brings_back, tips({STASHES: value}) - self._tips_now)):
                self.clashes[self._common, "refs/stash"] = []

    def _order(self, key: tuple[str, str], move: Move) -> int:
        if not move.new:
            return -1
        if key[1] != HEAD and not key[1].startswith(_BRANCH):
            return 3
        return 0 if self._now[key[0]].get(key[1], "") != move.old else 2 if move.old else 1

    def _set(self, key: tuple[str, str], value: str) -> None:
        self.wanted[key[0]][key[1]] = value

    def _follow_users_switch(self, head: Head, moves: dict[tuple[str, str], Move]) -> None:
        """If they have switched to a branch that goes on from where the work began, its commits go on that one."""
        own, theirs = (self._common, head.began), (self._common, head.now)
        is_plain = head.began == head.ended and HEAD not in (head.began, head.now) and theirs not in moves
        if is_plain and own in moves and self._goes_on(head.began_at, head.now_at):
            moves[theirs] = moves.pop(own)
            head.began = head.ended = head.now
            self.said.append(f"Its commits are on {head.now.removeprefix(_BRANCH)}, which you have switched to.")

    def _goes_on(self, old: str, new: str) -> bool:
        return bool(old and new) and (old == new or self._git.is_ancestor(old, new))

    def _target(self, key: tuple[str, str], move: Move, heads: list[Head], checked_out: Head | None) -> str:
        """Raises Clash."""
        name, ours, replay = key[1], self._now[key[0]].get(key[1], ""), self._replay
        is_branch = name == HEAD or name.startswith(_BRANCH)
        if ours == move.new or name in JOTTINGS or (ours != move.old and name.startswith("refs/remotes/")):
            return ours
        if (
            (checked_out.began != name or (checked_out.is_unfinished and checked_out.has_moved))
            if checked_out
            else name in self._in_use
        ):
            raise Clash
        others = (other for other, value in self.wanted[key[0]].items() if value)
        if not ours and any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in others):
            raise Clash
        if ours != move.old:
            if name in self._pinned or not (
                is_branch
                and ours.isalnum()
                and move.old.isalnum()
                and move.new.isalnum()
                and self._goes_on(move.old, move.new)
            ):
                raise Clash
            if self._goes_on(move.new, ours):
                return ours
            target = (
                move.new
                if self._goes_on(move.old, ours) and self._goes_on(ours, move.new)
                else replay.onto(move.new, move.old, ours)
            )
            if not self._goes_on(ours, target):
                raise Clash
        elif not move.new.isalnum():
            return move.new
        elif name in self._pinned:
            target = move.new
        elif is_branch and not move.old and (head := next(filter(self._is_overtaken, heads), None)):
            target = replay.onto(move.new, head.began_at, head.now_at)
        else:
            target = replay.copies.get(move.new, move.new) if is_branch else replay.tag(move.new)
        if self._brings_back(target):
            raise Clash
        return target

    def _is_overtaken(self, head: Head) -> bool:
        return bool(head.began_at and head.now_at) and head.began == head.now and head.began_at != head.now_at

    def _brings_back(self, tip: str) -> bool:
        """Whether it leads to a commit that was there at the start, and that the user has since let go."""
        if not (gone := self._old_tips - self._tips_now):
            return False
        listing, theirs = (
            ("rev-list", "--stdin", "--count", "--ignore-missing"),
            [f"^{each}" for each in self._tips_now],
        )
        without = self._git.lines(*listing, given=[tip, *theirs, *(f"^{each}" for each in gone)])
        return self._git.lines(*listing, given=[tip, *theirs]) != without

    def _keep_apart(self, key: tuple[str, str], commit: str, paths: list[str]) -> None:
        self.clashes[key] = paths
        refs = self.wanted[self._common]
        if self._spare and commit.isalnum() and not key[1].startswith("refs/tags/") and commit not in refs.values():
            stem = self._spare.replace("/", "-") if f"{_BRANCH}rig" in refs else self._spare
            names = (f"{_BRANCH}{stem}" + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
            name = next(name for name in names if not any(f"{other}/".startswith(f"{name}/") for other in refs))
            refs[name] = commit
            self.said.append(f"Its commits are on the branch {name.removeprefix(_BRANCH)}.")

    def _settle(self, head: Head, moves: dict[tuple[str, str], Move]) -> None:
        """HEAD follows the work, unless the user has gone elsewhere or would lose sight of their new commits."""
        refs, own = self.wanted[self._common], self.wanted[head.folder]
        keys = [(head.folder if name == HEAD else self._common, name) for name in (head.began, head.ended)]
        has_clashed = not self.clashes.keys().isdisjoint(keys)
        target = self._replay.copies.get(head.ended_at, head.ended_at)
        if head.ended != HEAD:
            target = refs.get(head.ended, "")
        if head.is_unfinished and head.has_moved:
            self.clashes[head.folder, HEAD], has_clashed = [], True
        elif head.began != head.ended and head.now == head.began and not has_clashed:
            has_yours = head.began_at == head.now_at or self._goes_on(head.now_at, target)
            is_as_left = target == head.ended_at or (
                self._is_overtaken(head)
                and (self._common, head.ended) in moves
                and not moves[self._common, head.ended].old
            )
            if has_yours and is_as_left and head.ended not in self._in_use:
                own[HEAD] = target if head.ended == HEAD else f"ref: {head.ended}"
            elif has_yours or (head.ended == HEAD and not self._is_on_a_ref(target)) or not refs.get(head.now, HEAD):
                self._keep_apart((head.folder, HEAD), head.ended_at, [])
                has_clashed = True
            else:
                self._stay(head, moves[keys[0]].new if keys[0] in moves else head.began_at)
        elif head.now != head.began and not has_clashed:
            if head.ended == HEAD and not self._is_on_a_ref(target):
                self._keep_apart((head.folder, HEAD), head.ended_at, [])
            self._stay(head, head.began_at)
        head.keeps_index = has_clashed
        if has_clashed and own[HEAD].startswith("ref: ") and not refs.get(head.now) and head.now_at:
            refs[head.now] = head.now_at  # It was renamed, and HEAD did not follow.
        own[COMMIT] = refs.get(own[HEAD].removeprefix("ref: "), "") if own[HEAD].startswith("ref: ") else own[HEAD]

    def _is_on_a_ref(self, commit: str) -> bool:
        others = [f"^{tip}" for tip in tips(self.wanted[self._common])]
        return not commit or not self._git.lines("rev-list", "-1", "--stdin", given=[commit, *others])

    def _stay(self, head: Head, takes: str) -> None:
        if (head.takes, head.ended) != (takes, head.began):
            name = head.ended.removeprefix(_BRANCH)
            self.said.append(
                f"You stay where you are. It ended on {name}, and your files get only what it left uncommitted."
            )
        head.takes = takes
