"""Journals which paths a wrapped agent's calls have written in a named draft, where no step lands to show it."""

import contextlib
import threading
from collections.abc import Collection

from rig.core.basics.changes import parents
from rig.core.basics.errors import RigError
from rig.core.basics.repository import Repository
from rig.core.sandbox.live import LiveView
from rig.session.calls.approvals import CallApprovals
from rig.session.hooks.reports import as_one
from rig.session.live.causes import Causes
from rig.session.live.paths import is_git_lock, is_in_git, matching
from rig.session.live.written import ViewWrites, is_folder

_MAX_PATHS = 200


class DraftSteps:
    """It judges nothing: the draft is judged as a whole when it lands. `own_files` are patterns to leave out."""

    def __init__(
        self, repository: Repository, view: LiveView, approvals: CallApprovals, own_files: Collection[str]
    ) -> None:
        self._repository, self._approvals, self.causes = repository, approvals, Causes()
        self._own_files = own_files
        self._written, self._lock = ViewWrites(view.own_files, listens=True), threading.Lock()
        self._is_following, self.has_written = True, False
        self._look()

    def _look(self) -> set[str]:
        """A draft that is too large to follow still has its calls recorded."""
        try:
            return self._written.look() if self._is_following else set()
        except RigError:
            self._is_following = False
        except OSError:
            pass  # The next look is at all of it.
        return set()

    def end_step(self) -> None:
        with self._lock:
            if paths := self._worth_naming(self._look()):
                self.has_written = True
                if calls := self.causes.for_step():
                    shown = list(map(self._repository.from_workspace, paths))
                    self._approvals.for_call(as_one(calls)).record("wrote", paths=shown)

    def asks_model(self) -> None:
        with contextlib.suppress(RigError):  # The next call is refused if the journal cannot be written.
            self.end_step()
        self.causes.end()

    def _worth_naming(self, changed: set[str]) -> list[str]:
        """Files, and of git's only the refs. If they are many, a folder that came or went stands for all in it."""
        own = matching(changed, self._own_files)
        changed = {path for path in changed - own if not is_in_git(path) or _is_ref(path)}
        paths = [path for path in changed if not is_folder(self._written.stamp(path))]
        if len(paths) > _MAX_PATHS:
            paths = [path for path in changed if changed.isdisjoint(parents(path))]
        return sorted(paths, key=lambda path: (is_in_git(path), path))

    def close(self) -> None:
        try:
            self.end_step()
        finally:
            with self._lock:
                self._is_following = False
                self._written.close()


def _is_ref(path: str) -> bool:
    return ("/refs/" in path or path.endswith("/HEAD")) and "/logs/" not in path and not is_git_lock(path)
