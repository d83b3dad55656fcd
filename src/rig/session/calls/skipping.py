"""Git would report a tracked stand-in as modified, and commit it. So a command's copy of each index says to skip it."""

import contextlib
import os
import shutil
from collections.abc import Collection

from rig.core.basics.changes import child, names_in
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.git.program import Git, joined, pathspecs, starting_no_program
from rig.core.git.values import Place
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.private_git import Skipping
from rig.core.store.git_part import GitReaders
from rig.core.workspace import Workspace

_FEW = 20


class SkipMarks:
    """A landing does not add a secret to git unasked, so git is asked again only if someone else was at work."""

    def __init__(self, workspace: Workspace) -> None:
        self._repository, self._git = workspace.repository, workspace.store.git
        self._has_some = False
        # The secrets, the git directories and the times of their indexes, as the last command left them.
        self._left: tuple[set[str], Collection[str], list[int]] | None = None

    def __call__(self, real: Files, hidden: Collection[str]) -> Skipping:
        if not self._has_some and self._left and self._left == self._state(hidden, self._left[1]):
            return Skipping(set(), {})
        found = _indexes_that_skip(self._git, real, hidden)
        self._has_some = bool(found.paths)
        return found

    def note_landing(self, draft: Draft) -> None:
        self._left = self._state(draft.masks.secret_files, draft.private.folders)

    def _state(self, hidden: Collection[str], folders: Collection[str]) -> tuple[set[str], Collection[str], list[int]]:
        indexes = (self._repository.absolute(folder) / "index" for folder in folders)
        return set(hidden), folders, [index.stat().st_mtime_ns for index in indexes if index.is_file()]


def _may_track(real: Files, place: Place, hidden: Collection[str]) -> bool:
    """This spares most projects a run of git. Up to version 3, an index that is not split spells out each name."""
    index, names = real.read(child(place.folder, "index")), names_in(place.work_tree, hidden)
    is_plain = index[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and len(names) <= _FEW
    if not is_plain or any("/sharedindex." in path for path in real.children(place.folder)):
        return bool(index)
    return any(os.fsencode(name) + b"\0" in index for name in names)


def _indexes_that_skip(git_readers: GitReaders, real: Files, hidden: Collection[str]) -> Skipping:
    found = Skipping(set(), {})
    places = git_readers.places_of(hidden, real) if hidden else []
    if not (places := [place for place in places if _may_track(real, place, hidden)]):
        return found
    with contextlib.closing(git_readers.readers.on_real_files()) as reader:
        for place in places:
            with contextlib.suppress(GitError):
                git, own = Git(reader, str(real.top / place.folder)), names_in(place.work_tree, hidden)
                rows = git.fields("ls-files", "-zv", "--full-name", *pathspecs(own))
                if names := {row[2:] for row in rows if row[0] == "H" and row[2:] in own}:
                    copy, index = reader.scratch / "index", child(place.folder, "index")
                    shutil.copy2(real.top / index, copy)
                    git = starting_no_program(git, {"core.splitIndex": "false"}).on_index(reader.inside(copy))
                    there = ("-C", str(real.top / place.work_tree), "--work-tree=.")
                    git.run(*there, "update-index", "--skip-worktree", "-z", "--stdin", given=joined(names, "\0"))
                    found.paths.update(own[name] for name in names)
                    found.indexes[index] = copy.read_bytes()
    return found
