"""What is proposed for git: values and packs. They are read or merged outside the core, so none is taken on trust."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec import Struct

from rig.core.basics.sides import Sides
from rig.core.git.folders import GitDirectories, GitDirectory, has_shape
from rig.core.git.program import Git
from rig.core.git.values import GitChange

# Takes a git directory, and whether to look at it after the call or before.
GitAt = Callable[[str, bool], Git]


class NewPack(Struct, frozen=True):
    file: Path
    # The ids that it is said to hold. Nothing rests on that.
    ids: list[str]
    are_promised: bool = False


class GitProposal(Struct, frozen=True):
    changes: list[GitChange] = []
    # By the repository's git directory.
    packs: dict[str, NewPack] = {}
    # The git directories that git could not read.
    doubts: set[str] = set()


# Takes the git directories that a view has touched, the paths that rig had git skip there, what has crossed from them
# already, and a folder for the packs.
ReadGit = Callable[[list[GitDirectory], Sides, GitAt, Collection[str], Path], GitProposal]


def checked(git: GitProposal, folders: GitDirectories) -> GitProposal:
    """Where each change goes is worked out again. A repository is in doubt if anything for it is out of order."""
    new = {each.path for each in folders.touched if each.is_new}
    changes = [GitChange(folders.place(c.place.folder), c.moves, c.place.folder in new) for c in git.changes]
    doubts = {common for common in git.packs if not _is_git_directory(common, folders, after=True)}
    for change in changes:
        is_there = _is_git_directory(change.place.folder, folders, after=not change.is_removal)
        stays = change.is_removal and _is_git_directory(change.place.folder, folders, after=True)
        if not is_there or stays or not change.is_well_formed():
            doubts.add(change.place.common)
    return GitProposal(changes, git.packs, git.doubts | doubts)


def _is_git_directory(path: str, folders: GitDirectories, *, after: bool) -> bool:
    is_in_view = path == os.path.normpath(path) and not os.path.isabs(path) and folders.is_in_view(path)
    return is_in_view and has_shape(folders.sides, path, after=after)
