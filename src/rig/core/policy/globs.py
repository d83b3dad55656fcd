"""Gitignore-style patterns, matched name by name, so that no character in a name can act as syntax."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache


def split(pattern: str) -> tuple[str, ...]:
    """A pattern as one glob per name. `**` stands for any number of names."""
    names = pattern.strip("/").split("/")
    if pattern.startswith(("!", "~/")) or {"", ".", ".."} & set(names):
        raise ValueError(f"{pattern!r}: write a path within the workspace, without `!`, `~`, `.` or `..`")
    anchored = "/" in pattern.rstrip("/")
    # A folder covers all that is below it.
    while len(names) > 1 and names[-1] in ("*", "**"):
        names.pop()
    names = [re.sub(r"\\([*?[])|\\(.)", _literal, name.replace("[^", "[!")) for name in names]
    return tuple(names if anchored else ["**", *names])


def _literal(escape: re.Match[str]) -> str:
    return escape[2] or f"[{escape[1]}]"


def _plain_part(glob: str) -> str:
    """Text that every ASCII name which matches has in it, in lower case."""
    return max(glob.lower().replace("?", "*").split("*"), key=len) if glob.isascii() and "[" not in glob else ""


@cache
def any_of(globs: tuple[str, ...], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", flags)


class Globs:
    def __init__(self, patterns: Iterable[str], flags: int = re.IGNORECASE) -> None:
        self._patterns = [split(pattern) for pattern in patterns]
        self._flags = flags
        self._parts = [(pattern, _plain_part(pattern[-1])) for pattern in self._patterns]
        # Most names end no pattern, and the same folder names come again and again.
        self._ending_in = lru_cache(4096)(self._find_ending_in)

    @cached_property
    def last_name(self) -> re.Pattern[str]:
        return any_of(tuple(pattern[-1] for pattern in self._patterns), self._flags)

    def hits(self, names: Sequence[str]) -> list[int]:
        """Each n for which the first n names of a path match a pattern."""
        return [
            n
            for n, name in enumerate(names if self._patterns else (), 1)
            for pattern in self._ending_in(name)
            if self._fits(pattern, names[:n])
        ]

    def leads_to(self, names: Sequence[str]) -> bool:
        """Whether the path is a folder that a pattern names on its way."""
        return any(self._fits(parent, names) for parent in self._parents)

    @cached_property
    def _parents(self) -> set[tuple[str, ...]]:
        return {pattern[:n] for pattern in self._patterns for n in range(1, len(pattern))} - {("**",)}

    def _find_ending_in(self, name: str) -> list[tuple[str, ...]]:
        # A plain search first, since compiling every pattern would slow each start.
        lowered, is_plain = name.lower(), name.isascii()
        near = (pattern for pattern, part in self._parts if part in lowered or not is_plain)
        return [pattern for pattern in near if any_of(pattern[-1:], self._flags).match(name)]

    def _fits(self, pattern: tuple[str, ...], names: Sequence[str]) -> bool:
        reached = {0}  # How many names the globs so far can have used.
        for glob in pattern:
            if glob == "**" and reached:
                reached = set(range(min(reached), len(names) + 1))
            else:
                fits = any_of((glob,), self._flags).match
                reached = {n + 1 for n in reached if n < len(names) and names[n] != ".." and fits(names[n])}
        return len(names) in reached
