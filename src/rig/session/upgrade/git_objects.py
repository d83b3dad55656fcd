"""Packs the objects that an old change set holds as files, and finds the commits among them."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from rig.core.basics.changes import child
from rig.core.git.arrivals import Commit, read_commits
from rig.core.git.program import Git, joined
from rig.session.upgrade.git_copies import Copies
from rig.session.upgrade.git_files import Touched

_LOOSE = r"objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})"
_PACK_INDEX = r"objects/pack/[^/]+\.idx"


class OldObjects:
    def __init__(self, copies: Copies, touched: Touched) -> None:
        self._copies, self._touched, self._common = copies, touched, touched.common

    def _loose(self, *, after: bool) -> set[str]:
        """Those that have a file of their own on this side only."""
        return {re.sub(_LOOSE, r"\1\2", name) for name in self._only_on(_LOOSE, after=after)}

    def _only_on(self, pattern: str, *, after: bool) -> list[str]:
        return [name for name in self._touched.edited(pattern) if not self._touched.file(name, after=not after)]

    def _all(self, *, after: bool) -> set[str]:
        ids = self._loose(after=after)
        for name in self._only_on(_PACK_INDEX, after=after):
            if index := self._copies.files.read(child(self._common, name), self._touched.file(name, after=after)):
                listing = ("show-index", f"--object-format={self._copies.hash_name(self._common)}")
                rows = self._copies.objects(self._common).run(*listing, given=index).splitlines()
                ids.update(row.split()[1].decode() for row in rows)
        return ids

    def brought(self) -> set[str]:
        return self._all(after=True) - self._all(after=False)

    def surely_new(self) -> set[str]:
        """A new pack may only hold what an old one did. Nobody can tell, if the old one was not kept."""
        touched, files = self._touched, self._copies.files
        gone = {name: touched.file(name, after=False) for name in self._only_on(_PACK_INDEX, after=False)}
        is_known = all(entry and files.has(child(self._common, name), entry) for name, entry in gone.items())
        return self.brought() if is_known else set()

    def pruned(self) -> set[str]:
        """Those that a landing removed, and that the repository has not got back."""
        removed = self._all(after=False)
        return removed - _present(self._copies.real_objects(self._common), removed) if removed else set()

    def add_text(self, text: bytes) -> str:
        return self._copies.objects(self._common).run("hash-object", "-w", "--stdin", given=text).decode().strip()

    def pack(self, ids: Collection[str]) -> Path | None:
        """Of those that can still be had. Nothing lands, and nothing is undone, if git then lacks what that needs."""
        if not ids or not (present := _present(git := self._copies.objects(self._common), ids)):
            return None
        file = git.programs.scratch / f"{os.urandom(4).hex()}.pack"
        git.run("pack-objects", "-q", "--stdout", "--window=0", given=joined(sorted(present)), to=file)
        return file

    def commits(self, ids: Collection[str]) -> list[Commit]:
        """Newest first."""
        if not ids:
            return []
        shallow = self._touched.file("shallow", after=True)
        with self._copies.of(self._common, self._common, {}) as git:
            text = self._copies.files.read(child(self._common, "shallow"), shallow)
            self._copies.write(git, "shallow", [text or self._copies.files.any_version(child(self._common, "shallow"))])
            present = _present(git, ids, "commit")
            return list(read_commits(git, [each for each in ids if each in present], "--no-walk")) if present else []


def _present(git: Git, ids: Iterable[str], kind: str = "") -> set[str]:
    rows = map(str.split, git.lines("cat-file", "--batch-check=%(objectname) %(objecttype)", given=ids))
    return {name for name, found in rows if found != "missing" and kind in ("", found)}
