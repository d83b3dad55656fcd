"""Compares changes with the values that a real repository has now, and packs what they would let go."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git import writing
from rig.core.git.arrivals import is_partial, read_difference, require_whole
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

if TYPE_CHECKING:
    from rig.core.sandbox.reader import Reader

_EMPTY_PACK = 12 + 32


class RealValues:
    """`open_reader` is called when git is first needed. The methods raise GitError if git fails."""

    def __init__(self, real: Files, open_reader: Callable[[], "Reader"]) -> None:
        self._real, self._open_reader = real, open_reader
        self._reader: Reader | None = None
        self._gits: dict[str, Git] = {}
        self._read: dict[str, tuple[object, Refs]] = {}
        self._indexes: dict[str, tuple[object, Values]] = {}

    def close(self) -> None:
        """It can be used again, with a new reader."""
        reader, self._reader, self._gits = self._reader, None, {}
        if reader:
            reader.close()

    def exists(self, folder: str) -> bool:
        return self._real.is_file(child(folder, "HEAD"))

    def git(self, folder: str) -> Git:
        if folder not in self._gits:
            self._real.relock()
            self._reader = self._reader or self._open_reader()
            plain = Git(self._reader, os.path.normpath(self._real.top / folder))
            self._gits[folder] = starting_no_program(plain, writing.settings())
        return self._gits[folder]

    def refs(self, place: Place) -> Refs:
        from rig.core.sandbox.private_git import stamp_of_values  # Late, because most undos need no sandbox.

        stamp = [stamp_of_values(self._real, folder) for folder in {place.folder, place.common}]
        if place.folder not in self._read or self._read[place.folder][0] != stamp:
            is_reftable = self._real.is_folder(child(place.folder, "reftable"))
            self._read[place.folder] = (stamp, read_refs(self.git(place.folder), place, is_reftable=is_reftable))
        return self._read[place.folder][1]

    def index(self, folder: str) -> Values:
        status = self._real.status(child(folder, "index"))
        stamp = status and (status.st_ino, status.st_mtime_ns, status.st_size)
        if folder not in self._indexes or self._indexes[folder][0] != stamp:
            self._indexes[folder] = (stamp, read_index(self.git(folder)))
        return self._indexes[folder][1]

    def in_the_way(self, changes: list[GitChange], leaving: Collection[str]) -> list[str]:
        """What is not as the changes expect it. `leaving` git directories go, so they may hold nothing else."""
        found: list[str] = []
        for change in (each for each in changes if each.moves and self.exists(each.place.folder)):
            place, index = change.place, change.index()
            needs_index = place.folder in leaving or any(name.startswith(":") for name in change.moves)
            now = self.refs(place).values | (self.index(place.folder) if needs_index else {})
            names = [name for name, move in change.moves.items() if moved(name, now.get(name, ""), move) is None]
            if place.folder in leaving:
                names += [name for name in now if name not in change.moves and name not in JOTTINGS]
            elif any(move.new and not move.old for move in index.values()):
                names += _files_in_place_of_folders(applied(now, [change]), index)
            names += self._moved_destination(change, changes)
            found += map(change.path_of, names)
        return list(dict.fromkeys(found))

    def _moved_destination(self, change: GitChange, changes: list[GitChange]) -> list[str]:
        """The branch that HEAD switches to, if it has moved: the files and the index are of where it stood then."""
        head, common = change.changed().get(HEAD), change.place.common
        if not head or not head.new.startswith("ref: "):
            return []
        refs = applied(self.refs(Place(common, common)).values, (c for c in changes if c.place.folder == common))
        branch = head.new.removeprefix("ref: ")
        return [branch] if refs.get(branch, "") != change.moves[COMMIT].new else []

    def lacking(self, changes: list[GitChange]) -> list[str]:
        """The repositories that no longer have all that the changes name."""
        found = []
        for common, together in self.by_repository(changes):
            named = {tip for each in together for tip in tips({name: m.new for name, m in each.changed().items()})}
            known = [f"^{tip}" for tip in tips(self.refs(Place(common, common)).values)]
            partial = is_partial(self._real, common)
            entries = (move.new for each in together for move in each.index().values() if not partial)
            named |= {version.id for entry in entries for version in staged(entry) if version.mode != SUBMODULE}
            try:
                require_whole(self.git(common), [*named, *known], is_partial=partial)
            except GitError:
                found.append(child(common, "objects"))
        return found

    def by_repository(self, changes: list[GitChange]) -> Iterator[tuple[str, list[GitChange]]]:
        for common in filter(self.exists, sorted({each.place.common for each in changes})):
            if together := [each for each in changes if each.place.common == common and each.moves]:
                yield common, together

    def let_go(self, common: str, together: list[GitChange]) -> list[str]:
        """Revisions for what refs and stashes lead to now, and will not after these changes."""
        now = self.refs(Place(common, common)).values
        before, after = tips(now), tips(applied(now, [each for each in together if each.place.folder == common]))
        for change in (each for each in together if self.exists(each.place.folder)):
            before |= tips(self.refs(change.place).values)
            after |= tips({name: move.new for name, move in change.moves.items()})
        return [*(before - after), *(f"^{tip}" for tip in after)]

    def orphans(self, changes: list[GitChange]) -> Iterator[tuple[str, Path]]:
        """For each repository that has any: a pack of the commits and staged content that nothing would lead to."""
        for common, together in self.by_repository(changes):
            git, revisions = self.git(common), self.let_go(common, together)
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
        if replaced and (commit := self.refs(change.place).values.get(COMMIT)):
            fields = self.git(change.place.folder).fields("diff-index", "--cached", *RAW, commit)
            differing = {
                read_difference(about, name).name for about, name in zip(fields[::2], fields[1::2], strict=True)
            }
            replaced = {path: versions for path, versions in replaced.items() if path in differing}
        return {version.id for versions in replaced.values() for version in versions if version.mode != SUBMODULE}


def _files_in_place_of_folders(values: Values, changed: Collection[str]) -> list[str]:
    """Git would drop an entry without a word, to make way for one below or above it."""
    folders = {name.rpartition("/")[0] for name in values if name.startswith(":")}
    for folder in list(folders):
        while folder and (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return [f":{next(iter(changed))}"] if not folders.isdisjoint(values) else []
