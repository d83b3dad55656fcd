"""What a change set records in git's index and in commits, apart from what it does to the files on disk.

A secret or protected path may be recorded only as the user had it: on disk, in the index, or in a commit of theirs.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from rig.core.basics.changes import below, child, is_leaf, is_within, parents
from rig.core.basics.errors import GitError
from rig.core.facts.git import LINK, SUBMODULE, Difference, Git, Version
from rig.core.facts.history import Commit, History
from rig.core.facts.merges import Merges
from rig.core.facts.records import Recorded
from rig.core.facts.sources import Sides
from rig.core.facts.texts import plain_ids

# Takes a path, and whether it is a link.
IsWatched = Callable[[str, bool], bool]
_MAX_MERGES = 50
_MERGE_FILES, _PICK_FILES = ("MERGE_HEAD", "SQUASH_MSG"), ("CHERRY_PICK_HEAD", "REBASE_HEAD")
INDEX = "git's index"


class Staged(Struct, frozen=True):
    """A name in the index. It has several versions during a conflict."""

    versions: tuple[Version, ...] = ()
    # Whether git is told to skip it, or to assume that it is unchanged.
    is_overlooked: bool = False

    @property
    def version(self) -> Version | None:
        return self.versions[0] if self.versions else None


class Unseen(Struct, frozen=True):
    place: str
    difference: Difference


class Recording:
    """`work_tree` is None for a repository whose files are not in view."""

    def __init__(self, git: Git, history: History, sides: Sides, work_tree: str | None, is_watched: IsWatched) -> None:
        self.git, self.history, self._sides = git, history, sides
        self._work_tree, self._is_watched = work_tree, is_watched
        self.merges = Merges(git)

    def path(self, name: str) -> str:
        return child(self._work_tree or ".", name)

    def on_disk(self, name: str, *, after: bool) -> set[Version | None]:
        """The versions that the file on disk could be recorded as."""
        if self._work_tree is None:
            return set()
        path = self.path(name)
        entry = self._sides.entry(path, after=after)
        if not entry or not is_leaf(entry):
            return {None}
        mode = LINK if entry.kind == "link" else "100755" if entry.mode & 0o100 else "100644"
        return {Version(mode, blob) for blob in plain_ids(self._sides.files(path, after=after), path, entry)}

    def in_head(self, name: str, *, after: bool) -> Version | None:
        return self.git.tree((self.history.after if after else self.history.before).head, after=after).get(name)

    def _index_rows(self, after: bool) -> set[str]:
        if not self._sides.exists(child(self.git.folder, "index"), after=after):
            return set()
        return set(self.git.lines("ls-files", "--stage", "-v", "-z", after=after, end="\0"))

    @cached_property
    def _rows_before(self) -> set[str]:
        return self._index_rows(False)

    @cached_property
    def index_before(self) -> dict[str, Staged]:
        return _read_index(self._rows_before)

    @cached_property
    def index_changes(self) -> dict[str, tuple[Staged, Staged]]:
        """Each name whose entry differs, before and after."""
        index = self._sides.changes.get(child(self.git.folder, "index"))
        if not index or not index.matters:
            return {}
        if index.after and not index.after.staged:
            raise GitError("the index is malformed")
        rows_after = self._index_rows(True)
        old, new = _read_index(self._rows_before - rows_after), _read_index(rows_after - self._rows_before)
        return {name: (old.get(name, Staged()), new.get(name, Staged())) for name in sorted(old | new)}

    def _watches(self, difference: Difference) -> bool:
        return self._is_watched(self.path(difference.name), _is_link(difference))

    def watched_changes(self) -> list[Recorded]:
        found = [*self._in_commits(), *self._rewritten_away(), *self._in_index(), *self._left_behind()]
        return list(
            dict.fromkeys(Recorded(self.path(u.difference.name), _is_link(u.difference), u.place) for u in found)
        )

    def is_merge(self, commit: Commit) -> bool:
        return len(commit.parents) > 1 and commit.id not in self.history.after.stashes - self.history.after.named

    def _in_commits(self) -> Iterator[Unseen]:
        # A commit that the user has thrown away is not one that they have accepted.
        commits = [*self.history.new.values(), *self.history.revived]
        if sum(map(self.is_merge, commits)) > _MAX_MERGES:
            raise GitError("too many new merges to check")
        for commit in commits:
            watched = list(filter(self._watches, commit.differences))
            if self.is_merge(commit):
                suspects = self._not_as_git_merges(commit, watched)
            else:
                suspects = [each for each in watched if not self._is_users_own(each, commit)]
            yield from (Unseen(f"the commit {commit.id[:10]}", each) for each in suspects)

    def _not_as_git_merges(self, commit: Commit, from_first: list[Difference]) -> list[Difference]:
        others = commit.parents[1:]
        from_others = [
            each for other in others for each in self.git.differences(other, commit.id) if self._watches(each)
        ]
        watched = {each.name: each for each in (*from_others, *from_first)}
        return [each for name, each in watched.items() if not self._is_as_merged(name, commit)]

    def _is_as_merged(self, name: str, commit: Commit) -> bool:
        first, *others = commit.parents
        version = self.merges.version(commit.id, name)
        if merged := self.merges.of_commits(name, first, others):
            return version in merged
        # The user has settled the conflict. Keeping the first side cannot be told from leaving out the other.
        is_concluded = first == self.history.before.head and others == [self._being_merged(after=False)]
        return is_concluded and version in self._as_user_left_it(name) - {self.merges.version(first, name)}

    def _as_user_left_it(self, name: str) -> set[Version | None]:
        staged = self.index_before.get(name, Staged())
        # In a sparse checkout, a file that is not on disk has not been removed.
        return {staged.version} | (set() if staged.is_overlooked else self.on_disk(name, after=False))

    def _is_users_own(self, difference: Difference, commit: Commit) -> bool:
        name, history = difference.name, self.history
        if difference.new in self._as_user_left_it(name) and self._builds_on_head(difference, commit):
            return True
        # A rebase or a cherry-pick repeats what earlier commits did on another branch.
        earlier = history.log(history.before.held, set(commit.parents), [name])
        return self.merges.repeats(difference, [d for each in earlier for d in each.differences if d.name == name])

    def _builds_on_head(self, difference: Difference, commit: Commit) -> bool:
        """An amend or a squash starts from a commit below HEAD."""
        head = self.history.before.head
        if not commit.parents or difference.old == self.in_head(difference.name, after=False):
            return True
        return bool(head) and not self.history.only({commit.parents[0]}, {head}, "-1")

    def _rewritten_away(self) -> Iterator[Unseen]:
        """An amend or a rebase can also change a path by leaving out the user's change to it."""
        history = self.history
        watched = {d.name for commit in history.dropped for d in commit.differences if self._watches(d)}
        if not watched:
            return
        dropped = {commit.id for commit in history.dropped}
        for ref, tip in history.before.refs.items():
            if tip in dropped and history.after.refs.get(ref) in history.new:
                onto = history.after.refs[ref]
                while onto in history.new and history.new[onto].parents:
                    onto = history.new[onto].parents[0]
                for each in self.git.differences(tip, history.after.refs[ref]):
                    if each.name not in watched or each.new in self._as_user_left_it(each.name):
                        continue
                    if onto in history.new or each.new not in self.merges.of_commits(each.name, tip, [onto]):
                        yield Unseen(ref, each)

    def _being_merged(self, *, after: bool) -> str:
        """A squash leaves no MERGE_HEAD, but its message starts with the newest commit that it takes."""
        head, message = (self._sides.read(child(self.git.folder, name), 200, after=after) for name in _MERGE_FILES)
        squashed = re.search(rb"(?m)^commit (\w+)$", message)
        return (squashed[1] if squashed and not head else head).decode(errors="replace").strip()

    def _is_waiting(self, commit: str, *, after: bool) -> bool:
        """Any command can write the files that name one. So it has to be on a branch, and not below HEAD already."""
        tips = self.history.after if after else self.history.before
        if not (commit.isalnum() and tips.head) or self.history.only({commit}, tips.held | {tips.head}, "-1"):
            return False
        return bool(self.history.only({commit}, {tips.head}, "-1"))

    def _checked_out(self, name: str, *, after: bool) -> set[Version | None]:
        """What git itself leaves in the work tree: HEAD's version, or the merged one while a merge or a pick waits."""
        head = (self.history.after if after else self.history.before).head
        if self._is_waiting(theirs := self._being_merged(after=after), after=after):
            return self.merges.of_commits(name, head, [theirs])
        versions = {self.in_head(name, after=after)}  # Git may leave REBASE_HEAD behind when it is done.
        for file in _PICK_FILES:
            picked = self._sides.read(child(self.git.folder, file), 80, after=after).decode(errors="replace").strip()
            if self._is_waiting(picked, after=after):
                versions |= self.merges.of_pick(name, head, picked)
        return versions

    def _in_index(self) -> Iterator[Unseen]:
        for name, (old, new) in self.index_changes.items():
            difference = Difference(name, old.version, new.version)
            if self._watches(difference):
                allowed = self._as_user_left_it(name)
                if self.history.after.head:  # With no commit checked out, an empty index follows nothing.
                    allowed |= self._checked_out(name, after=True)
                # In a sparse checkout, a new file arrives in the index alone.
                is_sparse = not old.versions and self.on_disk(name, after=True) == {None}
                is_hidden = new.is_overlooked and not old.is_overlooked and not is_sparse
                if is_hidden or not allowed.issuperset(new.versions or [None]):
                    yield Unseen(INDEX, difference)

    @cached_property
    def _moved_with_head(self) -> list[Difference]:
        return list(filter(self._watches, self._between_heads))

    @cached_property
    def _between_heads(self) -> list[Difference]:
        """The names that differ between the old HEAD and the new one."""
        old, new = self.history.before.head, self.history.after.head
        if not new or old == new:
            return []
        commit = self.history.new.get(new)
        if commit and commit.parents[:1] == [old]:
            return commit.differences
        if old:
            return self.git.differences(old, new)
        # No commit was checked out, so the index has to stand for the old one.
        tree, staged = self.git.tree(new, after=True), {name: each.version for name, each in self.index_before.items()}
        differences = (Difference(name, staged.get(name), tree.get(name)) for name in {*tree, *staged})
        return [each for each in differences if each.old != each.new]

    def missing_from_disk(self) -> set[str]:
        """The files that HEAD gains and the disk does not. The next commit would remove them."""
        gained = (each.name for each in self._between_heads if each.new and not each.old and not _is_link(each))
        missing = [name for name in gained if not self._sides.exists(self.path(name), after=True)]
        # When HEAD only goes back, they were counted when they went, or the user removed them.
        if not missing or self._only_goes_back():
            return set()
        index = _read_index(self._index_rows(True))
        return {self.path(name) for name in missing if not index.get(name, Staged()).is_overlooked}

    def _only_goes_back(self) -> bool:
        return not self.history.only({self.history.after.head}, {self.history.before.head} - {""}, "-1")

    def _left_behind(self) -> Iterator[Unseen]:
        """If HEAD moved and a path did not, the next commit would change it, and pass for the user's own edit."""
        if not self._moved_with_head or self._only_goes_back():
            return  # After a reset, the path is as a later commit has it.
        for each in self._moved_with_head:
            name, wanted = each.name, self._checked_out(each.name, after=True)
            before = self.index_before.get(name, Staged())
            after = self.index_changes[name][1] if name in self.index_changes else before
            index_stays = before.version == each.old and after.version not in wanted
            was_on_disk, is_on_disk = (self.on_disk(name, after=side) for side in (False, True))
            file_stays = each.old in was_on_disk and wanted.isdisjoint(is_on_disk)
            if index_stays or (file_stays and not after.is_overlooked):
                yield Unseen(f"{INDEX}, which does not follow HEAD", each)

    def following_head(self) -> set[str]:
        """The watched paths on disk that go from what git had checked out to what it checks out now."""
        history, work_tree = self.history, self._work_tree
        is_merging = any(child(self.git.folder, name) in self._sides.changes for name in (*_MERGE_FILES, *_PICK_FILES))
        if work_tree is None or not (self._moved_with_head or is_merging):
            return set()
        old_head, new_head = history.before.head, history.after.head
        if not old_head or not new_head or not self.merges.bases(old_head, new_head):
            return set()  # Any command can make a commit with no parent, which then lacks all that is protected.
        found = set()
        for path, change in self._sides.changes.items():
            is_link = any(entry and entry.kind == "link" for entry in (change.before, change.after))
            if (
                (is_leaf(change.before) or is_leaf(change.after))
                and is_within(path, work_tree)
                and self._is_watched(path, is_link)
            ):
                name = below(path, work_tree)
                old, new = (self._checked_out(name, after=after) for after in (False, True))
                # With core.fileMode off, git does not mind the mode that a file had.
                was_unedited = not _blobs(old).isdisjoint(_blobs(self.on_disk(name, after=False)))
                if old != new and was_unedited and not new.isdisjoint(self.on_disk(name, after=True)):
                    found.add(path)
        folders = {folder for path in found for folder in parents(path)} & self._sides.changes.keys()
        comes_or_goes = (self._sides.changes[folder] for folder in folders)
        return found | {c.path for c in comes_or_goes if not c.edits and not (c.before and c.after)}


def _blobs(versions: set[Version | None]) -> set[str]:
    return {each.id if each else "" for each in versions}


def _is_link(difference: Difference) -> bool:
    """A submodule, like a link, decides what is at every path below it."""
    return any(version and version.mode in (LINK, SUBMODULE) for version in (difference.old, difference.new))


def _read_index(rows: set[str]) -> dict[str, Staged]:
    """From the rows of `git ls-files --stage -v`, as in `H 100644 ID 0<tab>name`."""
    versions: dict[str, list[Version]] = defaultdict(list)
    overlooked = set()
    for row in rows:
        about, _, name = row.partition("\t")
        tag, mode, blob, _ = about.split()
        if {"", ".", ".."} & set(name.split("/")):
            raise GitError("the index names a path that git would never write")
        versions[name].append(Version(mode, blob))
        if tag == "S" or tag.islower():
            overlooked.add(name)
    return {name: Staged(tuple(each), name in overlooked) for name, each in versions.items()}
