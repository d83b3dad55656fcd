"""One three-way merge of trees. They hold raw bytes, so no filter or merge driver has a say."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from rig.core.basics.errors import GitError
from rig.core.git.history import Tree, read_tree
from rig.core.git.program import Git
from rig.core.git.values import LINK, SUBMODULE, Version

# It stands for a start that is not known, and equals nothing.
UNKNOWN = Version("100644", "unknown")
# Without the setting, it would start another git to take a small pack apart.
IMPORT = ("-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", "--force", "--depth=0")
_MERGE = ("-c", "merge.directoryRenames=false", "-c", "merge.renameLimit=20000", "merge-tree", "--write-tree")
_AGENTS_STAGE = "3"

# Gives a file's content, or None if git cannot be given it.
Load = Callable[[], bytes | None]
# By path: the agent's version, unless it has none or that is between conflict markers.
Conflicts = dict[str, Version | None]


class Outcome(NamedTuple):
    # At a conflict it has the text with markers, or else the user's version.
    tree: Tree
    conflicts: Conflicts


class _Three(NamedTuple):
    base: Tree
    yours: Tree
    agents: Tree

    def paths(self) -> set[str]:
        return {*self.base, *self.yours, *self.agents}

    def only(self, paths: Collection[str]) -> "_Three":
        return _Three(*(part(side, paths) for side in self))


class Objects:
    """A scratch repository, and the files that it may need. Neither is made or read until git has something to do."""

    def __init__(self, make: Callable[[], Git], *, is_sha256: bool) -> None:
        self._make, self._is_sha256 = make, is_sha256
        self._sources: dict[str, list[Load]] = {UNKNOWN.id: []}
        self._trees: dict[str, Tree] = {"": {}}

    @cached_property
    def git(self) -> Git:
        """It writes to the sandbox's own memory, because `merge-tree` makes a file for each object."""
        git = self._make()
        git.programs.run(["mkdir", in_memory := f"/dev/shm/{os.path.basename(git.folder)}"])
        places = {"GIT_OBJECT_DIRECTORY": in_memory, "GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{git.folder}/objects"}
        return Git(git.programs, git.folder, places | {"GIT_CONFIG_PARAMETERS": "'core.looseCompression=0'"})

    def tree(self, commit: str) -> Tree:
        if commit not in self._trees:
            self._trees[commit] = read_tree(self.git, commit)
        return self._trees[commit]

    def add(self, mode: str, sha1: str, load: Load) -> Version:
        blob = sha1
        if self._is_sha256 and (text := load()) is not None:
            blob = hashlib.sha256(b"blob %d\0%b" % (len(text), text)).hexdigest()
        self._sources.setdefault(blob, []).append(load)
        return Version(mode, blob)

    def added(self, ids: Iterable[str]) -> dict[str, bytes | None]:
        """The content of those that were added. None for one that cannot be had."""
        return {blob: self._load(blob) for blob in self._sources.keys() & ids}

    def _load(self, blob: str) -> bytes | None:
        texts = (load() for load in self._sources[blob])
        return next((text for text in texts if text is not None), None)

    def contents(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Of those that can be had, whether they were added or git has them."""
        wanted = set(ids)
        found = {blob: text for blob, text in self.added(wanted).items() if text is not None}
        if rest := wanted - found.keys() - {UNKNOWN.id}:
            found.update(self.git.contents(rest))
        return found


def part(tree: Tree, paths: Iterable[str]) -> Tree:
    return {path: tree[path] for path in paths if path in tree}


def without(tree: Tree, paths: Collection[str]) -> Tree:
    return {path: version for path, version in tree.items() if path not in paths}


def merge_trees(objects: Objects, base: Tree, yours: Tree, agents: Tree) -> Outcome:
    """Git gets only the paths that both sides changed, and those that they may have been renamed to."""
    sides, tree, contested = _Three(base, yours, agents), Tree(), set[str]()
    for path in sides.paths():
        old, ours, theirs = base.get(path), yours.get(path), agents.get(path)
        if old in (ours, theirs) or (ours and ours == theirs):
            if version := theirs if old == ours else ours:
                tree[path] = version
        else:
            contested.add(path)
    renamed_to: set[str] = set()
    for side in (yours, agents):
        if any(path in base and path not in side for path in contested):
            renamed_to |= side.keys() - base.keys()
    if not renamed_to:  # Then a path that both removed is simply gone.
        contested &= {*yours, *agents}
    if not contested:
        return Outcome(tree, {})

    sides = sides.only(contested | renamed_to)
    texts = objects.added(version.id for side in sides for version in side.values())
    # Git cannot be given a secret, a huge file, or one whose start is lost.
    lacking = {blob for blob, text in texts.items() if text is None}
    left_out = {path for side in sides for path, version in side.items() if version.id in lacking}
    try:
        merged = _have_git_merge(objects.git, sides.only(sides.paths() - left_out), texts)
    except GitError:
        merged, left_out = Outcome({}, {}), sides.paths()
    tree = without(tree, renamed_to - left_out) | merged.tree
    # A doubtful merge is a conflict.
    doubtful = contested & left_out
    return Outcome(tree | part(yours, doubtful), merged.conflicts | {path: agents.get(path) for path in doubtful})


def _have_git_merge(git: Git, sides: _Three, texts: dict[str, bytes | None]) -> Outcome:
    paths = sides.paths()
    git.run(*IMPORT, given=b"".join(_stream(sides, texts.values())))
    result, *rows = git.fields(*_MERGE, "-z", "--no-messages", "yours", "agent", fine=(0, 1))
    tree = part({_plain(name): version for name, version in read_tree(git, result).items()}, paths)
    conflicts = Conflicts()
    for path, stages in _stages(rows, paths).items():
        if _has_markers(tree.get(path), stages.values()):
            conflicts[path] = None
        else:
            conflicts[path] = stages.get(_AGENTS_STAGE)
            tree.pop(path, None)
            tree.update(part(sides.yours, [path]))
    return Outcome(tree, conflicts)


def _stages(rows: list[str], paths: Collection[str]) -> dict[str, dict[str, Version]]:
    """For each path with a conflict, its versions by stage."""
    found: dict[str, dict[str, Version]] = defaultdict(dict)
    for row in filter(None, rows):
        about, _, name = row.partition("\t")
        mode, blob, stage = about.split()
        path = _plain(name)
        if path not in paths:  # Git makes up a name for a file that has a folder in its way.
            path = path.rpartition("~")[0]
        found[path][stage] = Version(mode, blob)
    return found


def _has_markers(merged: Version | None, stages: Iterable[Version]) -> bool:
    if not merged or merged.mode in (LINK, SUBMODULE):
        return False
    return all(merged.id != version.id for version in stages)


def _stream(sides: _Three, texts: Iterable[bytes | None]) -> Iterator[bytes]:
    """For `git fast-import`: the branches `yours` and `agent`, each one commit on from `base`."""
    for text in texts:
        if text is not None:
            yield b"blob\ndata %d\n%b\n" % (len(text), text)
    for branch, side in zip((b"base", b"yours", b"agent"), sides, strict=True):
        yield b"reset refs/heads/%b\ncommit refs/heads/%b\ncommitter rig <> 0 +0000\ndata 0\n" % (branch, branch)
        if branch != b"base":
            yield b"from refs/heads/base\ndeleteall\n"
        for path, version in side.items():
            yield b'M %b %b "%b"\n' % (version.mode.encode(), version.id.encode(), _disguised(path))


def _disguised(path: str) -> bytes:
    """Each name gets a prefix, so that none means anything to git, as `.git` and `.gitattributes` would."""
    name = os.fsencode("_" + path.replace("/", "/_"))
    return re.sub(rb'["\\\n]', lambda found: b"\\%03o" % found[0][0], name)


def _plain(name: str) -> str:
    return name[1:].replace("/_", "/")
