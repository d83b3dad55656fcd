"""What the user wrote, as evidence. Nothing that a landing made, moved or added counts, or a model could plant it."""

import contextlib
from functools import cache
from typing import TYPE_CHECKING, Any

from rig.core.basics.changes import below, child, is_file, parents
from rig.core.basics.errors import GitError
from rig.core.facts.advising import Known

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_MAX_READ = 1 << 20


class UsersOwn:
    def __init__(self, known: Known, exclude_file: str, global_patterns: str) -> None:
        self._known, self._exclude_file, self._global_patterns = known, exclude_file, global_patterns
        self._patterns_in = cache(self._read_patterns)

    def text(self, path: str) -> bytes | None:
        """As the user last had it: on disk, before a landing wrote over it, or in their last commit."""
        known, entry = self._known, self._known.sides.entry(path, after=False)
        if not entry or not is_file(entry):
            return None
        written = known.ledger.written([(path, entry.content)]).get((path, entry.content))
        is_users = not written or written.by == "user"
        committed = None if is_users else known.committed(path)
        if is_users or (committed and committed.id == entry.content):
            return known.sides.read(path, _MAX_READ, after=False)
        if written and written.over and (earlier := known.kept.read(written.over, _MAX_READ)) is not None:
            return earlier
        with contextlib.suppress(GitError):
            if committed and (place := known.where(path)[0]):
                return dict(known.history.git_at(place.folder).contents([committed.id])).get(committed.id)
        return None

    def ignores(self, path: str) -> bool:
        """A folder's path ends in a slash. Nothing inside an ignored folder can be taken back in."""
        folders = [f"{folder}/" for folder in parents(path.rstrip("/")) if folder != "."]
        return bool(self._known.place_of(".")) and any(map(self._matches, (*reversed(folders), path)))

    def _matches(self, path: str) -> bool:
        for folder in parents(path.rstrip("/")):
            verdict = self._patterns_in(folder).check_file(below(path, folder)).include
            if verdict is not None:
                return verdict
        return False

    def _read_patterns(self, folder: str) -> "GitIgnoreSpec":
        from pathspec import GitIgnoreSpec  # Late, because most calls need no answer.

        files = [self._exclude_file, ".gitignore"] if folder == "." else [child(folder, ".gitignore")]
        lines = self._global_patterns.splitlines() if folder == "." else []
        for file in files:
            lines += (self.text(file) or b"").decode("utf-8-sig", "surrogateescape").splitlines()
        patterns: list[Any] = []
        for line in lines:
            try:
                patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
            except ValueError:
                continue  # Git passes over a malformed pattern too.
        return GitIgnoreSpec(patterns, backend="simple")
