"""Follows the user's uncommitted edits through git: into a stash or a commit, back out of it, or into nothing.

Work that leaves the disk but stays in git is called shelved. The ledger remembers its blob id, so that dropping the
stash or the commit later is seen for the loss that it is.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatch
from functools import cache, cached_property, partial

from rig.core.basics.changes import Change, Origin, below, child, is_file, is_leaf, name_of, parent, parents
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import may_hold
from rig.core.basics.repository import Repository, git_folders
from rig.core.facts import texts
from rig.core.facts.git import Difference, Git
from rig.core.facts.history import Commit, History
from rig.core.facts.owners import Owners
from rig.core.facts.recorded import Recording, Staged
from rig.core.facts.sources import Remembered, Sides

# An attribute that makes a file's bytes differ from its blob's, other than in line ends.
_CONVERSION = re.compile(r"(?m)^\s*(\S+).*\b(?:filter=|ident\b|working-tree-encoding=)")
# A merge may shift a word or two of an edit that it keeps.
_MOST_LOST = 0.1
# From this many files on, reading the index costs less than looking for each among git's objects.
_MANY = 100


class Edits:
    def __init__(
        self,
        repository: Repository,
        sides: Sides,
        git: Git,
        owners: Owners,
        history_of: Callable[[str], History],
        global_attributes: str,
    ) -> None:
        self._repository, self._sides, self._git = repository, sides, git
        self._owners = owners
        self._history_of, self._global_attributes = history_of, global_attributes
        # The git directories that now hold work of the user's, and so are no longer rig's own.
        self.keepers: set[str] = set()
        self._work_tree_around = cache(self._find_work_tree)

    def _find_work_tree(self, folder: str) -> tuple[str, str, str]:
        """The nearest work tree around a folder, its own git directory, and the one that has its objects."""
        repository = self._repository
        if folder == "." or folder.startswith(".."):
            return ".", repository.relative(repository.git_folder), repository.relative(repository.common)
        if self._sides.real.status(child(folder, ".git")):
            folders = git_folders(repository.absolute(folder))
            if any(folders.common.is_relative_to(tree) for tree in repository.trees):
                return folder, repository.relative(folders.own), repository.relative(folders.common)
        return self._work_tree_around(parent(folder))

    def _may_be_converted(self, path: str, common: str) -> bool:
        files = [child(common, "info/attributes"), *(child(folder, ".gitattributes") for folder in parents(path))]
        text = "\n".join(self._sides.read(file, 1 << 20, after=False).decode(errors="replace") for file in files)
        patterns = _CONVERSION.findall(f"{self._global_attributes}\n{text}")
        return any(
            pattern.startswith(("[attr]", '"')) or fnmatch(name_of(path), name_of(pattern)) for pattern in patterns
        )

    def ids(self, path: str, *, after: bool) -> tuple[str, ...]:
        """Every blob id that git may give the file."""
        entry = self._sides.entry(path, after=after)
        if not entry or not is_leaf(entry):
            return ()
        ids = texts.plain_ids(self._sides.files(path, after=after), path, entry)
        work_tree, own, common = self._work_tree_around(parent(path))
        if entry.kind == "file" and self._may_be_converted(path, common) and self._sides.real.is_folder(common):
            ids += (self._git.at(own).filtered_id(work_tree, below(path, work_tree), after=after),)
        return tuple(dict.fromkeys(ids))

    def gives_way_to_committed(self, change: Change, origin: Origin) -> bool:
        """Whether an edit puts text from git in place of the user's."""
        work_tree, own, common = self._work_tree_around(parent(change.path))
        if not change.after or change.after.content in origin.versions:
            return False  # It goes back to the user's own text, or to one of rig's versions of that.
        new = set(self.ids(change.path, after=True))
        if (committed := self._owners.baseline.get(change.path)) and committed.id in new:
            return True
        if not any(may_hold(self._sides.real, common, blob) for blob in new):
            return False
        if origin.placed_by_rig and not new.isdisjoint(version.id for version in self._owners.baseline.values()):
            return True  # It has moved, so git knows its committed text under another name.
        history = self._history_of(own)
        return not new.isdisjoint(
            _versions_in(history, history.before.held | {history.before.head}, below(change.path, work_tree))
        )

    def kept_by_refs(self, path: str, origin: Origin) -> set[str]:
        """The blobs that hold the user's text afterwards, on any branch or in any stash."""
        if kept := self.kept_by_stash(path, origin):
            return kept
        work_tree, own, _ = self._work_tree_around(parent(path))
        history = self._history_of(own)
        return _versions_in(history, history.after.held, below(path, work_tree)) & set(origin.versions)

    def note_keeper(self, path: str) -> None:
        self.keepers.add(self._work_tree_around(parent(path))[2])

    def kept_by_stash(self, path: str, origin: Origin) -> set[str]:
        """The blobs that hold the user's text in a new stash, or on a branch that HEAD has just left."""
        work_tree, own, _ = self._work_tree_around(parent(path))
        if not any(name.startswith(child(own, "")) for name in self._git_paths):
            return set()
        history, name = self._history_of(own), below(path, work_tree)
        for difference in history.set_aside.get(name, []):
            if difference.new and (
                difference.new.id in origin.versions or self._holds_edit(history.git, path, difference)
            ):
                return {difference.new.id}
        left = history.before.head
        if (
            left != history.after.head
            and left in history.after.named
            and history.only({left}, {history.after.head} - {""}, "-1")
        ):
            version = history.git.tree(left, after=False).get(name)
            return {version.id} & set(origin.versions) if version else set()
        return set()

    def taken_from_index(self, changes: list[Change]) -> dict[str, str]:
        """The paths that get the text which the user had staged for them, each with its blob id."""
        _, own, common = self._work_tree_around(".")
        arriving = {c.path: c.after.content for c in changes if c.after and is_file(c.after) and c.edits}
        if len(arriving) < _MANY and not any(may_hold(self._sides.real, common, blob) for blob in arriving.values()):
            return {}
        index = read_index(self._sides.read(child(own, "index"), after=False))
        entries = ((each.path, each.id.hex()) for each in (index.entries if index else ()) if not each.flags)
        staged = self._owners.staged_by_user((path, blob) for path, blob in entries if arriving.get(path) == blob)
        rows = {path: self._owners.remembered(path) for path in staged}
        return {path: staged[path] for path, row in rows.items() if not row or staged[path] not in row.versions}

    @cached_property
    def _git_paths(self) -> list[str]:
        return [path for path in self._sides.changes if name_of(path) in ("HEAD", "index", "stash")]

    def _holds_edit(self, git: Git, path: str, stashed: Difference) -> bool:
        """The command may have added to the file before it stashed it."""
        base = git.content(stashed.old.id, after=True) if stashed.old else b""
        kept = git.content(stashed.new.id, after=True) if stashed.new else b""
        return texts.share_of_edit_lost(base, self._sides.read(path, after=False), kept) <= _MOST_LOST


def _versions_in(history: History, tips: set[str], name: str) -> set[str]:
    commits = history.log(tips - {""}, set(), [name])
    return {each.new.id for commit in commits for each in commit.differences if each.new}


class Shelves:
    """What becomes of the user's work in the stashes, commits and index entries that a change set does away with."""

    def __init__(self, recording: Recording, sides: Sides, owners: Owners, ledger: Remembered) -> None:
        self._recording, self._history, self._git = recording, recording.history, recording.git
        self._sides, self._owners, self._ledger = sides, owners, ledger
        self.lost: set[str] = set()
        self.lost_staged: set[str] = set()
        # Paths whose file holds shelved work again, each with that work's blob id.
        self.returned: dict[str, str] = {}
        self.shelved: set[str] = set()
        # Staged text that is replaced, and lives on only in part. It is kept with the change set.
        self.displaced: dict[str, bytes] = {}

    def follow_dropped(self, rigs: dict[str, bool]) -> set[str]:
        """Returns the commits of the user's own stashes that are dropped with all of their work still there."""
        history, dropped = self._history, {commit.id: commit for commit in self._history.dropped}
        shelved = self._ledger.shelved(d.new.id for commit in dropped.values() for d in commit.differences if d.new)
        applied: set[str] = set()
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
        if work.new.id in _versions_in(self._history, self._history.after.held, work.name):
            self.shelved.add(work.new.id)
            return True
        for newer in self._newer_versions(work.name):
            if self._share_lost(work, self._git.content(newer, after=True)) <= _MOST_LOST:
                self.shelved.add(newer)
                return True
        return False

    def _is_on_disk(self, work: Difference) -> bool:
        on_disk = self._recording.on_disk(work.name, after=True)
        if work.new in on_disk or on_disk <= {None}:
            return work.new in on_disk
        return self._share_lost(work, self._sides.read(self._recording.path(work.name), after=True)) <= _MOST_LOST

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
            if self._owners.is_git_merge(path, partial(self._git.content, version.id, after=False)):
                continue
            # The user has staged this and then changed the file. It is lost unless most of it is in the file.
            work = Difference(name, committed, version)
            if min(self._share_lost(work, self._sides.read(path, after=after)) for after in (False, True)) > 0.5:
                self.lost_staged.add(path)
            self.displaced[path] = self._git.content(version.id, after=False)
