"""Gitignore-style patterns, matched name by name, so that no character in a name can act as syntax."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache

Pattern = tuple[str, ...]


def split(pattern: str) -> Pattern:
    """A pattern as one glob per name. `**` stands for any number of names."""
    names = pattern.strip("/").split("/")
    if pattern.startswith(("!", "~/")) or {"", ".", ".."} & set(names):
        raise ValueError(f"{pattern!r}: write a path within the workspace, without `!`, `~`, `.` or `..`")
    is_anchored = "/" in pattern.rstrip("/")
    # A folder covers all that is below it.
    while len(names) > 1 and names[-1] in ("*", "**"):
        names.pop()
    names = [re.sub(r"\\([*?[])|\\(.)", _literal, name.replace("[^", "[!")) for name in names]
    return tuple(names if is_anchored else ["**", *names])


def from_folder(pattern: str, folder: str) -> str:
    """A pattern that starts at a folder, as one that starts at the top. Others stay as they are."""
    if folder == "." or split(pattern)[0] == "**":
        return pattern
    return "/" + literal(folder) + "/" + pattern.lstrip("/")


def from_above(pattern: str, way: str) -> str:
    """The same for a folder from which `way` leads down to the top. Empty if it can match nothing there."""
    globs = split(pattern)
    if globs[0] == "**":
        return pattern
    for name in way.split("/"):
        if not globs or globs[0] == "**":
            break
        if not any_of(globs[:1], re.IGNORECASE).match(name):
            return ""
        globs = globs[1:]
    return "/" + ("/".join(globs) or "*").replace("\\", "\\\\")


def literal(path: str) -> str:
    """The pattern that matches this path alone, whatever is in its names."""
    return re.sub(r"([*?[\\])", r"\\\1", path)


def _literal(escape: re.Match[str]) -> str:
    return escape[2] or f"[{escape[1]}]"


@cache
def any_of(globs: tuple[str, ...], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", flags)


class Globs:
    def __init__(self, patterns: Iterable[str], flags: int = re.IGNORECASE) -> None:
        self._patterns = [split(pattern) for pattern in patterns]
        self._flags = flags
        # Compiling every pattern would slow each start. So the patterns go by text that a matching name has to hold.
        self._by_name: dict[str, list[Pattern]] = defaultdict(list)
        self._by_part: dict[str, list[Pattern]] = defaultdict(list)
        for pattern in self._patterns:
            last = pattern[-1].lower()
            if not last.isascii() or "[" in last:
                self._by_part[""].append(pattern)
            elif "*" in last or "?" in last:
                self._by_part[max(re.split(r"[*?]", last), key=len)].append(pattern)
            else:
                self._by_name[last].append(pattern)
        # The same folders come again and again.
        self._hits_in_folder = lru_cache(1024)(self._find_hits)

    def may_end_with(self, name: str) -> bool:
        """Whether any pattern's last glob matches this name."""
        return bool(self._ending_with(name))

    def hits(self, path: str) -> list[int]:
        """Each n for which the first n names of the path match a pattern."""
        if not self._patterns:
            return []
        folder, _, name = path.rpartition("/")
        found = self._hits_in_folder(folder) if folder else []
        if any(self._fits(pattern, path.split("/")) for pattern in self._ending_with(name)):
            return [*found, path.count("/") + 1]
        return found

    def leads_to(self, path: str) -> bool:
        """Whether the path is a folder that a pattern names on its way."""
        return any(self._fits(parent, path.split("/")) for parent in self._parents)

    @cached_property
    def _parents(self) -> set[Pattern]:
        return {pattern[:n] for pattern in self._patterns for n in range(1, len(pattern))} - {("**",)}

    @cached_property
    def _any_part(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._by_part)) if self._by_part else "(?!)")

    def _find_hits(self, path: str) -> list[int]:
        names = path.split("/")
        ending = {name: self._ending_with(name) for name in set(names)}
        return [n for n, name in enumerate(names, 1) for pattern in ending[name] if self._fits(pattern, names[:n])]

    def _ending_with(self, name: str) -> list[Pattern]:
        lowered = name.lower()
        near = self._by_name.get(lowered, [])
        if not name.isascii():  # Some other letters match ASCII ones when case is ignored.
            near = self._patterns
        elif self._any_part.search(lowered):
            near = near + [pattern for part, some in self._by_part.items() if part in lowered for pattern in some]
        elif not near:
            return []
        return [pattern for pattern in near if any_of(pattern[-1:], self._flags).match(name)]

    def _fits(self, pattern: Pattern, names: Sequence[str]) -> bool:
        reached = {0}  # How many names the globs so far can have used.
        for glob in pattern:
            if glob == "**" and reached:
                reached = set(range(min(reached), len(names) + 1))
            else:
                fits = any_of((glob,), self._flags).match
                reached = {n + 1 for n in reached if n < len(names) and names[n] != ".." and fits(names[n])}
        return len(names) in reached
