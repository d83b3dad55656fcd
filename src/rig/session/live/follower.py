"""Keeps one lasting view in step with the real files: its work goes out in steps, and the user's changes come in."""

import os
import re
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path

from rig.core.basics.changes import parent, parents
from rig.core.basics.files import Files
from rig.core.calls.commands import CommandRunner
from rig.core.sandbox.draft import NOW, START, Draft
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.private_git import PrivateGit
from rig.core.store.git_part import CLOCK_LAG
from rig.core.workspace import Workspace
from rig.session.inside import run_inside
from rig.session.live.bases import Base, Look, look_of
from rig.session.live.git_values import SettledGit, last_change, stamp_of_all
from rig.session.live.outgoing import Outgoing
from rig.session.live.paths import is_in_git
from rig.session.live.patience import Patience
from rig.session.live.routine import is_routine
from rig.session.live.written import Stamp, ViewWrites, is_folder

# `git status` writes these. Whether that changed a value is found out under git's lock.
_MAY_BE_ROUTINE = re.compile(r"/index(\.lock)?$")


def _is_git_folder(files: Files, folder: str) -> bool:
    return files.is_folder(f"{folder}/objects") or files.is_file(f"{folder}/commondir")


class Follower(Outgoing):
    """Copies of git's values are kept in `folder`."""

    def __init__(
        self, workspace: Workspace, runner: CommandRunner, view: LiveView, folder: Path, began: int, *, is_job: bool
    ) -> None:
        git = SettledGit(workspace.repository, folder, PrivateGit())
        git.start_from(view.draft)
        super().__init__(workspace, runner, ViewWrites(view.own_files, listens=not is_job), git, began)
        if is_job:
            self.is_routine = partial(is_routine, None)
        self._view, self._objects_since = view, began - CLOCK_LAG
        self._patience = Patience()
        with self.real() as real:
            roots = {root: real.status(root) for root in view.draft.files.roots}
            self.written.settle({root: (status.st_mode, 0) for root, status in roots.items() if status})
            if last_change(real, self.git_folders()) < began - CLOCK_LAG:
                git.real_stamp = stamp_of_all(real, self.git_folders())

    def copy_of_values(self) -> PrivateGit:
        heads = (path for path in self.written.unsettled if path.endswith("/HEAD") and is_in_git(path))
        folders = {*map(parent, heads), *self.git_folders()}
        with self._view.files() as files:
            new = (folder for folder in folders if _is_git_folder(files, folder))
            return self.git.copy(files, {*self.git.values.folders, *new}, self.git.values.skipped)

    def look(self, *, at_all: bool = False) -> set[str]:
        """Returns the paths that the view's programs have changed since the last look."""
        if hidden := self._view.newly_hidden:
            self.written.accept(dict.fromkeys(hidden))
            hidden.clear()
        return self.written.look(at_all=at_all)

    def catch_up(self, left_in_git: Collection[str] = ()) -> bool:
        """Show the view what the user has changed, wherever it has no work of its own. Returns whether it tried to.

        `left_in_git` is work in git's directories that has no bearing on their values.
        """
        since = time.time_ns() - CLOCK_LAG
        with self.workspace.store.lock(), self.real() as real:
            self.refresh(real)
            stamp = stamp_of_all(real, self.git_folders())
            is_git_behind = stamp != self.git.real_stamp or any(map(self._is_of_git, self.behind.paths))
            if not self.behind.paths and not is_git_behind:
                return False
            self.written.look(keeps_news=True)
            left = self.written.unsettled
            at_work = (path for path in left if is_in_git(path) and not is_folder(self.written.stamp(path)))
            with_git = is_git_behind and all(path in left_in_git or _MAY_BE_ROUTINE.search(path) for path in at_work)
            looks = {path: look_of(real.status(path)) for path in self._free_paths(left)}
            if not (looks or with_git) or not self._patience.allows((stamp, looks, with_git, set(left))):
                return False
            with self.runner.draft_for_command(real) as source:
                folders = {*self.git.values.folders, *source.private.folders} if with_git else set()
                git, stamps = self._write_through(source, looks, folders, since, real)
                self._take_note(stamps, looks)
                # After `git gc`, the view would list nothing in a folder of objects that it remembers.
                stores = filter(None, (real.status(f"{folder}/objects") for folder in folders))
                may_be_packed = any(status.st_ctime_ns >= self._objects_since for status in stores)
                has_moved = any(path in self.runner.survey.inodes for path in looks)
                # Only now, since a watcher hears of a removal only by way of what the view remembers.
                if git in ("busy", "partly") or may_be_packed or has_moved:
                    self._view.forget_lookups()
                if with_git and git != "busy":
                    self.git.start_from(source)  # Even if it was the same: a newer repository's values show through.
                if is_git_done := with_git and git in ("same", "written"):
                    self.git.real_stamp, self._objects_since = stamp, since
                    self.behind.paths = {path for path in self.behind.paths if not self._is_of_git(path)}
                if stamps or is_git_done:
                    self._patience = Patience()
        return True

    def _write_through(
        self, source: Draft, paths: Collection[str], git_folders: Collection[str], since: int, real: Files
    ) -> tuple[str, dict[str, Stamp | None]]:
        """inside/catch_up.py does it in the sandbox, and so sees no secret. Its docstring explains what is returned."""
        repository, readers = self.workspace.repository, self.workspace.store.git.readers
        dependencies, inside = self.workspace.policy.builtin.dependencies, f"{repository.top}/"

        def place(path: str) -> str:
            return os.path.normpath(inside + path)

        gone_from_git = (path for path in self.behind.paths if parent(path) in git_folders and not real.status(path))
        order = {
            "source": NOW,
            # Each with whether the view's watchers should hear of it.
            "paths": [(place(path), dependencies.isdisjoint(path.split("/"))) for path in sorted(paths)],
            "left": {place(path) for path in self.written.unsettled if not is_folder(self.written.stamp(path))},
            "since": since,
            "git_folders": sorted(map(place, git_folders)),
            "changed_in_git": sorted(map(place, gone_from_git)),
            "objects_since": self._objects_since,
            "git": readers.git or "git",
            "settled": START,
        }
        real.relock()
        with self._view.writer(readers, source, self.git.values) as writer:
            git, *fields = run_inside(writer, "catch_up", order)
        done = (p.removeprefix(inside) if p.startswith(inside) else repository.relative(p) for p in fields[::2])
        stamps = (None if each == "-" else tuple(map(int, each.split())) for each in fields[1::2])
        return git, dict(zip(done, stamps, strict=True))

    def _is_of_git(self, path: str) -> bool:
        """A file that only points to a git directory is like any other."""
        return is_in_git(path) and (not path.endswith("/.git") or path in self.git_folders())

    def _free_paths(self, left: set[str]) -> list[str]:
        gone = self.written.removes_content(left)
        paths = (path for path in self.behind.paths - left if not self._is_of_git(path))
        return [path for path in paths if not gone or gone.isdisjoint(parents(path))]

    def _take_note(self, stamps: dict[str, Stamp | None], looks: dict[str, Look]) -> None:
        self.written.accept({path: None if is_folder(s) else s for path, s in stamps.items() if s is not None})
        with self.written.open_layer() as layer:
            for path, stamp in stamps.items():
                if stamp and stamp == self.written.stamp(path) and not is_in_git(path):
                    self.bases.note_users_version(layer, path, self.bases.read(layer, path, layer.status(path)))
                elif stamp is not None:
                    self.bases.note(path, Base(stamp[:1] if is_folder(stamp) else stamp[:3]))
                elif path in looks and self.bases.known.get(path, Base((0,))).look != looks[path]:
                    self.bases.note(path, Base(looks[path]))
        self.behind.paths -= stamps.keys()
