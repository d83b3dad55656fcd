"""Finds where a file went, so that a merge can take the other side's edit there. No promise rests on this."""

from collections.abc import Callable, Mapping

from rig.core.basics.changes import Entry, name_of

# As in git, two texts are one file if they have half of their content in common.
_MOST_LOST = 0.5
_MAX_COMPARED, _MAX_SIZE = 200, 1 << 20

Read = Callable[[str], bytes]


def find_renames(
    gone: Mapping[str, Entry], arrived: Mapping[str, Entry], read_gone: Read, read_arrived: Read
) -> dict[str, str]:
    """The new path of each file that has one. A file that arrived is paired with at most one."""
    free, renames = dict(arrived), {}
    for is_exact in (True, False):
        for path, entry in gone.items():
            if path in renames or not entry.size:
                continue
            likeliest = sorted(free, key=lambda other: (-_names_in_common(path, other), other))
            if is_exact:
                found = next((other for other in likeliest if free[other].content == entry.content), None)
            elif entry.size <= _MAX_SIZE:
                near_in_size = [other for other in likeliest if entry.size <= 2 * free[other].size <= 4 * entry.size]
                found = _most_alike(read_gone(path), near_in_size[:_MAX_COMPARED], read_arrived)
            else:
                found = None
            if found:
                renames[path] = found
                del free[found]
    return renames


def _names_in_common(path: str, other: str) -> int:
    """Of equal files, the one that kept its name, and then most of its folders' names, is likeliest to be this one."""
    return len(set(path.split("/")) & set(other.split("/"))) if name_of(path) == name_of(other) else 0


def _most_alike(text: bytes, candidates: list[str], read: Read) -> str | None:
    """Only whole lines count, since any two files of one project share most of their words."""
    if b"\0" in text or not (lines := _lines(text)):
        return None

    def share_lost(candidate: str) -> float:
        other = _lines(read(candidate))
        return 1 - sum(map(len, lines & other)) / max(sum(map(len, lines)), sum(map(len, other)))

    shares = {candidate: share_lost(candidate) for candidate in candidates}
    return min((each for each in shares if shares[each] <= _MOST_LOST), key=shares.__getitem__, default=None)


def _lines(text: bytes) -> set[bytes]:
    return {line.strip() for line in text.splitlines()} - {b""}
