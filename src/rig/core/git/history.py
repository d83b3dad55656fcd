"""What the user has in git already."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection

from rig.core.basics.changes import Entry, child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git.arrivals import read_commits
from rig.core.git.program import Git, pathspecs
from rig.core.git.reading import read_index
from rig.core.git.values import LINK, Place, Version, staged

_MAX_TREES, _MAX_IN_MEMORY = 8, 256 << 20

# Each name in a commit, with its version.
Tree = dict[str, Version]


class Memo:
    """It outlasts a call, so that most calls start no git."""

    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        # By git directory: how it stood, and its baseline then.
        self.baselines: dict[str, tuple[object, str]] = {}


class History:
    """`rigs_commits` gives those that came into a repository by a landing."""

    def __init__(
        self, real: Files, git_at: Callable[[str], Git], rigs_commits: Callable[[str], Collection[str]], memo: Memo
    ) -> None:
        self._real, self.git_at, self._rigs_commits, self._memo = real, git_at, rigs_commits, memo

    def baseline(self, place: Place) -> str:
        """The newest commit below HEAD that the user made. Empty if there is none, or git cannot say."""
        # Whatever moves HEAD first makes a lock in one of these.
        statuses = (self._real.status(path) for path in (place.folder, child(place.folder, "reftable")))
        stamp = [(status.st_ino, status.st_ctime_ns) for status in statuses if status]
        known = self._memo.baselines.get(place.folder)
        if not known or known[0] != stamp:
            rigs = self._rigs_commits(place.common)
            listing = ("rev-list", "--first-parent", "--ignore-missing", f"--max-count={len(rigs) + 1}", "HEAD", "--")
            try:
                found = next((each for each in self.git_at(place.folder).lines(*listing) if each not in rigs), "")
            except GitError:
                return ""
            known = self._memo.baselines[place.folder] = (stamp, found)
        return known[1]

    def baseline_tree(self, place: Place | None) -> Tree:
        with contextlib.suppress(GitError):
            return self.tree(self.git_at(place.folder), self.baseline(place)) if place else {}
        return {}

    def tree(self, git: Git, commit: str) -> Tree:
        trees = self._memo.trees
        tree = trees.pop(commit, None) if commit else {}
        if tree is None:
            tree = read_tree(git, commit)
        if len(trees) >= _MAX_TREES:
            del trees[next(iter(trees))]
        trees[commit] = tree
        return tree


def read_tree(git: Git, commit: str, names: Collection[str] | None = None) -> Tree:
    """With `names`, it has at least those."""
    tree = {}
    for row in git.fields("ls-tree", "-rz", "--full-tree", commit, *(pathspecs(names) if names else ())):
        about, _, name = row.partition("\t")
        mode, _, blob = about.split()
        tree[name] = Version(mode, blob)
    return tree


def versions_in(git: Git, names: Collection[str], *, with_index: bool = True) -> set[tuple[str, Version | None]]:
    """Each version that these paths have in any commit that a ref leads to. None stands for a removal."""
    index = read_index(git) if with_index else {}
    found: set[tuple[str, Version | None]] = {(name, v) for name in names for v in staged(index.get(f":{name}", ""))}
    stashes = git.lines("rev-list", "-g", "--ignore-missing", "refs/stash", "--")
    for commit in read_commits(git, stashes, "--all", "--full-history", *pathspecs(names)):
        found.update((each.name, each.new) for differences in commit.differences for each in differences)
    return found


def versions_of(entry: Entry | None, read: Callable[[], bytes]) -> set[Version]:
    """The forms in which git would record a file with no filter: by either hash, and with or without CRLF."""
    if not entry or entry.kind not in ("file", "link"):
        return set()
    mode = LINK if entry.kind == "link" else "100755" if entry.mode & 0o100 else "100644"
    if entry.size > _MAX_IN_MEMORY:
        return {Version(mode, entry.content)}
    content = os.fsencode(entry.content) if entry.kind == "link" else read()
    texts = {content, content if b"\0" in content else content.replace(b"\r\n", b"\n")}
    objects = [b"blob %d\0%b" % (len(text), text) for text in texts]
    return {Version(mode, hashlib.new(name, each).hexdigest()) for each in objects for name in ("sha1", "sha256")}
