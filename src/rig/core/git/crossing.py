"""The only code that changes a real repository's values. Landing, undo, redo and recovery all go this way:

1. `bring` adds the objects, which changes no value. `in_the_way` compares, and `orphans` packs what would be let go.
2. `lock` takes git's own lock on each index, and compares again.
3. `move_refs` has git compare and swap the refs. The work tree's files change next.
4. `finish` gives new repositories their values, and renames each new index into place.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git import locks, writing
from rig.core.git.arrivals import being_rebased, is_partial, moved_under_others, read_difference, require_whole
from rig.core.git.program import RAW, Git, joined, starting_no_program
from rig.core.git.reading import Refs, read_index, read_refs
from rig.core.git.values import (
    COMMIT,
    HEAD,
    JOTTINGS,
    SUBMODULE,
    GitChange,
    Place,
    Values,
    applied,
    moved,
    staged,
    tips,
)
from rig.core.sandbox.private_git import stamp_of_values
from rig.core.sandbox.reader import Reader, Readers

# As `git fetch` does, a small pack is taken apart, so that packs do not pile up.
_SMALL_PACK = 32 << 10
_EMPTY_PACK = 12 + 32
_NOT_WRITTEN = ("lfs", "modules", "worktrees", "rr-cache")


class Crossing:
    """The git directories of `places` are writable in its sandbox. Its methods raise GitError if git fails."""

    def __init__(self, readers: Readers, real: Files, places: Iterable[Place]) -> None:
        self._readers, self._real = readers, real
        self._commons = sorted({place.common for place in places})
        self._reader: Reader | None = None
        self._gits: dict[str, Git] = {}
        self._read: dict[str, tuple[object, Refs]] = {}
        self._indexes: dict[str, tuple[object, Values]] = {}
        self._locked: list[str] = []

    def exists(self, folder: str) -> bool:
        return self._real.is_file(child(folder, "HEAD"))

    def git(self, folder: str) -> Git:
        if folder not in self._gits:
            self._real.relock()
            self._reader = self._reader or self._readers.on_real_files(filter(self.exists, self._commons))
            plain = Git(self._reader, os.path.normpath(self._real.top / folder))
            self._gits[folder] = starting_no_program(plain, writing.settings())
        return self._gits[folder]

    def _refs(self, place: Place) -> Refs:
        stamp = [stamp_of_values(self._real, folder) for folder in {place.folder, place.common}]
        if place.folder not in self._read or self._read[place.folder][0] != stamp:
            is_reftable = self._real.is_folder(child(place.folder, "reftable"))
            self._read[place.folder] = (stamp, read_refs(self.git(place.folder), place, is_reftable=is_reftable))
        return self._read[place.folder][1]

    def _index(self, folder: str) -> Values:
        status = self._real.status(child(folder, "index"))
        stamp = status and (status.st_ino, status.st_mtime_ns, status.st_size)
        if folder not in self._indexes or self._indexes[folder][0] != stamp:
            self._indexes[folder] = (stamp, read_index(self.git(folder)))
        return self._indexes[folder][1]

    def bring(self, common: str, pack: Iterable[bytes], *, are_promised: bool) -> None:
        git = self.git(common)
        file = git.programs.scratch / "incoming.pack"
        with file.open("xb") as opened:
            opened.writelines(pack)
        if file.stat().st_size <= _SMALL_PACK and not are_promised:
            git.run("unpack-objects", "-q", given=file)
        else:
            git.run("index-pack", "--stdin", *(["--promisor"] if are_promised else []), given=file)
        file.unlink()

    def in_the_way(self, changes: list[GitChange], leaving: Collection[str], agreed: Collection[str] = ()) -> list[str]:
        """What is not as the changes expect it. `leaving` git directories go, so they may hold nothing else.

        `agreed` are the branches that may move under another work tree.
        """
        found: list[str] = []
        for change in (each for each in changes if each.moves and self.exists(each.place.folder)):
            place, index = change.place, change.index()
            refs = self._refs(place)
            needs_index = place.folder in leaving or any(name.startswith(":") for name in change.moves)
            now = refs.values | self._index(place.folder) if needs_index else refs.values
            names = [name for name, move in change.moves.items() if moved(name, now.get(name, ""), move) is None]
            if place.folder in leaving:
                names += [name for name in now if name not in change.moves and name not in JOTTINGS]
            elif any(move.new and not move.old for move in index.values()):
                names += _files_in_place_of_folders(applied(now, [change]), index)
            together = [each for each in changes if each.place.common == place.common]
            in_use = refs.checked_out | being_rebased(self._real, place.common, together)
            names += [name for name in moved_under_others(together, in_use - set(agreed)) if name in change.moves]
            names += self._moved_destination(change, together)
            found += map(change.path_of, names)
        return list(dict.fromkeys(found))

    def _moved_destination(self, change: GitChange, together: list[GitChange]) -> list[str]:
        """The branch that HEAD switches to, if it has moved: the files and the index are of where it stood then."""
        head, common = change.changed().get(HEAD), change.place.common
        if not head or not head.new.startswith("ref: "):
            return []
        refs = applied(self._refs(Place(common, common)).values, (c for c in together if c.place.folder == common))
        branch = head.new.removeprefix("ref: ")
        return [branch] if refs.get(branch, "") != change.moves[COMMIT].new else []

    def lacking(self, changes: list[GitChange]) -> list[str]:
        """The repositories that no longer have all that the changes name."""
        found = []
        for common, together in self._by_repository(changes):
            named = {tip for each in together for tip in tips({name: m.new for name, m in each.changed().items()})}
            known = [f"^{tip}" for tip in tips(self._refs(Place(common, common)).values)]
            partial = is_partial(self._real, common)
            entries = (move.new for each in together for move in each.index().values() if not partial)
            named |= {version.id for entry in entries for version in staged(entry) if version.mode != SUBMODULE}
            try:
                require_whole(self.git(common), [*named, *known], is_partial=partial)
            except GitError:
                found.append(child(common, "objects"))
        return found

    def _by_repository(self, changes: list[GitChange]) -> Iterator[tuple[str, list[GitChange]]]:
        for common in filter(self.exists, self._commons):
            if together := [each for each in changes if each.place.common == common and each.moves]:
                yield common, together

    def _let_go(self, common: str, together: list[GitChange]) -> list[str]:
        """Revisions for what refs and stashes lead to now, and will not after these changes."""
        now = self._refs(Place(common, common)).values
        before, after = tips(now), tips(applied(now, [each for each in together if each.place.folder == common]))
        for change in (each for each in together if self.exists(each.place.folder)):
            before |= tips(self._refs(change.place).values)
            after |= tips({name: move.new for name, move in change.moves.items()})
        return [*(before - after), *(f"^{tip}" for tip in after)]

    def stranded(self, changes: list[GitChange]) -> Iterator[tuple[str, list[str]]]:
        """For each repository, the commits that no ref would lead to."""
        for common, together in self._by_repository(changes):
            with contextlib.suppress(GitError):  # Something that comes back is missing, which stops the undo later.
                yield common, self.git(common).lines("rev-list", "--stdin", given=self._let_go(common, together))

    def orphans(self, changes: list[GitChange]) -> Iterator[tuple[str, Path]]:
        """For each repository that has any: a pack of the commits and staged content that nothing would lead to."""
        for common, together in self._by_repository(changes):
            git, revisions = self.git(common), self._let_go(common, together)
            for change in (each for each in together if self.exists(each.place.folder)):
                revisions += self._only_staged(change)
                for name in (name for name, move in change.refs().items() if not move.new and name.startswith("refs/")):
                    revisions += git.lines("rev-list", "-g", "--ignore-missing", name, "--")  # Its log goes with it.
            if any(not revision.startswith("^") for revision in revisions):
                file = git.programs.scratch / f"{os.urandom(4).hex()}.pack"
                options = ("-q", "--stdout", "--revs", "--missing=allow-any")
                git.run("pack-objects", *options, given=joined(revisions), to=file)
                if file.stat().st_size > _EMPTY_PACK:
                    yield common, file

    def _only_staged(self, change: GitChange) -> set[str]:
        """The blobs that the change takes out of the index, and that HEAD does not have in their place."""
        replaced = {path: staged(move.old) for path, move in change.index().items() if move.old}
        if replaced and (commit := self._refs(change.place).values.get(COMMIT)):
            fields = self.git(change.place.folder).fields("diff-index", "--cached", *RAW, commit)
            differing = {
                read_difference(about, name).name for about, name in zip(fields[::2], fields[1::2], strict=True)
            }
            replaced = {path: versions for path, versions in replaced.items() if path in differing}
        return {version.id for versions in replaced.values() for version in versions if version.mode != SUBMODULE}

    def lock(self, changes: list[GitChange]) -> None:
        """Raises GitIsBusy if one of git's locks stays taken."""
        for change in (each for each in changes if self.exists(each.place.folder)):
            locks.wait_for_refs(self._real, change)
            if (HEAD in change.moves or change.index() or not change.moves) and change.place.folder not in self._locked:
                locks.take(self._real, change.place.folder)
                self._locked.append(change.place.folder)

    def move_refs(self, changes: list[GitChange], message: str) -> None:
        """A value that somebody else has changed is left as it is."""
        for change in (each for each in changes if each.moves and self.exists(each.place.folder)):
            now = self._refs(change.place).values
            # Git adds to HEAD's log only if the branch is moved from the work tree that has it.
            heads = (each.place for each in changes if HEAD in each.moves and each.place.common == change.place.folder)
            through = next((place.folder for place in heads if self.exists(place.folder)), change.place.folder)
            wanted = applied(now, [change])
            if change.is_new:
                wanted |= {name: move.new for name, move in change.moves.items() if move.new}
            writing.set_refs(self.git(change.place.folder), self.git(through), now, wanted, message)

    def reopen(self) -> None:
        """From now on, git can also write to the repositories that have come since."""
        if self._reader:
            self._reader.close()
        self._reader, self._gits = None, {}

    def write_indexes(self, changes: list[GitChange]) -> None:
        for change in (each for each in changes if (each.index() or not each.moves) and self.exists(each.place.folder)):
            now = self._index(change.place.folder) if change.moves else {}
            entries = {path: move.new for path, move in change.index().items() if now.get(f":{path}", "") == move.old}
            writing.set_index(self.git(change.place.folder), self._real, change.place, entries)

    def sync(self, changes: list[GitChange], since: int) -> None:
        """Git syncs the files that it writes, but not the folders that name them."""
        waiting = [*{*self._commons, *(change.place.folder for change in changes)}]
        while waiting and disk.WAITS_FOR_DISK:
            folder = waiting.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._real.open_folder(folder) as opened:
                if os.fstat(opened).st_mtime_ns >= since:
                    disk.sync_file(opened)
                if not folder.rpartition("/")[0].endswith("/objects"):
                    below = (each for each in os.scandir(opened) if each.is_dir() and each.name not in _NOT_WRITTEN)
                    is_recent = (each for each in below if len(each.name) != 2 or each.stat().st_mtime_ns >= since)
                    waiting += [child(folder, each.name) for each in is_recent]

    def close(self) -> None:
        try:
            self.reopen()
        finally:
            while self._locked:
                locks.release(self._real, self._locked.pop())


def _files_in_place_of_folders(values: Values, changed: Collection[str]) -> list[str]:
    """Git would drop an entry without a word, to make way for one below or above it."""
    folders = {name.rpartition("/")[0] for name in values if name.startswith(":")}
    for folder in list(folders):
        while folder and (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return [f":{next(iter(changed))}"] if not folders.isdisjoint(values) else []
