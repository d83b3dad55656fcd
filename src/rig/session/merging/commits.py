"""Asks git about one repository's history, and has it replay the work's commits on the user's."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from rig.core.git.arrivals import read_commits
from rig.core.git.program import joined
from rig.core.git.values import Version
from rig.session.merging.trees import IMPORT, Objects

_FORMAT = "--format=%H%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B"
_AS_RIG = ("-c", "user.name=rig", "-c", "user.email=rig@localhost")


class Clash(Exception):
    """A ref cannot take the work. `paths` are the files that are why, if any are."""

    def __init__(self, why: str, paths: Iterable[str] = ()) -> None:
        self.why, self.paths = why, list(paths)


class _Logged(NamedTuple):
    id: str
    parents: str
    author: str
    committer: str
    message: str


class Commits:
    """The tips are what the refs named when the work began, what they name now, and what it found on a remote."""

    def __init__(self, objects: Objects, old_tips: set[str], tips_now: set[str], remote_tips: set[str]) -> None:
        self._objects, self._old_tips, self._tips_now = objects, old_tips, tips_now
        self.never_copied = old_tips | tips_now | remote_tips
        # Each commit that has been replayed, with its copy: all of them, and those for each change of base.
        self.copies: dict[str, str] = {}
        self._copies_by_base: dict[tuple[str, str], dict[str, str]] = {}
        self.goes_on = cache(self._goes_on)

    def _goes_on(self, old: str, new: str) -> bool:
        """Whether both are commits, and `new` has `old` in its history."""
        if not (old.isalnum() and new.isalnum()):
            return False
        return old == new or not self._objects.git.lines("rev-list", "-1", old, f"^{new}", "--")

    def _reached(self, tips: Iterable[str], not_from: Iterable[str]) -> set[str]:
        return set(self._objects.git.lines("rev-list", "--ignore-missing", "--stdin", given=_between(tips, not_from)))

    def is_reached(self, tip: str, tips: Collection[str]) -> bool:
        return not tip or tip in tips or not self._reached([tip], tips)

    @cached_property
    def _let_go(self) -> set[str]:
        gone = self._old_tips - self._tips_now
        return self._reached(gone, self._tips_now) if gone else set()

    def brings_back(self, tip: str) -> bool:
        """Whether it leads to a commit that was there at the start, and that the user has since let go."""
        return bool(self._let_go) and not self._let_go.isdisjoint(self._reached([tip], self._tips_now))

    def commit_of(self, tag: str) -> str:
        """Empty if it leads to no commit."""
        return "".join(self._objects.git.lines("rev-parse", "-q", "--verify", f"{tag}^{{commit}}", fine=(0, 1)))

    def written(self, tips: Iterable[str], but_not_from: Iterable[str]) -> Iterator[tuple[str, Version | None]]:
        """Each path that one of these commits changed, with its new version. A merge does not repeat its parents'."""
        for commit in read_commits(self._objects.git, _between(tips, but_not_from), "--ignore-missing"):
            yield from set.intersection(*({(each.name, each.new) for each in side} for side in commit.differences))

    def replay(self, tip: str, old: str, new: str, check: Callable[[list[str]], None]) -> str:
        """What becomes of `tip` when `new` takes the place of `old` below it. Raises Clash.

        It is what `git rebase --rebase-merges --onto` gives, except that an edit made in a merge is kept, and that
        only the work's own commits are copied. `check` is given those first, and may raise Clash too.
        """
        copies = self._copies_by_base.setdefault((old, new), {old: new})
        commits, names = [], dict(copies)
        for commit in self._log("--reverse", "--topo-order", given=_between([tip], self.never_copied)):
            if commit.id not in names and not names.keys().isdisjoint(commit.parents.split()):
                commits.append(commit)
                names[commit.id] = f":{len(commits)}"  # A mark, which stands for its copy until that is made.
        if commits:
            ids = [commit.id for commit in commits]
            check(ids)
            trees = self._merged_trees(self._as_one_commit(new, on=old), ids)
            made = dict(zip(ids, self._write(commits, trees, names), strict=True))
            copies.update(made)
            self.copies.update(made)
        return copies.get(tip, tip)

    def join(self, yours: str, tip: str) -> str:
        """A merge commit, by whoever made `yours`. Raises Clash."""
        [user] = self._log("-1", given=[yours])
        merge = user._replace(id="merge", parents=f"{yours} {tip}", author=user.committer, message="Merge rig's work\n")
        [made] = self._write([merge], self._merged_trees(yours, [tip]), {merge.id: ":1"})
        return made

    def copy_of_tag(self, tag: str) -> str:
        """A tag follows its commit."""
        commit = self.commit_of(tag) if self.copies and tag not in self.copies else tag
        if commit == tag or commit not in self.copies:
            return self.copies.get(tag, tag)
        git = self._objects.git
        _, _, rest = git.run("cat-file", "tag", tag).partition(b"\ntag ")
        text = b"object %b\ntype commit\ntag %b" % (self.copies[commit].encode(), rest)
        return git.run("mktag", "--no-strict", given=text).decode().strip()

    def _log(self, *options: str, given: list[str]) -> list[_Logged]:
        listing = ("log", "--ignore-missing", "--stdin", "-z", "--date=raw", _FORMAT, *options)
        fields, width = self._objects.git.fields(*listing, given=given), len(_Logged._fields)
        return [_Logged(*fields[start : start + width]) for start in range(0, len(fields), width)]

    def _as_one_commit(self, commit: str, on: str) -> str:
        """Its files, directly on another commit. That makes the other the base of a merge, even after an amend."""
        [made] = self._objects.git.lines(*_AS_RIG, "commit-tree", "-m", "yours", "-p", on, f"{commit}^{{tree}}")
        return made

    def _merged_trees(self, yours: str, commits: list[str]) -> list[str]:
        pairs = joined(f"{yours} {commit}" for commit in commits)
        output = self._objects.git.run("merge-tree", "--stdin", "-z", "--name-only", "--no-messages", given=pairs)
        trees = []
        for merge in os.fsdecode(output).split("\0\0")[:-1]:
            is_clean, tree, *paths = merge.split("\0")
            if is_clean != "1":
                raise Clash("the new commits conflict with yours", paths)
            trees.append(tree)
        return trees

    def _write(self, commits: list[_Logged], trees: list[str], names: dict[str, str]) -> list[str]:
        """Copies of these commits, with other trees, and with the parents that `names` gives."""
        orders = (_orders(commit, tree, names) for commit, tree in zip(commits, trees, strict=True))
        stream = b"".join(os.fsencode(line) + b"\n" for lines in orders for line in lines)
        return self._objects.git.run(*IMPORT, given=stream).decode().split()


def _between(tips: Iterable[str], but_not_from: Iterable[str]) -> list[str]:
    return [*tips, *(f"^{tip}" for tip in but_not_from)]


def _orders(commit: _Logged, tree: str, names: dict[str, str]) -> Iterator[str]:
    """For `git fast-import`, which makes the commit and prints its id."""
    first, *others = (names.get(parent, parent) for parent in commit.parents.split())
    yield from ("commit refs/heads/replayed", f"mark {names[commit.id]}")
    yield from (f"author {commit.author}", f"committer {commit.committer}")
    yield from (f"data {len(os.fsencode(commit.message))}", commit.message)
    yield from (f"from {first}", *(f"merge {other}" for other in others))
    yield from (f'M 040000 {tree} ""', "", f"get-mark {names[commit.id]}")
