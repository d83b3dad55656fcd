"""The only code that changes a real repository's values. Landing, undo, redo and recovery all go this way:

1. `prepare` adds the objects, which changes no value. `in_the_way` compares, and `orphans` packs what would be let go.
2. `lock` takes git's own lock on each index. Then the values are compared again.
3. `move_refs` has git compare and swap the refs. The work tree's files change next.
4. `finish` gives new repositories their values, and renames each new index into place.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rig.core.basics import disk
from rig.core.basics.changes import Change, child
from rig.core.basics.errors import EditedOutside, GitError
from rig.core.basics.files import Files
from rig.core.git import locks, writing
from rig.core.git.comparing import RealValues
from rig.core.git.values import HEAD, GitChange, Pack, applied, combined, gaps

if TYPE_CHECKING:
    from rig.core.sandbox.reader import Reader

# As `git fetch` does, a small pack is taken apart, so that packs do not pile up.
_SMALL_PACK = 32 << 10
_NOT_WRITTEN = ("lfs", "modules", "worktrees", "rr-cache")


class Crossing:
    """Git's part of one transition. It starts no sandbox unless there are values, and raises GitError if git fails.

    `open_reader` makes these git directories writable: those of `commons` that are there. `moving` are the ones that
    the transition makes or removes, and `blocks` gives a stored pack.
    """

    def __init__(
        self,
        real: Files,
        open_reader: Callable[[Iterable[str]], "Reader"],
        blocks: Callable[[str], Iterable[bytes]],
        commons: Collection[str],
        moving: Collection[str],
        began: int,
    ) -> None:
        self._real, self._blocks, self._commons, self._moving, self.began = real, blocks, commons, moving, began
        self._now: RealValues = RealValues(real, lambda: open_reader(filter(self._now.exists, sorted(commons))))
        self._locked: list[str] = []
        # What `prepare` has settled: the changes, the git directories that go, and what waits for new ones.
        self.changes: list[GitChange] = []
        self._leaving: set[str] = set()
        self._coming: list[GitChange] = []
        self._later_packs: list[Pack] = []

    def in_the_way(self, changes: list[GitChange], earlier: Sequence[GitChange] = ()) -> list[str]:
        """What keeps these changes from following the earlier ones."""
        if not any(change.moves for change in changes):
            return []
        net = combined(earlier)
        whole = combined([*net, *changes])
        leaving = {change.place.folder for change in whole if change.is_removal}
        expected = (change for change in whole if change.moves and change.place.folder not in self._moving)
        gone = [change.path_of(HEAD) for change in expected if not self._now.exists(change.place.folder)]
        return [*gaps(net, changes)] or gone or self._now.in_the_way(whole, leaving)

    def require_free(self) -> None:
        if edited := self.in_the_way(self.changes):
            raise EditedOutside(edited)

    def made_and_used(self, changes: list[GitChange]) -> list[str]:
        """After a crash, a new repository is not taken away once it has values that rig did not give it."""
        made = [change.reversed() for change in changes if change.is_new]
        with contextlib.suppress(GitError):  # If git cannot read it, it was never finished.
            return self._now.in_the_way(made, {change.place.folder for change in made})
        return []

    def prepare(self, packs: list[Pack], changes: list[GitChange], steps: list[Change]) -> None:
        """Bring the objects. That changes nothing which git's user could notice."""
        removed = {step.path for step in steps if not step.after}
        self.changes = changes
        self._leaving = {each.place.folder for each in changes if child(each.place.folder, HEAD) in removed}
        self._coming = [each for each in changes if not self._now.exists(each.place.folder)]
        self._later_packs = [pack for pack in packs if not self._now.exists(pack.common)]
        self._bring(pack for pack in packs if pack.common not in self._leaving)

    def bring_if_pruned(self, packs: list[Pack], changes: list[GitChange]) -> None:
        """Git needs what comes back before it can tell what these changes would let go."""
        if self._now.lacking(changes):
            self._bring(packs)

    def _bring(self, packs: Iterable[Pack]) -> None:
        for pack in (each for each in packs if self._now.exists(each.common)):
            git = self._now.git(pack.common)
            file = git.programs.scratch / "incoming.pack"
            with file.open("xb") as opened:
                opened.writelines(self._blocks(pack.blob))
            if file.stat().st_size <= _SMALL_PACK and not pack.are_promised:
                git.run("unpack-objects", "-q", given=file)
            else:
                git.run("index-pack", "--stdin", *(["--promisor"] if pack.are_promised else []), given=file)
            file.unlink()

    def orphans(self) -> Iterator[tuple[str, Path]]:
        """Raises EditedOutside if the user's git has pruned something that the changes need."""
        changes = [change for change in self.changes if change.place.common not in self._leaving]
        if lacking := self._now.lacking(changes):
            raise EditedOutside(lacking)
        return self._now.orphans(changes)

    def _staying(self, changes: list[GitChange]) -> list[GitChange]:
        """Those whose git directory is there now, and does not go."""
        return [c for c in changes if c.place.folder not in self._leaving and self._now.exists(c.place.folder)]

    def lock(self) -> None:
        """Raises GitIsBusy if one of git's locks stays taken."""
        for change in self._staying(self.changes):
            locks.wait_for_refs(self._real, change)
            if (HEAD in change.moves or change.index() or not change.moves) and change.place.folder not in self._locked:
                locks.take(self._real, change.place.folder)
                self._locked.append(change.place.folder)

    def move_refs(self, changes: list[GitChange], message: str) -> None:
        """A value that somebody else has changed is left as it is."""
        changes = [change for change in self._staying(changes) if change.moves]
        for change in changes:
            now = self._now.refs(change.place).values
            # Git adds to HEAD's log only if the branch is moved from the work tree that has it.
            heads = (each.place for each in changes if HEAD in each.moves and each.place.common == change.place.folder)
            through = next(heads, change.place).folder
            wanted = applied(now, [change])
            if change.is_new:
                wanted |= {name: move.new for name, move in change.moves.items() if move.new}
            writing.set_refs(self._now.git(change.place.folder), self._now.git(through), now, wanted, message)

    def finish(self, message: str) -> None:
        if self._later_packs or self._coming:
            self._now.close()  # The next reader can also write to the repositories that have come since.
            self._bring(self._later_packs)
            self.move_refs(self._coming, message)
        for change in (each for each in self._staying(self.changes) if each.index() or not each.moves):
            now = self._now.index(change.place.folder) if change.moves else {}
            entries = {path: move.new for path, move in change.index().items() if now.get(f":{path}", "") == move.old}
            writing.set_index(self._now.git(change.place.folder), self._real, change.place, entries)
        self.close()
        self._sync()

    def _sync(self) -> None:
        """Git syncs the files that it writes, but not the folders that name them."""
        waiting = [*{*self._commons, *(change.place.folder for change in self.changes)}]
        while waiting and disk.WAITS_FOR_DISK:
            folder = waiting.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._real.open_folder(folder) as opened:
                if os.fstat(opened).st_mtime_ns >= self.began:
                    disk.sync_file(opened)
                if not folder.rpartition("/")[0].endswith("/objects"):
                    below = (each for each in os.scandir(opened) if each.is_dir() and each.name not in _NOT_WRITTEN)
                    is_recent = (each for each in below if len(each.name) != 2 or each.stat().st_mtime_ns >= self.began)
                    waiting += [child(folder, each.name) for each in is_recent]

    def close(self) -> None:
        try:
            self._now.close()
        finally:
            while self._locked:
                locks.release(self._real, self._locked.pop())
