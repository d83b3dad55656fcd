"""Whether an edit loses most of the user's content at once."""

import re
from collections.abc import Callable
from functools import cached_property

from rig.core.basics.changes import LOCK_FILE, Change, Entry, name_of
from rig.core.facts import texts
from rig.core.facts.git import Git
from rig.core.facts.ignores import UsersIgnores
from rig.core.facts.owners import Owners
from rig.core.facts.sources import Sides

# The fewest bytes of words whose loss is worth a question. Any rewording replaces a line or two, so it takes more
# when the rest of the file stays. It also takes more with no git, where nothing tells a report from a draft.
_WHOLE_FILE, _PART_OF_FILE, _WITHOUT_GIT = 10, 60, 40
_MAX_OLD_NAMES = 20
_DATABASE = re.compile(r".*\.(db|sqlite3?|duckdb|rdb|mdb|accdb|realm|kuzu)")


class Wiping:
    """`ignores` is None where there is no git. `head_stays` tells if a branch has HEAD's commit afterwards."""

    def __init__(
        self, sides: Sides, owners: Owners, ignores: UsersIgnores | None, git: Git, head_stays: Callable[[], bool]
    ) -> None:
        self._head_stays = head_stays
        self._sides, self._owners, self._ignores, self._git = sides, owners, ignores, git
        # The blobs in HEAD that an edit has left as the only holders of what may be the user's earlier text.
        self.shelved: set[str] = set()

    def is_wiped(self, change: Change, new_path: str) -> bool:
        """For an edit to a file that git cannot restore, which may move as well."""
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
        old_text, new_text = sides.read(path, after=False), sides.read(new_path, 8 * texts.MAX_COMPARED, after=True)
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
        return self._loses(path, change.before, theirs - self._committed(path, before), after, least)

    def _loses(self, path: str, entry: Entry, theirs: texts.Phrases, after: texts.Phrases, least: int) -> bool:
        """`theirs` may include what rig wrote or committed before they edited. So their edit is also seen alone."""

        def goes(wanted: texts.Phrases) -> bool:
            lost = texts.loss(wanted, after)
            return lost.lost >= least and lost.share > 0.5

        def stays(wanted: texts.Phrases) -> bool:
            return bool(wanted) and texts.loss(wanted, after).share <= 0.5

        origin = self._owners.of(path, entry)
        if (start := self._owners.start_of_edit(origin)) is not None:
            added = theirs - texts.phrases(start)
            if goes(added):
                return True
            if stays(added) and self._owners.had_no_work_of_theirs(path, origin):
                return False
        in_head = self._owners.checked_out.get(path)
        if in_head and in_head.mode.startswith("100") and in_head.id not in origin.versions:
            added = theirs - texts.phrases(self._git.content(in_head.id, after=False))
            if goes(added):
                return True
            if goes(theirs) and stays(added) and self._head_stays():
                self.shelved.add(in_head.id)
                return False
        return goes(theirs)

    def _committed(self, path: str, text: texts.Phrases) -> texts.Phrases:
        """The file's text in the baseline. If it has been renamed, that is under a name which has left the disk."""
        baseline = self._owners.baseline
        if path in baseline:
            return texts.phrases(self._git.content(baseline[path].id, after=False))
        for name in sorted(self._missing, key=lambda name: name_of(name) != name_of(path))[:_MAX_OLD_NAMES]:
            committed = texts.phrases(self._git.content(baseline[name].id, after=False)[: texts.MAX_COMPARED])
            if committed and texts.loss(committed, text).share <= 0.5:
                return committed
        return texts.Phrases()

    @cached_property
    def _missing(self) -> list[str]:
        files = (name for name, version in self._owners.baseline.items() if version.mode.startswith("100"))
        return [name for name in files if not self._sides.real.status(name)]

    def _is_remade(self, path: str) -> bool:
        """An ignored binary, log or report. With no git, only a binary can be told."""
        if self._ignores:
            return self._ignores.covers(path)
        return b"\0" in self._sides.read(path, 8000, after=False)
