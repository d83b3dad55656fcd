"""The work that is to be merged, and what it did in git."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from rig.core.basics.changes import Change, Entry, child, in_order, is_file, is_within
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.merging.inside.plan import BeforeAndAfter, GitWork, Stash

_STASH = "refs/stash"


class Versions(Protocol):
    """The two sides of the work."""

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        """None if it is no longer kept."""

    def unchanged(self, path: str) -> bytes:
        """What a file that the work left alone held at the time, as far as that is known."""

    def has_user_changed(self, path: str) -> bool:
        """Whether the real file has changed since the work began."""

    def added_by_user(self) -> Iterable[str]:
        """The real files that were not there when the work began, as far as that is known."""


class _LogLine(NamedTuple):
    """One move of a ref. A ref that is not there has an empty value."""

    old: str
    new: str
    message: str


def _read_log(text: str) -> list[_LogLine]:
    rows = re.findall(r"(?m)^(?:0+|(\w+)) (?:0+|(\w+)) [^\t\n]*\t?(.*)$", text)
    return [_LogLine(*row) for row in rows]


def _read_packed(text: str) -> dict[str, str]:
    return {name: commit for commit, name in re.findall(r"(?m)^(\w+) (refs/.+)$", text)}


def _only_in(stashes: list[Stash], others: list[Stash]) -> list[Stash]:
    """Two stashes that were made in one second can be just the same, so each counts."""
    spare, found = Counter(others), []
    for stash in stashes:
        spare[stash] -= 1
        if spare[stash] < 0:
            found.append(stash)
    return found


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
            if moves := self._logged(child(self._common, f"logs/{name}")):
                old[name] = moves[0].old
        switched_to = branches[1]
        if switched_to not in (branches[0], "HEAD", *changed) and (
            moves := self._logged(child(self._own, "logs/HEAD"))
        ):
            # A change set has no copy of a branch that it only switched to, and the user may have moved that since.
            old[switched_to] = new[switched_to] = moves[-1].new
        refs = {name: BeforeAndAfter(old.get(name, ""), new.get(name, "")) for name in old | new if name != _STASH}
        earlier, later = (self._stashes(after=after) for after in (False, True))
        return GitWork(
            branch=BeforeAndAfter(*branches),
            head=BeforeAndAfter(old.get(branches[0], heads[0]), new.get(branches[1], heads[1])),
            refs={name: ref for name, ref in refs.items() if ref.before != ref.after},
            added_stashes=_only_in(later, earlier),
            dropped_stashes=_only_in(earlier, later),
        )

    def has_user_moved_refs(self, real: Files) -> bool:
        """Whether HEAD or a ref that the work relies on has moved. That need not show in a file that it changed."""
        work = self.in_git()
        expected = {name: ref.before for name, ref in work.refs.items()}
        if not expected and work.branch.before == work.branch.after:
            return False
        if not {work.branch.after, *expected}.isdisjoint(self.busy_branches(real)):
            return True

        def read(folder: str, name: str) -> str:
            return os.fsdecode(real.read(child(folder, name))).strip()

        expected[work.branch.before] = work.head.before
        expected.setdefault(work.branch.after, work.head.after)
        expected.pop("HEAD", None)
        if read(self._own, "HEAD") != self._text(child(self._own, "HEAD"), after=False).strip():
            return True
        packed = _read_packed(read(self._common, "packed-refs"))
        return any((read(self._common, name) or packed.get(name, "")) != value for name, value in expected.items())

    def busy_branches(self, real: Files) -> list[str]:
        """The branches that the user is rebasing, or has in another work tree, unless the work went on with that."""
        linked = child(self._common, "worktrees")
        busy = []
        for folder in (self._common, *(real.children(linked) if real.is_folder(linked) else ())):
            paths = [child(folder, f"{kind}/head-name") for kind in ("rebase-merge", "rebase-apply")]
            if folder != self._own and child(folder, "logs/HEAD") not in self.changes:
                paths.append(child(folder, "HEAD"))
            busy += [os.fsdecode(real.read(path)).strip() for path in paths if path not in self.changes]
        return [text.removeprefix("ref: ") for text in busy if text]

    def _logged(self, log: str) -> list[_LogLine]:
        """The lines that the work added to a ref's log."""
        earlier, later = (self._text(log, after=after) for after in (False, True))
        return _read_log(later[len(earlier) :]) if later.startswith(earlier) else []

    def _stashes(self, *, after: bool) -> list[Stash]:
        """The list of stashes is the log of their ref, oldest first."""
        lines = _read_log(self._text(child(self._common, f"logs/{_STASH}"), after=after))
        return [Stash(line.new, line.message) for line in lines]

    def _text(self, path: str, *, after: bool) -> str:
        if not (change := self.changes.get(path)):
            return os.fsdecode(self.versions.unchanged(path))
        entry = change.after if after else change.before
        content = self.versions.content(path, entry, after=after) if entry and is_file(entry) else None
        return os.fsdecode(b"".join(content or ()))

    def _refs(self, names: Iterable[str], *, after: bool) -> dict[str, str]:
        refs = _read_packed(self._text(child(self._common, "packed-refs"), after=after))
        for name in names:
            refs[name] = self._text(child(self._common, name), after=after).strip() or refs.get(name, "")
        return refs
