"""Has git list what some change sets record in one repository: in new commits and stashes, and in an index."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.git.arrivals import Commit, Difference, read_commits, read_difference
from rig.core.git.history import read_tree
from rig.core.git.program import RAW, Git
from rig.core.git.values import (
    COMMIT,
    JOTTINGS,
    STASHES,
    SUBMODULE,
    GitChange,
    Move,
    Version,
    combined,
    lines_of,
    staged,
    tips,
)

# Any further merge is compared with its first parent, which shows more and takes no run of its own.
_MAX_MERGED_AGAIN = 50


class Record(Struct, frozen=True):
    # Its name is a path from the top, as a change's is.
    difference: Difference
    place: str
    # Whether git may have taken it from the files: it is in the index, a stash, or a plain commit below HEAD.
    is_of_work_tree: bool = False


class Rewrite(Struct, frozen=True):
    """A branch that no longer has some of its commits."""

    branch: str
    # What those commits did, and how the branch differs from what it was.
    dropped: list[Difference]
    differences: list[Difference]


def named_by(changes: Iterable[GitChange]) -> set[str]:
    """The objects that the changes name, and the commits that they move a ref away from."""
    found: set[str] = set()
    for change in changes:
        found |= _new_tips(change)
        found.update(move.old for move in change.refs().values() if move.old.isalnum())
        for move in change.index().values():
            found.update(version.id for version in staged(move.new) if version.mode != SUBMODULE)
    return found


def sizes_of(git: Git, ids: Collection[str]) -> dict[str, int]:
    """Of those objects that git has."""
    rows = git.lines("cat-file", "--batch-check=%(objectname) %(objectsize)", given=ids) if ids else []
    return {name: int(size) for name, size in map(str.split, rows) if size.isdigit()}


class Recorded:
    """`git` has the objects. `changes` are oldest first, and so are `commits`, which are those that came with them.

    `top` is the folder that a commit's paths start from, unless another work tree has it checked out.
    """

    def __init__(self, git: Git, changes: Sequence[GitChange], commits: Collection[str], top: str) -> None:
        self._git, self._changes, self._new, self._top = git, changes, commits, top
        self._net = combined(changes)

    def in_commits(self) -> Iterator[Record]:
        """A merge counts with what it does beyond merging: its other side has its own commits."""
        stashes = self._stashes()
        work_trees = dict.fromkeys(self._reached_from(stashes), self._top) | self._checked_out()
        merges = [each for each in self._commits.values() if len(each.parents) == 2 and each.id not in stashes]
        beyond_merging = {each.id: self._beyond_merging(each) for each in merges[-_MAX_MERGED_AGAIN:]}
        for commit in self._commits.values():
            differences = beyond_merging.get(commit.id)
            if differences is None:
                differences = commit.differences[0]
            is_plain = len(commit.parents) < 2 or commit.id in stashes
            place = f"the {'stash' if commit.id in stashes else 'commit'} {commit.id[:10]}"
            for each in _within(work_trees.get(commit.id, self._top), differences):
                yield Record(each, place, is_plain and commit.id in work_trees)

    @cached_property
    def _commits(self) -> dict[str, Commit]:
        """The new ones that some value leads to. Git also leaves others behind, as when it begins a merge."""
        present = sizes_of(self._git, self._new)
        if not present:
            return {}
        listed = read_commits(self._git, present, "--no-walk=unsorted", "--diff-merges=first-parent")
        commits = {commit.id: commit for commit in listed}
        named = [f"{tip}^{{commit}}" for change in self._changes for tip in _new_tips(change)]
        reached = _reached(commits, self._git.lines("cat-file", "--batch-check=%(objectname)", given=named))
        return {each: commits[each] for each in self._new if each in reached}

    def _reached_from(self, starts: Iterable[str]) -> set[str]:
        return _reached(self._commits, starts)

    def _stashes(self) -> set[str]:
        moves = [change.moves[STASHES] for change in self._changes if STASHES in change.moves]
        return {stash for move in moves for stash in tips({STASHES: move.new})}

    def _checked_out(self) -> dict[str, str]:
        """For each new commit that lies below a work tree's last HEAD, that work tree."""
        found: dict[str, str] = {}
        # The top comes last, so that it gets the commits that several of them have.
        for change in sorted(self._net, key=lambda each: each.place.work_tree == self._top):
            head = change.moves[COMMIT].new if COMMIT in change.moves else ""
            if head and change.place.work_tree and self._commits:
                others = self._git.lines("rev-list", "--ignore-missing", "--stdin", given=[*self._commits, f"^{head}"])
                found |= dict.fromkeys(self._commits.keys() - set(others), change.place.work_tree)
        return found

    def _beyond_merging(self, commit: Commit) -> list[Difference] | None:
        """None if git cannot merge its parents, as when a partial clone lacks their files."""
        with contextlib.suppress(GitError):
            options = ("--write-tree", "-z", "--no-messages", "--allow-unrelated-histories")
            for tree in self._git.fields("merge-tree", *options, *commit.parents, fine=(0, 1))[:1]:
                return self._between(tree, commit.id)
        return None

    def _between(self, old: str, new: str) -> list[Difference]:
        fields = self._git.fields("diff-tree", *RAW, old, new)
        return [read_difference(about, name) for about, name in zip(fields[::2], fields[1::2], strict=True)]

    def rewrites(self) -> Iterator[Rewrite]:
        """No new commit says what an amend, a rebase or a reset leaves out."""
        for change in self._net:
            for branch, move in change.refs().items():
                is_moved = branch.startswith("refs/heads/") and move.old.isalnum() and move.new.isalnum()
                if is_moved and (dropped := self._left_behind(move)):
                    yield Rewrite(branch, dropped, _within(self._top, self._between(move.old, move.new)))

    def left_by_head(self) -> list[Difference]:
        """What the commits do that a HEAD has moved away from. A rebase that is under way has moved nothing else."""
        moves = [change.moves[COMMIT] for change in self._net if COMMIT in change.changed()]
        return [each for move in moves if move.old and move.new for each in self._left_behind(move)]

    def _left_behind(self, move: Move) -> list[Difference]:
        commits = read_commits(self._git, [move.old, f"^{move.new}"], "--no-merges")
        return _within(self._top, (each for old in commits if old.id not in self._new for each in old.differences[0]))

    def in_indexes(self) -> Iterator[Record]:
        """How the entries that were changed differ from HEAD: at the end, and before each commit of the user's."""
        for place in (change.place for change in self._net):
            head, entries = "", dict[str, str]()
            for change in (each for each in self._changes if each.place.folder == place.folder):
                move = change.moves.get(COMMIT, Move(head, head))
                if move.old != head:
                    yield from self._staged(entries, head, place.work_tree or self._top)
                    entries = {}
                head = move.new
                entries |= {name: each.new for name, each in change.index().items()}
            yield from self._staged(entries, head, place.work_tree or self._top)

    def _staged(self, entries: dict[str, str], head: str, work_tree: str) -> Iterator[Record]:
        """An entry that is in conflict is passed over, since git commits none."""
        committed = read_tree(self._git, head, entries) if head and entries else {}
        for name, value in entries.items():
            if all(line.endswith(" 0") for line in lines_of(value)):
                version: Version | None = next(iter(staged(value)), None)
                if version != committed.get(name):
                    yield Record(Difference(child(work_tree, name), committed.get(name), version), "the index", True)


def _new_tips(change: GitChange) -> set[str]:
    return tips({name: move.new for name, move in change.moves.items() if name not in JOTTINGS})


def _reached(commits: dict[str, Commit], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        commit = commits.get(waiting.pop())
        if commit and commit.id not in found:
            found.add(commit.id)
            waiting += commit.parents
    return found


def _within(folder: str, differences: Iterable[Difference]) -> list[Difference]:
    return [Difference(child(folder, each.name), each.old, each.new) for each in differences]
