"""Reads what a named draft has done in its private git directories, by value."""

import contextlib
from functools import cache
from pathlib import Path

from rig.core.basics.changes import below, child, is_within, parent
from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository
from rig.core.git.folders import GitDirectories
from rig.core.git.program import Git, Programs, new_repository
from rig.core.git.reading import read_refs
from rig.core.git.values import COMMIT, HEAD, HOLDS_VALUES, GitChange, Move, Place, Values, combined, tips
from rig.core.sandbox.reader import Reader
from rig.session.git_reading import read_proposal
from rig.session.merging.work import GitWork
from rig.session.named.base import DraftBase
from rig.session.named.folder import NamedDraft
from rig.session.net import NetEffect

# With these before its path, a reader finds the draft's own files, the same on top of the real ones, and its objects.
WORK, OVER_REAL, LINKED = "/run/rig-work", "/run/rig-over-real", "/run/rig-linked"


def for_reading(repository: Repository, folder: Path) -> dict[str, list[str]]:
    mounts: dict[str, list[str]] = {}
    for number, tree in enumerate(repository.trees):
        work, objects = (f"{folder}/{name}/{number}" for name in ("work", "objects"))
        layers = {WORK: [work, objects], OVER_REAL: [work, str(tree)], LINKED: [objects]}
        mounts |= {f"{prefix}{tree}": lowers for prefix, lowers in layers.items()}
    return mounts


class DraftGit:
    """`reader` has the mounts of `for_reading`."""

    def __init__(
        self, repository: Repository, draft: NamedDraft, base: DraftBase, net: NetEffect, reader: Reader
    ) -> None:
        self._repository, self._base, self._net, self._reader = repository, base, net, reader
        self._setup, self._as_it_began = draft.setup(), cache(self._write_out)
        self._refs_at_start = cache(self._read_refs_at_start)
        # For each git directory, the one whose objects it shares.
        self._commons: dict[str, str] = {}

    def read(self, folders: GitDirectories) -> GitWork:
        changes, doubts = self._changes(folders)
        heads, old_tips = [], {}
        for place in self._places_at_start(folders):
            with contextlib.suppress(GitError):
                values = self._refs_at_start(place.folder, place.common)
                unmoved = {name: Move(values.get(name, ""), values.get(name, "")) for name in (HEAD, COMMIT)}
                heads.append(GitChange(place, unmoved))
                if changes:
                    old_tips[place.common] = tips(self._refs_at_start(place.common, place.common))
        return GitWork(combined([*heads, *changes]), old_tips, self._objects, doubts)

    def _changes(self, folders: GitDirectories) -> tuple[list[GitChange], set[str]]:
        """Also returns the git directories that git could not read."""
        self._commons |= {each.path: each.place.common for each in folders.touched}
        found = read_proposal(folders.touched, folders.sides, self._git, self._setup.skipped, None)
        return [change for change in found.changes if change.moves], found.doubts

    def _places_at_start(self, folders: GitDirectories) -> list[Place]:
        """Those in whose files or git directory it has changed anything, apart from the ones that it made."""
        one_in_each_folder = {parent(change.path): change.path for change in folders.files}
        work_trees = set(map(folders.work_tree_of, one_in_each_folder.values()))
        places = {*filter(None, map(folders.place_of, work_trees)), *(each.place for each in folders.touched)}
        return sorted((place for place in places if self._base.files.get(child(place.folder, HEAD))), key=repr)

    def _read_refs_at_start(self, folder: str, common: str) -> Values:
        self._commons[folder] = common
        is_reftable = bool(self._base.files.get(child(folder, "reftable")))
        return read_refs(self._git(folder, False), Place(folder, common), is_reftable=is_reftable).values

    def _shows_through(self, folder: str) -> bool:
        return any(is_within(folder, shown) for shown in self._setup.shown_through)

    def _git(self, folder: str, after: bool) -> Git:
        place, common = self._repository.absolute(folder), self._commons.get(folder, folder)
        if self._shows_through(folder):
            return Git(self._reader, f"{OVER_REAL if after else ''}{place}")
        if after:
            return Git(self._reader, f"{WORK}{place}", {"GIT_WORK_TREE": "/"})
        self._as_it_began(common)
        own, linked = self._lenders(common)
        variables = {"GIT_WORK_TREE": "/", "GIT_OBJECT_DIRECTORY": own}
        variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = '"' + linked.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return Git(self._reader, self._reader.inside(self._as_it_began(folder)), variables)

    def _lenders(self, common: str) -> list[str]:
        """The draft's own objects, and those that it began with, which its `git gc` cannot have pruned."""
        views = (OVER_REAL if self._shows_through(common) else WORK, LINKED)
        return [f"{view}{self._repository.absolute(common)}/objects" for view in views]

    def _write_out(self, folder: str) -> Path:
        """A git directory as it was at the start, in the reader's scratch folder."""
        top = self._reader.scratch / "start" / self._repository.absolute(folder).relative_to("/")
        for name in ("refs", "objects"):
            (top / name).mkdir(parents=True, exist_ok=True)
        for path, file in self._base.files.items():
            name = below(path, folder) if file and file.kind == "file" and is_within(path, folder) else ""
            is_wanted = HOLDS_VALUES.fullmatch(name) or name in ("config", "commondir", "shallow")
            if is_wanted and (not name.startswith(("logs/", "objects/")) or name == "logs/refs/stash"):
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                # A file that has a token was not kept.
                (top / name).write_bytes(b"".join(self._base.text(path) or [self._net.as_left(path)]))
        return top

    def _objects(self, programs: Programs, common: str, lenders: list[str], is_sha256: bool) -> Git:
        shallow = self._net.as_left(child(common, "shallow")) if common else b""
        lenders = [*lenders, *(self._lenders(common) if common else ())]
        return new_repository(programs, is_sha256=is_sha256, lenders=lenders, shallow=shallow)
