"""Keeps one lasting view in step with the real files: its work goes out in steps, and the user's changes come in."""

import re
import time
from collections.abc import Collection
from pathlib import Path

from rig.core.basics.changes import parent, parents
from rig.core.basics.files import Files
from rig.core.calls.commands import CommandRunner
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.private_git import PrivateGit
from rig.core.store.git_part import CLOCK_LAG
from rig.core.workspace import Workspace
from rig.session.live.bases import Base, look_of
from rig.session.live.catching_up import CatchUpOrder, CaughtUp, catch_up
from rig.session.live.git_values import SettledGit, last_change, stamp_of_all
from rig.session.live.outgoing import Outgoing
from rig.session.live.paths import is_in_git
from rig.session.live.patience import Patience
from rig.session.live.written import Stamp, ViewWrites, is_folder

# `git status` writes these. Whether that changed a value is found out under git's lock.
_MAY_BE_ROUTINE = re.compile(r"/index(\.lock)?$")


def _is_git_folder(files: Files, folder: str) -> bool:
    return files.is_folder(f"{folder}/objects") or files.is_file(f"{folder}/commondir")


class Follower(Outgoing):
    """Copies of git's values are kept in `folder`. With `listens`, looking at a large view is cheap."""

    def __init__(
        self, workspace: Workspace, runner: CommandRunner, view: LiveView, folder: Path, began: int, *, listens: bool
    ) -> None:
        git = SettledGit(workspace.repository, folder, PrivateGit(), ())
        git.start_from(view.draft)
        super().__init__(workspace, runner, ViewWrites(view.own_files, listens=listens), git, began)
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
            return self.git.copy(files, [folder for folder in folders if _is_git_folder(files, folder)])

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
                dependencies = self.workspace.policy.builtin.dependencies
                paths = {path: dependencies.isdisjoint(path.split("/")) for path in looks}
                own = {path for path in left if not is_folder(self.written.stamp(path))}
                real.relock()
                in_git = [path for path in self.behind.paths if parent(path) in folders and not real.status(path)]
                order = CatchUpOrder(paths, own, since, folders, in_git, self._objects_since, self.git.values)
                done = catch_up(self.workspace, self._view, source, order)
                self._take_note(done, looks)
                # After `git gc`, the view would list nothing in a folder of objects that it remembers.
                stores = filter(None, (real.status(f"{folder}/objects") for folder in folders))
                may_be_packed = any(status.st_ctime_ns >= self._objects_since for status in stores)
                has_moved = any(path in self.runner.survey.inodes for path in paths)
                # Only now, since a watcher hears of a removal only by way of what the view remembers.
                if done.git in ("busy", "partly") or may_be_packed or has_moved:
                    self._view.forget_lookups()
                if with_git and done.git != "busy":
                    self.git.start_from(source)  # Even if it was the same: a newer repository's values show through.
                if is_git_done := with_git and done.git in ("same", "written"):
                    self.git.real_stamp, self._objects_since = stamp, since
                    self.behind.paths = {path for path in self.behind.paths if not self._is_of_git(path)}
                if done.stamps or is_git_done:
                    self._patience = Patience()
        return True

    def _is_of_git(self, path: str) -> bool:
        """A file that only points to a git directory is like any other."""
        return is_in_git(path) and (not path.endswith("/.git") or path in self.git_folders())

    def _free_paths(self, left: set[str]) -> list[str]:
        gone = self.written.removes_content(left)
        paths = (path for path in self.behind.paths - left if not self._is_of_git(path))
        return [path for path in paths if not gone or gone.isdisjoint(parents(path))]

    def _take_note(self, done: CaughtUp, looks: dict[str, tuple[int, ...]]) -> None:
        written: dict[str, Stamp | None] = {
            path: None if is_folder(stamp) else stamp for path, stamp in done.stamps.items() if stamp is not None
        }
        self.written.accept(written)
        with self.written.open_layer() as layer:
            for path, stamp in done.stamps.items():
                if stamp and stamp == self.written.stamp(path) and not is_in_git(path):
                    self.bases.note_users_version(layer, path, self.bases.read(layer, path, layer.status(path)))
                elif stamp is not None:
                    self.bases.note(path, Base(stamp[:1] if is_folder(stamp) else stamp[:3]))
                elif path in looks and self.bases.known.get(path, Base((0,))).look != looks[path]:
                    self.bases.note(path, Base(looks[path]))
        self.behind.paths -= done.stamps.keys()
