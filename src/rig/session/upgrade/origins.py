"""Turns what the releases guessed about whose text a file holds into the ledger's rows and the advice's notes.

Nothing becomes foreground work, so no old guess can get a version dropped. What a release made or moved is no evidence.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from rig.advice.memory import FileContent, Original, as_notes
from rig.core.basics.changes import name_of
from rig.core.store.ledger import USERS, Ledger, Written

# It says that there was text of the user's, and names none that could be read as evidence.
_SOME_TEXT = "0" * 40
# Where two origins disagree about the same content, the higher holds.
_CAUTION = {"rig": 0, "restorable": 1, "other": 2}


class OldOrigin(Struct, frozen=True, array_like=True):
    """The owner is rig, or the user: with their text in a commit, or with no other copy."""

    owner: Literal["rig", "restorable", "other"]
    content: str
    # The blob ids of the user's own text, and then of rig's later versions of it.
    versions: tuple[str, ...] = ()
    placed_by_rig: bool = False


class Recollection:
    def __init__(self) -> None:
        self._origins: dict[FileContent, OldOrigin] = {}
        # Each with whether rig may drop it.
        self._commits: dict[str, bool] = {}

    def add_origins(self, origins: Mapping[str, OldOrigin | None]) -> None:
        for path, origin in origins.items():
            if origin:
                version = FileContent(path, origin.content)
                self._origins[version] = max(self._origins.get(version, origin), origin, key=_caution)

    def add_commits(self, commits: Mapping[str, bool]) -> None:
        for commit, may_drop in commits.items():
            self._commits[commit] = may_drop and self._commits.get(commit, True)

    def notes(self) -> dict[str, str]:
        descents = []
        for version, origin in self._origins.items():
            if origin.owner != "rig" and _written(version.path, origin) != USERS:
                users_blob = origin.versions[0] if origin.versions else version.blob
                descents.append((version, [Original(version.path, users_blob)]))
        return as_notes(descents, [], [commit for commit, may_drop in self._commits.items() if not may_drop])

    def write_down(self, ledger: Ledger, common: str) -> None:
        """The releases remembered commits only of the work tree's own repository, which is `common`."""
        written = {(each.path, each.blob): _written(each.path, origin) for each, origin in self._origins.items()}
        ledger.add(written, {common: self._commits}, self.notes())


def _caution(origin: OldOrigin) -> tuple[int, bool]:
    return _CAUTION[origin.owner], origin.placed_by_rig


def _written(path: str, origin: OldOrigin) -> Written:
    if origin.owner == "rig":
        return Written("background")
    if not origin.content or name_of(path) == ".git":  # A repository of the user's stays theirs wherever it is moved.
        return USERS
    if origin.placed_by_rig or not origin.versions:
        return Written("background", _SOME_TEXT)
    return USERS if origin.content == origin.versions[0] else Written("background", origin.versions[0])
