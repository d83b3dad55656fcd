"""Finds the secrets, protected links and repositories in a work tree.

The tree is walked once. After that the kernel reports what comes and goes, so a call costs the same in a large
work tree as in a small one. Where it cannot, the tree is walked for every call.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from rig.core.basics.changes import child, name_of, parent
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository

# From inotify(7).
_WRITTEN, _EDITED, _ARRIVED, _GONE, _OVERFLOW, _FOLDERS_ONLY = 0x8, 0x6, 0x180, 0x240, 0x4000, 0x1000000
MAX_DEPTH = 2000


class PathNames(Protocol):
    """What the policy says of a path's name."""

    def may_be_secret(self, name: str) -> bool: ...
    def has_secret_name(self, path: str) -> bool: ...
    def settings_among(self, folder: str, names: Iterable[str]) -> list[str]: ...
    def is_protected_link(self, path: str) -> bool: ...
    def reach_into(self, top: Path, repositories: Iterable[str]) -> object: ...


class _Found(NamedTuple):
    path: str
    is_folder: bool
    is_link: bool
    # Whether any folder above it has a name that a secret may have.
    is_suspect: bool = True


class Survey:
    def __init__(self, repository: Repository, names: PathNames) -> None:
        self._repository, self._names, self._own_ids = repository, names, (os.getuid(), os.getgid())
        # These four can name paths that have since gone.
        self.secrets: set[str] = set()
        self.links: set[str] = set()
        self.links_within: set[str] = set()
        self.repositories: set[str] = set()
        # The settings files, those of them that are new or edited, and those that `find_secret_settings` found secret.
        self.settings: set[str] = set()
        self.unread: set[str] = set()
        self.found: set[str] = set()
        self.index_stamp = ""
        # The folders that the user may change, although they belong to another user or group. Some may have gone.
        self.foreign: set[str] = set()
        # The paths that went since the caller last reset this, or None if that is not known.
        self.gone: set[str] | None = None
        # Each gets the paths that come, go or are edited, with whether they came. "" stands for any path.
        self.followers: list[dict[str, bool]] = []
        self.inodes: dict[str, int] = {}
        self._events = _WRITTEN | _ARRIVED | _GONE | _FOLDERS_ONLY
        self._folders: dict[int, str] = {}
        self._is_up_to_date = False
        # What the policy said of the other repositories when the tree was last walked.
        self._reach: object = []
        try:
            from inotify_simple import INotify

            self._watch = INotify()
        except (ImportError, OSError):
            self._watch = None

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None

    def follow_edits(self, real: Files) -> None:
        if not self._events & _EDITED:
            self._events |= _EDITED
            if self._is_up_to_date:
                self._visit(real, _Found(".", True, False))

    def start_again(self) -> None:
        self._is_up_to_date = False

    def descriptors(self) -> list[int]:
        """They can be read when there is news."""
        return [self._watch.fileno()] if self._watch else []

    def refresh(self, real: Files) -> None:
        events = self._watch.read(timeout=0) if self._watch else []
        # An error on the way leaves a full walk to do.
        was_up_to_date, self._is_up_to_date = self._is_up_to_date, False
        named = [(child(self._folders[event.wd], event.name), event.mask) for event in events if event.name]
        for path in {path for path, _ in named}:
            self._note_settings(parent(path), [name_of(path)])
        named = [(path, mask) for path, mask in named if not mask & _WRITTEN]
        for touched in self.followers:
            for path, mask in named:
                touched[path] = touched.get(path, False) or bool(mask & _ARRIVED)
        if was_up_to_date and not any(event.mask & _OVERFLOW for event in events):
            if self.gone is not None:
                self.gone.update(path for path, mask in named if mask & _GONE)
            for path in {path for path, mask in named if mask & _ARRIVED}:
                if status := real.status(path):
                    self._visit(real, _Found(path, stat.S_ISDIR(status.st_mode), stat.S_ISLNK(status.st_mode)))
        else:
            self.gone = None
            self.unread |= self.found
            for touched in self.followers:
                touched[""] = True
            self._visit(real, _Found(".", True, False))
        if (reach := self._names.reach_into(self._repository.top, self.repositories)) != self._reach:
            self._visit(real, _Found(".", True, False))
            self._reach = reach
        for link in list(self.links):
            self._look_through(real, link)
        self._is_up_to_date = self._watch is not None

    def _note_settings(self, folder: str, names: Iterable[str]) -> None:
        paths = self._names.settings_among(folder, names)
        self.settings.update(paths)
        self.unread.update(paths)

    def _look_through(self, real: Files, link: str) -> None:
        """A link such as `.aws` or `.github` gives its name to all that is in the folder that it leads to."""
        place = self._repository.absolute(link)
        target = os.path.realpath(place)
        # A folder named `.env` is a virtual environment.
        if not os.path.islink(place) or not target.startswith(f"{self._repository.top}/") or place.name == ".env":
            return
        folder = self._repository.relative(target)
        if not real.is_folder(folder):
            return
        for path in real.walk(folder):
            name, status = link + path.removeprefix(folder), real.status(path)
            if status and not stat.S_ISDIR(status.st_mode) and self._names.has_secret_name(name):
                self.secrets.add(name)
            if status and stat.S_ISLNK(status.st_mode) and self._names.is_protected_link(name):
                self.links_within.add(name)

    def _visit(self, real: Files, first: _Found) -> None:
        is_suspect = any(map(self._names.may_be_secret, first.path.split("/")))
        waiting = [first._replace(is_suspect=is_suspect)]
        while waiting:
            found = waiting.pop()
            path = found.path
            if found.is_link and self._names.is_protected_link(path):
                self.links.add(path)
            if not found.is_folder and self._names.has_secret_name(path):
                self.secrets.add(path)
            if name_of(path) == ".git":
                self.repositories.add(parent(path))
            # Git's own subfolders are large, and a branch may well be named like a secret.
            if found.is_folder and name_of(parent(path)) != ".git":
                # What rig cannot list even as the owner, a command cannot list either.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    waiting += self._list(real, found)

    def _list(self, real: Files, folder: _Found) -> list[_Found]:
        """What is in a folder, without the files whose names settle that they are of no interest."""
        path, may_be_secret = folder.path, self._names.may_be_secret
        if path.count("/") > MAX_DEPTH:
            raise RigError(
                f"folders are nested more than {MAX_DEPTH} deep in {path[:60]}. Move them out of the project"
            )
        is_suspect = folder.is_suspect or may_be_secret(name_of(path))
        with real.open_folder(path) as descriptor:
            self.inodes[path] = (status := os.fstat(descriptor)).st_ino
            if (status.st_uid, status.st_gid) != self._own_ids and os.access(".", os.W_OK, dir_fd=descriptor):
                self.foreign.add(path)
            if self._watch:
                try:
                    self._folders[self._watch.add_watch(f"/proc/self/fd/{descriptor}", self._events)] = path
                except OSError:
                    self.close()
            with os.scandir(descriptor) as listing:
                entries = list(listing)
                self._note_settings(path, (each.name for each in entries))
                return [
                    _Found(child(path, each.name), each.is_dir(follow_symlinks=False), each.is_symlink(), is_suspect)
                    for each in entries
                    if is_suspect
                    or not each.is_file(follow_symlinks=False)
                    or may_be_secret(each.name)
                    or each.name == ".git"
                ]
