"""Which paths a tool can make again. Beyond a few caches known by name, that takes evidence that no model can plant."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple, Protocol

from rig.core.basics.changes import Origin, child, is_file, is_folder, name_of, parent
from rig.core.facts.ignores import UsersIgnores
from rig.core.facts.owners import Owners
from rig.core.facts.records import Evidence
from rig.core.facts.sources import Sides

# The ledger's word that a folder is a tool's output, for when its mark is rig's own or rig has removed it.
_VOUCHED, _VOUCHED_WITHOUT_MARK = Origin("rig", "marked"), Origin("rig", "unmarked")


class _ToolOutput(NamedTuple):
    folder: str
    evidence: Evidence


class OutputRules(Protocol):
    """What the policy says about tools' output."""

    @property
    def evidence(self) -> Sequence[Evidence]: ...
    def disposable_folder(self, path: str) -> str | None: ...
    def is_never_rebuildable(self, path: str) -> bool: ...


class Rebuildable:
    def __init__(self, sides: Sides, owners: Owners, ignores: UsersIgnores | None, rules: OutputRules) -> None:
        self._sides, self._owners, self._ignores, self._rules = sides, owners, ignores, rules
        self._output_around = cache(self._find_output_around)
        self.caches: set[str] = set()
        # Folders whose mark will be rig's own from now on, so that the ledger has to vouch for them.
        self.learned: dict[str, Origin | None] = {}

    def folder_of(self, path: str) -> str | None:
        """The folder that makes a changed path rebuildable, if any."""
        change = self._sides.changes[path]
        row = self._owners.remembered(path) if change.before else None
        if row and row.placed_by_rig and row.owner != "rig":
            return None  # A file keeps its class when it moves.
        if folder := self._rules.disposable_folder(path):
            self.caches.add(folder)
            return folder
        is_a_folder = is_folder(change.before or change.after)
        output = self._output_around(path if is_a_folder else parent(path))
        if not output or self._rules.is_never_rebuildable(path) or (change.before and path in self._owners.baseline):
            return None
        return output.folder if is_a_folder or _matches(path, output.evidence.files) else None

    def may_be_folded(self, path: str) -> bool:
        """Whether the diff may give a file's folder one line, now or when the file was written."""
        is_output = self._rules.disposable_folder(path) or self._output_around(parent(path))
        return bool(is_output) and path not in self._owners.baseline

    def _find_output_around(self, folder: str) -> _ToolOutput | None:
        if folder == "." or folder.startswith(".."):
            return None
        fitting = (each for each in self._rules.evidence if _matches(folder, each.folders))
        proven = (_ToolOutput(folder, each) for each in fitting if self._holds(each, folder))
        output = self._output_around(parent(folder)) or next(proven, None)
        return None if output and self._is_users_work_tree(folder) else output

    def _is_users_work_tree(self, folder: str) -> bool:
        dot_git = child(folder, ".git")
        return self._sides.exists(dot_git, after=False) and not self._owners.remembered(dot_git)

    def _holds(self, evidence: Evidence, folder: str) -> bool:
        sides, ignores = self._sides, self._ignores
        if not ignores:
            return False
        if not evidence.mark:
            return self._has_manifest(evidence, folder) and ignores.covers(f"{folder}/")
        mark = child(folder, evidence.mark)
        had_mark, has_mark = sides.exists(mark, after=False), sides.exists(mark, after=True)
        if not had_mark and not has_mark:
            return False
        is_new, row = not sides.exists(folder, after=False), self._owners.remembered(folder)
        if is_new or row == (_VOUCHED if had_mark else _VOUCHED_WITHOUT_MARK):
            # A virtual environment ignores itself. In a folder that rig made, that can hide nothing of the user's.
            ignores_itself = b"*" in sides.read(child(folder, ".gitignore"), 200, after=is_new).split()
            is_ignored = ignores_itself or ignores.covers(f"{folder}/")
            holds = is_ignored and (not is_new or self._has_manifest(evidence, folder))
        else:
            holds = self._is_users_mark(mark) and ignores.covers(f"{folder}/_")
        if mark in sides.changes:
            # If the mark had gone and rig did not remove it, the user has put the folder to another use.
            vouched = _VOUCHED if has_mark else _VOUCHED_WITHOUT_MARK
            self.learned[folder] = vouched if holds and sides.exists(folder, after=True) else None
        return holds

    def _is_users_mark(self, mark: str) -> bool:
        """Tools do not commit their marks. One that is committed may be rig's, in a commit that the user built on."""
        entry = self._sides.entry(mark, after=False)
        if not entry or not is_file(entry):
            return False
        origin = self._owners.of(mark, entry)
        return origin.owner == "other" and not origin.placed_by_rig

    def _has_manifest(self, evidence: Evidence, folder: str) -> bool:
        texts = (self._owners.users_text(child(parent(folder), name)) for name in evidence.manifests)
        words = [word.encode() for word in evidence.mentions] or [b""]
        return any(text is not None and any(word in text for word in words) for text in texts)


def _matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name_of(path), pattern) for pattern in patterns)
