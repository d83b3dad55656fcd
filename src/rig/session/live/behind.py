"""What the user has changed among the real files that a view does not show yet."""

import contextlib
import stat
import time
from itertools import filterfalse

from rig.core.basics.files import Files
from rig.core.facts.survey import Survey
from rig.core.store.git_part import CLOCK_LAG
from rig.session.live.bases import Bases, look_of
from rig.session.live.paths import holds_values, is_in_git


class Behind:
    """`began` is when the view first saw the files."""

    def __init__(self, survey: Survey, bases: Bases, began: int, real: Files) -> None:
        self._survey, self._bases, self._began = survey, bases, began
        self.paths: set[str] = set()
        # Up to when the real files' changes are known.
        self.known_until = began
        # What has come by the view's own landings since the last refresh.
        self.made_by_view: set[str] = set()
        self._touched: dict[str, bool] = {}
        survey.followers.append(self._touched)
        survey.follow_edits(real)

    def close(self) -> None:
        self._survey.followers[:] = [each for each in self._survey.followers if each is not self._touched]

    def refresh(self, real: Files) -> set[str]:
        """Returns the paths that have newly fallen behind. What the view itself has landed is none of them."""
        now = time.time_ns()
        self._survey.refresh(real)
        found = self._search(real) if "" in self._touched else set()
        replaced = set[str]()
        for path in (path for path, has_come in self._touched.items() if has_come and path):
            found.update(tree := self._tree(real, path))
            if path not in self.made_by_view:  # A folder may look as the last one there did, and yet lack its files.
                replaced.update(self._survey.inodes.keys() & tree)
        found |= self._touched.keys()
        found = set(filterfalse(holds_values, found - {""}))
        new = {path for path in found if path in replaced or not self._is_as_known(real, path)}
        self._touched.clear()
        self.made_by_view.clear()
        self.paths |= new
        self.known_until = now
        return new

    def add(self, real: Files, paths: set[str]) -> None:
        self.paths.update(each for path in paths for each in self._tree(real, path) if not holds_values(each))

    def _tree(self, real: Files, top: str) -> list[str]:
        found = [top]
        for path in found:
            with contextlib.suppress(OSError):
                found += real.children(path) if real.is_folder(path) and not is_in_git(path) else ()
        return found

    def _search(self, real: Files) -> set[str]:
        """The kernel has lost track, so the files' own times have to tell."""
        since, there = self.known_until - CLOCK_LAG, self._tree(real, ".")
        changed = {path for path in there if (status := real.status(path)) and status.st_ctime_ns >= since}
        return changed | {path for path in self._bases.known.keys() - set(there) if not is_in_git(path)}

    def _is_as_known(self, real: Files, path: str) -> bool:
        base, status = self._bases.known.get(path), real.status(path)
        if base and status and stat.S_ISLNK(status.st_mode):
            return False
        return base.look == look_of(status) if base else path.rpartition("/")[2].startswith(".rig-") and not status

    def has(self, real: Files, path: str) -> bool:
        """A job's first edits come before anything listens, so times count too."""
        if path in self.paths or path in self._bases.known or is_in_git(path):
            return path in self.paths
        status = real.status(path)
        if not status or stat.S_ISDIR(status.st_mode):
            return False
        # The change time of a file that is linked from a cache moves with every install in any project.
        return self._began <= (status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns) <= time.time_ns()
