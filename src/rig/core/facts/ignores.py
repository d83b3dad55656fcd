"""Whether the user's git ignores a path. Patterns that rig added do not count, or a model could add its own."""

from functools import cache
from typing import TYPE_CHECKING, Any

from rig.core.basics.changes import below, child, parents
from rig.core.facts.owners import Owners

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class UsersIgnores:
    def __init__(self, owners: Owners, exclude_file: str, global_patterns: str) -> None:
        self._owners, self._exclude_file, self._global_patterns = owners, exclude_file, global_patterns
        self._patterns_in = cache(self._read_patterns)

    def covers(self, path: str) -> bool:
        """A folder's path ends in a slash. Nothing inside an ignored folder can be taken back in."""
        folders = [f"{folder}/" for folder in parents(path.rstrip("/")) if folder != "."]
        return any(map(self._matches, (*reversed(folders), path)))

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
            lines += (self._owners.users_text(file) or b"").decode("utf-8-sig", "surrogateescape").splitlines()
        patterns: list[Any] = []
        for line in lines:
            try:
                patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
            except ValueError:
                continue  # Git passes over a malformed pattern too.
        return GitIgnoreSpec(patterns, backend="simple")
