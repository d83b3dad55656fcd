"""Has git list the values of a git directory."""

import os
import re
from collections.abc import Collection

from msgspec import Struct

from rig.core.git.program import Git, pathspecs
from rig.core.git.values import COMMIT, HEAD, STASHES, Place, Values

_FORMAT = "--format=%(refname)%00%(objectname)%00%(symref)%00%(HEAD)%00%(if)%(worktreepath)%(then)*%(end)"
_OF_ONE_WORK_TREE = re.compile(r"refs/(bisect|worktree|rewritten)/.*|[^/]+")
_EMPTY_FILE = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)
_MEANT_TO_BE_ADDED = 1 << 29


class Refs(Struct, frozen=True):
    values: Values
    # The branches that some work tree has checked out.
    checked_out: set[str]


def read_refs(git: Git, place: Place, *, is_reftable: bool) -> Refs:
    """A linked work tree's values are only those that it does not share."""
    values, checked_out = {}, set()
    # In a reftable, CHERRY_PICK_HEAD and the like are refs. Otherwise they are files, and cross as files.
    for line in git.lines("for-each-ref", _FORMAT, *(["--include-root-refs"] if is_reftable else [])):
        name, target, symbolic, is_head, is_checked_out = line.split("\0")
        values[name] = f"ref: {symbolic}" if symbolic else target
        if is_checked_out and name != HEAD:
            checked_out.add(name)
        if is_head == "*" and name != HEAD:
            values |= {HEAD: f"ref: {name}", COMMIT: target}
    if COMMIT not in values:
        branch = "".join(git.lines("symbolic-ref", "-q", HEAD, fine=(0, 1)))
        values[COMMIT] = "".join(git.lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1)))
        values[HEAD] = f"ref: {branch}" if branch else values[COMMIT]
    if place.folder != place.common:
        values = {name: value for name, value in values.items() if _OF_ONE_WORK_TREE.fullmatch(name)}
    elif newest := values.pop("refs/stash", ""):
        stashes = git.lines("log", "-g", "--no-notes", "--format=%H %gs", "refs/stash", "--")
        values[STASHES] = "\n".join(reversed(stashes)) or f"{newest} stash"
    return Refs({name: value for name, value in values.items() if value}, checked_out)


def read_index(git: Git, skipped: Collection[str] = ()) -> Values:
    """`skipped` are the paths that rig had git skip. That mark is no value."""
    values: Values = {}
    empty = []
    for row in git.fields("ls-files", "-z", "--stage", "-v", "--full-name"):
        entry, _, path = row.partition("\t")
        name = f":{path}"
        values[name] = f"{values[name]}\n{entry}" if name in values else entry
        if entry[9:-2] in _EMPTY_FILE and entry[0] == "H":
            empty.append(path)
    for name in (f":{path}" for path in skipped if values.get(f":{path}", "").startswith("S")):
        values[name] = "H" + values[name][1:]
    if empty:
        # Only this listing tells an empty file from one that `git add -N` has noted.
        listing = os.fsdecode(git.run("ls-files", "-z", "--debug", *pathspecs(empty)))
        for path, flags in re.findall(r"(?s)([^\0]+)\0.*?flags: (\w+)\n", listing):
            if int(flags, 16) & _MEANT_TO_BE_ADDED:
                values[f":{path}"] = "N" + values[f":{path}"][1:]
    return values
