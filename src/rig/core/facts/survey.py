"""Finds the secrets, protected links and repositories in a work tree.

The tree is walked once. After that the kernel reports what comes and goes, so a call costs the same in a large
work tree as in a small one. Where it cannot, the tree is walked for every call.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rig.core.basics.changes import child, name_of, parent
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository

if TYPE_CHECKING:
    from rig.core.policy.rules import Policy

# From inotify(7).
_WRITTEN, _EDITED, _ARRIVED, _GONE, _OVERFLOW, _FOLDERS_ONLY = 0x8, 0x6, 0x180, 0x240, 0x4000, 0x1000000
MAX_DEPTH = 2000


class Survey:
    def __init__(self, repository: Repository, policy: "Policy") -> None:
        self._repository, self._policy, self._own_ids = repository, policy, (os.getuid(), os.getgid())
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
                self._walk(real, ".")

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
                    self._note(path, is_folder=stat.S_ISDIR(status.st_mode), is_link=stat.S_ISLNK(status.st_mode))
                    if stat.S_ISDIR(status.st_mode):
                        self._walk(real, path)
        else:
            self.gone = None
            self.unread |= self.found
            for touched in self.followers:
                touched[""] = True
            self._walk(real, ".")
        try:
            if (reach := self._policy.reach_into(self._repository.top, self.repositories)) != self._reach:
                self._walk(real, ".")
                self._reach = reach
        finally:  # A wrapped agent goes on while a policy is faulty.
            for link in list(self.links):
                self._look_through(real, link)
        self._is_up_to_date = self._watch is not None

    def _note_settings(self, folder: str, names: Iterable[str]) -> None:
        paths = self._policy.settings_among(folder, names)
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
            if status and not stat.S_ISDIR(status.st_mode) and self._policy.has_secret_name(name):
                self.secrets.add(name)
            if status and stat.S_ISLNK(status.st_mode) and self._policy.is_protected_link(name):
                self.links_within.add(name)

    def _note(self, path: str, *, is_folder: bool, is_link: bool) -> None:
        if is_link and self._policy.is_protected_link(path):
            self.links.add(path)
        if not is_folder and self._policy.has_secret_name(path):
            self.secrets.add(path)
        if name_of(path) == ".git":
            self.repositories.add(parent(path))

    def _walk(self, real: Files, first: str) -> None:
        may_be_secret = self._policy.may_be_secret
        # Each folder, with whether it or one above it has a name that a secret may have.
        waiting = [(first, any(map(may_be_secret, first.split("/"))))]
        while waiting:
            folder, is_suspect = waiting.pop()
            # Git's own subfolders are large, and a branch may well be named like a secret.
            if name_of(parent(folder)) == ".git":
                continue
            # What rig cannot list even as the owner, a command cannot list either.
            with (
                contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError),
                real.open_folder(folder) as descriptor,
            ):
                for entry in self._watch_and_list(folder, descriptor):
                    name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
                    may_hold_secret = is_suspect or may_be_secret(name)
                    if may_hold_secret or name == ".git" or entry.is_symlink():
                        self._note(child(folder, name), is_folder=is_folder, is_link=entry.is_symlink())
                    if is_folder:
                        waiting.append((child(folder, name), may_hold_secret))

    def _watch_and_list(self, folder: str, descriptor: int) -> list[os.DirEntry[str]]:
        if folder.count("/") > MAX_DEPTH:
            raise RigError(
                f"folders are nested more than {MAX_DEPTH} deep in {folder[:60]}. Move them out of the project"
            )
        self.inodes[folder] = (status := os.fstat(descriptor)).st_ino
        if (status.st_uid, status.st_gid) != self._own_ids and os.access(".", os.W_OK, dir_fd=descriptor):
            self.foreign.add(folder)
        if self._watch:
            try:
                self._folders[self._watch.add_watch(f"/proc/self/fd/{descriptor}", self._events)] = folder
            except OSError:
                self.close()
        entries = list(os.scandir(descriptor))
        self._note_settings(folder, (each.name for each in entries))
        return entries
