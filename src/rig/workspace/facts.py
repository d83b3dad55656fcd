"""Gathers what the policy needs to know about a change set, and what the ledger learns if it lands."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from rig.core.files import Files, blob_id, child, parents
from rig.core.repository import git_folders
from rig.core.sandbox.layer import Layer
from rig.core.types import Change, ChangeSet, Entry, Facts, Origin
from rig.workspace.git import Git, GitError, may_hold
from rig.workspace.gitfacts import GitFacts
from rig.workspace.history import History
from rig.workspace.ledger import Ledger, Update

_SMALL = 1 << 20


class Inquiry:
    """A path's row in the ledger is its origin, its content as rig left it, and the ids of the user's own text.

    A plain edit is allowed whatever the origin. So its row may say `edited`, and git is asked only when that matters.
    """

    def __init__(
        self,
        changes: ChangeSet,
        draft: Layer,
        real: Files,
        ledger: Ledger,
        git: Git,
        is_disposable: Callable[[str], bool],
    ) -> None:
        self._draft, self._real, self._ledger, self._git = draft, real, ledger, git
        self._is_disposable = is_disposable
        self._baseline = self._refresh_baseline()
        self.facts = facts = Facts()
        repositories = GitFacts(changes, draft, real, ledger, git, facts)
        self._history = repositories.own
        facts.disposable = {c.path for c in changes if c.path not in facts.git and is_disposable(c.path)}
        self._ordinary = [
            c for c in changes if c.matters and c.path not in facts.disposable and c.path not in facts.in_dot_git
        ]
        self._rows: dict[str, list[Any]] = {}
        self._store = cache(self._find_store)
        for change in self._ordinary:
            if change.before and change.before.kind != "folder":
                gone = self._takes_away(change, change.before)
                self._rows[change.path] = self._row(change.path, change.before)
                if gone or self._may_be_committed(change):
                    self._rows[change.path][0] = self._origin(change.path, change.before)
                if gone:
                    facts.gone.add(change.path)
        facts.origins = {path: row[0] for path, row in self._rows.items() if row[0] != "edited"}
        self._pair_moves()
        try:
            self._follow_switch()
            self._find_reverts()
        except GitError:
            facts.git_doubts.add(git.own)
        folders = {folder for path in facts.gone if facts.origins[path] != "rig" for folder in parents(path)}
        facts.emptied = {folder for folder in folders if not self._has_survivor(folder)}
        # A file of the user's does not become rig's by lying in a git directory that rig made.
        self.updates = [*{u[:2]: u for u in (*repositories.updates, *self._new_origins())}.values()]

    def _refresh_baseline(self) -> str:
        """The baseline is the last commit that the user, and not rig, left checked out."""
        head = self._draft.repository.head()
        if self._ledger.get("mark", "head") != head:
            try:
                baseline = head if head.isalnum() or not head else self._git.head()
            except GitError:
                return ""
            stale: list[Update] = [("commit", key, None) for key in self._ledger.items("commit")]
            stale += [("origin", k, None) for k, v in self._ledger.items("origin").items() if v[0] == "other"]
            self._ledger.put([*stale, ("mark", "head", head), ("mark", "baseline", baseline)])
        return str(self._ledger.get("mark", "baseline", ""))

    @cached_property
    def _rigs_commits(self) -> set[str]:
        return {*self._ledger.items("commit"), *(self._history.new if self._history else ())}

    def _find_store(self, folder: str) -> tuple[Path, str]:
        """The top of the nearest repository around a folder, and its git directory."""
        repository, top = self._draft.repository, self._draft.repository.absolute(folder)
        if top == repository.top or not top.is_relative_to(repository.top):
            return repository.top, repository.relative(repository.common)
        if self._real.status(child(folder, ".git")) and (common := git_folders(top)[1]).is_relative_to(repository.top):
            return top, repository.relative(common)
        return self._store(repository.relative(top.parent))

    def _may_be_in_git(self, path: str, ids: list[str]) -> bool:
        objects = child(self._store(next(parents(path)))[1], "objects")
        return any(may_hold(self._real, objects, blob) for blob in ids)

    def _may_be_committed(self, change: Change) -> bool:
        """Whether an edit may bring back text from git."""
        if not change.after or not change.edits:
            return False
        return self._may_be_in_git(change.path, _ids(self._draft, change.path, change.after))

    def _row(self, path: str, entry: Entry) -> list[Any]:
        """The path's origin as far as it is known without git, and the ids of the user's text."""
        origin, content, *theirs = self._ledger.get("origin", path, ["", None])
        if content == entry.content:
            return [origin, *theirs]
        ids = _ids(self._real, path, entry)
        return ["edited" if self._may_be_in_git(path, ids) else "other", *ids]

    def _origin(self, path: str, entry: Entry) -> Origin:
        known, *theirs = self._row(path, entry)
        if known in ("edited", "rig"):
            # What rig made is the user's once they have committed it.
            ids = [*theirs, *_ids(self._real, path, entry)]
            with contextlib.suppress(GitError):
                if self._may_be_in_git(path, ids) and self._git.blob(self._baseline, path) in ids:
                    return "restorable"
        return "rig" if known == "rig" else "restorable" if known == "restorable" else "other"

    def _takes_away(self, change: Change, before: Entry) -> bool:
        after = change.after
        if not after or after.kind != before.kind:
            return True
        shrank = after.kind == "file" and after.size < _SMALL and after.content != before.content
        blank = shrank and _is_blank(self._draft.read(change.path))
        return blank and (before.size > _SMALL or not _is_blank(self._real.read(change.path)))

    def _pair_moves(self) -> None:
        """A new file counts as the destination of one removal, and only if it is as safe there as before."""
        arrivals: dict[tuple[str, str], list[str]] = defaultdict(list)
        for change in self._ordinary:
            if change.after and change.after.kind != "folder" and change.path not in self._rows:
                arrivals[change.after.kind, change.after.content].append(change.path)
        for change in self._ordinary:
            before = change.before
            if before and change.path in self.facts.gone and (found := arrivals[before.kind, before.content]):
                self.facts.moves[change.path] = found.pop(0)
                self.facts.gone.remove(change.path)

    def _follow_switch(self) -> None:
        """Files that go with a checkout of the user's commits are not removed, and those that come are not rig's."""
        facts = self.facts
        went = {path for path in facts.gone if facts.origins[path] == "restorable"}
        came = [c for c in self._ordinary if c.path not in self._rows and self._may_be_committed(c)]
        if self._history and (went or came):
            bases = self._history.bases(self._rigs_commits)
            if went:
                facts.gone -= self._history.removed_by_switch(went, bases, self._rigs_commits, self._pending())
            self._rows |= {c.path: ["restorable"] for c in came if any(self._git.blob(b, c.path) for b in bases)}

    def _pending(self) -> set[str]:
        """The commits that a merge, pick or rebase is bringing in, if a conflict has stopped it."""
        names = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "rebase-merge/orig-head")
        texts = (files.read(child(self._git.own, name), 80) for name in names for files in (self._draft, self._real))
        return {text.decode().strip() for text in texts if text.strip().isalnum()}

    def _has_survivor(self, path: str) -> bool:
        """Whether any file of the user's stays at or below `path`, or was moved from there."""
        if path in self.facts.gone or path.rpartition("/")[2] == ".git" or self._is_disposable(path):
            return False
        if self._real.is_folder(path):
            return any(map(self._has_survivor, self._real.children(path)))
        if not self._ledger.get("origin", path) or not (entry := self._real.describe(path)):
            return True
        emptied_earlier = entry.kind == "file" and entry.size < _SMALL and _is_blank(self._real.read(path))
        return not emptied_earlier and self._origin(path, entry) != "rig"

    def _find_reverts(self) -> None:
        """The user's uncommitted edits that give way to committed text, and stay in no stash or commit."""
        # By path: the ids that stand for the user's edits, and those of the text that is left.
        suspects: dict[str, tuple[list[str], list[str]]] = {}
        for c in self._ordinary:
            if c.before and c.after and self.facts.origins.get(c.path) == "other" and self._may_be_committed(c):
                edits = [*self._rows[c.path][1:], *_ids(self._real, c.path, c.before)]
                suspects[c.path] = edits, _ids(self._draft, c.path, c.after)
        # Edits that an earlier call put in a stash or a commit are lost when that is dropped.
        repository = self._draft.repository
        for name in filter(None, self._history.dropped_paths() if self._history else ()):
            path = repository.relative(repository.top / name)
            origin, _, *edits = self._ledger.get("origin", path, ["", ""])
            if origin == "other" and (files := self._draft.after(path, self._real)) and (entry := files.describe(path)):
                suspects[path] = edits, _ids(files, path, entry)
        by_store = defaultdict(list)
        for path in suspects.keys() - self.facts.gone - self.facts.moves.keys():
            by_store[self._store(next(parents(path)))].append(path)
        for (top, folder), paths in by_store.items():
            is_own = top == repository.top
            committed = self._committed(folder, [os.path.relpath(repository.absolute(p), top) for p in paths])
            if is_own:
                committed.update(filter(None, (self._git.blob(self._baseline, path) for path in paths)))
            lost = [p for p in paths if committed.isdisjoint(suspects[p][0]) and committed & {*suspects[p][1]}]
            if lost:
                history = (is_own and self._history) or History(self._git, folder, self._draft, True, True)
                kept = history.kept_objects(self._baseline if is_own else "")
                self.facts.reverted.update(path for path in lost if kept.isdisjoint(suspects[path][0]))

    def _committed(self, folder: str, names: list[str]) -> set[str]:
        """The ids of every text that the user's commits have for these paths."""
        log = "log --all --full-history --root --raw --no-abbrev --no-renames --format=%H --stdin"
        found, commit = set(), ""
        given = ["--", *names] if not any("\n" in name for name in names) else []
        for row in filter(None, self._git.ask(folder, None, *log.split(), given=given)):
            if not row.startswith(":"):
                commit = row
            elif commit not in self._rigs_commits:
                found.add(row.split()[3])
        return found

    def _new_origins(self) -> list[Update]:
        """An edit keeps a file's origin, and a move carries it along."""
        rows = self._rows | {to: self._rows[path] for path, to in self.facts.moves.items()}
        updates: list[Update] = []
        for change in self._ordinary:
            origin, *theirs = rows.get(change.path, ["rig"])
            if change.after and change.after.kind != "folder" and change.path not in self.facts.reverted:
                updates.append(("origin", change.path, [origin, change.after.content, *theirs]))
            elif change.path in rows:
                updates.append(("origin", change.path, None))
        return updates


def _ids(files: Files, path: str, entry: Entry) -> list[str]:
    """The ids under which git may have stored this. It can turn CRLF into LF."""
    if entry.kind != "file":
        return [blob_id(os.fsencode(entry.content))] if entry.kind == "link" else []
    text = files.read(path) if entry.size < _SMALL else b""
    return [entry.content, blob_id(text.replace(b"\r\n", b"\n"))] if b"\r\n" in text else [entry.content]


def _is_blank(text: bytes) -> bool:
    return not text.strip(b" \t\r\n\0")
