"""Whether an amend or a rebase keeps the changes of the commits that it replaces."""

from collections import Counter, defaultdict
from functools import cache

from rig.core.basics.changes import name_of
from rig.core.facts import texts
from rig.core.facts.git import Commit, Difference, Git, Tree, Version

_MOST_LOST = 0.5
_MAX_NEW_NAMES = 20


def find_replays(old: list[Commit], new: list[Commit]) -> dict[str, list[Commit]]:
    """For each old commit, the new ones that are it again, however a conflict was settled.

    Git keeps a commit's subject and its author's date. If fewer commits have those than before, none is known to stay.
    """
    alike = defaultdict(list)
    for commit in new:
        if commit.differences:
            alike[commit.written, commit.subject].append(commit)
    counts = Counter((commit.written, commit.subject) for commit in old)
    found = {key: alike[key] if len(alike[key]) >= count else [] for key, count in counts.items()}
    return {commit.id: found[commit.written, commit.subject] for commit in old}


class Rewrite:
    """A branch's files before and after. It serves for commits that were squashed, reworded, moved or dropped."""

    def __init__(self, git: Git, old_tip: str, new_tip: str) -> None:
        self._git = git
        self._old: Tree = git.tree(old_tip, after=False)
        self._new: Tree = git.tree(new_tip, after=True)
        self._text = cache(self._read)

    def loses(self, change: Difference) -> bool:
        """A change that a later commit had already taken back is not the rewrite's loss."""
        old, new = self._old.get(change.name), self._new.get(change.name)
        if old == new or not self._has(change, old):
            return False
        return not any(self._has(change, each) for each in ([new] if new else [None, *self._renamed(change.name)]))

    def _renamed(self, name: str) -> list[Version]:
        """The new files that this one may have become, the likeliest first."""
        added = sorted(self._new.keys() - self._old.keys())
        added.sort(key=lambda each: (self._new[each] != self._old.get(name), name_of(each) != name_of(name)))
        return [self._new[each] for each in added[:_MAX_NEW_NAMES]]

    def _has(self, change: Difference, version: Version | None) -> bool:
        if version in (change.old, change.new):
            return version == change.new
        if not change.new or not version:
            return False
        if change.old and change.old.id == change.new.id:
            return version.mode == change.new.mode
        if not all(each.mode.startswith("100") for each in (change.old, change.new, version) if each):
            return True  # A link or a submodule has moved on, and has no text to compare.
        base = self._text(change.old.id) if change.old else b""
        return texts.share_of_edit_lost(base, self._text(change.new.id), self._text(version.id)) <= _MOST_LOST

    def _read(self, blob: str) -> bytes:
        return self._git.content(blob, after=True)[: texts.MAX_COMPARED]
