"""The work that is to be merged, and what it did in git."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec import Struct

from rig.core.basics.changes import Change, Entry, child, in_order, is_file, is_within
from rig.core.basics.repository import Repository


class Versions(Protocol):
    """The two sides of the work."""

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        """None if it is no longer kept."""

    def unchanged(self, path: str) -> bytes:
        """What a file that the work left alone held at the time, as far as that is known."""

    def added_by_user(self) -> Iterable[str]:
        """The real files that were not there when the work began, as far as that is known."""


class BeforeAndAfter(NamedTuple):
    before: str
    after: str


class GitWork(Struct, frozen=True):
    """Where HEAD and each changed ref stood. A detached HEAD's branch is `HEAD`."""

    branch: BeforeAndAfter
    head: BeforeAndAfter
    refs: dict[str, BeforeAndAfter]


class Work:
    def __init__(self, repository: Repository, changes: Iterable[Change], versions: Versions) -> None:
        self.repository, self.versions = repository, versions
        self.changes = {change.path: change for change in in_order(changes)}
        self._own, self._common = map(repository.relative, (repository.git_folder, repository.common))
        self.index = self.changes.get(child(self._own, "index"))

    def git_name(self, path: str) -> str:
        """Empty for a path that is not in the work tree's git directory."""
        folder = next((folder for folder in (self._own, self._common) if is_within(path, folder)), None)
        return path.removeprefix(f"{folder}/") if folder else ""

    def in_git(self) -> GitWork:
        heads = [self._text(child(self._own, "HEAD"), after=after).strip() for after in (False, True)]
        branches = [head.removeprefix("ref: ") if head.startswith("ref: ") else "HEAD" for head in heads]
        changed = {self.git_name(path) for path, change in self.changes.items() if change.edits}
        names = {name for name in (*changed, *branches) if name.startswith("refs/")}
        old, new = (self._refs(names, after=after) for after in (False, True))
        for name in names & changed:
            # If the ref was packed, only its log knows for sure where it stood. The user may have packed it again.
            log = child(self._common, f"logs/{name}")
            earlier, later = (self._text(log, after=after) for after in (False, True))
            if later.startswith(earlier) and (first := later[len(earlier) :].partition(" ")[0]):
                old[name] = first if first.strip("0") else ""
        refs = {name: BeforeAndAfter(old.get(name, ""), new.get(name, "")) for name in old | new}
        return GitWork(
            branch=BeforeAndAfter(*branches),
            head=BeforeAndAfter(old.get(branches[0], heads[0]), new.get(branches[1], heads[1])),
            refs={name: ref for name, ref in refs.items() if ref.before != ref.after},
        )

    def _text(self, path: str, *, after: bool) -> str:
        if not (change := self.changes.get(path)):
            return os.fsdecode(self.versions.unchanged(path))
        entry = change.after if after else change.before
        content = self.versions.content(path, entry, after=after) if entry and is_file(entry) else None
        return os.fsdecode(b"".join(content or ()))

    def _refs(self, names: Iterable[str], *, after: bool) -> dict[str, str]:
        packed = re.findall(r"(?m)^(\w+) (refs/.+)$", self._text(child(self._common, "packed-refs"), after=after))
        refs = {name: commit for commit, name in packed}
        for name in names:
            refs[name] = self._text(child(self._common, name), after=after).strip() or refs.get(name, "")
        return refs
