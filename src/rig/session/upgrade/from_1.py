"""Takes over the state that version 1 stored. That version kept one state folder for each folder it was started in.

Each is imported in one transaction and then removed, so an interruption only means that it is imported again.
"""

import contextlib
import heapq
import json
import os
import re
import sqlite3
import time
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from rig.core.basics.changes import Entry
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository, text_of
from rig.core.basics.state import private_folder, remove_tree, state_of
from rig.core.basics.types import Tell
from rig.core.store.blobs import Rank
from rig.core.store.keeping import new_files, old_files
from rig.core.store.ledger import Grant
from rig.core.store.records import State
from rig.core.store.store import Store
from rig.session.places import conversations_of
from rig.session.upgrade import old_records
from rig.session.upgrade.looking import OLD_LEDGER
from rig.session.upgrade.old_records import OldChangeSet
from rig.session.upgrade.origins import OldOrigin, Recollection

_RECORDS = {"held": "record.json", "landing": "landed.json", "landed": "landed.json", "undoing": "undo.json"}
_OF_ENTRY = {"kind", "mode", "content", "size", "mtime"}
_VERB = re.compile(r"(?:creates|changes|removes|reads|puts a link at) ")


class _OldSet(Struct):
    id: str
    state: State
    time: float
    source: "_OldState"


class _OldState:
    def __init__(self, place: Path, folder: str, top: Path) -> None:
        self.place, self.folder, self._top = place, folder, top
        self.facts: dict[str, dict[str, Any]] = {"origin": {}, "commit": {}, "grant": {}, "mark": {}}
        try:
            with contextlib.closing(sqlite3.connect(place / OLD_LEDGER)) as ledger:
                version = ledger.execute("PRAGMA user_version").fetchone()[0]
                if version > 1:
                    raise RigError(f"{place / OLD_LEDGER} was written by a newer rig. Upgrade rig.")
                has_tables = version or any(place.glob("sets/*"))
                facts = ledger.execute("SELECT kind, key, value FROM facts").fetchall() if has_tables else []
                sets = ledger.execute("SELECT id, state, time FROM sets ORDER BY turn").fetchall() if has_tables else []
            for kind, key, value in facts:
                self.facts[kind][os.fsdecode(key)] = json.loads(value)
        except (sqlite3.Error, ValueError, KeyError) as error:
            raise RigError(
                f"{place / OLD_LEDGER} is damaged ({error}). Move {place} away, and lose its undo."
            ) from error
        self.sets = [_OldSet(set_id, state, when, self) for set_id, state, when in sets if state in _RECORDS]

    def path(self, old: str) -> str:
        """Version 1 gave paths from the folder that it was started in."""
        return os.path.relpath(self._top / self.folder / old, self._top)


def import_folders(store: Store, repository: Repository, tell: Tell) -> None:
    state, known = store.state, Recollection()
    places = {state_of(folder): folder for folder in (repository.top, repository.workspace)}
    places |= _started_within(repository, state.parent)
    olds = [
        _OldState(place, repository.relative(folder), repository.top)
        for place, folder in places.items()
        if (place / OLD_LEDGER).exists()
    ]
    if not olds:
        return
    with store.database.transaction():
        for each in olds:
            _import_ledger(store, repository, each, known)
        for old in heapq.merge(*(each.sets for each in olds), key=lambda old: old.time):
            if not store.catalogue.state_of(old.id):
                _import_set(store, old, known, tell)
        known.write_down(store.ledger, repository.relative(repository.common))
        store.database.run("UPDATE work_tree SET upgraded_at = ?", time.time())
    for each in olds:
        _move_files(each, state)


def old_grants(place: Path, folder: str, top: Path) -> list[Grant]:
    """The answers of "always" in a state folder that has not been taken over yet."""
    if not (place / OLD_LEDGER).exists():
        return []
    old = _OldState(place, folder, top)
    return [_grant(old, key, reason) for key, reason in old.facts["grant"].items()]


def _started_within(repository: Repository, root: Path) -> dict[Path, Path]:
    """A state folder's name is a hash, so its journals have to say which folder it is for."""
    found = {}
    for ledger in root.glob(f"*/{OLD_LEDGER}"):
        for journal in ledger.parent.glob("journal/*.jsonl"):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RigError), journal.open("rb") as file:
                folder = Path(json.loads(file.readline())["workspace"])
                is_ours = folder.is_relative_to(repository.top) and Repository(folder).top == repository.top
                if is_ours and state_of(folder) == ledger.parent:
                    found[ledger.parent] = folder
                break
    return found


def _import_ledger(store: Store, repository: Repository, old: _OldState, known: Recollection) -> None:
    # Version 1 did not record whose edits a stash holds, so each counts as the user's.
    stashes = text_of(repository.common / "logs/refs/stash")
    known.add_commits({commit: may_drop and commit not in stashes for commit, may_drop in old.facts["commit"].items()})
    known.add_origins({old.path(path): _origin(row) for path, row in old.facts["origin"].items()})
    store.ledger.grant(_grant(old, key, reason) for key, reason in old.facts["grant"].items())


def _origin(row: list[Any]) -> OldOrigin:
    """`edited` meant that git had not been asked yet. Such a file is still restorable if its first version is.

    Version 1 did not record which files it had moved, so none that it touched counts as evidence.
    """
    owner, content, *versions = row
    return OldOrigin("other" if owner == "edited" else owner, content, tuple(versions), placed_by_rig=True)


def _grant(old: _OldState, key: str, reason: str) -> Grant:
    rule, *scope = key.split("\0")
    if rule.startswith(("remove.", "move.")):
        scope = [old.path(path) + ("/" if path.endswith("/") else "") for path in scope]
    elif _VERB.match(reason) and all(verbs := [_VERB.match(item) for item in scope]):
        scope = [verb[0] + old.path(verb.string[verb.end() :]) for verb in verbs if verb]
    return Grant(rule, "\0".join(scope), reason)


def _import_set(store: Store, old: _OldSet, known: Recollection, tell: Tell) -> None:
    place = old.source.place / "sets" / old.id
    try:
        converted = _as_version_3(json.loads((place / _RECORDS[old.state]).read_bytes()), old)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        kept = private_folder(store.state / "kept") / old.id
        if place.exists():
            place.rename(kept)
        tell(f"Warning: the record of the change set {old.id} is damaged ({error}), so it is left out. See {kept}")
        store.database.run("UPDATE work_tree SET forgotten = forgotten + ?", old.state == "landed")
        return
    old_records.add(store.database, store.catalogue, known, converted, old.state)
    changes = converted.whole.changes
    sides = ((old_files(changes), old.state != "held"), (new_files(changes), old.state != "landed"))
    with Files(place) as files:
        for entries, is_needed in sides:
            by_file = {entry.content: entry for entry in entries.values()}
            store.blobs.keep(old.id, files, by_file, Rank.NEEDED if is_needed else Rank.SHOWN)


def _as_version_3(record: dict[str, Any], old: _OldSet) -> OldChangeSet:
    path = old.source.path
    if record["version"] != 1 or record["id"] != old.id:
        raise ValueError("it is not the record that belongs here")

    def entry(fields: dict[str, Any] | None) -> Entry | None:
        return None if fields is None else Entry(**{name: fields[name] for name in fields.keys() & _OF_ENTRY})

    def origins(updates: list[list[Any]]) -> dict[str, OldOrigin | None]:
        return {path(key): _origin(row) if row else None for kind, key, row in updates if kind == "origin"}

    caches = {path(name): _cache_folder(path(name)) for name in record["disposable"]}
    commits = {key: may_drop for kind, key, may_drop in record["updates"] if kind == "commit"}
    fields = {name: record[name] for name in ("id", "conversation", "subject", "by_command", "barred", "removals")}
    fields |= {
        "time": old.time,
        "changes": [(path(c["path"]), entry(c["before"]), entry(c["after"])) for c in record["changes"]],
        "verdicts": [{**each, "paths": list(map(path, each.get("paths", ())))} for each in record["verdicts"]],
        "clashes": list(map(path, record["clashes"])),
        "git": {path(name): inside for name, inside in record["git"].items()},
        "rebuildable": caches,
        "caches": list(caches.values()),
        "resets_count": any(each["rule"] == "remove.many" for each in record["verdicts"]),
        "learned": {"origins": origins(record["updates"]), "commits": commits},
        "earlier_origins": origins(record["previous"]),
    }
    return old_records.decode(json.dumps(to_builtins(fields)))


def _cache_folder(path: str) -> str:
    found = re.match(r"(.*?/)??(__pycache__|\.[^/]*(cache|hypothesis|coverage|nyc_output|vite)[^/]*)(?=/|$)", path)
    return found[0] if found else path


def _move_files(old: _OldState, state: Path) -> None:
    """The ledger goes last, because it is what says that there is something left to import."""
    if old.place != state:
        for name in ("journal", "notes", "conversations"):
            target = conversations_of(state, old.folder) if name == "conversations" else state / name
            for file in filter(Path.is_file, old.place.glob(f"{name}/*")):
                file.rename(private_folder(target) / file.name)
        if (history := old.place / "history-v1").exists():
            with open(os.open(state / history.name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as joined:
                joined.write(history.read_bytes())
            history.unlink()
        if (old.place / "private").exists() and not (state / "private").exists():
            (old.place / "private").rename(state / "private")
    remove_tree(old.place / "sets")
    for name in (OLD_LEDGER, f"{OLD_LEDGER}-wal", f"{OLD_LEDGER}-shm", "ledger.lock"):
        (old.place / name).unlink(missing_ok=True)
    if old.place != state:
        remove_tree(old.place)
