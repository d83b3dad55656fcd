"""Sums up the user's work in one digest: what is checked out, staged and edited, in nested repositories too.

Ignored folders are left out, and so are ignored files that are plainly output. So running the tests changes nothing.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator

from rig.core.basics.changes import Change, Entry, child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import git_settings, global_git_file
from rig.core.facts.rebuildable import looks_like_output
from rig.core.git.program import Git, new_repository, starting_no_program
from rig.core.git.values import COMMIT, HEAD, SUBMODULE
from rig.core.sandbox.reader import Reader
from rig.core.workspace import Workspace

# A larger file is known by its size and times.
_MAX_READ = 1 << 20
_LIST = ("ls-files", "-z", "--exclude-standard")


def digest_of_users_work(workspace: Workspace) -> str:
    readers, top, digest = workspace.store.git.readers, workspace.repository.top, hashlib.sha256()
    patterns = global_git_file(git_settings(readers.git, top), "core.excludesfile", "ignore")
    try:
        with Files(top) as real, contextlib.closing(readers.on_real_files()) as reader:
            (reader.scratch / "excludes").write_bytes(os.fsencode(patterns))
            for fact in _Reading(workspace, real, reader).work_tree("."):
                digest.update(ascii(fact).encode())
    except GitError:  # What cannot be read may have changed, so this equals no other digest.
        return os.urandom(16).hex()
    return digest.hexdigest()


class _Reading:
    def __init__(self, workspace: Workspace, real: Files, reader: Reader) -> None:
        self._repository, self._policy = workspace.repository, workspace.policy
        self._real, self._reader = real, reader

    def work_tree(self, top: str) -> Iterator[object]:
        place, excludes = self._repository.absolute(top), self._reader.inside(self._reader.scratch / "excludes")
        there = ("-C", str(place), "--work-tree=.", "-c", f"core.excludesFile={excludes}")
        try:
            git = starting_no_program(Git(self._reader, f"{place}/.git"), {})
            yield git.lines("symbolic-ref", "-q", HEAD, fine=(0, 1))
            yield git.lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1))
        except GitError:  # It has no repository, so all of its files count as untracked.
            git = new_repository(self._reader, is_sha256=False, lenders=[])
        yield (index := git.fields(*there, "ls-files", "-z", "--stage", "-v"))

        names = set(git.fields(*there, *_LIST, "--modified", "--others"))
        for entry, _, name in (row.partition("\t") for row in index):
            # Git does not look at a file that it was told to skip, nor into a submodule.
            if not entry.startswith("H ") or entry.startswith(f"H {SUBMODULE}"):
                names.add(name)
        for path in sorted({child(top, name.removesuffix("/")) for name in names}):
            if self._real.is_folder(path) and self._real.status(child(path, ".git")):
                yield path, list(self.work_tree(path))
            else:
                yield path, self._state_of(path)

        for name in git.fields(*there, *_LIST, "--others", "--ignored", "--directory"):
            if not name.endswith("/") and not self._is_output(path := child(top, name)):
                yield path, self._state_of(path)

    def _state_of(self, path: str) -> object:
        status = self._real.status(path)
        if not status or stat.S_ISDIR(status.st_mode):
            return bool(status)
        if status.st_size <= _MAX_READ:
            with contextlib.suppress(OSError):
                entry = self._real.describe(path)
                return entry and (entry.kind, entry.mode, entry.content)
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _is_output(self, path: str) -> bool:
        def read(path: str, limit: int, *, after: bool) -> bytes:
            with contextlib.suppress(OSError), self._real.open(path) as file:
                return file.read(limit)
            return b""

        if self._policy.disposable_folder(path) or path.endswith(".DS_Store"):
            return True
        status = self._real.status(path)
        if not status or not stat.S_ISREG(status.st_mode):
            return not status or not stat.S_ISLNK(status.st_mode)  # A server's socket is nobody's work.
        return looks_like_output(
            Change(path, None, Entry("file", stat.S_IMODE(status.st_mode))), read, self._policy.plain_output
        )
