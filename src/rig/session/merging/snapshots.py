"""Merges snapshots of files. They are raw bytes, so no filter or merge driver has a say."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from rig.core.basics.errors import GitError
from rig.core.git.history import Tree, read_tree
from rig.core.git.program import Git
from rig.core.git.values import LINK, SUBMODULE, Version

# It stands for a start that is not known, and equals nothing.
UNKNOWN = Version("100644", "unknown")
_SETTINGS = "-c merge.directoryRenames=false -c merge.renameLimit=20000"


class Outcome(Struct):
    tree: Tree
    # Each with the agent's version, if that is not in the tree between conflict markers.
    conflicts: dict[str, Version | None]


class Commits(Struct, frozen=True):
    """The trees of HEAD: when the work began, now, at the work's end, and as much of that as HEAD will have."""

    began: Tree
    now: Tree
    ended: Tree
    taken: Tree


class Snapshots:
    """`objects` gives the scratch repository. It is called only if git has to merge something."""

    def __init__(self, objects: Callable[[], Git], *, is_sha256: bool) -> None:
        self._objects, self.is_sha256 = objects, is_sha256
        # What git does not have yet, by id. None is for content that cannot be had.
        self._loaders: dict[str, Callable[[], bytes | None]] = {UNKNOWN.id: lambda: None}
        self._imported: set[str] = set()

    def add(self, mode: str, blob_id: str, load: Callable[[], bytes | None]) -> Version:
        """`blob_id` is the SHA-1 one."""
        if self.is_sha256 and (content := load()) is not None:
            blob_id = hashlib.sha256(b"blob %d\0%b" % (len(content), content)).hexdigest()
        earlier = self._loaders.get(blob_id)
        self._loaders[blob_id] = (lambda: text if (text := earlier()) is not None else load()) if earlier else load
        return Version(mode, blob_id)

    def contents(self, ids: Iterable[str]) -> dict[str, bytes]:
        wanted = set(ids)
        found = {each: text for each in wanted & self._loaders.keys() if (text := self._loaders[each]()) is not None}
        rest = wanted - found.keys() - {UNKNOWN.id}
        return found | dict(self._objects().contents(rest)) if rest else found

    def late(
        self,
        start: Tree,
        yours: Callable[[Iterable[str]], Tree],
        agents: Tree,
        heads: Commits,
        added: Callable[[], Tree],
    ) -> Outcome:
        """The three have just the paths that the work changed. `added` gives the user's new files.

        One merge would do, but for uncommitted edits that the work set aside and that the user has committed since:
        it would revert that commit. So for those, both the start and the work are first moved onto the new commit.
        """
        paths, conflicts = {*start, *agents}, dict[str, Version | None]()
        if heads.ended is not heads.taken:
            apart = self.merge(_part(heads.ended, paths), _part(heads.taken, paths), agents)
            agents, conflicts = apart.tree, apart.conflicts
        if aside := self._set_aside(start, agents, heads):
            began, now = _part(heads.began, aside), _part(heads.now, aside)
            if began.keys() - now.keys():
                now |= {
                    path: version
                    for path, version in heads.now.items()
                    if path not in heads.began and path not in paths
                }
            moved = self.merge(began, now, _part(agents, aside))
            start = _part(start, paths - aside) | self.merge(began, _part(start, aside), now).tree
            agents, conflicts = _part(agents, paths - aside) | moved.tree, conflicts | moved.conflicts
        ours = yours(paths | {*start, *agents})
        if any(path not in ours and agents.get(path) != version for path, version in start.items()):
            ours = added() | ours
        outcome = self.merge(start, ours, agents)
        return Outcome(outcome.tree, conflicts | outcome.conflicts)

    def _set_aside(self, start: Tree, agents: Tree, heads: Commits) -> set[str]:
        """The paths with a new commit, at which the work lacks some of what was uncommitted when it began."""
        moved_away = {version.id for path, version in agents.items() if path not in start}
        paths = {p for p in {*start, *agents} if heads.now.get(p) != heads.began.get(p) != start.get(p)}
        sides = {path: [tree.get(path) for tree in (heads.began, start, agents)] for path in paths}
        texts = self.contents(version.id for each in sides.values() for version in each if version)

        def is_kept(path: str) -> bool:
            committed, dirty, ended = sides[path]
            if not dirty or not ended:
                return bool(dirty and not ended and dirty.id in moved_away)
            if any(version and version.id not in texts for version in sides[path]):
                return False
            old, mid, new = (Counter(texts[v.id].splitlines() if v else ()) for v in (committed, dirty, ended))
            has_mode = not committed or committed.mode == dirty.mode or dirty.mode == ended.mode
            return (
                has_mode
                and all(new[line] >= mid[line] for line in mid - old)
                and all(new[line] <= mid[line] for line in old - mid)
            )

        return {path for path in paths if not is_kept(path)}

    def merge(self, base: Tree, yours: Tree, agents: Tree) -> Outcome:
        """Git gets only the paths that both sides changed, and those that they may have been renamed to."""
        tree, contested = {}, set()
        for path in {*base, *yours, *agents}:
            old, ours, theirs = base.get(path), yours.get(path), agents.get(path)
            if old in (ours, theirs) or (ours and ours == theirs):
                if version := theirs if old == ours else ours:
                    tree[path] = version
            else:
                contested.add(path)
        renamed_to = {
            path
            for side in (yours, agents)
            if any(path in base and path not in side for path in contested)
            for path in side.keys() - base.keys()
        }
        if not renamed_to:
            contested -= {path for path in contested if path not in yours and path not in agents}
        outcome = Outcome(tree, {})
        if contested:
            self._have_git_merge(
                [_part(side, contested | renamed_to) for side in (base, yours, agents)], contested, outcome
            )
        return outcome

    def _have_git_merge(self, sides: list[Tree], contested: set[str], outcome: Outcome) -> None:
        ids = {version.id for side in sides for version in side.values()} & self._loaders.keys()
        texts = {each: self._loaders[each]() for each in ids - self._imported}
        lacking = {path for side in sides for path, version in side.items() if texts.get(version.id, b"") is None}
        paths = {path for side in sides for path in side} - lacking
        try:
            git = self._objects()
            git.run("fast-import", "--quiet", "--force", "--depth=0", given=b"".join(_stream(texts, sides, paths)))
            self._imported.update(each for each, text in texts.items() if text is not None)
            options = ("--write-tree", "-z", "--no-messages", "yours", "agent")
            result, *rows = git.fields(*_SETTINGS.split(), "merge-tree", *options, fine=(0, 1))
            merged = {_plain(name): version for name, version in read_tree(git, result).items()}
        except GitError:
            lacking, paths, rows, merged = lacking | paths, set(), [], {}
        stages: dict[str, dict[str, Version]] = {}
        for about, _, name in (row.partition("\t") for row in rows if row):
            mode, blob, stage = about.split()
            # Git makes up a name for a file that has a folder in its way.
            path = _plain(name) if _plain(name) in paths else _plain(name).rpartition("~")[0]
            stages.setdefault(path, {})[stage] = Version(mode, blob)
        stages |= {path: {"3": sides[2][path]} if path in sides[2] else {} for path in lacking & contested}
        for path in paths | stages.keys():
            version, staged = merged.get(path), stages.get(path)
            if staged is not None:
                has_markers = (
                    version
                    and version.mode not in (LINK, SUBMODULE)
                    and version.id not in {v.id for v in staged.values()}
                )
                outcome.conflicts[path] = None if has_markers else staged.get("3")
                version = version if has_markers else sides[1].get(path)
            outcome.tree.pop(path, None)
            outcome.tree.update({path: version} if version else {})


def _part(tree: Tree, paths: Iterable[str]) -> Tree:
    return {path: tree[path] for path in paths if path in tree}


def _stream(texts: dict[str, bytes | None], sides: list[Tree], paths: set[str]) -> Iterator[bytes]:
    """For `git fast-import`. Each name gets a prefix, so that none means anything to git, as `.git` would."""
    yield from (b"blob\ndata %d\n%b\n" % (len(text), text) for text in texts.values() if text is not None)
    for branch, side in zip((b"base", b"yours", b"agent"), sides, strict=True):
        yield b"reset refs/heads/%b\ncommit refs/heads/%b\ncommitter rig <> 0 +0000\ndata 0\n" % (branch, branch)
        yield b"" if branch == b"base" else b"from refs/heads/base\ndeleteall\n"
        for path in paths & side.keys():
            name = re.sub(
                rb'["\\\n]', lambda found: b"\\%03o" % found[0][0], os.fsencode("_" + path.replace("/", "/_"))
            )
            yield b'M %b %b "%b"\n' % (side[path].mode.encode(), side[path].id.encode(), name)


def _plain(name: str) -> str:
    return name[1:].replace("/_", "/")
