"""Finds the secrets, protected links and repositories in a workspace.

The trees are walked once. After that the kernel reports what comes and goes, so a call costs the same in a large
workspace as in a small one. Where it cannot, they are walked for every call.
"""

import contextlib
import os
import stat
from collections.abc import Callable

from rig.core.files import Files, child
from rig.core.repository import Repository

# From inotify(7): moved from, moved to, created and deleted; folders only, and no links.
_EVENTS, _GONE, _OVERFLOW = 0x3C0 | 0x3000000, 0x240, 0x4000
Test = Callable[[str], bool]


class Survey:
    def __init__(self, repository: Repository, may_be_secret: Test, is_secret: Test, is_protected: Test) -> None:
        self._repository = repository
        self._may_be_secret, self._is_secret, self._is_protected = may_be_secret, is_secret, is_protected
        # These can name paths that have since gone.
        self.secrets: set[str] = set()
        self.links: set[str] = set()
        self.links_within: set[str] = set()
        self.repositories: set[str] = set()
        self._folders: dict[int, str] = {}
        self._watching = False
        try:
            from inotify_simple import INotify

            self._watch = INotify()
        except (ImportError, OSError):
            self._watch = None

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None

    def refresh(self, real: Files) -> set[str] | None:
        """Catch up. Returns the paths that went since last time, or None if that is not known."""
        events = self._watch.read(timeout=0) if self._watch else []
        watching, self._watching = self._watching, False  # An error on the way leaves a full walk to do.
        gone: set[str] | None = None
        if watching and not any(event.mask & _OVERFLOW for event in events):
            named = [(real.child(self._folders[e.wd], e.name), e.mask) for e in events if e.name]
            gone = {path for path, mask in named if mask & _GONE}
            for path in {path for path, mask in named if not mask & _GONE}:
                if status := real.status(path):
                    self._visit(real, path, stat.S_ISDIR(status.st_mode), stat.S_ISLNK(status.st_mode))
        else:
            self._visit(real, self._repository.relative(self._repository.top), True, False)
        for link in list(self.links):
            self._look_through(real, link)
        self._watching = self._watch is not None
        return gone

    def _look_through(self, real: Files, link: str) -> None:
        """A link such as `.aws` or `.github` gives its name to all that is in the folder that it leads to."""
        repository = self._repository
        place = repository.absolute(link)
        target = os.path.realpath(place)
        # A folder named `.env` is a virtual environment.
        if place.is_symlink() and target.startswith(f"{repository.top}/") and place.name != ".env":
            folder = repository.relative(target)
            for path in real.walk(folder) if real.is_folder(folder) else ():
                name, status = link + path.removeprefix(folder), real.status(path)
                if status and not stat.S_ISDIR(status.st_mode) and self._is_secret(name):
                    self.secrets.add(name)
                if status and stat.S_ISLNK(status.st_mode) and self._is_protected(name):
                    self.links_within.add(name)

    def _visit(self, real: Files, path: str, is_folder: bool, is_link: bool) -> None:
        waiting = [(path, is_folder, is_link)]
        while waiting:
            path, is_folder, is_link = waiting.pop()
            above, _, name = path.rpartition("/")
            if is_link and self._is_protected(path):
                self.links.add(path)
            if not is_folder and self._is_secret(path):
                self.secrets.add(path)
            if name == ".git":
                self.repositories.add(above or ".")
            # Git's own subfolders are large, and a branch may well be named like a secret.
            if is_folder and above.rpartition("/")[2] != ".git":
                # What rig cannot list even as the owner, a command cannot list either.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    waiting += self._list(real, path)

    def _list(self, real: Files, path: str) -> list[tuple[str, bool, bool]]:
        every = any(map(self._may_be_secret, path.split("/"))) or self._is_secret(child(path, "_"))
        with real.open_folder(path) as folder:
            if self._watch:
                try:
                    self._folders[self._watch.add_watch(self._repository.absolute(path), _EVENTS)] = path
                except OSError:
                    self.close()
            with os.scandir(folder) as entries:
                return [
                    (real.child(path, e.name), e.is_dir(follow_symlinks=False), e.is_symlink())
                    for e in entries
                    if every or not e.is_file(follow_symlinks=False) or self._may_be_secret(e.name) or e.name == ".git"
                ]
