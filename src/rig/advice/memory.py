"""Whose text a version holds, by what earlier landings have left in the ledger."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from rig.core.facts.advising import Remembered


class Source(NamedTuple):
    """A version that the user wrote, by its path and its blob id."""

    path: str
    blob: str


class Memory:
    def __init__(self, ledger: Remembered) -> None:
        self._ledger, self._known = ledger, dict[Source, list[Source]]()
        # What to be reminded of, if this change set lands.
        self.notes: dict[str, str] = {}

    def look_up(self, versions: Iterable[Source]) -> None:
        """Many at once are far quicker than one at a time."""
        keys = {_key(version): version for version in versions if version not in self._known}
        written, notes = self._ledger.written(keys.values()), self._ledger.notes(keys)
        for key, version in keys.items():
            row = written.get(version)
            if key in notes and (not row or row.by != "user"):
                self._known[version] = [Source(*each) for each in json.loads(notes[key])]
            elif not row or row.by == "user":
                self._known[version] = [version]
            else:
                self._known[version] = [Source(version.path, row.over)] if row.over else []

    def sources(self, version: Source) -> list[Source]:
        """The user's versions that it was made from. It is its own source if they wrote it, and rig's has none."""
        if version not in self._known:
            self.look_up([version])
        return self._known[version]

    def note(self, version: Source, sources: Iterable[Source]) -> None:
        noted = map(tuple, json.loads(self.notes.get(_key(version), "[]")))
        self.notes[_key(version)] = json.dumps(list(dict.fromkeys([*noted, *sources]))[-8:])

    def users_commits(self, commits: Iterable[str]) -> set[str]:
        """Of rig's commits, those that took the place of one of the user's."""
        return set(self._ledger.notes(commits))

    def note_users_commit(self, commit: str) -> None:
        self.notes[commit] = ""


def _key(version: Source) -> str:
    return f"{version.blob} {version.path}"
