"""Which paths a tool can make again. Beyond a few caches known by name, that takes evidence that no model can plant."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Protocol

from rig.core.changes import Origin, child, is_folder, name_of, parent
from rig.core.facts.ignores import UsersIgnores
from rig.core.facts.owners import MADE_BY_RIG, Owners
from rig.core.facts.records import Evidence
from rig.core.facts.sources import Sides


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
        if change.before and (row := self._owners.remembered(path)) and row.placed_by_rig and row.owner != "rig":
            return None  # A file keeps its class when it moves.
        if folder := self._rules.disposable_folder(path):
            self.caches.add(folder)
            return folder
        folder = self._output_around(path if is_folder(change.before or change.after) else parent(path))
        if not folder or self._rules.is_never_rebuildable(path):
            return None
        return None if change.before and path in self._owners.baseline else folder

    def _find_output_around(self, folder: str) -> str | None:
        if folder == "." or folder.startswith(".."):
            return None
        if outer := self._output_around(parent(folder)):
            return outer
        fitting = (
            each for each in self._rules.evidence if any(fnmatchcase(name_of(folder), name) for name in each.folders)
        )
        return folder if any(self._holds(evidence, folder) for evidence in fitting) else None

    def _holds(self, evidence: Evidence, folder: str) -> bool:
        sides, ignores = self._sides, self._ignores
        if not ignores:
            return False
        if not evidence.mark:
            return self._has_manifest(evidence, folder) and ignores.covers(f"{folder}/")
        mark = child(folder, evidence.mark)
        if not sides.exists(mark, after=False) and not sides.exists(mark, after=True):
            return False
        if not sides.exists(folder, after=False):
            # A virtual environment ignores itself. In a new folder, that can hide nothing of the user's.
            ignores_itself = b"*" in sides.read(child(folder, ".gitignore"), 200, after=True).split()
            holds = self._has_manifest(evidence, folder) and (ignores_itself or ignores.covers(f"{folder}/"))
        elif self._owners.remembered(folder) == MADE_BY_RIG:
            holds = True
        else:
            holds = self._owners.users_text(mark) is not None and ignores.covers(f"{folder}/_")
        if holds and mark in sides.changes:
            self.learned[folder] = MADE_BY_RIG if sides.exists(folder, after=True) else None
        return holds

    def _has_manifest(self, evidence: Evidence, folder: str) -> bool:
        texts = (self._owners.users_text(child(parent(folder), name)) for name in evidence.manifests)
        words = [word.encode() for word in evidence.mentions] or [b""]
        return any(text is not None and any(word in text for word in words) for text in texts)
