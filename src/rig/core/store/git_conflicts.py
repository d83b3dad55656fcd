"""The steps in a git directory that no longer fit, though their own files are as rig left them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping

from rig.core.basics.changes import Change, Entry, child, is_file, parent, parents
from rig.core.basics.files import Files
from rig.core.basics.gitindex import read_index
from rig.core.basics.gitobjects import may_hold
from rig.core.store.blobs import Blobs
from rig.core.store.records import ChangeSet

_MAX_GIT_FILE, _SUBMODULE = 256 << 20, 0o160000
# What a reflog says when a branch gains commits and loses none.
_GROWTH = re.compile(
    r"(?i)(commit( \(\w*(merge|pick)\))?|cherry-pick|revert|am|merge .*):|.*: (fast-forward|merge made)|update by push"
)


def git_directory_of(change_set: ChangeSet, path: str) -> str | None:
    for known in (path, *parents(path)):
        if known in change_set.git:
            return known.removesuffix(change_set.git[known]).rstrip("/") or "."
    return None


class GitConflicts:
    """`entry_at` tells what is at a path once the earlier plans are carried out, and `planned` has their paths."""

    def __init__(
        self, real: Files, blobs: Blobs, entry_at: Callable[[str], Entry | None], planned: Mapping[str, Entry | None]
    ) -> None:
        self._real, self._blobs, self._entry_at, self._planned = real, blobs, entry_at, planned

    def of_steps(self, change_set: ChangeSet, steps: dict[str, Change], wanted: dict[str, Change]) -> set[str]:
        return {
            *self._naming_lost_objects(change_set, steps),
            *self._packed_since(change_set, steps, wanted),
            *self._switching_to_moved_branch(change_set, steps),
        }

    def of_undo(self, change_set: ChangeSet) -> list[str]:
        """The refs that the user has come to rely on where they are now."""
        changed = {change.path: change for change in change_set.changes if change.matters}
        refs = {path: name for path, name in change_set.git.items() if name.startswith("refs/") and path in changed}
        refs = {path: name for path, name in refs.items() if is_file(self._entry_at(path))}
        found = [path for path, name in refs.items() if self._is_checked_out_since(path, name, set(changed))]
        for path, name in refs.items():
            folder = path.removesuffix(name)
            # After a merge, people delete or reset the branch. Its commits would then be left on none.
            if any(self._have_gone(folder, names, changed) for names in change_set.builds_on.get(name, ())):
                found.append(path)
        return found

    def _text(self, path: str) -> bytes:
        entry = self._entry_at(path)
        kept = self._blobs.read(entry.content, _MAX_GIT_FILE) if entry and is_file(entry) else b""
        return self._real.read(path) if kept is None else kept

    def _is_checked_out_since(self, path: str, ref: str, changed: set[str]) -> bool:
        common = path.removesuffix(ref)
        linked = self._real.children(f"{common}worktrees") if self._real.is_folder(f"{common}worktrees") else []
        for folder in (common, *(f"{each}/" for each in linked)):
            # Git notes a move of the branch that it has checked out in HEAD's log too.
            note = "logs/HEAD" if self._entry_at(f"{folder}logs/HEAD") else "index"
            has_followed = not changed.isdisjoint((f"{folder}HEAD", f"{folder}{note}"))
            is_work_tree = self._real.is_file(f"{folder}index")
            if is_work_tree and not has_followed and self._text(f"{folder}HEAD").strip() == os.fsencode(f"ref: {ref}"):
                return True
        return False

    def _have_gone(self, folder: str, holders: dict[str, str], changed: dict[str, Change]) -> bool:
        """A branch that the change set itself deleted comes back with the undo. A renamed one has its old tip."""
        if any(folder + name in changed for name in holders):
            return False
        packed = _packed_refs(self._text(f"{folder}packed-refs"))
        if (packing := changed.get(f"{folder}packed-refs")) and packing.before:
            packed |= _packed_refs(self._blobs.read(packing.before.content, _MAX_GIT_FILE) or b"")
        for name, old_tip in holders.items():
            tip = os.fsdecode(self._text(folder + name)).strip() or packed.get(name)
            if tip == old_tip or (tip and self._has_only_grown(f"{folder}logs/{name}", old_tip)):
                return False
        loose = (path for path in self._real.walk(f"{folder}refs") if path not in changed)
        tips = {os.fsdecode(self._text(path)).strip() for path in loose}
        tips |= {tip for name, tip in packed.items() if not self._entry_at(folder + name)}
        return tips.isdisjoint(holders.values())

    def _has_only_grown(self, reflog: str, old_tip: str) -> bool:
        """Undo runs no git, so the reflog has to tell whether a branch still has its old tip."""
        for line in reversed(os.fsdecode(self._text(reflog)).splitlines()):
            why = line.partition("\t")[2]
            if line.startswith(old_tip):
                return bool(_GROWTH.match(why))
            if not _GROWTH.match(why) and not why.startswith("commit (amend)"):  # That replaces only a later commit.
                return False
        return False

    def _switching_to_moved_branch(self, change_set: ChangeSet, steps: dict[str, Change]) -> Iterator[str]:
        """The files and the index go with a branch's old tip, so HEAD cannot go there once it has moved or gone."""
        for path, step in steps.items():
            if change_set.git.get(path) != "HEAD" or not step.after or not step.edits:
                continue
            text = self._blobs.read(step.after.content, _MAX_GIT_FILE) or b""
            branch = os.fsdecode(text).strip().removeprefix("ref: ")
            common = parent(path).partition("/worktrees/")[0]
            file = child(common, branch)
            if file in change_set.switched_between:
                loose, packed = self._text(file), _packed_refs(self._text(child(common, "packed-refs")))
                if (os.fsdecode(loose).strip() or packed.get(branch)) != change_set.switched_between[file]:
                    yield from (path, file)

    def _naming_lost_objects(self, change_set: ChangeSet, steps: dict[str, Change]) -> Iterator[str]:
        """The refs and indexes that would name an object which the user's `git gc` has removed since."""
        coming = {path for path, step in steps.items() if step.after}
        coming |= {path for path, entry in self._planned.items() if entry}
        for path, step in steps.items():
            name = change_set.git.get(path, "")
            if not step.after or not step.edits or not name.startswith(("refs/", "logs/refs/stash", "HEAD", "index")):
                continue
            # A linked work tree's objects are in the git directory above its own.
            folder = (git_directory_of(change_set, path) or "").partition("/worktrees/")[0]
            if any(each.startswith(f"{folder}/objects/pack/") for each in coming):
                continue
            new = _objects_named(self._blobs.read(step.after.content, _MAX_GIT_FILE) or b"")
            for blob in new - _objects_named(self._real.read(path)):
                if f"{folder}/objects/{blob[:2]}/{blob[2:]}" not in coming and not may_hold(self._real, folder, blob):
                    yield path

    def _packed_since(
        self, change_set: ChangeSet, steps: dict[str, Change], wanted: dict[str, Change]
    ) -> Iterator[str]:
        """The refs that should go and only seem to have gone, because git has moved them into `packed-refs`."""
        for path, step in steps.items():
            name = change_set.git.get(path, "")
            if name.startswith("refs/") and is_file(wanted[path].before) and not step.before and not step.after:
                packed = self._real.read(path.removesuffix(name) + "packed-refs")
                if os.fsencode(f" {name}\n") in packed:
                    yield path


def _packed_refs(text: bytes) -> dict[str, str]:
    return {name: tip for tip, name in re.findall(r"(?m)^(\w+) (refs/.+)$", os.fsdecode(text))}


def _objects_named(text: bytes) -> set[str]:
    if index := read_index(text):
        return {entry.id.hex() for entry in index.entries if entry.mode != _SUBMODULE and not entry.more_flags}
    return {found.decode() for found in re.findall(rb"(?m)^(?:\w{40} )?([0-9a-f]{40})\b", text)}
