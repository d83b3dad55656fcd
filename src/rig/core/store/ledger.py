"""The ledger: what rig remembers about a work tree from call to call."""

import os
import time
from collections.abc import Iterable, Mapping

from msgspec import Struct

from rig.core.basics.changes import LedgerUpdate, Origin
from rig.core.store.database import Database


class Grant(Struct, frozen=True):
    """An answer of "always". It covers a later verdict with the same rule and the same scope."""

    rule: str
    scope: str
    reason: str


class RemovalCount(Struct, frozen=True):
    """Restorable files that went without a question. It is named after the change set that began it."""

    count: int = 0
    began_with: str = ""


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def origins(self, paths: Iterable[str]) -> dict[str, Origin]:
        rows = self._database.look_up("SELECT * FROM origins WHERE path IN", map(os.fsencode, paths))
        return {
            os.fsdecode(path): Origin(owner, os.fsdecode(content), tuple(versions.split()), bool(placed), started_from)
            for path, owner, content, versions, placed, started_from in rows
        }

    def set_origins(self, origins: Mapping[str, Origin | None]) -> None:
        forgotten = [(os.fsencode(path),) for path, origin in origins.items() if not origin]
        rows = [
            (
                os.fsencode(path),
                origin.owner,
                os.fsencode(origin.content),
                " ".join(origin.versions),
                origin.placed_by_rig,
                origin.started_from,
            )
            for path, origin in origins.items()
            if origin
        ]
        self._database.run_for_each("DELETE FROM origins WHERE path = ?", forgotten)
        self._database.run_for_each("INSERT OR REPLACE INTO origins VALUES (?, ?, ?, ?, ?, ?)", rows)

    def rigs_commits(self) -> dict[str, bool]:
        return {commit: bool(may_drop) for commit, may_drop in self._database.run("SELECT * FROM commits")}

    def shelved(self, blobs: Iterable[str]) -> set[str]:
        return {blob for (blob,) in self._database.look_up("SELECT blob FROM shelved WHERE blob IN", blobs)}

    def staged_by_rig(self, blobs: Iterable[str]) -> set[str]:
        return {blob for (blob,) in self._database.look_up("SELECT blob FROM staged WHERE blob IN", blobs)}

    def learn(self, update: LedgerUpdate) -> None:
        self.set_origins(update.origins)
        self._database.run_for_each("INSERT OR REPLACE INTO commits VALUES (?, ?)", list(update.commits.items()))
        self._database.run_for_each("INSERT OR IGNORE INTO shelved VALUES (?)", [(blob,) for blob in update.shelved])
        self._database.run_for_each("INSERT OR IGNORE INTO staged VALUES (?)", [(blob,) for blob in update.staged])

    def baseline(self) -> str:
        """The last commit that the user, and not rig, left checked out."""
        return str(self._database.value("SELECT baseline FROM work_tree"))

    def head_mark(self) -> str | None:
        """Where rig last left HEAD, or None if the user has moved it since."""
        mark = self._database.value("SELECT head_mark FROM work_tree")
        return None if mark is None else os.fsdecode(mark)

    def set_head_mark(self, mark: str | None) -> None:
        self._database.run("UPDATE work_tree SET head_mark = ?", None if mark is None else os.fsencode(mark))

    def set_baseline(self, commit: str, head_mark: str) -> None:
        """By moving HEAD, the user has taken over the commits that rig made so far."""
        with self._database.transaction():
            self._database.run("UPDATE work_tree SET baseline = ?", commit)
            self._database.run("DELETE FROM commits")
            self.set_head_mark(head_mark)

    def removals(self, quiet_minutes: int) -> RemovalCount:
        [(count, when, began_with)] = self._database.run("SELECT removals, removed_at, count_began_with FROM work_tree")
        if count and time.time() - when < quiet_minutes * 60:
            return RemovalCount(count, began_with)
        return RemovalCount()

    def set_removals(self, removals: RemovalCount, when: float) -> None:
        statement = "UPDATE work_tree SET removals = ?, count_began_with = ?, removed_at = ?"
        self._database.run(statement, removals.count, removals.began_with, when)

    def give_back_removals(self, share: RemovalCount) -> None:
        statement = "UPDATE work_tree SET removals = max(0, removals - ?) WHERE count_began_with = ?"
        self._database.run(statement, share.count, share.began_with)

    def grants(self) -> list[Grant]:
        rows = self._database.run("SELECT * FROM grants")
        return [Grant(rule, os.fsdecode(scope), os.fsdecode(reason)) for rule, scope, reason in rows]

    def is_granted(self, rule: str, scope: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM grants WHERE rule = ? AND scope = ?", rule, os.fsencode(scope)))

    def grant(self, grants: Iterable[Grant]) -> None:
        rows = [(grant.rule, os.fsencode(grant.scope), os.fsencode(grant.reason)) for grant in grants]
        with self._database.transaction():
            self._database.run_for_each("INSERT OR REPLACE INTO grants VALUES (?, ?, ?)", rows)

    def forget_grants(self) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM grants")
