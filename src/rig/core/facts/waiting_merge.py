"""Tells what git wrote for a merge that waits at a conflict from what the user has made of it."""

import contextlib
import re
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from rig.core.basics.changes import child, name_of
from rig.core.basics.errors import GitError
from rig.core.basics.files import blob_id
from rig.core.facts.git import Git, Tree, Version
from rig.core.facts.sources import Remembered, Sides

# The lines that git adds at a conflict, with the common ancestor's part if it shows that.
_MARKERS = re.compile(rb"(?ms)^\|{7}.*?^={7}\r?\n|^(?:<{7}|={7}|>{7})[^\n]*\n")
_MAX_OTHER_NAMES = 20
_USERS_REFS = ("--branches", "--tags", "--remotes")
# The files that name a commit while git waits at a conflict. A revert brings in the text of that commit's parent.
_WAITING = {"MERGE_HEAD": "", "CHERRY_PICK_HEAD": "", "REBASE_HEAD": "", "REVERT_HEAD": "^"}


class OurSide(Protocol):
    @property
    def baseline(self) -> Tree: ...

    @property
    def checked_out(self) -> Tree: ...


class WaitingMerge:
    def __init__(self, sides: Sides, ledger: Remembered, git: Git, ours: OurSide) -> None:
        self._sides, self._ledger, self._git, self._ours = sides, ledger, git, ours

    def wrote(self, path: str, text: Callable[[], bytes]) -> bool:
        """Whether git wrote this for a merge, pick or revert that has stopped at a conflict.

        Any command can forge git's record of that, so every line has to come from one of the commits as well.
        """
        sides = self.sides(path)
        if not sides:
            return False
        content = text()
        if self._as_written and not self._is_as_written(path, content, sides):
            return False
        unknown = set(_MARKERS.sub(b"", content).splitlines())
        for version in (*sides, *self._under_other_names(path)):
            unknown.difference_update(self._git.content(version.id, after=False).splitlines())
            if not unknown:
                return True
        return False

    def _is_as_written(self, path: str, content: bytes, sides: list[Version]) -> bool:
        """The user may have had git take one side, or write the conflict again with other markers."""
        written, plain = self._as_written.get(path), content.replace(b"\r\n", b"\n")
        if not {blob_id(content), blob_id(plain)}.isdisjoint(each.id for each in (*sides, written) if each):
            return True
        if not written or not _MARKERS.search(plain):
            return False
        by_git = self._git.content(written.id, after=False).replace(b"\r\n", b"\n")
        return _MARKERS.sub(b"", plain) == _MARKERS.sub(b"", by_git)

    @cached_property
    def _as_written(self) -> Tree:
        """The files as git left them at the conflict. Git before 2.34 keeps no record of that."""
        tree = self._sides.read(child(self._git.folder, "AUTO_MERGE"), 80, after=False).decode(errors="replace").strip()
        return self._git.tree(tree, after=False) if tree.isalnum() else {}

    def sides(self, path: str) -> list[Version]:
        trees = (self._ours.baseline, self.incoming, self._ours.checked_out) if self.incoming else ()
        return list(dict.fromkeys(tree[path] for tree in trees if path in tree))

    def _under_other_names(self, path: str) -> list[Version]:
        """If one side has renamed the file, the other has it under a name that the first lacks."""
        ours, theirs = self._ours.checked_out, self.incoming
        if path in ours and path in theirs:
            return []
        has, lacks = (ours, theirs) if path in ours else (theirs, ours)
        names = sorted(lacks.keys() - has.keys(), key=lambda name: (name_of(name) != name_of(path), name))
        return [lacks[name] for name in names[:_MAX_OTHER_NAMES] if lacks[name].mode.startswith("100")]

    @cached_property
    def incoming(self) -> Tree:
        """Any command can write these files, so only a commit of the user's counts."""
        for name, brings in _WAITING.items():
            commit = self._sides.read(child(self._git.folder, name), 80, after=False).decode(errors="replace").strip()
            if commit.isalnum() and commit not in self._ledger.rigs_commits():
                with contextlib.suppress(GitError):
                    if not self._git.lines("rev-list", "-1", commit, "--not", *_USERS_REFS, after=False):
                        return self._git.tree(commit + brings, after=False)
        return {}
