"""The list of change sets: each one's record, state and place in the order."""

import time
from collections.abc import Iterator

from msgspec import Struct

from rig.core.basics.errors import RigError
from rig.core.basics.state import short_id
from rig.core.basics.types import Tell
from rig.core.store import records
from rig.core.store.blobs import Blobs
from rig.core.store.database import Database
from rig.core.store.records import ChangeSet, State


class Damaged(RigError):
    """A change set's record or content cannot be read."""


class Unfinished(Struct, frozen=True):
    """A transition that has begun, with its change sets as they will be when it ends, oldest first."""

    state: State
    change_sets: list[ChangeSet]
    began: int = 0


class Catalogue:
    def __init__(self, database: Database, blobs: Blobs, tell: Tell) -> None:
        self._database, self._blobs, self._tell = database, blobs, tell

    def ids(self, state: State) -> list[str]:
        """Oldest first, whatever the clock did."""
        return self._database.column("SELECT id FROM change_sets WHERE state = ? ORDER BY turn", state)

    def short_id(self, set_id: str) -> str:
        """The name that `rig review` lists a held change set under."""
        return short_id(set_id, self.ids("held"))

    def state_of(self, set_id: str) -> State | None:
        state: State | None = self._database.value("SELECT state FROM change_sets WHERE id = ?", set_id)
        return state

    def load(self, set_id: str, table: str = "records") -> ChangeSet:
        text = self._database.value(f"SELECT json FROM {table} WHERE change_set = ?", set_id)
        try:
            return records.decode(text or "")
        except ValueError as error:
            raise Damaged(f"the record of the change set {set_id} is damaged") from error

    def each(self, ids: list[str]) -> Iterator[ChangeSet]:
        """A damaged record costs its own change set, and no other."""
        for set_id in ids:
            try:
                yield self.load(set_id)
            except Damaged as error:
                self._tell(f"Warning: {error}, so it is left out.")

    def add(self, change_set: ChangeSet, state: State) -> None:
        text, is_rebuildable = records.encode(change_set), not change_set.git and not change_set.git_folders
        is_rebuildable &= all(each.path in change_set.rebuildable or not each.matters for each in change_set.changes)
        statement = "INSERT INTO change_sets (id, state, time, size, is_rebuildable) VALUES (?, ?, ?, ?, ?)"
        self._database.run(statement, change_set.id, state, change_set.time, len(text), is_rebuildable)
        self._database.run("INSERT INTO records VALUES (?, ?)", change_set.id, text)

    def forget(self, set_id: str) -> None:
        """Unlike `remove`, this counts it, so that `rig undo --all` can say that it is not whole."""
        with self._database.transaction():
            landed = "SELECT count(*) FROM change_sets WHERE id = ? AND state = 'landed'"
            self._database.run(f"UPDATE work_tree SET forgotten = forgotten + ({landed})", set_id)
            self.remove(set_id)

    def remove(self, set_id: str) -> None:
        with self._database.transaction():
            self._blobs.release(set_id)
            self._database.run("DELETE FROM records WHERE change_set = ?", set_id)
            self._database.run("DELETE FROM change_sets WHERE id = ?", set_id)

    def begin(self, change_set: ChangeSet, state: State, began: int, *, is_as_stored: bool = False) -> None:
        if not is_as_stored:
            self._database.run("INSERT INTO planned VALUES (?, ?)", change_set.id, records.encode(change_set))
        statement = "UPDATE change_sets SET state = ?, is_unreported = ?, began = ? WHERE id = ?"
        self._database.run(statement, state, state == "undoing", began, change_set.id)

    def unfinished(self) -> Unfinished | None:
        rows = self._database.run(
            "SELECT id, state, began, EXISTS (SELECT 1 FROM planned WHERE change_set = id) FROM change_sets "
            "WHERE state IN ('landing', 'undoing', 'redoing') ORDER BY turn"
        )
        change_sets = [self.load(set_id, "planned" if is_planned else "records") for set_id, _, _, is_planned in rows]
        return Unfinished(rows[0][1], change_sets, rows[0][2]) if rows else None

    def cancel(self, set_id: str, state: State) -> None:
        self._database.run("DELETE FROM planned WHERE change_set = ?", set_id)
        self._database.run("UPDATE change_sets SET state = ?, is_unreported = 0 WHERE id = ?", state, set_id)

    def end(self, work: Unfinished) -> None:
        run = self._database.run
        if work.state == "undoing":
            number = self._database.value("SELECT max(undo_number) + 1 FROM change_sets")
            rests = f"state = 'undone', undo_number = {number}"
        else:
            self.mark_reported()
            rests = "state = 'landed', turn = (SELECT max(turn) + 1 FROM change_sets)"
        for set_id in (change_set.id for change_set in work.change_sets):
            run("DELETE FROM records WHERE change_set IN (SELECT change_set FROM planned WHERE change_set = ?)", set_id)
            run("INSERT INTO records SELECT * FROM planned WHERE change_set = ?", set_id)
            run("DELETE FROM planned WHERE change_set = ?", set_id)
            run(f"UPDATE change_sets SET {rests}, time = ? WHERE id = ?", time.time(), set_id)

    def mark_reported(self) -> None:
        with self._database.transaction():
            self._database.run("UPDATE change_sets SET is_unreported = 0 WHERE state = 'undone' AND is_unreported = 1")
