"""What waits in each project that rig has state for. It starts no sandbox, and waits for no other rig."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from rig.core.basics.errors import UsageError
from rig.core.basics.state import locked, short_id, state_of, state_root
from rig.core.store.database import FILE_NAME, VERSION
from rig.session.named.folder import NamedDraft
from rig.session.upgrade.looking import OLD_LEDGER, UNFINISHED
from rig.session.watch.presence import RunningAgent, running_agents

_HELD = "SELECT id, time, json FROM change_sets LEFT JOIN records ON change_set = id WHERE state = 'held' ORDER BY turn"


class Held(NamedTuple):
    id: str
    name: str
    time: float
    subject: str


class Project(Struct):
    state: Path
    # None if nothing in its state says where it is.
    top: Path | None = None
    drafts: list[NamedDraft] = []
    held: list[Held] = []
    agents: list[RunningAgent] = []
    # The wrapped runs whose rig died, and whose last work has yet to be held.
    cut_off: int = 0
    # Whether a landing or an undo has begun and not ended.
    is_half_way: bool = False
    problems: list[str] = []

    def has_news(self) -> bool:
        return any((self.drafts, self.held, self.agents, self.cut_off, self.is_half_way, self.problems))


def projects_with_news() -> list[Project]:
    """By their place. Those whose place is not known come last."""
    states = (each for each in state_root().glob("*-*") if each.is_dir())
    found = filter(Project.has_news, map(_look_at, states))
    return sorted(found, key=lambda project: (project.top is None, project.top or project.state))


def _look_at(state: Path) -> Project:
    project = Project(state)
    try:
        names = os.listdir(state)
        project.drafts, project.agents = list(_drafts(state)), running_agents(state)
        project.cut_off = sum(not _is_locked(log.with_name("lock")) for log in state.glob("runs/*/log"))
        if FILE_NAME in names:
            _read_store(project)
        elif OLD_LEDGER in names:
            _read_first_version(project)
    except (OSError, sqlite3.Error, ValueError, TypeError) as error:
        project.problems.append(f"its state in {state} cannot be read, so more may wait: {error}")
    if project.has_news() and not project.top:
        project.top = _top_in_journals(state)
    return project


def _drafts(state: Path) -> Iterator[NamedDraft]:
    for file in sorted(state.glob("drafts/*/draft.json")):
        with contextlib.suppress(UsageError):
            yield NamedDraft(state, file.parent.name)


def _is_locked(file: Path) -> bool:
    try:
        with locked(file, wait=False):
            return False
    except (BlockingIOError, FileNotFoundError):
        return True


def _opened(file: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=2))


def _read_store(project: Project) -> None:
    with _opened(project.state / FILE_NAME) as store:
        if store.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise ValueError("it was written by a newer rig. Upgrade rig")
        top, unfinished = store.execute(f"SELECT top, ({UNFINISHED}) FROM work_tree").fetchone()
        project.top, project.is_half_way = Path(os.fsdecode(top)) if top else None, bool(unfinished)
        rows = store.execute(_HELD).fetchall()
    ids = [row[0] for row in rows]
    project.held = [Held(set_id, short_id(set_id, ids), float(time), _subject(text)) for set_id, time, text in rows]


def _read_first_version(project: Project) -> None:
    with _opened(project.state / OLD_LEDGER) as ledger:
        if ledger.execute("SELECT 1 FROM sets WHERE state = 'held'").fetchone():
            project.problems.append("it has change sets that an earlier rig held. `rig review` there converts them")


def _subject(record: str) -> str:
    try:
        return str(json.loads(record)["subject"])
    except (ValueError, LookupError, TypeError):
        return "its record is damaged"


def _top_in_journals(state: Path) -> Path | None:
    """A state folder's name is a hash of the place, and a journal names a folder in that place."""
    for journal in sorted(state.glob("journal/*.jsonl"), reverse=True):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError), journal.open("rb") as file:
            folder = Path(json.loads(file.readline())["workspace"])
            if top := next((each for each in (folder, *folder.parents) if state_of(each) == state), None):
                return top
    return None
