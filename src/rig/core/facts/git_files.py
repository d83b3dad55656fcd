"""What a change set does to the files of git directories that cross as files."""

import os
import re
import stat

from rig.core.basics.changes import Change, child, is_file, is_within, name_of, parent
from rig.core.basics.credentials import hide_in_urls
from rig.core.basics.errors import GitError
from rig.core.facts.advising import Known
from rig.core.facts.records import GitFacts
from rig.core.git.arrivals import Arrival
from rig.core.git.folders import GitDirectory, has_shape
from rig.core.git.program import Git
from rig.core.git.values import HEAD, HOLDS_VALUES

_SCRIPTS = ("rebase-merge/git-rebase-todo", "sequencer/todo", "sequencer/opts")
_SETTINGS = ("config", "config.worktree")
_LFS_OBJECT = re.compile(r"lfs/objects/../../([0-9a-f]{64})")


def git_facts(known: Known, common: str, arrivals: list[Arrival], doubts: set[str], git: Git) -> GitFacts:
    """`common` is the git directory of the work tree itself. `git` is in no repository."""
    sides, facts = known.sides, GitFacts(doubts=doubts | known.folders.nested)
    for folder in known.folders.touched:
        changes = {name: change for name, change in folder.changes.items() if change.path in sides.changes}
        facts.names.update({change.path: name for name, change in changes.items()})
        if ".git" in folder.path.lower().split("/") or is_within(folder.path, common):
            facts.in_dot_git.update(change.path for change in changes.values())
        facts.checked.update(change.path for name, change in changes.items() if _is_sound(known, folder, name, change))
        for path in (change.path for name, change in changes.items() if name.lower() in _SCRIPTS):
            facts.scripts[path] = sides.read(path, after=True)
        if folder.is_new and sides.real.is_folder(folder.path):
            found = ((path, sides.real.status(path)) for path in sides.real.walk(folder.path))
            facts.newly_active.extend(path for path, status in found if status and not stat.S_ISDIR(status.st_mode))
        if folder.existed and not folder.exists and not _may_go(known, folder, common):
            facts.removed.append(folder.path)
        for path in (change.path for name, change in changes.items() if name in _SETTINGS and folder.exists):
            try:
                # The model is told the keys, and a key can be a URL.
                changed = _settings(git, sides.read(path, after=False)) ^ _settings(git, sides.read(path, after=True))
                pairs = (setting.partition("\n") for setting in changed)
                facts.changed_settings[path] = sorted((hide_in_urls(key), value) for key, _, value in pairs)
            except GitError:
                facts.doubts.add(folder.path)
            if folder.is_new:
                facts.new_settings.add(path)
    for arrival in arrivals:
        facts.changed_refs[arrival.common] = [name for change in arrival.changes for name in change.refs()]
    return facts


def _settings(git: Git, text: bytes) -> set[str]:
    listed = git.run("config", "--file", "-", "--no-includes", "-lz", given=text) if text else b""
    return set(os.fsdecode(listed).split("\0")[:-1])


def _is_sound(known: Known, folder: GitDirectory, name: str, change: Change) -> bool:
    """Whether a file of a git directory holds just what git would put there, or goes as git would remove it."""
    sides, after = known.sides, change.after
    if folder.existed and not folder.exists:
        return not after and (bool(HOLDS_VALUES.fullmatch(name)) or not name.startswith("hooks/"))
    if not name and not after:  # A `.git` that is a file: the pointer of a submodule or a linked work tree.
        target = known.folders.leads_to(change.path, after=False)
        is_rigs = change.before is not None and known.ledger.is_rigs(change.path, change.before.content)
        return change.path != ".git" and (is_rigs or not has_shape(sides, target, after=True))
    if not is_file(after) or (change.before and not is_file(change.before)):
        return False
    if not name:
        return _point_at_each_other(known, change.path, known.folders.leads_to(change.path, after=True))
    if name == "gitdir":
        return _point_at_each_other(known, known.folders.leads_to(change.path, after=True), folder.path)
    if name == "commondir":
        return folder.is_new and folder.is_linked and sides.read(change.path, 99, after=True) == b"../..\n"
    if found := _LFS_OBJECT.fullmatch(name):
        return sides.files(change.path, after=True).sha256(change.path) == found[1]
    # What the rest of a new repository's frame holds is set afterwards.
    return folder.is_new and name in (HEAD, "shallow")


def _point_at_each_other(known: Known, pointer: str, folder: str) -> bool:
    """Whether these are a linked work tree's `.git` and its git directory, as `git worktree add` makes them."""
    if name_of(pointer) != ".git" or not is_within(pointer, ".") or pointer == ".git":
        return False
    place = known.folders.place_of(parent(pointer))
    return (
        place is not None
        and place.folder == folder != place.common
        and has_shape(known.sides, place.common, after=True)
        and known.folders.leads_to(child(folder, "gitdir"), after=True) == pointer
    )


def _may_go(known: Known, folder: GitDirectory, common: str) -> bool:
    """A repository that a landing made may, and so may the git directory of a work tree that is gone."""
    if known.sides.exists(folder.path, after=True) or folder.path == common:
        return False
    if folder.is_linked:
        pointer = known.folders.leads_to(child(folder.path, "gitdir"), after=False)
        return not is_within(pointer, ".") or not known.sides.exists(pointer, after=True)
    return known.ledger.is_rigs(folder.path)
