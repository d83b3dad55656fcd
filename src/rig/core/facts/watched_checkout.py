"""Compares the secret and protected paths in the index and on disk with what git has checked out."""

from collections.abc import Iterator
from functools import cached_property

from rig.core.basics.changes import below, child, is_leaf, is_within, parents
from rig.core.facts.git import Difference, Version
from rig.core.facts.recorded import INDEX, MERGE_FILES, PICK_FILES, Recording, Staged, Unseen, is_link
from rig.core.facts.sources import Sides


class WatchedCheckout:
    def __init__(self, recording: Recording, sides: Sides) -> None:
        self._recording, self._history = recording, recording.history
        self._git, self._merges = recording.git, recording.merges
        self._sides = sides

    def changes(self) -> list[Unseen]:
        return [*self._in_index(), *self._left_behind()]

    def _in_index(self) -> Iterator[Unseen]:
        for name, (old, new) in self._recording.index_changes.items():
            difference = Difference(name, old.version, new.version)
            if self._recording.watches(difference):
                allowed = self._recording.as_user_left_it(name)
                if self._history.after.head:  # With no commit checked out, an empty index follows nothing.
                    allowed |= self._recording.checked_out(name, after=True)
                # In a sparse checkout, a new file arrives in the index alone.
                is_sparse = not old.versions and self._recording.on_disk(name, after=True) == {None}
                is_hidden = new.is_overlooked and not old.is_overlooked and not is_sparse
                if is_hidden or not allowed.issuperset(new.versions or [None]):
                    yield Unseen(INDEX, difference)

    @cached_property
    def _moved_with_head(self) -> list[Difference]:
        return list(filter(self._recording.watches, self._between_heads))

    @cached_property
    def _between_heads(self) -> list[Difference]:
        """The names that differ between the old HEAD and the new one."""
        old, new = self._history.before.head, self._history.after.head
        if not new or old == new:
            return []
        commit = self._history.new.get(new)
        if commit and commit.parents[:1] == [old]:
            return commit.differences
        if old:
            return self._git.differences(old, new)
        # No commit was checked out, so the index has to stand for the old one.
        tree, staged = (
            self._git.tree(new, after=True),
            {name: each.version for name, each in self._recording.index_before.items()},
        )
        differences = (Difference(name, staged.get(name), tree.get(name)) for name in {*tree, *staged})
        return [each for each in differences if each.old != each.new]

    def missing_from_disk(self) -> set[str]:
        """The files that HEAD gains and the disk does not. The next commit would remove them."""
        gained = (each.name for each in self._between_heads if each.new and not each.old and not is_link(each))
        missing = [name for name in gained if not self._sides.exists(self._recording.path(name), after=True)]
        # When HEAD only goes back, they were counted when they went, or the user removed them.
        if not missing or self._only_goes_back():
            return set()
        index = self._recording.index_after()
        return {self._recording.path(name) for name in missing if not index.get(name, Staged()).is_overlooked}

    def _only_goes_back(self) -> bool:
        return not self._history.only({self._history.after.head}, {self._history.before.head} - {""}, "-1")

    def _left_behind(self) -> Iterator[Unseen]:
        """If HEAD moved and a path did not, the next commit would change it, and pass for the user's own edit."""
        if not self._moved_with_head or self._only_goes_back():
            return  # After a reset, the path is as a later commit has it.
        for each in self._moved_with_head:
            name, wanted = each.name, self._recording.checked_out(each.name, after=True)
            before = self._recording.index_before.get(name, Staged())
            after = self._recording.index_changes[name][1] if name in self._recording.index_changes else before
            was_on_disk, is_on_disk = (self._recording.on_disk(name, after=side) for side in (False, True))
            # A commit of what was staged leaves the user's further edits on disk. A file that changes is judged there.
            file_stays = was_on_disk == is_on_disk and before.version != each.new and wanted.isdisjoint(is_on_disk)
            if after.version not in wanted or (file_stays and is_on_disk and not after.is_overlooked):
                yield Unseen(f"{INDEX}, which does not follow HEAD", each)

    def following_head(self) -> set[str]:
        """The watched paths on disk that go from what git had checked out to what it checks out now."""
        history, work_tree = self._history, self._recording.work_tree
        is_merging = any(child(self._git.folder, name) in self._sides.changes for name in (*MERGE_FILES, *PICK_FILES))
        if work_tree is None or not (self._moved_with_head or is_merging):
            return set()
        old_head, new_head = history.before.head, history.after.head
        if not old_head or not new_head or not self._merges.bases(old_head, new_head):
            return set()  # Any command can make a commit with no parent, which then lacks all that is protected.
        found = set()
        for path, change in self._sides.changes.items():
            has_link = any(entry and entry.kind == "link" for entry in (change.before, change.after))
            if (
                (is_leaf(change.before) or is_leaf(change.after))
                and is_within(path, work_tree)
                and self._recording.is_watched(path, has_link)
            ):
                name = below(path, work_tree)
                old, new = (self._recording.checked_out(name, after=after) for after in (False, True))
                # With core.fileMode off, git does not mind the mode that a file had.
                was_unedited = not _blobs(old).isdisjoint(_blobs(self._recording.on_disk(name, after=False)))
                if old != new and was_unedited and not new.isdisjoint(self._recording.on_disk(name, after=True)):
                    found.add(path)
        folders = {folder for path in found for folder in parents(path)} & self._sides.changes.keys()
        comes_or_goes = (self._sides.changes[folder] for folder in folders)
        return found | {c.path for c in comes_or_goes if not c.edits and not (c.before and c.after)}


def _blobs(versions: set[Version | None]) -> set[str]:
    return {each.id if each else "" for each in versions}
