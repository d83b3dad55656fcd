"""How the store reaches git. It starts no sandbox, and imports none, until git is needed."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from rig.core.basics.changes import Entry, child, parent, parents
from rig.core.basics.errors import GitError
from rig.core.basics.files import FILES_CLOCK, Files, blob_id_of_start
from rig.core.basics.repository import Repository, git_folders
from rig.core.basics.types import Limits
from rig.core.git.crossing import Crossing
from rig.core.git.history import versions_in, versions_of
from rig.core.git.program import Git
from rig.core.git.values import HEAD, GitChange, Place
from rig.core.store.blobs import BLOCK, Blobs
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet, State

if TYPE_CHECKING:
    from rig.core.sandbox.draft import Draft
    from rig.core.sandbox.reader import Reader, Readers

# The files' clock lags up to two of its ticks behind. This is in nanoseconds.
CLOCK_LAG = max(10_000_000, round(2e9 * time.clock_getres(FILES_CLOCK)))


class Cautions(Protocol):
    """Reasons, from outside the core, why a change set does not fit what the user has done in git meanwhile.

    They only add conflicts. Without them it would land, and what it replaced would be kept.
    """

    def heads(self, change_set: ChangeSet, draft: "Draft | None") -> list[GitChange]: ...

    def against(self, state: State | None, change_set: ChangeSet, earlier: Sequence[Plan] = ()) -> list[str]:
        """The paths in the way of taking it out of that state. A new one has none. It may also raise a Conflict."""

    def close(self) -> None: ...


class GitReaders:
    def __init__(
        self,
        repository: Repository,
        state: Path,
        limits: Limits,
        blobs: Blobs,
        cautions: Callable[[Files], Cautions],
    ) -> None:
        self.repository, self._state, self._limits = repository, state, limits
        self._blobs, self._open_cautions = blobs, cautions

    @cached_property
    def readers(self) -> "Readers":
        from rig.core.sandbox.reader import Readers

        return Readers(self.repository, self._state, self._limits)

    def close(self) -> None:
        if "readers" in vars(self):
            self.readers.close()

    def crossing(self, real: Files, change_sets: list[ChangeSet], began: int = 0) -> "contextlib.closing[Crossing]":
        places = [change.place for each in change_sets for change in each.git]
        commons = {place.common for place in places} | {pack.common for each in change_sets for pack in each.packs}
        files = (change for each in change_sets if each.git for change in each.changes)
        come_or_go = {change.path for change in files if not (change.before and change.after)}
        moving = {place.folder for place in places if child(place.folder, HEAD) in come_or_go}
        return contextlib.closing(Crossing(real, self.on_real_files, self._blobs.blocks, commons, moving, began))

    def on_real_files(self, writable: Iterable[str] = ()) -> "Reader":
        return self.readers.on_real_files(writable)

    def cautions(self, real: Files) -> "contextlib.closing[Cautions]":
        return contextlib.closing(self._open_cautions(real))

    def places_of(self, paths: Collection[str], real: Files) -> list[Place]:
        """Those of the work trees that these paths lie in."""
        repository, found = self.repository, []
        for folder in sorted({".", *(above for each in set(map(parent, paths)) for above in (each, *parents(each)))}):
            if not folder.startswith("..") and real.status(child(folder, ".git")):
                folders = git_folders(repository.absolute(folder))
                if any(map(folders.common.is_relative_to, repository.trees)) and (folders.own / "HEAD").is_file():
                    found.append(Place(repository.relative(folders.own), repository.relative(folders.common), folder))
        return found

    def heads(self, change_set: ChangeSet, real: Files, draft: "Draft | None" = None) -> list[GitChange]:
        """The commits that its work trees have checked out, for the cautions to go by when it lands."""
        with self.cautions(real) as cautions:
            return cautions.heads(change_set, draft)

    def still_there(self, versions: Collection[tuple[str, Entry]]) -> set[tuple[str, Entry]]:
        """Those that are on disk or in a commit. A large file that has only grown still has its old version."""
        if not versions:
            return set()
        with Files(self.repository.top) as real:
            sizes = {
                path: status.st_size for path, _ in versions if (status := real.status(path)) and real.is_file(path)
            }
            files = (
                (p, entry) for p, entry in versions if p in sizes and (entry.size > BLOCK or entry.size == sizes[p])
            )
            found = {(p, entry) for p, entry in files if blob_id_of_start(real.blocks(p), entry.size) == entry.content}
        rest = {(path, entry) for path, entry in versions if not path.startswith("../")} - found
        if rest and (self.repository.git_folder / "HEAD").exists():
            with contextlib.suppress(GitError), contextlib.closing(self.on_real_files()) as reader:
                git = Git(reader, str(self.repository.git_folder))
                committed = versions_in(git, {path for path, _ in rest}, with_index=False)
                for path, entry in rest:
                    forms = versions_of(entry, partial(self._content, entry))
                    found.update((path, entry) for form in forms if (path, form) in committed)
        return found

    def _content(self, entry: Entry) -> bytes:
        return b"".join(self._blobs.blocks(entry.content))
