"""Brings a change set up to date with what the user has done since it was made.

The result is a new draft, which goes through the gate like any other. So no promise rests on the merge itself.
"""

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Container, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from rig.core.changes import Change, Entry, child, in_order, is_file, is_folder, is_same, is_within, parents
from rig.core.commands import CommandRunner
from rig.core.errors import RigError
from rig.core.files import Files
from rig.core.renames import find_renames
from rig.core.repository import Repository
from rig.core.sandbox.box import OWN
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.gitconfig import READER_VARIABLES
from rig.core.sandbox.process import Streams
from rig.core.state import private_folder, remove_tree

_SCRIPT = Path(__file__).parent / "sandbox/merge_script.py"
# Git's files whose meaning is merged through git, or that only describe a step which is over.
_THROUGH_GIT = re.compile(
    r"HEAD|index|packed-refs|(refs|logs)(/.*)?|(ORIG|FETCH)_HEAD|COMMIT_EDITMSG|AUTO_MERGE|info/refs"
)
# What the other side's version of a file is called, when both are kept.
_OTHER_SIDE = ".rig-version"
_SPARE = "/run/rig-spare"


class Versions(Protocol):
    """The two sides of the work that is to be merged."""

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        """None if it is no longer kept."""

    def unchanged(self, path: str) -> bytes:
        """What a file that the work left alone held at the time, as far as that is known."""

    def added_by_user(self) -> Iterable[str]:
        """The real files that were not there when the work began, as far as that is known."""


class _TextMerge(NamedTuple):
    """The user's text is at `path`. The other two sides have other paths only if the file was moved."""

    path: str
    before: Change
    after: Change


class Merged(Struct, frozen=True):
    # The paths and refs on which the two sides disagree, and what the user should know.
    clashing: list[str]
    said: list[str]
    # Whether the user had changed any of the same files, or git's state.
    was_needed: bool = False


def minor_paths(rebuildable: Mapping[str, str], caches: Container[str]) -> dict[str, str]:
    """A mere cache is not worth a word."""
    return {path: "" if folder in caches else folder for path, folder in rebuildable.items()}


class Merge:
    """With `spare_branch`, both sides of a clash are kept.

    `minor` paths give way to the user's. Each comes with the folder to mention, if any. `baseless` ones cannot be
    merged, since the version that the work started from is not known.
    """

    def __init__(
        self,
        repository: Repository,
        changes: Iterable[Change],
        versions: Versions,
        minor: Mapping[str, str],
        baseless: Container[str],
        spare_branch: str = "",
    ) -> None:
        self._repository, self._versions, self._minor, self._spare_branch = repository, versions, minor, spare_branch
        self._baseless = baseless
        self._changes = {change.path: change for change in in_order(changes)}
        self._own, self._common = map(repository.relative, (repository.git_folder, repository.common))
        self._to_merge: list[_TextMerge] = []
        # The old paths of files that the work moved, and whose edits by the user have followed them.
        self._followed: set[str] = set()
        self._clashing: list[str] = []
        self._given_way: set[str] = set()
        # For a named draft: its commands saw stand-ins, and it has links to the objects that git had at its start.
        self.saw_stand_ins = False
        self.spare_objects: Path | None = None

    def fill(self, draft: Draft, real: Files, runner: CommandRunner) -> Merged:
        draft.saw_stand_ins = self.saw_stand_ins
        through_git = [
            change for change in self._changes.values() if _THROUGH_GIT.fullmatch(self._git_name(change.path))
        ]
        is_git_untouched = all(
            is_same(real.describe(change.path), change.before) for change in through_git if change.edits
        )
        self._clashing += [change.path for change in through_git if change.path in self._baseless]
        skipped = set() if is_git_untouched else {change.path for change in through_git}
        secrets = {*runner.inspector.secrets.files(real), *draft.masks.hidden}
        moved_by_work, moved_by_user = self._renames(real, secrets)
        self._followed = set(moved_by_work)
        old_paths = {new: old for old, new in moved_by_work.items()}
        to_apply = [
            c for p, c in self._changes.items() if p not in skipped and not (skipped and self._is_pruned_object(c))
        ]
        for change in to_apply:
            path = change.path
            if path in old_paths:
                self._follow(self._changes[old_paths[path]], change, old_paths[path], path, draft, real)
            elif path in moved_by_user:
                self._follow(change, change, moved_by_user[path], moved_by_user[path], draft, real)
            elif path not in secrets:
                self._apply(change, draft, real, is_secret=False)
        draft.files.relock()
        outcome: dict[str, list[str]] = {"clashing": [], "unmarked": [], "said": []}
        if self._to_merge or skipped or (self.spare_objects and any(change.edits for change in through_git)):
            outcome = self._run_script(draft, runner, with_git=bool(skipped))
        for each in self._to_merge:
            if each.path in outcome["unmarked"]:
                self._clash(each.after, draft, real)
        # Secrets come last, so that git, which ran on settings that nobody has judged yet, saw only their stand-ins.
        # If it has written to one, that was a log with a token in it.
        for change in to_apply:
            if change.path in secrets and not draft.files.status(change.path):
                self._apply(change, draft, real, is_secret=True)
        draft.files.relock()
        said = [f"You have both changed {x}. Your files there stayed, so rebuild it." for x in sorted(self._given_way)]
        clashing = list(dict.fromkeys([*self._clashing, *outcome["clashing"]]))
        was_needed = bool(self._to_merge or skipped or moved_by_work or moved_by_user)
        return Merged(clashing, [*said, *outcome["said"]], was_needed)

    def _renames(self, real: Files, secrets: Container[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Where files went that one side moved and the other edited: first those that the work moved."""

        def is_source(path: str) -> bool:
            is_set_apart = path in secrets or path in self._minor or path in self._baseless
            return not is_set_apart and not self._git_name(path) and ".git" not in path.split("/")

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
            self._to_merge.append(_TextMerge(path, old, new))

    def _git_name(self, path: str) -> str:
        folder = next((folder for folder in (self._own, self._common) if is_within(path, folder)), None)
        return path.removeprefix(f"{folder}/") if folder else ""

    def _is_pruned_object(self, change: Change) -> bool:
        """The user's newer commits may need it."""
        return not change.after and self._git_name(change.path).startswith("objects/")

    def _apply(self, change: Change, draft: Draft, real: Files, *, is_secret: bool) -> None:
        path, before, after, layer = change.path, change.before, change.after, draft.files
        if any(layer.status(folder) and not layer.is_folder(folder) for folder in parents(path)):
            return  # The folder that held it has gone.
        now = before if path in self._followed else real.describe(path)
        if is_same(now, after) or not change.matters:
            if is_same(now, before) and is_file(after) and not change.edits and not is_secret and after:
                layer.put(path, after, real.blocks(path), real)  # Build tools go by its new time.
        elif path in self._baseless or (f"{path}-wal" not in self._changes and real.read(f"{path}-wal", 1)):
            self._clash(change, draft, real)
        elif is_folder(now) and not is_folder(after):
            # The folder goes only if all that is in it now goes too.
            if is_folder(before) and all(self._goes_cleanly(each, real) for each in real.walk(path)):
                self._put(change, draft, real)
            elif after:
                self._clash(change, draft, real)
        elif is_same(now, before) or (is_folder(now) and is_folder(before)) or (not now and is_folder(after)):
            self._put(change, draft, real)
        elif is_folder(now) or self._git_name(path).startswith("objects/"):
            return
        elif path in self._minor:
            self._clash(change, draft, real)
        elif is_file(now) and is_file(after) and (is_file(before) or not before) and not is_secret and now and after:
            if before and before.mode != after.mode:
                layer.put(path, Entry("file", after.mode, mtime=now.mtime), real.blocks(path), real)
            self._to_merge.append(_TextMerge(path, change, change))
        else:
            self._clash(change, draft, real)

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
        self._clashing.append(change.path)
        if self._spare_branch and change.after and not is_folder(change.after):
            # What an earlier clash has left there may be the only copy of that work.
            names = (f"{change.path}{_OTHER_SIDE}{number if number > 1 else ''}" for number in itertools.count(1))
            self._put(change, draft, real, next(n for n in names if not real.status(n) and n not in self._changes))

    def _run_script(self, draft: Draft, runner: CommandRunner, *, with_git: bool) -> dict[str, list[str]]:
        sandbox = runner.require_sandbox()
        folder, output = private_folder(sandbox.own / "merge"), bytearray()

        def show(change: Change, *, after: bool) -> str:
            """Put one side of a file where the script can read it."""
            entry, name = change.after if after else change.before, str(len(os.listdir(folder)))
            content = self._versions.content(change.path, entry, after=after) if entry else ()
            with (folder / name).open("wb") as file:
                file.writelines(content or ())  # With no base, all of the file counts as a clash.
            return f"{OWN}/merge/{name}"

        try:
            index = self._changes.get(child(self._own, "index"))
            git = self._git_plan() | {
                "index": [show(index, after=x) for x in (False, True)] if index and index.matters else []
            }
            plan = {
                "top": str(self._repository.top),
                "files": [(path, show(old, after=False), show(new, after=True)) for path, old, new in self._to_merge],
                "git": git,
                "merges_git": with_git,
                "spare_objects": f"{_SPARE}{self._repository.common}/objects" if self.spare_objects else "",
                "spare_branch": self._spare_branch,
            }
            streams = Streams(lambda stream, data: output.extend(data if stream == 1 else b""), converses=True)
            argv = [os.path.realpath(sys.executable), "-ISB", "-c", _SCRIPT.read_text()]
            environment = {
                "PATH": f"{os.path.dirname(runner.inspector.git_program or os.defpath)}:{os.defpath}",
                "HOME": sandbox.environment["HOME"],
                **READER_VARIABLES,
            }
            trees = sandbox.overlays(draft.masks.layers, draft.files.path)
            if self.spare_objects:
                trees += sandbox.overlays([self.spare_objects], None, at=_SPARE)
            with contextlib.closing(sandbox.start_clean(argv, trees, streams, environment)) as process:
                process.send(json.dumps(plan).encode() + b"\n")
                process.attend(until=lambda: False)
            if process.exit().code:
                raise RigError("git could not merge it with what has changed since. That takes git 2.38 or later")
            outcome: dict[str, list[str]] = json.loads(output)
            return outcome
        finally:
            remove_tree(folder)

    def _text(self, path: str, *, after: bool) -> str:
        if not (change := self._changes.get(path)):
            return os.fsdecode(self._versions.unchanged(path))
        entry = change.after if after else change.before
        content = self._versions.content(path, entry, after=after) if entry and is_file(entry) else None
        return os.fsdecode(b"".join(content or ()))

    def _refs(self, names: Iterable[str], *, after: bool) -> dict[str, str]:
        packed = re.findall(r"(?m)^(\w+) (refs/.+)$", self._text(child(self._common, "packed-refs"), after=after))
        refs = {name: commit for commit, name in packed}
        for name in names:
            refs[name] = self._text(child(self._common, name), after=after).strip() or refs.get(name, "")
        return refs

    def _git_plan(self) -> dict[str, Any]:
        """Where HEAD and each changed ref stood, before the work and after it."""
        heads = [self._text(child(self._own, "HEAD"), after=after).strip() for after in (False, True)]
        branches = [head.removeprefix("ref: ") if head.startswith("ref: ") else "HEAD" for head in heads]
        changed = {self._git_name(path) for path, change in self._changes.items() if change.edits}
        names = {name for name in (*changed, *branches) if name.startswith("refs/")}
        old, new = (self._refs(names, after=after) for after in (False, True))
        for name in names & changed:
            # If the ref was packed, only its log knows for sure where it stood. The user may have packed it again.
            log = child(self._common, f"logs/{name}")
            earlier, later = (self._text(log, after=after) for after in (False, True))
            if later.startswith(earlier) and (first := later[len(earlier) :].partition(" ")[0]):
                old[name] = first if first.strip("0") else ""
        refs = {
            name: [old.get(name, ""), new.get(name, "")] for name in old | new if old.get(name, "") != new.get(name, "")
        }
        commits = [side.get(branch, head) for side, branch, head in zip((old, new), branches, heads, strict=True)]
        return {"branch": branches, "head": commits, "refs": refs}
