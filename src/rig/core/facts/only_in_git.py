"""Sorts what a change set records in git by whether the diff of the files on disk shows it."""

from collections.abc import Callable

from rig.core.basics.changes import Change, Entry, GitChange, Taken
from rig.core.facts.git import LINK, Commit, Difference, Version
from rig.core.facts.recorded import INDEX, PICK_FILES, Recording, Unseen
from rig.core.facts.sources import Sides
from rig.core.facts.texts import MAX_COMPARED

# Beyond this many, a change that only git has is listed with its size, and without its text.
_MAX_TEXTS = 100


class OnlyInGit:
    """`prefix` names the repository, if it is not the work tree's own."""

    def __init__(
        self, recording: Recording, sides: Sides, may_be_folded: Callable[[str], bool], prefix: str, rigs: set[str]
    ) -> None:
        self._recording, self._sides, self._may_be_folded = recording, sides, may_be_folded
        self._unseen: list[Unseen] = []
        # Git keeps these when the files change again.
        self.taken_from_disk: list[Taken] = []
        self._sort_commits()
        self._sort_rewritten(rigs)
        self._sort_index()
        versions = [v for each in self._unseen for v in (each.difference.old, each.difference.new) if v]
        self._sizes = recording.git.sizes((version.id for version in versions), after=True)
        small = [blob for blob, size in self._sizes.items() if size <= MAX_COMPARED]
        self.contents = {blob: recording.git.content(blob, after=True) for blob in small[:_MAX_TEXTS]}
        self.changes = [GitChange(prefix + each.place, self._change(each.difference)) for each in self._unseen]

    def _sort_commits(self) -> None:
        history = self._recording.history
        here = history.reached_through_new([history.after.head])
        stashed = history.reached_through_new(history.after.stashes)
        repeated = {(each.name, each.new) for commit in history.dropped for each in commit.differences}
        for commit in reversed(history.new.values()):
            for each in self._own_differences(commit):
                if (each.name, each.new) in repeated:
                    continue
                is_shown = commit.id in stashed or (commit.id in here and not self._is_folded(each))
                if not (is_shown and self._takes_from_disk(each)):
                    self._unseen.append(Unseen(f"the commit {commit.id[:10]}", each))

    def _own_differences(self, commit: Commit) -> list[Difference]:
        """What a merge brings from its other side is in that side's commits. What it leaves out is not."""
        recording = self._recording
        if not recording.is_merge(commit):
            return commit.differences
        other = commit.parents[1]
        # With no commit in common, all of the other side is new here.
        bases = recording.merges.bases(commit.parents[0], other)
        brought = {each for base in bases for each in recording.git.differences(base, other)}
        left_out = {each.name for each in brought} - {each.name for each in commit.differences}
        from_other = recording.git.differences(other, commit.id) if left_out else []
        self._unseen += [Unseen(f"the commit {commit.id[:10]}", each) for each in from_other if each.name in left_out]
        return [each for each in commit.differences if each not in brought]

    def _sort_rewritten(self, rigs: set[str]) -> None:
        """No new commit shows what an amend or a rebase leaves out."""
        history = self._recording.history
        for ref, old, new in history.rewritten(rigs):
            names = {each.name for commit in history.log({old}, {new}) for each in commit.differences}
            is_in_view = (old, new) == (history.before.head, history.after.head)
            for each in history.git.differences(old, new):
                if each.name in names and not (is_in_view and self._takes_from_disk(each)):
                    self._unseen.append(Unseen(ref, each))

    def _sort_index(self) -> None:
        recording = self._recording
        for name, (old, new) in recording.index_changes.items():
            is_settled = len(new.versions) <= 1 and old.version != new.version
            if is_settled and new.version != recording.in_head(name, after=True):
                difference = Difference(name, old.version, new.version)
                if self._is_brought_by_merge(difference):
                    continue
                if self._is_folded(difference) or not self._takes_from_disk(difference):
                    self._unseen.append(Unseen(INDEX, difference))

    def _is_brought_by_merge(self, difference: Difference) -> bool:
        """While a merge or a pick waits, the index has the other side's files, as the disk does."""
        folder, new = self._recording.git.folder, difference.new
        is_waiting = any(self._sides.exists(f"{folder}/{file}", after=True) for file in ("MERGE_HEAD", *PICK_FILES))
        is_new_text = new is not None and f"{folder}/objects/{new.id[:2]}/{new.id[2:]}" in self._sides.changes
        return is_waiting and not is_new_text and new in self._recording.on_disk(difference.name, after=True)

    def _is_folded(self, difference: Difference) -> bool:
        return bool(difference.new) and self._may_be_folded(self._recording.path(difference.name))

    def _takes_from_disk(self, difference: Difference) -> bool:
        path = self._recording.path(difference.name)
        for after in (True, False):
            if difference.new in self._recording.on_disk(difference.name, after=after):
                entry = self._sides.entry(path, after=after)
                replaced = difference.old.id if difference.old else ""
                self.taken_from_disk.append(Taken(path, entry.content if entry else "", replaced))
                return True
        return False

    def _change(self, difference: Difference) -> Change:
        return Change(self._recording.path(difference.name), self._entry(difference.old), self._entry(difference.new))

    def _entry(self, version: Version | None) -> Entry | None:
        if not version:
            return None
        if version.mode == LINK or version.id not in self._sizes:
            return Entry("link", content=self.contents.get(version.id, version.id.encode()).decode(errors="replace"))
        return Entry("file", int(version.mode[-3:], 8), version.id, self._sizes[version.id])
