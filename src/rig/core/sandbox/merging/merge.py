"""Brings a change set up to date with what the user has done since it was made.

The result is a new draft, which goes through the gate like any other. So no promise rests on the merge itself.
"""

import itertools
import os
import re
import stat
from collections.abc import Container, Iterable, Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, below, is_file, is_folder, is_leaf, is_same, parents
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files, blob_id
from rig.core.basics.side_files import main_file
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.merging.inside.plan import ABSENT, TreeEntry
from rig.core.sandbox.merging.renames import find_renames
from rig.core.sandbox.merging.through_git import GitMerger, TextMerge, ToMerge
from rig.core.sandbox.merging.work import Work

# Git's files whose meaning is merged through git, or that only describe a step which is over.
_THROUGH_GIT = re.compile(
    r"HEAD|index|packed-refs|(refs|logs)(/.*)?|(ORIG|FETCH)_HEAD|COMMIT_EDITMSG|AUTO_MERGE|info/refs"
)
# Git's files for a merge, a rebase or the like that waits to be finished on the branch that HEAD is on.
_UNFINISHED = re.compile(r"(MERGE|CHERRY_PICK|REVERT)_HEAD|(rebase-merge|rebase-apply|sequencer)(/.*)?")
# What the other side's version of a file is called, when both are kept.
_OTHER_SIDE = ".rig-version"
_SUBMODULE = "160000"


class Merged(Struct, frozen=True):
    # The paths and refs on which the two sides disagree, and what the user should know.
    clashing: list[str]
    said: list[str]
    # Whether the user had changed any of the same files, or git's state.
    was_needed: bool = False
    # The clashing files of git's, of which only the user's side is there. With any, nothing may land.
    unkept: list[str] = []


def minor_paths(rebuildable: Mapping[str, str], caches: Container[str]) -> dict[str, str]:
    """A mere cache is not worth a word."""
    return {path: "" if folder in caches else folder for path, folder in rebuildable.items()}


def _is_list(path: str) -> bool:
    """Whether one of git's own files can take the new lines of both sides."""
    return path.endswith(("/config", "/info/exclude"))


class Merge:
    """With `spare_branch`, both sides of a clash are kept.

    `minor` paths give way to the user's. Each comes with the folder to mention, if any. `baseless` ones cannot be
    merged, since the version that the work started from is not known.
    """

    def __init__(
        self,
        work: Work,
        minor: Mapping[str, str],
        baseless: Container[str],
        spare_branch: str = "",
    ) -> None:
        self._work, self._changes, self._versions = work, dict(work.changes), work.versions
        self._minor, self._baseless, self._spare_branch = minor, baseless, spare_branch
        self._to_merge: list[TextMerge] = []
        # The old paths of files that the work moved, and whose edits by the user have followed them.
        self._followed: set[str] = set()
        self._clashing: list[str] = []
        self._unkept: list[str] = []
        self._said: list[str] = []
        self._given_way: set[str] = set()
        # For each path at which the two sides clash, where the work's version goes.
        self._other_sides: dict[str, str] = {}
        # For a named draft: its commands saw stand-ins, and it has links to the objects that git had at its start.
        self.saw_stand_ins = False
        self.spare_objects: Path | None = None

    def fill(self, draft: Draft, real: Files, secret_files: Iterable[str], git: GitMerger) -> Merged:
        draft.saw_stand_ins = self.saw_stand_ins
        secrets = {*secret_files, *draft.masks.hidden}
        through_git = [
            change for change in self._changes.values() if _THROUGH_GIT.fullmatch(self._work.git_name(change.path))
        ]
        self._clashing += [change.path for change in through_git if change.path in self._baseless]
        merges_git = self._has_user_used_git(through_git, real)
        if merges_git:
            for change in {*through_git, *filter(self._is_pruned_object, self._changes.values())}:
                del self._changes[change.path]
        # Git comes first, because the branch that the user ends up on decides which of the files they get.
        for path, change in self._changes.items():
            if self._is_applied_first(path) and path not in secrets:
                self._apply(change, draft, real, is_secret=False)
        if merges_git:
            busy = self._work.busy_branches(real)
            wanted = ToMerge(self._spare_branch, self.spare_objects, merges_git=True, busy_branches=busy)
            self._run_git(wanted, draft, real, git)
        has_renames = self._apply_work_tree(draft, real, secrets)
        needs_objects = not merges_git and any(change.edits for change in through_git)
        spare_objects = self.spare_objects if needs_objects else None
        if self._to_merge or merges_git or spare_objects:
            self._run_git(ToMerge(self._spare_branch, spare_objects, self._to_merge), draft, real, git)
        # Secrets come last, so that git, which ran on settings that nobody has judged yet, saw only their stand-ins.
        # If it has written to one, that was a log with a token in it.
        for path, change in self._changes.items():
            if path in secrets and not draft.files.status(path):
                self._apply(change, draft, real, is_secret=True)
        draft.files.relock()
        said = [f"You have both changed {x}. Your files there stayed, so rebuild it." for x in sorted(self._given_way)]
        was_needed = bool(self._to_merge or merges_git or has_renames)
        return Merged(list(dict.fromkeys(self._clashing)), [*said, *self._said], was_needed, self._unkept)

    def _has_user_used_git(self, through_git: list[Change], real: Files) -> bool:
        """If not, git's files can land just as the work left them."""
        for change in through_git:
            now = real.describe(change.path)
            if (change.edits or is_leaf(now)) and not is_same(now, change.before):
                return True
        return bool(through_git) and self._work.has_user_moved_refs(real)

    def _run_git(self, wanted: ToMerge, draft: Draft, real: Files, git: GitMerger) -> None:
        draft.files.relock()
        outcome = git.merge(draft, self._work, wanted)
        self._clashing += outcome.clashing
        self._said += outcome.said
        for each in wanted.texts:
            if each.path in outcome.unmarked:
                self._clash(each.after, draft, real)
        if outcome.ended_elsewhere:
            self._leave_on_branch(outcome.left_on_branch, draft, real)
            self._leave_unfinished()

    def _is_applied_first(self, path: str) -> bool:
        name = self._work.git_name(path)
        return bool(name) and not _UNFINISHED.fullmatch(name)

    def _leave_unfinished(self) -> None:
        """The user's next commit would finish it, on the wrong branch."""
        for path, change in list(self._changes.items()):
            if change.after and _UNFINISHED.fullmatch(self._work.git_name(path)):
                del self._changes[path]
                self._clashing.append("a merge or rebase that it left unfinished on another branch")

    def _leave_on_branch(self, committed: Mapping[str, TreeEntry], draft: Draft, real: Files) -> None:
        """Leave out the changes that only show the work's branch, since the user stays on another."""
        for folder in {folder for path in committed for folder in parents(path)} - committed.keys():
            change = self._changes.get(folder)
            if change and not change.edits and not (change.before and change.after):
                del self._changes[folder]
        edited = []
        for path, entry in committed.items():
            if (change := self._changes.pop(path, None)) and not self._is_as_committed(change, entry):
                edited.append(change)
        if edited:
            # Git too refuses to carry such an edit to another branch.
            self._clashing.append("uncommitted edits that it made on another branch")
        for change in edited:
            self._clash(change, draft, real)

    def _is_as_committed(self, change: Change, committed: TreeEntry) -> bool:
        """Git records no folders, and of a file's mode only whether it can be run. It may turn CRLF into LF."""
        entry = change.after
        if not entry or is_folder(entry):
            return committed.mode in (ABSENT, _SUBMODULE)
        if entry.kind == "link":
            return committed == TreeEntry("120000", blob_id(os.fsencode(entry.content)))
        if committed.mode != ("100755" if entry.mode & stat.S_IXUSR else "100644"):
            return False
        if committed.blob == entry.content:
            return True
        text = b"".join(self._versions.content(change.path, entry, after=True) or ())
        return committed.blob == blob_id(text.replace(b"\r\n", b"\n"))

    def _apply_work_tree(self, draft: Draft, real: Files, secrets: Container[str]) -> bool:
        """Returns whether an edit had to follow a moved file."""
        moved_by_work, moved_by_user = self._renames(real, secrets)
        self._followed = set(moved_by_work)
        old_paths = {new: old for old, new in moved_by_work.items()}
        for path, change in self._changes.items():
            if path in old_paths:
                self._follow(self._changes[old_paths[path]], change, old_paths[path], path, draft, real)
            elif path in moved_by_user:
                self._follow(change, change, moved_by_user[path], moved_by_user[path], draft, real)
            elif path not in secrets and not self._is_applied_first(path):
                self._apply(change, draft, real, is_secret=False)
        return bool(moved_by_work or moved_by_user)

    def _renames(self, real: Files, secrets: Container[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Where files went that one side moved and the other edited: first those that the work moved."""

        def is_source(path: str) -> bool:
            is_set_apart = path in secrets or path in self._minor or path in self._baseless
            return not is_set_apart and not self._work.git_name(path) and ".git" not in path.split("/")

        def read(path: str, *, after: bool) -> bytes:
            entry = self._changes[path].after if after else self._changes[path].before
            return b"".join((entry and self._versions.content(path, entry, after=after)) or ())

        removed, edited, added = dict[str, Entry](), dict[str, Entry](), dict[str, Entry]()
        for path in filter(is_source, self._changes):
            before, after = self._changes[path].before, self._changes[path].after
            if before and is_file(before) and not after:
                if is_file(now := real.describe(path)) and not is_same(now, before):
                    removed[path] = before
            elif before and is_file(before) and is_file(after):
                if self._changes[path].matters and not real.status(path):
                    edited[path] = before
            elif after and is_file(after) and not before and self._is_free(path, real):
                added[path] = after
        by_work = find_renames(removed, added, partial(read, after=False), partial(read, after=True))
        if not edited:
            return by_work, {}
        paths = (path for path in self._versions.added_by_user() if is_source(path) and self._is_left_alone(path))
        arrived = {path: entry for path in paths if (entry := real.describe(path)) and is_file(entry)}
        return by_work, find_renames(edited, arrived, partial(read, after=False), real.read)

    def _is_free(self, path: str, real: Files) -> bool:
        return not real.status(path) and all(real.is_folder(each) or not real.status(each) for each in parents(path))

    def _is_left_alone(self, path: str) -> bool:
        above = (self._changes[folder] for folder in parents(path) if folder in self._changes)
        return path not in self._changes and all(is_folder(change.after) or not change.after for change in above)

    def _follow(self, old: Change, new: Change, users_path: str, path: str, draft: Draft, real: Files) -> None:
        """Bring both sides of a moved file together at `path`."""
        before, after, now = old.before, new.after, real.describe(users_path)
        if not (before and after and now):
            raise RigError(f"{users_path} changed while it was merged. Try again")
        mode = now.mode if before.mode == after.mode else after.mode
        if now.content == before.content:
            self._put(Change(new.path, None, replace(after, mode=mode)), draft, real, path)
            return
        draft.files.put(path, replace(now, mode=mode, mtime=after.mtime), real.blocks(users_path), real)
        if after.content != before.content:
            self._to_merge.append(TextMerge(path, old, new))

    def _is_pruned_object(self, change: Change) -> bool:
        """The user's newer commits may need it."""
        return not change.after and self._work.git_name(change.path).startswith("objects/")

    def _apply(self, change: Change, draft: Draft, real: Files, *, is_secret: bool) -> None:
        path, before, after, layer = change.path, change.before, change.after, draft.files
        if any(layer.status(folder) and not layer.is_folder(folder) for folder in parents(path)):
            return  # The folder that held it has gone.
        now = before if path in self._followed else real.describe(path)
        if is_same(now, after) or not change.matters:
            if is_same(now, before) and is_file(after) and not change.edits and not is_secret and after:
                layer.put(path, after, real.blocks(path), real)  # Build tools go by its new time.
        elif self._is_readers_trace(path, real):
            return
        elif self._cannot_merge(path, real) or (after and not now and self._in_the_way(path, draft, real)):
            self._clash(change, draft, real)
        elif is_folder(now) and not is_folder(after):
            # The folder goes only if all that is in it now goes too.
            if is_folder(before) and all(self._goes_cleanly(each, real) for each in real.walk(path)):
                self._put(change, draft, real)
            elif after:
                self._clash(change, draft, real)
        elif is_same(now, before) or (is_folder(now) and is_folder(before)) or (not now and is_folder(after)):
            self._put(change, draft, real)
        elif is_folder(now) or self._work.git_name(path).startswith("objects/"):
            return
        elif path in self._minor or (self._is_gits(path) and not _is_list(path)):
            self._clash(change, draft, real)
        elif is_file(now) and is_file(after) and (is_file(before) or not before) and not is_secret and now and after:
            if before and before.mode != after.mode:
                layer.put(path, Entry("file", after.mode, mtime=now.mtime), real.blocks(path), real)
            self._to_merge.append(TextMerge(path, change, change, takes_both=self._is_gits(path)))
        else:
            self._clash(change, draft, real)

    def _is_readers_trace(self, path: str, real: Files) -> bool:
        """Opening a database makes or removes its side files. That is no work, if no row went anywhere."""
        main = main_file(path)
        if main == path or main in self._changes or real.read(main, 6) != b"SQLite":
            return False
        logs = (self._changes.get(main + ending) for ending in ("-wal", "-journal"))
        return not any(log and log.after and log.after.size for log in logs) and self._versions.has_user_changed(main)

    def _cannot_merge(self, path: str, real: Files) -> bool:
        """A database is not whole while its log has something in it, and a log fits only its own database."""
        if path in self._baseless or (f"{path}-wal" not in self._changes and bool(real.read(f"{path}-wal", 1))):
            return True
        main = main_file(path)
        return main != path and real.read(main, 6) == b"SQLite" and self._versions.has_user_changed(main)

    def _is_gits(self, path: str) -> bool:
        return bool(self._work.git_name(path)) or ".git" in path.split("/")

    def _in_the_way(self, path: str, draft: Draft, real: Files) -> str:
        """The user's file or link that stands where `path` needs a folder, unless the work replaces just that."""
        nearest = next((each for each in parents(path) if real.status(each)), "")
        return nearest if nearest and not real.is_folder(nearest) and not draft.files.is_folder(nearest) else ""

    def _goes_cleanly(self, path: str, real: Files) -> bool:
        if path in self._baseless:
            return False
        change = self._changes.get(path)
        now = change.before if change and path in self._followed else real.describe(path)
        return change is not None and (is_same(now, change.before) or (is_folder(now) and is_folder(change.before)))

    def _put(self, change: Change, draft: Draft, real: Files, place: str = "") -> None:
        if not change.after:
            draft.files.mark_removed(change.path, real)
            return
        content: Iterable[bytes] | None = ()
        if is_file(change.after):
            is_new = change.edits or bool(place)
            content = (
                self._versions.content(change.path, change.after, after=True) if is_new else real.blocks(change.path)
            )
        if content is None:
            raise RigError(f"rig's copy of {change.path} is damaged or missing. Nothing was changed")
        draft.files.put(place or change.path, change.after, content, real)

    def _clash(self, change: Change, draft: Draft, real: Files) -> None:
        if change.path in self._minor:
            self._given_way.update(filter(None, [self._minor[change.path]]))
            return
        path = self._in_the_way(change.path, draft, real) or change.path
        self._clashing.append(path)
        if self._is_gits(path):  # Git could use neither conflict markers nor a second version.
            self._unkept.append(path)
        elif self._spare_branch and change.after:
            place, rest = self._other_side(path, real), below(change.path, path)
            self._put(change, draft, real, f"{place}/{rest}" if rest else place)

    def _other_side(self, path: str, real: Files) -> str:
        if path not in self._other_sides:
            # What an earlier clash has left there may be the only copy of that work.
            names = (f"{path}{_OTHER_SIDE}{number if number > 1 else ''}" for number in itertools.count(1))
            self._other_sides[path] = next(n for n in names if not real.status(n) and n not in self._changes)
        return self._other_sides[path]
