"""The ledger: what rig remembers about a work tree from call to call."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from rig.core.basics.changes import is_leaf
from rig.core.store.database import Database
from rig.core.store.records import ChangeSet


class Grant(Struct, frozen=True):
    """An answer of "always". It covers a later verdict with the same rule and the same scope."""

    rule: str
    scope: str
    reason: str


class Written(Struct, frozen=True, gc=False):
    """How some content first came to be at a path. It is the user's unless a landing put it there."""

    # A job, a draft or a command that takes connections may be writing down what the user types.
    by: Literal["user", "foreground", "background"] = "user"
    # The blob id of the user's last version at that path, if they had one that no tool can rebuild.
    over: str = ""


USERS = Written()


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def written(self, contents: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Written]:
        """For paths, each with a file's blob id or a link's target. Those that no landing has met are left out."""
        keys = {_key(*each): each for each in contents}
        rows = self._database.look_up("SELECT * FROM written WHERE key IN", keys)
        return {keys[key]: Written(by, over) for key, by, over in rows}

    def is_rigs(self, path: str, content: str = "") -> bool:
        """A git directory has no content."""
        return self.written([(path, content)]).get((path, content), USERS).by != "user"

    def rigs_commits(self, common: str) -> set[str]:
        return set(self._database.column("SELECT id FROM commits WHERE repository = ?", os.fsencode(common)))

    def notes(self, keys: Iterable[str]) -> dict[str, str]:
        """What the advice has noted. No promise rests on it."""
        rows = self._database.look_up("SELECT * FROM notes WHERE key IN", map(os.fsencode, keys))
        return {os.fsdecode(key): os.fsdecode(text) for key, text in rows}

    def learn(self, landed: ChangeSet) -> None:
        """A row is for one content and never changes, so an undo has nothing to take back."""
        # What lies in a rebuildable folder has no rows. So its tool's mark goes on counting, whoever rewrites it.
        changes = [c for c in landed.changes if c.edits and landed.rebuildable.get(c.path, c.path) == c.path]
        earlier = self.written((c.path, c.before.content) for c in changes if c.before and is_leaf(c.before))
        by: Literal["foreground", "background"] = "foreground" if landed.is_foreground else "background"
        rows = {(each.place.folder, ""): Written(by) for each in landed.git if each.is_new}
        for path, before, after in ((c.path, c.before, c.after) for c in changes):
            over = ""
            if before and is_leaf(before):
                if (written := earlier.get((path, before.content))) is None:
                    written = rows[path, before.content] = USERS
                is_users_text = written.by == "user" and before.kind == "file" and path not in landed.rebuildable
                over = before.content if is_users_text else written.over
            if after and is_leaf(after):
                rows[path, after.content] = Written(by, over)
        self.add(rows, landed.commits, landed.notes)

    def add(
        self, written: Mapping[tuple[str, str], Written], commits: Mapping[str, Iterable[str]], notes: Mapping[str, str]
    ) -> None:
        run = self._database.run_for_each
        rows = sorted((_key(*key), each.by, each.over) for key, each in written.items())
        run("INSERT OR IGNORE INTO written VALUES (?, ?, ?)", rows)
        ids = [(os.fsencode(common), commit) for common, each in commits.items() for commit in each]
        run("INSERT OR IGNORE INTO commits VALUES (?, ?)", ids)
        run("INSERT OR REPLACE INTO notes VALUES (?, ?)", [tuple(map(os.fsencode, each)) for each in notes.items()])

    def removals(self, since: float, until: float) -> list[tuple[float, int, bool]]:
        """For the advice, newest first: when a landing removed files or had a yes, how many, and whether it had."""
        return self._database.run(
            "SELECT time, json_extract(json, '$.removals') AS count, json_extract(json, '$.resets_count') AS yes "
            "FROM change_sets JOIN records ON change_set = id WHERE state = 'landed' AND time > ? AND time <= ? "
            "AND CASE WHEN json_valid(json) THEN count OR yes END ORDER BY time DESC",
            since,
            until,
        )

    def is_granted(self, rule: str, scope: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM grants WHERE rule = ? AND scope = ?", rule, os.fsencode(scope)))

    def grant(self, grants: Iterable[Grant]) -> None:
        rows = [(grant.rule, os.fsencode(grant.scope), os.fsencode(grant.reason)) for grant in grants]
        # In no transaction of its own: a job's thread may be the caller, and a landing's would become a part of it.
        self._database.run_for_each("INSERT OR REPLACE INTO grants VALUES (?, ?, ?)", rows)


def _key(path: str, content: str) -> bytes:
    return f"{path}\0{content}".encode(errors="surrogateescape")
