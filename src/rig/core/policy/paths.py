"""The verdict that a changed path calls for by its names or its use, whoever made the file."""

import stat
from collections.abc import Iterable
from functools import cache

from rig.core.basics.changes import Change, below, child, is_folder, is_leaf, is_within, name_of, parent, parents
from rig.core.basics.types import Verdict, strictest
from rig.core.facts.records import INSTALLATION, POLICY_FILE, Facts, PathUses
from rig.core.policy.rules import PROTECTED, SECRET, Policy

OUTSIDE = Verdict("ask", "path.outside", "outside the workspace")
SETUID = Verdict("ask", "path.setuid", "which would run with its owner's rights")
OUT_OF_SIGHT = Verdict("ask", "path.link", "which leads to where no diff would show later changes")
LOCKED = Verdict("ask", "path.locked", "so that nobody could enter the workspace")


class PathJudge:
    """`workspace` is the folder of the work tree that rig was started in, and `git_folder` its git directory."""

    def __init__(self, policy: Policy, uses: PathUses, workspace: str = ".", git_folder: str = ".git") -> None:
        self._policy, self._uses, self._workspace, self._git_folder = policy, uses, workspace, git_folder
        self.by_name = cache(self._by_name)
        self._used = {*uses.guarded, *uses.aliases}
        self._used_above = cache(lambda folder: [each for each in (folder, *parents(folder)) if each in self._used])

    def _by_name(self, path: str, is_link: bool, as_folder: bool = False) -> list[Verdict]:
        """The verdicts on the path's own name, on the names that links give it, and on its use."""
        uses, names, found = self._uses, [path], []
        if uses.checkouts and (checkout := next((p for p in (path, *parents(path)) if p in uses.checkouts), None)):
            # A checkout of this repository is judged by its own paths. Where agents keep theirs, by those alone.
            own_name = below(path, checkout) or "_"
            names = [own_name] if parent(checkout) in self._policy.builtin.checkouts else [own_name, path]
        used = self._used_above(parent(path)) + ([path] if path in self._used else [])
        for place in used:
            names += [alias + path.removeprefix(place) for alias in uses.aliases.get(place, ())]
        # A folder is judged as a place for files: a folder named `.env` is no secret.
        for name in names:
            if verdict := self._policy.write_verdict(f"{name}/_" if as_folder else name, is_link):
                found.append(verdict)
        if is_link:
            used += [place for place in uses.guarded if is_within(place, path)]
        return found + [Verdict("ask", PROTECTED.rule, uses.guarded[place]) for place in used if place in uses.guarded]

    def on_names(self, change: Change) -> list[Verdict]:
        before, after = change.before, change.after
        is_link = (before is not None and before.kind == "link") or (after is not None and after.kind == "link")
        return list(self.by_name(change.path, is_link, not is_leaf(before) and not is_leaf(after)))

    def verdict(self, change: Change, facts: Facts) -> Verdict | None:
        path, after, found = change.path, change.after, self.on_names(change)
        if found and self._is_harmless_if_protected(change, facts):
            rigs_own = (POLICY_FILE, INSTALLATION)
            found = [each for each in found if each.rule != PROTECTED.rule or each.reason in rigs_own]
        if SECRET in found and self._is_harmless_if_secret(change, facts):
            found = [each for each in found if each != SECRET]
        if path in facts.git.in_dot_git:
            # A branch may have any name, and git's own files are judged by what they mean.
            is_aliased = not self._uses.aliases.keys().isdisjoint((path, *parents(path)))
            found = [each for each in found if is_aliased or each.rule not in (SECRET.rule, PROTECTED.rule)]
        if not is_within(path, self._workspace) and not is_within(path, self._git_folder):
            found.append(OUTSIDE)
        if after and after.kind == "link" and change.edits and self._leads_out_of_sight(path, after.content):
            found.append(OUT_OF_SIGHT)
        if after and after.kind == "file" and after.mode & (stat.S_ISUID | stat.S_ISGID):
            found.append(SETUID)
        if after and is_folder(after) and ~after.mode & 0o500 and is_within(self._workspace, path):
            found.insert(0, LOCKED)
        return strictest(found) if found else None

    def _is_harmless_if_protected(self, change: Change, facts: Facts) -> bool:
        """Git brings what the user has there already. A package takes the settings that it shipped away with it."""
        path, is_new_or_gone = change.path, not (change.before and change.after)
        if is_new_or_gone and is_folder(change.before or change.after):
            return True  # A folder does nothing, and what is in it is judged.
        if name_of(path).lower() == "rig.toml" or self._policy.is_secret(path):
            return self._comes_or_goes_with_a_checkout(change, facts)
        goes_with_a_package = not change.after and path in facts.rebuildable and self._is_in_dependencies(path)
        return path in facts.from_git or goes_with_a_package

    def _is_harmless_if_secret(self, change: Change, facts: Facts) -> bool:
        """A key is no secret of the user's until they have put one there."""
        is_plain = all(entry is None or entry.kind == "file" for entry in (change.before, change.after))
        is_in_use = change.path in self._uses.secrets or change.path in self._used
        is_new_key = is_plain and self._policy.is_key(change.path) and not is_in_use
        return is_new_key or self._comes_or_goes_with_a_checkout(change, facts)

    def _comes_or_goes_with_a_checkout(self, change: Change, facts: Facts) -> bool:
        pointers = (child(folder, ".git") for folder in parents(change.path) if folder in self._uses.checkouts)
        return change.path in facts.from_git and any(pointer in facts.git.checked for pointer in pointers)

    def _leads_out_of_sight(self, path: str, target: str) -> bool:
        """Changes to git's own files and to caches are left out of a diff, so no source may be a link to one."""
        is_in_cache = self._policy.disposable_folder(target) and not self._policy.disposable_folder(path)
        return ".git" in target.split("/") or (bool(is_in_cache) and not self._is_in_dependencies(path))

    def _is_in_dependencies(self, path: str) -> bool:
        return not self._policy.builtin.dependencies.isdisjoint(path.split("/"))

    def worth_landing(self, changes: Iterable[Change], clashes: set[str]) -> list[Change]:
        """The changes without those that nobody would miss."""
        kept = [change for change in changes if not self._is_noise(change, change.path in clashes)]
        holders = {parent(change.path) for change in kept}
        return [c for c in kept if c.before or c.path in holders or name_of(c.path) != "__pycache__" or c.edits]

    def _is_noise(self, change: Change, is_clash: bool) -> bool:
        path = change.path
        if "__pycache__/" in path and path.endswith(".pyc") and is_leaf(change.after):
            # Python would run this in place of the source that a diff shows, and makes it again when it needs it.
            # A package's bytecode lands, or every call would have to compile the package anew.
            is_rigs = any(self._uses.guarded.get(folder) == INSTALLATION for folder in parents(path))
            return is_rigs or not self._is_in_dependencies(path)
        if change.matters or is_folder(change.after):
            return False
        # A new time is for the sake of build tools. It must not reach what is protected, or undo another's edit.
        return is_clash or ".git/" in path or path.startswith("../") or bool(self.verdict(change, Facts([])))
