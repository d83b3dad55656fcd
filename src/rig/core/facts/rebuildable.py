"""Which paths a tool can make again. Beyond a few caches known by name, that takes evidence that no model can plant."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rig.core.basics.changes import Change, child, is_file, is_folder, name_of, parent
from rig.core.facts.advising import Known
from rig.core.facts.records import Evidence, PlainOutput
from rig.core.facts.users_own import UsersOwn

if TYPE_CHECKING:
    from rig.core.policy.rules import Policy


class _ToolOutput(NamedTuple):
    folder: str
    evidence: Evidence


class Outputs(NamedTuple):
    # Each with the folder that makes it so, or with itself if it is a single file.
    rebuildable: dict[str, str]
    caches: set[str]


class Rebuildable:
    def __init__(self, known: Known, users: UsersOwn, policy: "Policy") -> None:
        self._known, self._users, self._policy = known, users, policy
        self._sides, self._ledger = known.sides, known.ledger
        self._output_around = cache(self._find_output_around)

    def among(self, changes: Iterable[Change]) -> Outputs:
        found = Outputs({}, set())
        for change in changes:
            if folder := self._policy.disposable_folder(change.path):
                found.caches.add(folder)
            if folder := folder or self._folder_of(change):
                found.rebuildable[change.path] = folder
        return found

    def _folder_of(self, change: Change) -> str | None:
        path, is_a_folder = change.path, is_folder(change.before or change.after)
        output = self._output_around(path if is_a_folder else parent(path))
        if output and (is_a_folder or _matches(path, output.evidence.files)):
            folder = output.folder
        elif self._is_plain_output(change):
            folder = path
        else:
            return None
        is_tracked = change.before is not None and self._known.committed(path) is not None
        return None if is_tracked or self._policy.is_never_rebuildable(path) else folder

    def _is_plain_output(self, change: Change) -> bool:
        path, before = change.path, change.before
        if not looks_like_output(change, self._sides.read, self._policy.plain_output) or not self._users.ignores(path):
            return False
        # A call may have made the user's text look like output.
        written = self._ledger.written([(path, before.content)]) if before else {}
        return not any(each.over for each in written.values())

    def _find_output_around(self, folder: str) -> _ToolOutput | None:
        if folder == "." or folder.startswith(".."):
            return None
        fitting = (each for each in self._policy.evidence if _matches(folder, each.folders))
        proven = (_ToolOutput(folder, each) for each in fitting if self._holds(each, folder))
        output = self._output_around(parent(folder)) or next(proven, None)
        return None if output and self._is_users_work_tree(folder) else output

    def _is_users_work_tree(self, folder: str) -> bool:
        dot_git = self._sides.entry(child(folder, ".git"), after=False)
        return dot_git is not None and not self._ledger.is_rigs(child(folder, ".git"), dot_git.content)

    def _holds(self, evidence: Evidence, folder: str) -> bool:
        sides, users = self._sides, self._users
        if not evidence.mark:
            return (not evidence.manifests or self._has_manifest(evidence, folder)) and users.ignores(f"{folder}/")
        mark = child(folder, evidence.mark)
        if sides.exists(mark, after=False):
            entry = sides.entry(mark, after=False)
            # Tools do not commit their marks.
            is_users = entry and is_file(entry) and not self._ledger.is_rigs(mark, entry.content)
            return bool(is_users) and users.ignores(f"{folder}/_") and not self._known.committed(mark)
        if not sides.exists(mark, after=True) or sides.exists(folder, after=False):
            return False
        # A virtual environment ignores itself. In a folder that is new, that can hide nothing of the user's.
        ignores_itself = b"*" in sides.read(child(folder, ".gitignore"), 200, after=True).split()
        return self._has_manifest(evidence, folder) and (ignores_itself or users.ignores(f"{folder}/"))

    def _has_manifest(self, evidence: Evidence, folder: str) -> bool:
        texts = (self._users.text(child(parent(folder), name)) for name in evidence.manifests)
        words = [word.encode() for word in evidence.mentions] or [b""]
        return any(text is not None and any(word in text for word in words) for text in texts)


class _Read(Protocol):
    def __call__(self, path: str, limit: int, /, *, after: bool) -> bytes: ...


def looks_like_output(change: Change, read: _Read, plain: PlainOutput) -> bool:
    """By its name, or by how it starts both before and after. Only programs and a few kinds of text are read."""
    if is_folder(change.before) or is_folder(change.after):
        return False
    if _matches(change.path, plain.names):
        return True
    sides = {after: entry for after, entry in ((False, change.before), (True, change.after)) if entry}
    if not all(map(is_file, sides.values())):
        return False
    is_text_to_read = change.path.endswith((".xml", ".d", ".txt", "Makefile", "config.h", ".in", "aclocal.m4"))
    if not is_text_to_read and not all(entry.mode & 0o100 for entry in sides.values()):
        return False
    return all(re.match("|".join(plain.starts).encode(), read(change.path, 300, after=after)) for after in sides)


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return bool(_any_of(patterns).match(name_of(path)))
