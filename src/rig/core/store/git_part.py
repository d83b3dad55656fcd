"""Git's part of a transition. It starts no sandbox, and imports none, unless there are values to change."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from rig.core.basics.changes import Change, Entry, child, is_within, names_in, parent, parents
from rig.core.basics.errors import EditedOutside, GitError, UnderWay
from rig.core.basics.files import Files, blob_id_of_start
from rig.core.basics.repository import Repository, git_folders
from rig.core.basics.types import Limits
from rig.core.git import locks
from rig.core.git.folders import begun_since
from rig.core.git.history import read_tree, versions_in, versions_of
from rig.core.git.program import Git
from rig.core.git.values import COMMIT, HEAD, SUBMODULE, GitChange, Move, Pack, Place, combined, gaps, staged, tips
from rig.core.store.blobs import BLOCK, Blobs
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet

if TYPE_CHECKING:
    from rig.core.git.crossing import Crossing
    from rig.core.sandbox.draft import Draft
    from rig.core.sandbox.reader import Readers

# Files are stamped by a clock that lags this many nanoseconds behind.
CLOCK_LAG = 10_000_000


def _head(git: Git) -> str:
    return "".join(git.lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1)))


class GitReaders:
    def __init__(self, repository: Repository, state: Path, limits: Limits, blobs: Blobs) -> None:
        self.repository, self._state, self._limits, self.blobs = repository, state, limits, blobs

    @cached_property
    def readers(self) -> "Readers":
        from rig.core.sandbox.reader import Readers

        return Readers(self.repository, self._state, self._limits)

    def close(self) -> None:
        if "readers" in vars(self):
            self.readers.close()

    def part(self, real: Files, change_sets: list[ChangeSet], began: int = 0) -> "contextlib.closing[GitPart]":
        return contextlib.closing(GitPart(self, real, change_sets, began))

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
        """Work that sets uncommitted edits aside would revert a later commit of them. So it may not land past one.

        With a draft, they are as its call saw them, and there are none unless the user has used git since.
        """
        from rig.core.sandbox.draft import START
        from rig.core.sandbox.private_git import stamp_of_values

        found, places = [], self.places_of([change.path for change in change_set.own_work()], real)
        folders = {folder for place in places for folder in (place.folder, place.common)}
        times = (time for folder in folders for _, _, time, _ in stamp_of_values(real, folder))
        if not places or (draft and max(times) < change_set.began - CLOCK_LAG):
            return []
        with (
            contextlib.suppress(GitError),
            draft.reader(self.readers) if draft else contextlib.closing(self.readers.on_real_files()) as reader,
        ):
            for place in places:
                commit = _head(Git(reader, f"{START if draft else ''}{self.repository.absolute(place.folder)}"))
                found.append(GitChange(place, {COMMIT: Move(commit, commit)}))
        return found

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
            with contextlib.suppress(GitError), contextlib.closing(self.readers.on_real_files()) as reader:
                git = Git(reader, str(self.repository.git_folder))
                committed = versions_in(git, {path for path, _ in rest}, with_index=False)
                for path, entry in rest:
                    forms = versions_of(entry, partial(self._content, entry))
                    found.update((path, entry) for form in forms if (path, form) in committed)
        return found

    def _content(self, entry: Entry) -> bytes:
        return b"".join(self.blobs.blocks(entry.content))


class GitPart:
    def __init__(self, readers: GitReaders, real: Files, change_sets: list[ChangeSet], began: int) -> None:
        self._readers, self._real, self.began = readers, real, began
        self._places = [change.place for each in change_sets for change in (*each.git, *each.heads)]
        self._packs = [pack for each in change_sets for pack in each.packs]
        self._places += [Place(pack.common, pack.common) for pack in self._packs]
        self._agreed = {branch for each in change_sets for branch in each.moved_under_others}
        # The git directories that these change sets make or remove.
        heads = {c.path for each in change_sets if each.git_folders for c in each.changes if not (c.before and c.after)}
        self._moving = {place.folder for place in self._places if child(place.folder, "HEAD") in heads}
        # What `prepare` has settled: the changes, the git directories that go, and those that are yet to come.
        self.changes: list[GitChange] = []
        self._leaving: set[str] = set()
        self._coming: list[GitChange] = []
        self._later_packs: list[Pack] = []

    @cached_property
    def _crossing(self) -> "Crossing":
        from rig.core.git.crossing import Crossing

        return Crossing(self._readers.readers, self._real, self._places)

    def require_nothing_under_way(self, change_set: ChangeSet) -> None:
        """An abort of the user's merge or rebase would take with it whatever had landed meanwhile."""
        if change_set.began and change_set.is_noticeable():
            places = self._readers.places_of([change.path for change in change_set.own_work()], self._real)
            if signs := [sign for place in places for sign in begun_since(self._real, place.folder, change_set.began)]:
                raise UnderWay(signs)

    def under_way_since(self, change_set: ChangeSet, landed: int, earlier: list[Plan]) -> list[str]:
        """An undo does not move a HEAD under a merge or a rebase that the user has begun since it landed."""
        folders = (each.place.folder for each in change_set.git if COMMIT in each.changed())
        signs = (sign for folder in folders for sign in begun_since(self._real, folder, landed))
        return [sign for sign in signs if not any(is_within(step.path, sign) for p in earlier for step in p.steps)]

    def in_the_way(self, changes: list[GitChange], earlier: Sequence[GitChange] = ()) -> list[str]:
        """What keeps these changes from following the earlier ones."""
        if not any(change.moves for change in changes):
            return []
        net = combined(earlier)
        whole = combined([*net, *changes])
        leaving = {change.place.folder for change in whole if change.is_removal}
        expected = (change for change in whole if change.moves and change.place.folder not in self._moving)
        gone = [change.path_of(HEAD) for change in expected if not self._crossing.exists(change.place.folder)]
        return [*gaps(net, changes)] or gone or self._crossing.in_the_way(whole, leaving, self._agreed)

    def committed_since(self, change_set: ChangeSet, earlier: Sequence[GitChange] = ()) -> list[str]:
        """Those of its files that the user has committed since its `heads` were read."""
        found: list[str] = []
        for head in (each for each in change_set.heads if self._crossing.exists(each.place.folder)):
            if not self.in_the_way([head], earlier):
                continue
            git = self._crossing.git(head.place.folder)
            paths = names_in(head.place.work_tree, (change.path for change in change_set.own_work()))
            try:
                then, now = (read_tree(git, c, paths) if c else {} for c in (head.moves[COMMIT].old, _head(git)))
                found += [path for name, path in paths.items() if then.get(name) != now.get(name)]
            except GitError:  # That commit has been pruned.
                found += paths.values()
        return found

    def bringing_back(self, change_set: ChangeSet, earlier: Sequence[GitChange] = ()) -> list[str]:
        """The repositories in which it stands on a commit that the user has since let go, as by an amend."""
        listing = ("rev-list", "-1", "--ignore-missing", "--stdin", "--not", "--all")
        coming = [f"^{tip}" for each in earlier for tip in tips({name: m.new for name, m in each.moves.items()})]
        below = {common: ids + coming for common, ids in change_set.stands_on.items() if ids}
        commons = filter(self._crossing.exists, below)
        return [child(each, "refs") for each in commons if self._crossing.git(each).lines(*listing, given=below[each])]

    def against_held(self, change_set: ChangeSet) -> list[str]:
        return self.in_the_way(change_set.git) + self.in_the_way(change_set.heads) + self.bringing_back(change_set)

    def stranding(
        self, changes: list[GitChange], earlier: list[GitChange], brought: Callable[[str], set[str]]
    ) -> list[str]:
        """An undo lets go only of commits that a landing brought. The user may have deleted the ref that had others."""
        if not any(change.refs() for change in changes):
            return []
        if self._crossing.lacking(net := combined([*earlier, *changes])):
            self.prepare(self._packs, [], [])  # The user has pruned what comes back, and git needs it to tell.
        stranded = self._crossing.stranded(net)
        return [child(common, "refs") for common, commits in stranded if set(commits) - brought(common)]

    def made_and_used(self, changes: list[GitChange], is_forward: bool) -> list[str]:
        """After a crash, a new repository is not taken away once it has values that rig did not give it."""
        made = [change.reversed() for change in changes if change.is_new and not is_forward]
        with contextlib.suppress(GitError):  # If git cannot read it, it was never finished.
            return self._crossing.in_the_way(made, {change.place.folder for change in made}) if made else []
        return []

    def require_free(self, changes: list[GitChange]) -> None:
        if edited := self.in_the_way(changes):
            raise EditedOutside(edited)

    def prepare(self, packs: list[Pack], changes: list[GitChange], steps: list[Change]) -> None:
        """Bring the objects. That changes nothing which git's user could notice."""
        if not changes and not packs:
            return
        crossing, removed = self._crossing, {step.path for step in steps if not step.after}
        self.changes = changes
        self._leaving = {each.place.folder for each in changes if child(each.place.folder, "HEAD") in removed}
        self._coming = [each for each in changes if not crossing.exists(each.place.folder)]
        self._later_packs = [pack for pack in packs if not crossing.exists(pack.common)]
        for pack in (each for each in packs if each not in self._later_packs and each.common not in self._leaving):
            crossing.bring(pack.common, self._readers.blobs.blocks(pack.blob), are_promised=pack.are_promised)

    def orphans(self) -> Iterator[tuple[str, Path]]:
        """Raises EditedOutside if the user's git has pruned something that the changes need."""
        if changes := [change for change in self.changes if change.place.common not in self._leaving]:
            if lacking := self._crossing.lacking(changes):
                raise EditedOutside(lacking)
            yield from self._crossing.orphans(changes)

    def only_in_index(self, changes: list[GitChange], changing: Collection[str]) -> list[tuple[str, bytes]]:
        """The staged texts that these changes take away, for files that have other content by now."""
        found = []
        for change in (each for each in changes if each.place.work_tree and self._crossing.exists(each.place.folder)):
            paths: dict[str, str] = {}
            for name, move in change.index().items():
                path = child(change.place.work_tree, name)
                if path not in changing and move.old[:1] == "H":
                    on_disk = versions_of(self._real.describe(path), partial(self._real.read, path))
                    paths |= {v.id: path for v in staged(move.old) if v not in on_disk and v.mode != SUBMODULE}
            found += [(paths[blob], text) for blob, text in self._crossing.git(change.place.folder).contents(paths)]
        return found

    def lock(self) -> None:
        if self.changes:
            self._crossing.lock(self._staying())

    def _staying(self) -> list[GitChange]:
        return [change for change in self.changes if change.place.folder not in self._leaving]

    def move_refs(self, message: str) -> None:
        if self.changes:
            self._crossing.move_refs(self._staying(), message)

    def finish(self, message: str) -> None:
        if self._later_packs or self._coming:
            self._crossing.reopen()
            for pack in (pack for pack in self._later_packs if self._crossing.exists(pack.common)):
                self._crossing.bring(pack.common, self._readers.blobs.blocks(pack.blob), are_promised=pack.are_promised)
            self._crossing.move_refs(self._coming, message)
        if self.changes:
            self._crossing.write_indexes(self._staying())
        if "_crossing" in vars(self):
            self._crossing.close()
            self._crossing.sync(self.changes, self.began)

    def clear_away(self, changes: list[GitChange], began: int) -> None:
        for change in changes:
            locks.clear_away(self._real, change, began)

    def close(self) -> None:
        if "_crossing" in vars(self):
            self._crossing.close()
