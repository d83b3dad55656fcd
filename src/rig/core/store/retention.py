"""Keeps the state within its limits. What goes without a yes is in `Rank`, and in `forget`."""

import os
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.changes import Entry, is_file
from rig.core.basics.files import Files
from rig.core.basics.state import private_folder
from rig.core.basics.types import Limits, Tell
from rig.core.store.blobs import Blobs, Rank
from rig.core.store.catalogue import Catalogue
from rig.core.store.database import Database
from rig.core.store.keeping import Replaced
from rig.core.store.records import ChangeSet

_DAY = 86_400
_NEEDED = "SELECT blob FROM uses WHERE rank = 3"
_STAYING = f"""SELECT (SELECT total(length(content)) FROM blobs WHERE id IN ({_NEEDED}))
    + (SELECT total(length(content)) FROM blocks WHERE id IN (SELECT block FROM parts WHERE blob IN ({_NEEDED})))
    + (SELECT total(size) FROM change_sets WHERE NOT is_rebuildable)"""
_OWN_SIZE = f"SELECT total(size) FROM blobs WHERE id IN ({_NEEDED} AND change_set = ?)"
_DROPPED = {
    Rank.GIVEN_UP: "what you agreed was too large to keep",
    Rank.REBUILDABLE: "old versions of files that a tool can rebuild",
    Rank.SUPERSEDED: "versions that one call wrote and a later one overwrote",
    Rank.NEEDED: "the oldest change sets, as you allowed",
}

# Takes paths, each with a version of it, and gives those that are on disk or in the user's commits.
StillThere = Callable[[Collection[tuple[str, Entry]]], Collection[tuple[str, Entry]]]


class Retention:
    def __init__(
        self, database: Database, blobs: Blobs, catalogue: Catalogue, state: Path, limits: Limits, tell: Tell
    ) -> None:
        self._database, self._blobs, self._catalogue = database, blobs, catalogue
        self._state, self._limits, self._tell = state, limits, tell
        self._limit = limits.state_mb << 20

    def _used(self) -> int:
        return int(self._database.value("SELECT used_bytes FROM work_tree"))

    def could_keep(self, real: Files, replaced: Replaced, rank: Rank) -> bool:
        """Whether those of this rank would fit, once all has gone that may go without a yes. Nothing goes yet."""
        size = replaced.size(rank)
        if not size or self._used() + size <= self._limit:
            return True
        room = self._limit - self._database.value(_STAYING)
        return bool(size <= room or self._blobs.cost(real, replaced.by_rank[rank], replaced.staying) <= max(room, 0))

    def keep_held(self, set_id: str) -> bool:
        """A change set that got no yes pushes out nothing. Returns whether there is room to hold it."""
        if self._used() > self._limit:
            with self._database.transaction():
                self._blobs.release(set_id, Rank.SHOWN)
        if self._used() <= self._limit:
            return True
        self.drop(set_id)
        return False

    def after_landing(self, landed: ChangeSet) -> None:
        # An eighth stays free, so that there is room to hold what is refused.
        wanted, dropped = self._limit - self._limit // 8, set[Rank]()
        if self._used() <= wanted:
            return
        with self._database.transaction():
            others = self._oldest_first("1", landed)
            for rank in (Rank.GIVEN_UP, Rank.SHOWN, Rank.REBUILDABLE, Rank.SUPERSEDED):
                for set_id in others:
                    if self._used() > wanted and self._blobs.release(set_id, rank):
                        dropped.add(rank)
            dropped |= self._evict(self._oldest_first("is_rebuildable", landed), wanted, Rank.REBUILDABLE)
            for rank in (Rank.SHOWN, Rank.REBUILDABLE, Rank.SUPERSEDED):
                if self._used() > self._limit and self._blobs.release(landed.id, rank):
                    dropped.add(rank)
            if landed.lacks_room and self._database.value(_OWN_SIZE, landed.id) > self._limit:
                # Nothing would make room for it. It goes next, or else every later call would have to ask.
                self._blobs.lower(landed.id, self._blobs.needed_by(landed.id), Rank.GIVEN_UP)
            elif landed.lacks_room:
                dropped |= self._evict(self._oldest_first("1", landed), self._limit, Rank.NEEDED)
        self._database.give_back_space()
        if what := " and ".join(words for rank, words in _DROPPED.items() if rank in dropped):
            self._tell(f"To stay within state_mb = {self._limits.state_mb}, rig has dropped {what}.")

    def _oldest_first(self, which: str, spared: ChangeSet) -> list[str]:
        statement = (
            f"SELECT id FROM change_sets WHERE state IN ('landed', 'undone') AND {which} AND id != ? ORDER BY turn"
        )
        return self._database.column(statement, spared.id)

    def _evict(self, ids: list[str], wanted: int, rank: Rank) -> set[Rank]:
        dropped = set()
        for set_id in ids:
            if self._used() > wanted:
                self._catalogue.forget(set_id)
                dropped.add(rank)
        return dropped

    def drop(self, set_id: str) -> None:
        self._catalogue.remove(set_id)
        self._database.give_back_space()

    def expire(self, still_there: StillThere) -> None:
        """Forget the change sets that are past their days."""
        oldest = time.time() - self._limits.undo_days * _DAY
        self.forget(self._database.column("SELECT id FROM change_sets WHERE time < ?", oldest), still_there)

    def forget(self, ids: list[str], still_there: StillThere) -> None:
        """All that they need is saved first, unless it is on disk or git has it."""
        # What a foreground call only proposed has replaced nothing, and is nobody's work but the model's.
        held = set(self._catalogue.ids("held")) if ids else set()
        change_sets = [each for each in self._catalogue.each(ids) if each.id not in held or not each.is_foreground]
        versions = {each.id: self._needed_versions(each) for each in change_sets}
        there = still_there({version for each in versions.values() for version in each})
        saved = [
            each.id for each in change_sets if self._save_all(each, [v for v in versions[each.id] if v not in there])
        ]
        for set_id in ids:
            self._catalogue.forget(set_id)
        if ids:
            self._database.give_back_space()
        if saved:
            place = self._state / "kept" / (saved[0] if len(saved) == 1 else "")
            self._tell(f"Some changes can no longer be undone or redone. What they replaced is saved in {place}")

    def _needed_versions(self, change_set: ChangeSet) -> list[tuple[str, Entry]]:
        needed = self._blobs.needed_by(change_set.id)
        changes = [change for change in change_set.changes if change.edits and not change_set.is_minor(change.path)]
        sides = [*((c.path, c.before) for c in changes), *((c.path, c.after) for c in changes)]
        return [(path, entry) for path, entry in sides if entry and is_file(entry) and entry.content in needed]

    def _save_all(self, change_set: ChangeSet, versions: list[tuple[str, Entry]]) -> bool:
        texts: list[tuple[str, Iterable[bytes]]] = [
            (path, self._blobs.blocks(entry.content)) for path, entry in versions if self._blobs.is_intact(entry)
        ]
        if packs := [pack for pack in change_set.packs if pack.are_orphans]:
            texts += [(f"git-{pack.blob[:8]}.pack", self._blobs.blocks(pack.blob)) for pack in packs]
            moves = (
                f"{each.place.folder} {name}: {m.old} -> {m.new}\n"
                for each in change_set.git
                for name, m in each.changed().items()
            )
            texts.append(("git.txt", map(os.fsencode, ["Run `git unpack-objects < FILE` for each pack.\n", *moves])))
        return bool(self.save(change_set.id, texts))

    def save(self, name: str, texts: Iterable[tuple[str, Iterable[bytes]]]) -> Path | None:
        """Write texts out as plain files, which only the user removes. Returns their folder, if there were any."""
        folder, saved = self._state / "kept" / name, []
        for path, blocks in texts:
            file = _free_name(folder, path)
            private_folder(file.parent)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
                opened.writelines(blocks)
            saved.append(file)
        for each in {*saved, *(above for file in saved for above in file.parents if above.is_relative_to(self._state))}:
            disk.sync_path(each)
        return folder if saved else None


def _free_name(folder: Path, path: str) -> Path:
    """A second version of a path goes into a numbered folder. No saved file may make its folder a repository."""
    names = ["_git" if name == ".git" else name for name in path.split("/") if name != ".."]
    file, number = folder.joinpath(*names), 1
    while os.path.lexists(file) or any(above.is_file() for above in file.parents):
        number += 1
        file = folder.joinpath(f"version-{number}", *names)
    return file
