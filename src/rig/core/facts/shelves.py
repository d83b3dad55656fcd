"""What becomes of the user's work in the stashes, commits and index entries that a change set does away with."""

from functools import partial

from rig.core.facts import texts
from rig.core.facts.git import Commit, Difference, Version
from rig.core.facts.owners import Owners
from rig.core.facts.recorded import Recording, Staged
from rig.core.facts.sources import Remembered, Sides

# Text that the user staged, and then changed in the file, is lost only if more than this of it is gone.
_MOST_STAGED_LOST = 0.5
_MAX_NEW_NAMES = 20


class Shelves:
    def __init__(self, recording: Recording, sides: Sides, owners: Owners, ledger: Remembered) -> None:
        self._recording, self._history, self._git = recording, recording.history, recording.git
        self._sides, self._owners, self._ledger = sides, owners, ledger
        self.lost: set[str] = set()
        self.lost_staged: set[str] = set()
        # Paths whose file holds shelved work again, each with that work's blob id.
        self.returned: dict[str, str] = {}
        self.shelved: set[str] = set()
        # The user's text that goes from a stash back into the index.
        self.restaged: set[str] = set()
        # Staged text that is replaced, and lives on only in part. It is kept with the change set.
        self.displaced: dict[str, bytes] = {}
        self._staged_in_stashes: set[Difference] = set()

    def follow_dropped(self, rigs: dict[str, bool]) -> set[str]:
        """Returns the commits of the user's own stashes that are dropped with all of their work still there."""
        history, dropped = self._history, {commit.id: commit for commit in self._history.dropped}
        shelved = self._ledger.shelved(d.new.id for commit in dropped.values() for d in commit.differences if d.new)
        applied: set[str] = set()
        stashes = [dropped[stash] for stash in history.before.stashes & dropped.keys()]
        # A stash's second parent has what was staged.
        indexes = [dropped[part] for stash in stashes for part in stash.parents[1:2] if part in dropped]
        self._staged_in_stashes = {each for commit in indexes for each in commit.differences}
        self._staged_in_stashes -= {each for stash in stashes for each in stash.differences}
        for stash in (history.before.stashes - history.after.held) & dropped.keys():
            parts = [dropped[part] for part in (stash, *dropped[stash].parents[1:]) if part in dropped]
            if not rigs.get(stash) and all(self._survives(each) for part in parts for each in part.differences):
                applied.update(part.id for part in parts)
        for commit in dropped.values():
            for each in commit.differences:
                if each.new and each.new.id in shelved and not self._survives(each):
                    self.lost.add(self._recording.path(each.name))
        return applied

    def _survives(self, work: Difference) -> bool:
        recording, path = self._recording, self._recording.path(work.name)
        if not work.new:
            return None in recording.on_disk(work.name, after=True)
        if work in self._staged_in_stashes and self._survives_as_staged(work, work.new):
            return True
        entry, row = self._sides.entry(path, after=False), self._owners.remembered(path)
        is_edited_version = row and entry and row.content == entry.content and work.new.id in row.versions
        if row and is_edited_version and work.old:
            # Version 1 went on with a file's versions after it had gone back to the committed text.
            is_edited_version = work.old.id not in (row.content, *row.versions[row.versions.index(work.new.id) :])
        if (is_edited_version and path not in self._sides.changes) or self._is_on_disk(work):
            self.returned[path] = work.new.id
            return True
        is_staged = recording.index_before.get(work.name) == Staged((work.new,))
        if is_staged and work.name not in recording.index_changes and not self._ledger.staged_by_rig([work.new.id]):
            return True
        if work.new.id in self._history.versions_in(self._history.after.held, work.name):
            self.shelved.add(work.new.id)
            return True
        for newer in self._newer_versions(work.name):
            if self._share_lost(work, self._git.content(newer, after=True)) <= texts.SHIFTED_BY_A_MERGE:
                self.shelved.add(newer)
                return True
        if moved_to := self._new_name(work):
            self.returned[moved_to] = work.new.id
        return bool(moved_to)

    def _survives_as_staged(self, work: Difference, version: Version) -> bool:
        path, change = self._recording.path(work.name), self._recording.index_changes.get(work.name)
        if change and change[1].version == version:
            self.restaged.add(version.id)
            return True
        if self._share_lost(work, self._sides.read(path, after=True)) > _MOST_STAGED_LOST:
            return False
        self.displaced[path] = self._git.content(version.id, after=False)
        return True

    def _new_name(self, work: Difference) -> str | None:
        """Git takes a stashed edit to the file's new name, if that has been renamed meanwhile."""
        sides = self._sides
        if not work.old or sides.exists(self._recording.path(work.name), after=True):
            return None
        edited = [c.path for c in sides.changes.values() if c.edits and ".git" not in c.path.split("/")]
        for path in edited[:_MAX_NEW_NAMES]:
            before, after = (self._share_lost(work, sides.read(path, after=side)) for side in (False, True))
            if after <= texts.SHIFTED_BY_A_MERGE < before:
                return path
        return None

    def _is_on_disk(self, work: Difference) -> bool:
        on_disk = self._recording.on_disk(work.name, after=True)
        if work.new in on_disk or on_disk <= {None}:
            return work.new in on_disk
        text = self._sides.read(self._recording.path(work.name), after=True)
        return self._share_lost(work, text) <= texts.SHIFTED_BY_A_MERGE

    def _newer_versions(self, name: str) -> list[str]:
        held = self._history.reached_through_new(self._history.after.held)
        commits: list[Commit] = [commit for commit in self._history.new.values() if commit.id in held]
        return [each.new.id for commit in commits for each in commit.differences if each.name == name and each.new]

    def _share_lost(self, work: Difference, candidate: bytes) -> float:
        base, edited = (self._git.content(v.id, after=False) if v else b"" for v in (work.old, work.new))
        return texts.share_of_edit_lost(base, edited, candidate)

    def follow_commits(self) -> None:
        """Text that only the index had is shelved by the commit that takes it."""
        recording = self._recording
        for commit in self._history.new.values():
            new = {recording.path(each.name): (each.name, each.new) for each in commit.differences if each.new}
            for path in self._owners.staged_by_user((path, version.id) for path, (_, version) in new.items()):
                name, version = new[path]
                was_staged = recording.index_before.get(name) == Staged((version,))
                if was_staged and version.id not in {each.id for each in recording.on_disk(name, after=False) if each}:
                    self.shelved.add(version.id)

    def follow_index(self) -> None:
        recording = self._recording
        replaced = {
            name: old.version
            for name, (old, _) in recording.index_changes.items()
            if len(old.versions) == 1 and old.version and old.version.mode.startswith("100")
        }
        differences = [each for commit in self._history.new.values() for each in commit.differences]
        parents_had = {d.old.id for d in differences if d.old} - {d.new.id for d in differences if d.new}
        still_staged = {version.id for _, new in recording.index_changes.values() for version in new.versions}
        known = parents_had | still_staged | self._ledger.staged_by_rig(version.id for version in replaced.values())
        for name, version in replaced.items():
            path = recording.path(name)
            if version.id in known or self._owners.baseline.get(path) == version:
                continue
            row, committed = self._owners.remembered(path), recording.in_head(name, after=False)
            elsewhere = {committed, *recording.on_disk(name, after=False), *recording.on_disk(name, after=True)}
            if version.id in {each.id for each in elsewhere if each} or (row and version.id in row.versions):
                continue
            if version.id in self._newer_versions(name):
                self.shelved.add(version.id)
                continue
            if self._owners.merge.wrote(path, partial(self._git.content, version.id, after=False)):
                continue
            # The user has staged this and then changed the file. It is lost unless most of it is in the file.
            work = Difference(name, committed, version)
            shares = (self._share_lost(work, self._sides.read(path, after=after)) for after in (False, True))
            if min(shares) > _MOST_STAGED_LOST:
                self.lost_staged.add(path)
            self.displaced[path] = self._git.content(version.id, after=False)
