"""Which files hold secrets, under whatever names, and whether a change set would lose one to its stand-in."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from rig.core.changes import is_file
from rig.core.facts.sources import Sides
from rig.core.facts.stand_ins import MARK, MAX_READ, stand_in
from rig.core.facts.survey import Survey
from rig.core.files import Files
from rig.core.repository import Repository

# A marker as a stand-in has it, or as a stored conversation does.
_MARKER = re.compile(rb"\[?%b\]?" % MARK.encode())


class SecretIndex:
    def __init__(self, repository: Repository, survey: Survey) -> None:
        self._repository, self._survey = repository, survey
        # The secrets that have several hard links, and all of their paths. Finding those takes a full walk.
        self._linked_secrets: set[tuple[int, int, int]] = set()
        self._hard_links: set[str] = set()

    def files(self, real: Files) -> dict[str, list[str]]:
        """Each file in the work tree that holds a secret, with the secret names that lead to it."""
        repository = self._repository
        found: dict[str, os.stat_result] = {}
        names: dict[int, list[str]] = {}
        for name in sorted(self._survey.secrets):
            target = Path(os.path.realpath(repository.absolute(name)))
            path = repository.relative(target)
            if target.is_relative_to(repository.top) and (status := real.status(path)) and stat.S_ISREG(status.st_mode):
                found[path] = status
                names.setdefault(status.st_ino, []).append(name)
        found |= {path: status for path in self._other_names(real, found) if (status := real.status(path))}
        return {path: names.get(status.st_ino, []) for path, status in found.items()}

    def _other_names(self, real: Files, found: Mapping[str, os.stat_result]) -> set[str]:
        linked = {
            (status.st_ino, status.st_nlink, status.st_ctime_ns)
            for path, status in found.items()
            if status.st_nlink > 1 and stand_in(path, real.read(path, MAX_READ))
        }
        if linked != self._linked_secrets or not all(map(real.status, self._hard_links)):
            inodes = {inode for inode, _, _ in linked}
            self._linked_secrets, self._hard_links = linked, set()
            if inodes:
                self._hard_links = {p for p in real.walk(".") if (status := real.status(p)) and status.st_ino in inodes}
        return self._hard_links

    def stand_ins(self, real: Files) -> dict[str, bytes]:
        return {path: content for path in self.files(real) if (content := stand_in(path, real.read(path, MAX_READ)))}


def committed_stand_ins(sides: Sides, hidden: Mapping[str, str]) -> list[str]:
    """The secrets whose stand-ins the change set adds to a repository. `hidden` has each stand-in's blob id."""
    if not hidden:
        return []
    added = {
        path[-41:].replace("/", "") for path, change in sides.changes.items() if change.after and "objects/" in path
    }
    return [path for path, blob in hidden.items() if blob in added]


def overwritten_secrets(sides: Sides, hidden: Mapping[str, str], secrets: Mapping[str, object]) -> list[str]:
    """The files whose real text would give way to what rig showed in its place."""
    found = []
    for path, change in sides.changes.items():
        if not change.before or not change.edits:
            continue
        if path not in secrets:
            is_lost = is_file(change.after) and _marker_replaces_text(sides, path)
        elif change.after:
            # A command saw only the stand-in, so that is what it edited.
            is_lost = path in hidden or MARK.encode() in sides.read(path, after=True)
        else:
            is_lost = any(each.after and each.after.content == hidden.get(path) for each in sides.changes.values())
        if is_lost:
            found.append(path)
    return found


def _marker_replaces_text(sides: Sides, path: str) -> bool:
    """Whether a line that is gone comes back with a marker in place of a part of it."""
    after = sides.read(path, MAX_READ, after=True)
    if MARK.encode() not in after:
        return False
    old, new = set(sides.read(path, MAX_READ, after=False).splitlines()), set(after.splitlines())
    for line in new - old:
        start, *rest = _MARKER.split(line)
        if rest:
            lost = (gone for gone in old - new if MARK.encode() not in gone and len(gone) > len(start + rest[-1]))
            if any(gone.startswith(start) and gone.endswith(rest[-1]) for gone in lost):
                return True
    return False
