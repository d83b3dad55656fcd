"""Whether an edit loses most of the user's content at once."""

import re

from rig.core.basics.changes import LOCK_FILE, Change, name_of
from rig.core.facts import texts
from rig.core.facts.git import Git
from rig.core.facts.ignores import UsersIgnores
from rig.core.facts.owners import Owners
from rig.core.facts.sources import Sides

# The fewest bytes of words whose loss is worth a question. Any rewording replaces a line or two, so it takes more
# when the rest of the file stays. It also takes more with no git, where nothing tells a report from a draft.
_WHOLE_FILE, _PART_OF_FILE, _WITHOUT_GIT = 10, 60, 40
_DATABASE = re.compile(r".*\.(db|sqlite3?|duckdb|rdb|mdb|accdb|realm|kuzu)")


class Wiping:
    """`ignores` is None where there is no git."""

    def __init__(self, sides: Sides, owners: Owners, ignores: UsersIgnores | None, git: Git) -> None:
        self._sides, self._owners, self._ignores, self._git = sides, owners, ignores, git

    def is_wiped(self, change: Change) -> bool:
        """For an edit to a file that git cannot restore."""
        sides, path, name = self._sides, change.path, name_of(change.path).lower()
        if not change.before:
            return False
        is_untracked = path not in self._owners.baseline and not _DATABASE.fullmatch(name)
        # A file keeps its class when it moves, so a name that rig gave it says nothing.
        if not self._owners.of(path, change.before).placed_by_rig and (
            LOCK_FILE.fullmatch(name) or (is_untracked and self._is_remade(path))
        ):
            return False
        if change.before.size > texts.MAX_COMPARED:
            return not texts.large_file_survives(sides.real, sides.files(path, after=True), path, change.before.size)
        old_text, new_text = sides.read(path, after=False), sides.read(path, 8 * texts.MAX_COMPARED, after=True)
        if old_text in new_text:
            return False
        before, after = texts.phrases(old_text), texts.phrases(new_text)
        overall = texts.loss(before, after)
        least = _PART_OF_FILE if overall.share <= 0.5 else _WHOLE_FILE if self._ignores else _WITHOUT_GIT
        if overall.lost < least:
            return False
        # Only what the user wrote counts: not what rig added since, and not what is committed.
        original = self._owners.original_text(path)
        theirs = before if original is None else before & texts.phrases(original)
        if committed := self._owners.baseline.get(path):
            theirs -= texts.phrases(self._git.content(committed.id, after=False))
        lost = texts.loss(theirs, after)
        return lost.lost >= least and lost.share > 0.5

    def _is_remade(self, path: str) -> bool:
        """An ignored binary, log or report. With no git, only a binary can be told."""
        if self._ignores:
            return self._ignores.covers(path)
        return b"\0" in self._sides.read(path, 8000, after=False)
