"""Lands, holds and undoes change sets, each whole or not at all.

A change set is a folder with its record and its content. Its state is a row in the ledger, and changing that row is
the one step that counts. Whoever next takes the lock and finds a set `landing` or `undoing` puts its paths back to
`before`, which cancels the first and completes the second. A `new` set is incomplete, and is removed.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rig.core.errors import RigError
from rig.core.files import Files
from rig.core.modes import restore_modes
from rig.core.repository import Repository
from rig.core.state import DiskFull, has_room, is_disk_full, locked, new_id, private_folder, remove_tree
from rig.core.types import Change, ChangeSet, Limits
from rig.workspace import blobs
from rig.workspace.apply import apply, beyond_reach, open_for_writing, short_of_room, sweep
from rig.workspace.ledger import Ledger, Update
from rig.workspace.plan import EDITED, Conflict, Plan
from rig.workspace.record import NO_ROOM, Record

__all__ = ["Conflict", "Store"]
# The record that counts in each state. Each is complete before the state is entered.
_RECORDS = {"held": "record.json", "landing": "landed.json", "landed": "landed.json", "undoing": "undo.json"}


class Store:
    """Use it inside `with store.lock()`."""

    def __init__(self, repository: Repository, state: Path, limits: Limits) -> None:
        self.repository, self._state, self._limits = repository, state, limits
        self.ledger = Ledger(state)
        self._folder = private_folder(state / "sets")
        # Workspaces in one repository share its files, and so its lock.
        name = hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:16]
        self._lock = private_folder(state.parent / "locks") / name
        self._just_held = ""

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with locked(self._lock) as descriptor:
            restore_modes(self._state.parent)
            # The file names the workspace that had it last, which may have left work unfinished.
            own = os.fsencode(f"{self._state.name}\0{self.repository.workspace}\0")
            if not (last := os.pread(descriptor, 8192, 0)).startswith(own):
                name, workspace, *_ = os.fsdecode(last + b"\0").split("\0")
                if workspace and (state := self._state.parent / name).joinpath("ledger.sqlite").exists():
                    other = Store(Repository(Path(workspace)), state, self._limits)
                    with contextlib.closing(other.ledger.db):
                        other._recover()
                os.pwrite(descriptor, own, 0)
            self._recover()
            self._just_held = ""
            yield

    def ids(self, *states: str) -> list[str]:
        """Oldest first, whatever the clock did."""
        query = f"SELECT id FROM sets WHERE state IN ({', '.join('?' * len(states))}) ORDER BY turn"
        return [row[0] for row in self.ledger.query(query, *states)]

    def blobs(self, record: Record) -> Path:
        return self._folder / record.id

    def load(self, set_id: str, name: str = "") -> Record:
        state = self._require(set_id, *_RECORDS)
        return blobs.load(self._folder / set_id / (name or _RECORDS[state]))

    def hold(self, record: Record, draft: Files) -> None:
        """Keep a draft's content, so that it can land now or after a review. Gives the record its id."""
        record.id, record.time = new_id(), time.time()
        row = (record.id, record.time, record.precious)
        with self._whole(record), Files(self.repository.workspace) as real:
            self.ledger.put([], "INSERT INTO sets VALUES (NULL, ?, 'new', ?, 0, ?)", *row)
            folder = private_folder(self.blobs(record))
            for change in record.changes:
                if change.edits:
                    if not blobs.keep(draft, change.path, change.after, folder):
                        raise RigError(f"{change.path} changed in the draft after it was judged")
                    if change.before and record.is_shown(change.path, change.before):
                        with contextlib.suppress(FileNotFoundError):
                            blobs.keep(real, change.path, change.before, folder)
            blobs.save(record, folder / "record.json")
            self._set(record, "held", [])
        self._just_held = record.id

    def land(self, record: Record, *, approved: bool, keep_edited: bool = False) -> None:
        """Afterwards `record.changes` are the changes that were made."""
        if record.barred:
            raise RigError(f"this change set can never land: it {record.barred}")
        self._require(record.id, "held")
        folder = self.blobs(record)
        with self._whole(record):
            with Files(self.repository.workspace) as real:
                plan = self._plan(real, record, record.changes, record.clashes, keep_edited)
                if record.id != self._just_held:
                    blobs.verify(plan.changes, folder)
                self._back_up(real, record, plan.changes)
                left_out = set(plan.edited)
                updates = [u for u in record.updates if u[0] != "origin" or u[1] not in left_out]
                previous = [(kind, key, self.ledger.get(kind, key)) for kind, key, _ in updates]
                landed = replace(record, changes=plan.changes, previous=previous)
                updates += self._count(landed, approved)
                blobs.save(landed, folder / "landed.json")
                self._begin(real, record, plan.changes, "landing")
                apply(real, plan.changes, record.git, folder, plan.confirm)
            statement = (
                "UPDATE sets SET state = 'landed', turn = (SELECT max(turn) + 1 FROM sets), time = ? WHERE id = ?"
            )
            self.ledger.put([*updates, *self._follow_head()], statement, time.time(), record.id)
        record.changes, record.previous, record.counted_in = landed.changes, previous, landed.counted_in
        with contextlib.suppress(OSError, RigError):  # It has landed, so nothing from here on may say that it has not.
            self._trim(record)

    def undo(self, record: Record, *, keep_edited: bool = False) -> list[str]:
        """Returns the paths that were left alone because they were edited since."""
        self._require(record.id, "landed")
        folder = self.blobs(record)
        with self._whole(record):
            with Files(self.repository.workspace) as real:
                plan = self._plan(real, record, *record.undoing(real), keep_edited)
                blobs.verify(plan.changes, folder)
                # An undo can only go forward, so it does not start unless it can finish.
                if closed := beyond_reach(real, plan.changes):
                    raise Conflict(closed, "you cannot write there")
                missed = len({change.path for change in record.changes if not change.after} & set(plan.edited))
                done = [Change(change.path, change.after, change.before) for change in plan.changes]
                undone = replace(record, changes=done, removals=max(0, record.removals - missed))
                self._back_up(real, record, [c for c in plan.changes if record.git.get(c.path) == "index"])
                blobs.save(undone, folder / "undo.json")
                self._begin(real, record, plan.changes, "undoing")
                apply(real, plan.changes, record.git, folder, plan.confirm)
            self._finish_undo(undone)
        return plan.edited

    def drop(self, set_id: str) -> None:
        self._forget(set_id, [])

    def _require(self, set_id: str, *states: str) -> str:
        rows = self.ledger.query("SELECT state FROM sets WHERE id = ?", set_id if set_id.isascii() else "")
        if not rows or rows[0][0] not in states:
            raise RigError(f"there is no {states[0] if len(states) == 1 else 'such'} change set {set_id}.")
        return str(rows[0][0])

    def _plan(self, real: Files, record: Record, wanted: ChangeSet, theirs: list[str], keep_edited: bool) -> Plan:
        plan = Plan(real, record, self.blobs(record), wanted, theirs)
        if plan.edited and not keep_edited:
            raise Conflict(plan.edited, EDITED)
        _refuse_busy(real, plan.changes)
        return plan

    def _back_up(self, real: Files, record: Record, changes: ChangeSet) -> None:
        for change in changes:
            if change.edits and not blobs.keep(real, change.path, change.before, self.blobs(record)):
                raise Conflict([change.path], EDITED)

    def _begin(self, real: Files, record: Record, changes: ChangeSet, state: str) -> None:
        if folder := short_of_room(real, changes):
            raise DiskFull(self.repository.absolute(folder))
        # If the user has moved HEAD, the baseline is out of date, and what rig does next must not hide that.
        stale = self.ledger.get("mark", "head") != self.repository.head()
        self._set(record, state, [("mark", "head", None)] if stale else [])

    def _follow_head(self) -> list[Update]:
        return [] if self.ledger.get("mark", "head") is None else [("mark", "head", self.repository.head())]

    @contextlib.contextmanager
    def _whole(self, record: Record) -> Iterator[None]:
        """After an error or Ctrl-C, do at once what the next rig would do after a kill."""
        try:
            yield
        except BaseException as error:
            undoing = record.id in self.ids("undoing")
            restore_modes(self._state.parent)
            self._recover()
            if undoing and isinstance(error, OSError | RigError):
                return  # Recovery has finished it.
            if is_disk_full(error):
                workspace = self.repository.workspace
                raise DiskFull(self._state if has_room(workspace) else workspace) from error
            if isinstance(error, OSError):
                raise RigError(f"cannot write the change set: {error}. Nothing was changed.") from error
            raise

    def _recover(self) -> None:
        query = "SELECT id, state FROM sets WHERE state IN ('new', 'landing', 'undoing')"
        for set_id, state in self.ledger.query(query):
            if state == "new":
                self._forget(set_id, [])
                continue
            record = self.load(set_id)
            folder, back = self.blobs(record), [Change(c.path, c.after, c.before) for c in record.changes]
            try:
                with Files(self.repository.workspace) as real:
                    sweep(real, back, folder)
                    plan = Plan(real, record, folder, back, [], interrupted=True)
                    _refuse_busy(real, plan.changes)
                    blobs.verify(plan.changes, folder)
                    apply(real, plan.changes, record.git, folder, plan.confirm)
            except (OSError, Conflict) as error:
                raise RigError(
                    f"the change set {set_id} was interrupted, and its files cannot be put back yet ({error}). "
                    "Mend that, then run rig again: it carries on from here."
                ) from error
            if state == "undoing":
                self._finish_undo(record)
            else:
                self._set(record, "held", [])

    def _finish_undo(self, record: Record) -> None:
        updates = [*record.previous, *self._follow_head()]
        count, when, run = self.ledger.get("mark", "removed", [0, 0, ""])
        if record.counted_in and record.counted_in == run:
            updates.append(("mark", "removed", [max(0, count - record.removals), when, run]))
        try:
            self._forget(record.id, updates)
        except RigError as error:
            advice = "The next rig here will record it, so do not repeat the undo"
            cause = f"the disk is full at {self._state}" if isinstance(error, DiskFull) else str(error).rstrip(".")
            raise RigError(f"the files are back, but the undo is not recorded: {cause}. {advice}.") from error

    def _set(self, record: Record, state: str, updates: list[Update]) -> None:
        size = blobs.size(self.blobs(record))
        self.ledger.put(updates, "UPDATE sets SET state = ?, size = ? WHERE id = ?", state, size, record.id)

    def _forget(self, set_id: str, updates: list[Update]) -> None:
        if self.ledger.query("SELECT 1 FROM sets WHERE id = ?", set_id):
            self.ledger.put(updates, "UPDATE sets SET state = 'new' WHERE id = ?", set_id)
            remove_tree(self._folder / set_id)
            with contextlib.suppress(RigError):  # It is forgotten already, and the next recovery takes the row.
                self.ledger.put([], "DELETE FROM sets WHERE id = ?", set_id)

    def _count(self, record: Record, approved: bool) -> list[Update]:
        """The running count is named after the set that began it, so that an undo can tell if it has a share."""
        if approved or not record.removals:
            return [("mark", "removed", None)] if approved else []
        count = self.removed_so_far()
        record.counted_in = self.ledger.get("mark", "removed")[2] if count else record.id
        return [("mark", "removed", [count + record.removals, time.time(), record.counted_in])]

    def removed_so_far(self) -> int:
        count, when, _ = self.ledger.get("mark", "removed", [0, 0, ""])
        return int(count) if time.time() - when < self._limits.quiet_minutes * 60 else 0

    def _trim(self, record: Record) -> None:
        """Undo needs only what was replaced. While there is room, small new files stay as well, for `rig diff`."""
        needed = {"landed.json"} | {c.before.content for c in record.changes if c.before and c.edits}
        new = [(c.path, c.after) for c in record.changes if c.after]
        needed |= {entry.content for path, entry in new if record.git.get(path) == "index"}
        folder = self.blobs(record)
        for kept in (needed | {entry.content for path, entry in new if record.is_shown(path, entry)}, needed):
            for name in set(os.listdir(folder)) - kept:
                os.unlink(f"{folder}/{name}")
            self._set(record, "landed", [])
            if self._evict(0, False, record.id):
                return
        if any(verdict.rule == NO_ROOM for verdict in record.verdicts):
            # A person agreed that it would not be kept. It goes next, or else every later call would have to ask.
            self.ledger.put([], "UPDATE sets SET precious = 0 WHERE id = ?", record.id)

    def make_room(self, needed: int, *, at_any_price: bool = False) -> bool:
        """Forget what is too old, then the oldest that hold nothing unique, until `needed` more bytes fit.

        Without a yes, a flood of changes must not push out the only copy of a user's file.
        """
        oldest = time.time() - self._limits.undo_days * 86400
        for (set_id,) in self.ledger.query("SELECT id FROM sets WHERE time < ?", oldest):
            self.drop(set_id)
        return self._evict(needed, at_any_price, "")

    def _evict(self, needed: int, at_any_price: bool, spared: str) -> bool:
        excess = self.ledger.query("SELECT size FROM used")[0][0] + needed - (self._limits.state_mb << 20)
        if excess <= 0:
            return True
        query = "SELECT id, size FROM sets WHERE state = 'landed' AND id != ? AND (? OR NOT precious)"
        spare = self.ledger.query(f"{query} ORDER BY precious, turn", spared, at_any_price)
        if sum(size for _, size in spare) < excess:
            return False
        for set_id, size in spare:
            if excess > 0:
                self.drop(set_id)
                excess -= size
        return True


def _refuse_busy(real: Files, changes: ChangeSet) -> None:
    if busy := [change.path for change in changes if open_for_writing(real, change)]:
        raise Conflict(busy, "open for writing in another program")
