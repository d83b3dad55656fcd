"""Finds the git directories that a change set touches, and what changes among their own files."""

import hashlib
import re
import stat
import zlib
from collections import defaultdict
from functools import cache

from rig.core.basics.changes import Change, Origin, below, child, is_folder, is_leaf, is_within, name_of, parents
from rig.core.basics.credentials import hide_in_urls
from rig.core.basics.errors import GitError
from rig.core.facts.git import Git
from rig.core.facts.sources import Remembered, Sides

_LOOSE_OBJECT = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]+")
_SCRIPTS = ("rebase-merge/git-rebase-todo", "sequencer/todo", "sequencer/opts")
_HISTORY = re.compile(r"(MERGE_|CHERRY_PICK_)?HEAD|refs|logs|packed-refs|reftable|commondir|index$|.*(?i:autostash)$")
# Many a repository has an old commit whose author line is malformed. That is no sign of damage.
_OLD_FLAWS = (
    "badDate", "badDateOverflow", "badEmail", "badName", "badTimezone", "missingEmail", "missingNameBeforeEmail",
    "missingSpaceBeforeDate", "missingSpaceBeforeEmail", "zeroPaddedDate",
)  # fmt: skip


class GitDirectory:
    """`changes` go by their names in it."""

    def __init__(self, path: str, changes: dict[str, Change], sides: Sides) -> None:
        self.path, self.changes, self._sides = path, changes, sides
        self.existed, self.exists = (_has_shape(sides, path, after) for after in (False, True))
        self._edited = {name: change for name, change in changes.items() if change.edits and change.matters}

    @property
    def is_new(self) -> bool:
        return self.exists and not self.existed

    def is_rigs_own(self, ledger: Remembered) -> bool:
        """Whether rig made it, and all that changes in it is as rig left it."""
        if self.existed and not ledger.origins([self.path]):
            return False
        files = {
            change.path: change.before for change in self.changes.values() if change.before and is_leaf(change.before)
        }
        origins = ledger.origins(files)
        return all(
            path in origins and origins[path].content in (entry.content, entry.meaning) for path, entry in files.items()
        )

    def origins_as_rigs_own(self) -> dict[str, Origin | None]:
        changes = (change for change in self.changes.values() if change.edits or change.path == self.path)
        return {c.path: Origin("rig", c.after.meaning, (), True) if c.after else None for c in changes}

    def newly_active(self) -> dict[str, str]:
        """Files that were harmless until this folder became a git directory."""
        real, found = self._sides.real, {}
        if self.is_new and real.is_folder(self.path):
            for path in real.walk(self.path):
                if (status := real.status(path)) and not stat.S_ISDIR(status.st_mode):
                    found[path] = below(path, self.path) if stat.S_ISREG(status.st_mode) else ""
        return found

    def changed_settings(self, git: Git) -> list[tuple[str, str]]:
        if "config" not in self.changes and not self.is_new:
            return []
        config = child(self.path, "config")

        def settings(*, after: bool) -> set[tuple[str, str]]:
            return git.settings(config, after=after) if self._sides.read(config, 1, after=after) else set()

        changed = (settings(after=False) if self.existed else set()) ^ settings(after=True)
        # The model is told the keys, and a key can be a URL.
        return sorted((hide_in_urls(key), value) for key, value in changed)

    def scripts(self) -> dict[str, bytes]:
        return {
            c.path: self._sides.read(c.path, after=True) for name, c in self.changes.items() if name.lower() in _SCRIPTS
        }

    def rewrites_objects(self) -> bool:
        return any(
            name.startswith("objects/") and (c.before or not _LOOSE_OBJECT.fullmatch(name))
            for name, c in self._edited.items()
        )

    def touches_history(self) -> bool:
        return self.rewrites_objects() or any(map(_HISTORY.match, self._edited))

    def verify_objects(self, git: Git) -> None:
        """Raises GitError unless each object is what its name says. Git does not check that when it reads one."""
        if not self.existed or not self.exists:
            return
        if self.rewrites_objects():
            lenient = [word for flaw in _OLD_FLAWS for word in ("-c", f"fsck.{flaw}=ignore")]
            complaints = git.complaints(*lenient, after=True)
            # A flaw that was there before is not this change set's doing, unless it kept git from looking further.
            has_stopped = any(line.startswith("fatal") for line in complaints)
            if has_stopped or (complaints and complaints - git.complaints(*lenient, after=False)):
                raise GitError("git finds the repository damaged")
        for name, change in self._edited.items():
            if _LOOSE_OBJECT.fullmatch(name) and change.after:
                self._verify_loose(change.path, name.removeprefix("objects/").replace("/", ""))

    def _verify_loose(self, path: str, wanted: str) -> None:
        digest, unpacker = hashlib.sha1() if len(wanted) == 40 else hashlib.sha256(), zlib.decompressobj()
        try:
            for block in self._sides.files(path, after=True).blocks(path):
                digest.update(unpacker.decompress(block))
        except (zlib.error, OSError) as error:
            raise GitError(f"{path} is not an object") from error
        if digest.hexdigest() != wanted:
            raise GitError(f"{path} is another object")


class GitDirectories:
    """Git takes any folder of the right shape for a git directory, whatever its name."""

    def __init__(self, sides: Sides, common: str) -> None:
        self._sides, self._common, self._around = sides, common, cache(self._find_around)
        # Git directories inside others, whose hooks would pass for the outer one's refs or logs.
        self.nested: set[str] = set()
        changes: dict[str, dict[str, Change]] = defaultdict(dict)
        for path, change in sides.changes.items():
            above, _, name = path.rpartition("/")
            may_be_one = is_folder(change.before) or is_folder(change.after) or name.lower() == ".git"
            if found := self._around(path if may_be_one else above or "."):
                changes[found][below(path, found)] = change
        self.touched = [GitDirectory(path, each, sides) for path, each in changes.items()]
        self.names = {change.path: name for each in changes.values() for name, change in each.items()}
        self.in_dot_git = {
            change.path
            for path, each in changes.items()
            if ".git" in path.lower().split("/") or is_within(path, common)
            for change in each.values()
        }

    def _find_around(self, folder: str) -> str | None:
        above = next(parents(folder), None)
        outer = self._around(above) if above else None
        is_named = name_of(folder).lower() == ".git" or folder == self._common
        if not (is_named or _has_shape(self._sides, folder, False) or _has_shape(self._sides, folder, True)):
            return outer
        if outer and not below(folder, outer).startswith(("modules/", "worktrees/")):
            self.nested.add(folder)
            return outer
        return folder


def _has_shape(sides: Sides, folder: str, after: bool) -> bool:
    def has(name: str) -> bool:
        return sides.exists(child(folder, name), after=after)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))
