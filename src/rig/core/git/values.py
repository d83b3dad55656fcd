"""What a git directory holds, as a map from names to values, and a change to that. An absent value is empty.

| Name             | Value                                                                     |
| HEAD, refs/...   | an object's id, or `ref: NAME`                                            |
| HEAD^{commit}    | the commit that HEAD leads to. It is only compared, never set             |
| stashes          | a line of `ID MESSAGE` for each, oldest first                             |
| :PATH            | a line of `TAG MODE ID STAGE` for each entry that the index has for PATH  |

A tag is as in `git ls-files -v`, or N for a file that is only meant to be added.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

HEAD, COMMIT, STASHES = "HEAD", "HEAD^{commit}", "stashes"
LINK, SUBMODULE = "120000", "160000"
# The files of a git directory that hold its values, or only serve those. They never land.
HOLDS_VALUES = re.compile(
    r"HEAD|index|sharedindex\.\w+|packed-refs|(refs|reftable|logs)(/.+)?|objects(/(?!info(/(http-)?alternates)?$).+)?"
    r"|[^/]+\.lock|gc\.(log|pid)|info/refs",
    re.DOTALL,
)
# What git jots down as it goes, and writes anew all the time. A later change to one stops nothing.
JOTTINGS = ("ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_RR")

_REF, _TARGET = re.compile(r"refs/.+|[A-Z_]+"), re.compile(r"[0-9a-f]*|ref: refs/.+")

Values = dict[str, str]


class Move(Struct, frozen=True, array_like=True, gc=False):
    old: str
    new: str


class Version(Struct, frozen=True, array_like=True, gc=False):
    """A path as git records it."""

    mode: str
    id: str


class Place(Struct, frozen=True):
    # A git directory, and the one whose objects and branches it shares. Usually both are `.git`.
    folder: str
    common: str
    # Empty if it has none, or none that a command can see.
    work_tree: str = ""


class GitChange(Struct, frozen=True):
    """If it changes what is checked out or staged, it names HEAD and its commit too, moved or not."""

    place: Place
    moves: dict[str, Move]
    is_new: bool = False

    def reversed(self) -> "GitChange":
        return GitChange(self.place, {name: Move(move.new, move.old) for name, move in self.moves.items()})

    @property
    def is_removal(self) -> bool:
        """Whether its git directory goes. That is kept as files, and these values only say what it may hold."""
        return HEAD in self.moves and not self.moves[HEAD].new

    def changed(self) -> dict[str, Move]:
        return {name: move for name, move in self.moves.items() if move.old != move.new}

    def refs(self) -> dict[str, Move]:
        return {name: move for name, move in self.changed().items() if is_ref(name)}

    def index(self) -> dict[str, Move]:
        return {name[1:]: move for name, move in self.changed().items() if name.startswith(":")}

    def is_well_formed(self) -> bool:
        """Git would write a ref of any name as a file, such as `hooks/x`, and so would it a symbolic ref's target."""
        refs = {name: move.new for name, move in self.moves.items() if is_ref(name)}
        if (HEAD in self.moves or self.index()) and not {HEAD, COMMIT} <= self.moves.keys():
            return False
        return all(_REF.fullmatch(name) and _TARGET.fullmatch(value) for name, value in refs.items())

    def path_of(self, name: str) -> str:
        """How a value is named to a person."""
        name = "index" if name.startswith(":") else {COMMIT: HEAD, STASHES: "refs/stash"}.get(name, name)
        return f"{self.place.folder}/{name}"


class Pack(Struct, frozen=True):
    """Objects for the repository whose git directory is `common`. `blob` is the pack's name in the store."""

    common: str
    blob: str
    # Whether a transition took them out of reach. Otherwise they came with the change set.
    are_orphans: bool = False
    # Whether they were fetched into a partial clone, and so may name objects that only the remote has.
    are_promised: bool = False


def is_ref(name: str) -> bool:
    return name not in (COMMIT, STASHES) and not name.startswith(":")


def lines_of(value: str) -> list[str]:
    return value.split("\n") if value else []


def staged(value: str) -> list[Version]:
    """The versions in an index's entries for one path."""
    return [Version(mode, blob) for tag, mode, blob, _ in map(str.split, lines_of(value)) if tag != "N"]


def tips(values: Mapping[str, str]) -> set[str]:
    """The objects that these refs and stashes name."""
    found = {value for name, value in values.items() if not name.startswith(":") and value.isalnum()}
    return found | {line.partition(" ")[0] for line in lines_of(values.get(STASHES, ""))}


def moved(name: str, now: str, move: Move) -> str | None:
    """What a value becomes, or None if somebody else has changed it. Stashes come and go one by one."""
    if now in (move.old, move.new) or name in JOTTINGS:
        return move.new
    if name != STASHES:
        return None
    old, new = lines_of(move.old), lines_of(move.new)
    staying = [stash for stash in lines_of(now) if stash in new or stash not in old]
    return "\n".join(staying + [stash for stash in new if stash not in old and stash not in staying])


def applied(values: Values, changes: Iterable[GitChange]) -> Values:
    """The values after those moves that still fit."""
    found = dict(values)
    for change in changes:
        for name, move in change.moves.items():
            if (value := moved(name, found.get(name, ""), move)) is not None:
                found[name] = value
    return {name: value for name, value in found.items() if value}


def gaps(earlier: Iterable[GitChange], later: Iterable[GitChange]) -> Iterator[str]:
    """The values that somebody else changed between two sets of changes."""
    left = {change.place.folder: change.moves for change in earlier}
    for change in later:
        for name, move in change.moves.items():
            if (last := left.get(change.place.folder, {}).get(name)) and moved(name, last.new, move) is None:
                yield change.path_of(name)


def combined(changes: Iterable[GitChange]) -> list[GitChange]:
    """What several changes, oldest first, add up to."""
    net: dict[str, GitChange] = {}
    for change in changes:
        first = net.get(change.place.folder, replace(change, moves={}))
        moves = dict(first.moves)
        for name, move in change.moves.items():
            last = moves.get(name, Move(move.old, move.old))
            value = moved(name, last.new, move)
            moves[name] = Move(last.old, move.new if value is None else value)
        net[change.place.folder] = replace(first, moves=moves)
    return list(net.values())
