"""Reads what a view's private git directories have become, as values and packs. The core checks all that it gives."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import child, is_file, names_in
from rig.core.basics.errors import GitError
from rig.core.basics.sides import Sides
from rig.core.git.folders import GitDirectory
from rig.core.git.program import joined
from rig.core.git.proposal import GitAt, GitProposal, NewPack
from rig.core.git.reading import read_index, read_refs
from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Place, Values

_LOOSE_OBJECT = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})")
_PACK_INDEX = re.compile(r"objects/pack/[^/]+\.idx")
_OF_REFS = r"(?s)HEAD|packed-refs|config.*|(refs|reftable|logs)/.+"


def difference(place: Place, before: Values, after: Values) -> GitChange:
    names = {name for name, _ in before.items() ^ after.items()}
    if any(name in (HEAD, COMMIT) or name.startswith(":") for name in names):
        names |= {HEAD, COMMIT}
    return GitChange(place, {name: Move(before.get(name, ""), after.get(name, "")) for name in sorted(names)})


def _has_edited(folder: GitDirectory, pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name, change in folder.changes.items() if change.edits)


def read_change(folder: GitDirectory, sides: Sides, git_at: GitAt, skipped: Collection[str]) -> GitChange | None:
    """It has no moves if git only refreshed its index. None if git did nothing there."""
    is_whole = folder.existed != folder.exists
    has_index = is_whole or _has_edited(folder, "index")
    if not has_index and not _has_edited(folder, _OF_REFS):
        return None

    def values(*, after: bool) -> Values:
        if not (folder.exists if after else folder.existed):
            return {}
        git, is_reftable = git_at(folder.path, after), sides.exists(child(folder.path, "reftable"), after=after)
        refs = read_refs(git, folder.place, is_reftable=is_reftable).values
        if HEAD not in refs:
            raise GitError("HEAD names nothing")
        return refs | read_index(git, names_in(folder.place.work_tree, skipped)) if has_index else refs

    change = difference(folder.place, values(after=False), values(after=True))
    return replace(change, is_new=folder.is_new) if change.moves or has_index else None


def pack_new_objects(folder: GitDirectory, git_at: GitAt, file: Path) -> NewPack | None:
    """All of them cross, named or not: a later call may use one, and a rebase keeps its autostash in no ref."""
    git, ids = git_at(folder.path, True), set()
    written = [name for name, change in folder.changes.items() if not change.before and is_file(change.after)]
    if any(map(_PACK_INDEX.fullmatch, written)):
        listing = ("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        ids = set(git.lines(*listing)) - set(git_at(folder.path, False).lines(*listing) if folder.existed else ())
    ids |= {found[1] + found[2] for found in map(_LOOSE_OBJECT.fullmatch, written) if found}
    if not ids:
        return None
    made = git.programs.scratch / file.name
    git.run("pack-objects", "-q", "--stdout", "--window=0", "--compression=1", given=joined(sorted(ids)), to=made)
    os.rename(made, file)
    return NewPack(file, sorted(ids), any(name.endswith(".promisor") for name in written))


def read_proposal(
    folders: list[GitDirectory], sides: Sides, git_at: GitAt, skipped: Collection[str], keep_in: Path | None
) -> GitProposal:
    """`skipped` are the paths that rig had git skip. Packs are made if there is a folder to keep them in."""
    proposal = GitProposal()
    for folder in (each for each in folders if each.existed or each.exists):
        try:
            if change := read_change(folder, sides, git_at, skipped):
                proposal.changes.append(change)
            if keep_in and (pack := pack_new_objects(folder, git_at, keep_in / f"{os.urandom(4).hex()}.pack")):
                proposal.packs[folder.place.common] = pack
        except GitError:
            proposal.doubts.add(folder.place.common)
    return proposal
