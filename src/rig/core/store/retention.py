"""Keeps the state within its limits, without ever dropping the last copy of what the user wrote."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.changes import Change, Entry
from rig.core.basics.files import Files
from rig.core.basics.gitobjects import may_hold
from rig.core.basics.repository import Repository
from rig.core.basics.state import private_folder
from rig.core.basics.types import Limits, Tell
from rig.core.store.blobs import Blobs
from rig.core.store.catalogue import Catalogue
from rig.core.store.database import Database
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet, OnlyCopy

_DAY = 86_400
_MAY_GO = "state IN ('landed', 'undone') AND NOT holds_only_copy"


class Retention:
    def __init__(
        self,
        database: Database,
        blobs: Blobs,
        catalogue: Catalogue,
        repository: Repository,
        state: Path,
        limits: Limits,
        tell: Tell,
    ) -> None:
        self._database, self._blobs, self._catalogue = database, blobs, catalogue
        self._state, self._limits, self._tell = state, limits, tell
        self._repository = repository
        self._limit = limits.state_mb << 20

    def _used(self) -> int:
        return int(self._database.value("SELECT used_bytes FROM work_tree"))

    def could_keep(self, size: int) -> bool:
        """Whether `size` more bytes would fit, once all has gone that may go without a yes. Nothing goes yet."""
        if not size or self._used() + size <= self._limit:
            return True
        staying = self._database.value(
            "SELECT total(size) FROM blobs WHERE id IN (SELECT blob FROM uses WHERE is_needed AND change_set IN "
            f"(SELECT id FROM change_sets WHERE NOT ({_MAY_GO})))"
        )
        return bool(staying + size <= self._limit)

    def keep_held(self, set_id: str) -> bool:
        """A change set that got no yes pushes out nothing. Returns whether there is room to hold it."""
        if self._used() > self._limit:
            with self._database.transaction():
                self._blobs.release(set_id, needed_too=False)
        if self._used() <= self._limit:
            return True
        self.drop(set_id)
        return False

    def after_landing(self, set_id: str, *, may_forget_only_copies: bool) -> None:
        # An eighth stays free, so that there is room to hold what is refused.
        wanted = self._limit - self._limit // 8
        if self._used() <= wanted:
            return
        with self._database.transaction():
            self._evict(_MAY_GO, wanted, set_id)
            if self._used() > wanted:
                for kept in self._catalogue.ids("landed"):
                    self._blobs.release(kept, needed_too=False)
            if may_forget_only_copies:
                own = "SELECT total(size) FROM blobs WHERE id IN (SELECT blob FROM uses WHERE change_set = ?)"
                if self._database.value(own, set_id) <= self._limit:
                    self._evict("state = 'landed'", self._limit, set_id)
                else:
                    # Nothing would make room for it. It goes next, or else every later call would have to ask.
                    self._database.run("UPDATE change_sets SET holds_only_copy = 0 WHERE id = ?", set_id)
        self._give_back_space()

    def _evict(self, which: str, wanted: int, spared: str) -> None:
        for set_id in self._database.column(
            f"SELECT id FROM change_sets WHERE {which} AND id != ? ORDER BY turn", spared
        ):
            if self._used() > wanted:
                self._forget(set_id, save_only_copies=False)

    def _forget(self, set_id: str, *, save_only_copies: bool) -> None:
        state = self._catalogue.state_of(set_id)
        for change_set in self._catalogue.each([] if state == "held" else [set_id]):
            if state == "undone":
                self.save_copies(set_id, change_set.borrowed, "can no longer be redone. Your text in it")
                continue
            common = self._repository.relative(self._repository.common)
            with Files(self._repository.top) as real:
                copies = [each for each in change_set.committed_copies if not may_hold(real, common, each.content)]
            if save_only_copies:
                copies += change_set.only_copies
            self.save_copies(set_id, copies, "can no longer be undone. Your text from before it")
        self._catalogue.remove(set_id)

    def drop(self, set_id: str) -> None:
        self._catalogue.remove(set_id)
        self._give_back_space()

    def _give_back_space(self) -> None:
        self._blobs.remove_unused_files()
        self._database.give_back_space()

    def expire(self) -> None:
        """Forget the change sets, journals and conversations that are past their days."""
        oldest = time.time() - self._limits.undo_days * _DAY
        expired = self._database.column("SELECT id FROM change_sets WHERE time < ?", oldest)
        for set_id in expired:
            self._forget(set_id, save_only_copies=True)
        self._blobs.remove_unused_files()
        if expired:
            self._database.give_back_space()
        self._remove_old("journal", self._limits.journal_days)
        self._remove_old("conversations", self._limits.conversation_days)
        self._remove_old("notes", self._limits.conversation_days)

    def _remove_old(self, folder: str, days: int) -> None:
        oldest = time.time() - days * _DAY
        # The first version promised to keep these for ever, so their days begin with the upgrade.
        if self._database.value("SELECT upgraded_at FROM work_tree") >= oldest:
            return
        for above, _, names in os.walk(self._state / folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    if os.stat(f"{above}/{name}").st_mtime < oldest:
                        os.unlink(f"{above}/{name}")

    def save_what_stays_replaced(
        self, undone: list[tuple[ChangeSet, Plan]], steps: list[Change], old_files: Mapping[str, Entry], real: Files
    ) -> None:
        """An undone change set may be evicted. So the user's text that does not go back to a file is saved first."""
        coming_back = {step.after.content for step in steps if step.after}
        for change_set, plan in undone:
            lost = [copy for copy in change_set.only_copies if copy.content not in coming_back]
            if change_set.git.keys().isdisjoint(plan.edited):
                # Text that it took out of the index or a stash is at no changed path, and goes back with git's files.
                changed = {change.path for change in change_set.changes}
                lost = [copy for copy in lost if copy.path in changed]
            else:
                # What it took out of a stash leaves the disk, and the stash does not come back.
                owners = {path: origin.owner for path, origin in change_set.learned.origins.items() if origin}
                leaving = {path: entry for path, entry in old_files.items() if owners.get(path) == "other"}
                leaving = {
                    path: entry
                    for path, entry in leaving.items()
                    if path not in {copy.path for copy in change_set.only_copies}
                }
                with self._database.transaction():
                    self._blobs.keep(change_set.id, real, leaving, needed=True)
                lost += [OnlyCopy(path, entry.content) for path, entry in leaving.items()]
            self.save_copies(change_set.id, lost, "was not taken back as it stood. Your text from before it")

    def save_copies(self, set_id: str, copies: Iterable[OnlyCopy], why: str) -> None:
        stored = [copy for copy in copies if self._blobs.present([copy.content])]
        self.save_texts(set_id, {copy.path: self._blobs.blocks(copy.content) for copy in stored}, why)

    def save_texts(self, name: str, texts: Mapping[str, Iterable[bytes]], why: str) -> None:
        """Write the user's text out as plain files, which only the user removes."""
        folder, saved = self._state / "kept" / name, []
        for path, blocks in texts.items():
            file = folder / path.replace("../", "")
            private_folder(file.parent)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as opened:
                opened.writelines(blocks)
            saved.append(file)
        for each in {*saved, *(above for file in saved for above in file.parents if above.is_relative_to(self._state))}:
            disk.sync_path(each)
        if saved:
            what = str(saved[0].relative_to(folder)) if len(saved) == 1 else f"{len(saved)} files"
            self._tell(f"A change to {what} {why} is saved in {folder}")
