"""The facts about what a change set does inside git directories."""

import re
import stat
from collections import defaultdict
from functools import cache

from rig.core.files import Files, child, parents
from rig.core.sandbox.layer import Layer
from rig.core.types import Change, ChangeSet, Facts
from rig.workspace.git import Git, GitError
from rig.workspace.history import History
from rig.workspace.ledger import Ledger, Update

_LOOSE_OBJECT = re.compile(r"objects/[0-9a-f]{2}(/[0-9a-f]+)?")
_SCRIPTS = ("rebase-merge/git-rebase-todo", "sequencer/todo", "sequencer/opts")


class GitFacts:
    """Fills in the git fields of `facts`."""

    def __init__(self, changes: ChangeSet, draft: Layer, real: Files, ledger: Ledger, git: Git, facts: Facts) -> None:
        self._draft, self._real, self._ledger, self._git, self._facts = draft, real, ledger, git, facts
        self._common = draft.repository.relative(draft.repository.common)
        self._root = cache(self._find_root)
        # The history of the workspace's own repository, if the change set touches it.
        self.own: History | None = None
        self.updates: list[Update] = []
        found: dict[str, dict[str, Change]] = defaultdict(dict)
        for change in changes:
            is_folder = any(entry and entry.kind == "folder" for entry in (change.before, change.after))
            own_name = is_folder or change.path.rpartition("/")[2].lower() == ".git"
            if root := self._root(change.path if own_name else next(parents(change.path))):
                name = "" if root == change.path else change.path.removeprefix(child(root, ""))
                found[root][name] = change
                facts.git[change.path] = name
                if ".git" in root.lower().split("/") or f"{root}/".startswith(f"{self._common}/"):
                    facts.in_dot_git.add(change.path)
        for root, named in found.items():
            try:
                self._inspect(root, named)
            except GitError:
                facts.git_doubts.add(root)

    def _find_root(self, folder: str) -> str | None:
        """The git directory that holds `folder`. Git takes any folder of the right shape for one."""
        outer = self._root(above) if (above := next(parents(folder), None)) else None
        named = folder.rpartition("/")[2].lower() == ".git" or folder == self._common
        if not (named or self._has_shape(folder, False) or self._has_shape(folder, True)):
            return outer
        if outer and not re.match(r"(modules|worktrees)/", folder.removeprefix(child(outer, ""))):
            # Its hooks would pass for the outer one's refs or logs.
            self._facts.git_doubts.add(folder)
            return outer
        return folder

    def _has_shape(self, folder: str, after: bool) -> bool:
        def has(name: str) -> bool:
            path = child(folder, name)
            return bool(self._draft.after(path, self._real) if after else self._real.status(path))

        return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))

    def _text_after(self, path: str) -> bytes:
        return files.read(path) if (files := self._draft.after(path, self._real)) else b""

    def _inspect(self, root: str, named: dict[str, Change]) -> None:
        existed, exists, facts = self._has_shape(root, False), self._has_shape(root, True), self._facts
        if (not existed or self._ledger.get("origin", root)) and self._note_own(root, named, exists):
            return
        config = child(root, "config")
        if not existed and exists:
            # Files that were harmless until now come to life.
            facts.new_repositories.add(root)
            for path in self._real.walk(root) if self._real.is_folder(root) else ():
                if (status := self._real.status(path)) and not stat.S_ISDIR(status.st_mode):
                    # A link is inert under no name.
                    facts.awakened[path] = path.removeprefix(child(root, "")) * stat.S_ISREG(status.st_mode)
        if "config" in named or root in facts.new_repositories:
            before = self._git.settings(self._real.read(config)) if existed else []
            facts.git_settings[root] = sorted(set(before) ^ set(self._git.settings(self._text_after(config))))
        for name in (name for name in named if name.lower() in _SCRIPTS):
            facts.git_scripts[named[name].path] = self._text_after(named[name].path)
        edited = {name: change for name, change in named.items() if change.edits}
        objects = any(
            n.startswith("objects") and (c.before or not _LOOSE_OBJECT.fullmatch(n)) for n, c in edited.items()
        )
        if objects or any(
            re.match(r"(MERGE_|CHERRY_PICK_)?HEAD|refs|logs|packed-refs|reftable|commondir", name) for name in edited
        ):
            history = History(self._git, root, self._draft, existed, exists)
            if objects and existed:
                history.verify()
            if lost := [commit for commit in history.lost() if not self._ledger.get("commit", commit)]:
                facts.lost_commits[root] = lost
            # A clone's commits may be the user's own, which must not come to count as rig's.
            if root == self._common or root.startswith(child(self._common, "worktrees/")):
                # A commit that stands in for one of the user's, after an amend or a rebase, is not rig's to drop.
                spare = all(self._ledger.get("commit", commit) for commit in history.dropped)
                made = dict.fromkeys(history.new, True)
                for commit in () if spare else history.newly_named():
                    if commit in made or self._ledger.get("commit", commit):
                        made[commit] = False
                self.updates += [("commit", commit, may_drop) for commit, may_drop in made.items()]
                self.own = self.own or history

    def _note_own(self, root: str, named: dict[str, Change], exists: bool) -> bool:
        """Track a git directory that rig made. Returns whether it is going, with nothing of the user's in it."""
        files = [c for c in named.values() if c.before and c.before.kind != "folder"]
        untouched = all(c.before and self._ledger.get("origin", c.path) == ["rig", c.before.content] for c in files)
        for change in named.values() if untouched else ():
            if change.path == root or change.edits:
                self.updates.append(("origin", change.path, ["rig", change.after.content] if change.after else None))
        if untouched and not exists and not any(change.after for change in named.values()):
            self._facts.own_git.update(change.path for change in named.values())
            return True
        return False
