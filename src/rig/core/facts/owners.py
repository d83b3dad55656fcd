"""Whose a file is: rig's, restorable from the baseline commit, or the user's only copy."""

import contextlib
from collections.abc import Iterable, Mapping
from functools import cached_property, partial

from msgspec.structs import replace

from rig.core.basics.changes import Entry, Origin, is_file
from rig.core.basics.errors import GitError
from rig.core.basics.gitobjects import plain_ids
from rig.core.facts.git import Git, Tree, Version
from rig.core.facts.sources import KeptContent, Remembered, Sides
from rig.core.facts.texts import MAX_COMPARED
from rig.core.facts.waiting_merge import WaitingMerge

_MAX_BRANCHES, _SMALLEST_PAGE = 8, 512


class Owners:
    def __init__(self, sides: Sides, ledger: Remembered, kept: KeptContent, git: Git) -> None:
        self._sides, self._ledger, self._kept, self._git = sides, ledger, kept, git
        self.merge = WaitingMerge(sides, ledger, git, self)
        existing = [path for path, change in sides.changes.items() if change.before]
        self._rows: dict[str, Origin | None] = {**dict.fromkeys(existing), **ledger.origins(existing)}

    @cached_property
    def baseline(self) -> Tree:
        """Without git's word, nothing counts as restorable."""
        with contextlib.suppress(GitError):
            return self._git.tree(self._ledger.baseline(), after=False)
        return {}

    @cached_property
    def checked_out(self) -> Tree:
        """What HEAD has, which is not the baseline once rig has committed or switched."""
        with contextlib.suppress(GitError):
            return self._git.tree(self._git.head(), after=False)
        return {}

    def remembered(self, path: str) -> Origin | None:
        """The ledger's row, whether or not the file is still as rig left it."""
        if path not in self._rows:
            self._rows[path] = self._ledger.origins([path]).get(path)
        return self._rows[path]

    def of(self, path: str, entry: Entry) -> Origin:
        origin = self._of_file(path, entry)
        log = f"{path}-wal"
        if origin.owner != "other" and self._has_log(path, entry) and (rows := self._sides.entry(log, after=False)):
            is_users = self._of_file(log, rows).owner == "other"
            return replace(origin, owner="other") if is_users else origin  # A database is theirs if its log is.
        return origin

    def _has_log(self, path: str, entry: Entry) -> bool:
        """A database is made of whole pages, which rules out most files without a look."""
        return entry.size > 0 and entry.size % _SMALLEST_PAGE == 0 and bool(self._sides.real.read(f"{path}-wal", 1))

    def _of_file(self, path: str, entry: Entry) -> Origin:
        row, committed = self.remembered(path), self.baseline.get(path)
        started_from = ""
        if row and row.content != entry.content:  # The user has changed it since.
            is_blob_id = row.content.isalnum()  # A link's content is its target.
            started_from = row.content if is_blob_id else ""
            row = None
        if row and row.owner == "restorable" and not self._is_still_committed(row, committed):
            row = replace(row, owner="other")  # The user has taken that commit back.
        if row and not committed:
            return row
        ids = plain_ids(self._sides.real, path, entry)
        if committed and committed.id in ids:
            return Origin("restorable", entry.content, ids)
        if row and committed and row.owner == "other" and committed.id in row.versions:
            return Origin("restorable", row.content, row.versions)  # The user has committed their text since.
        is_small_file = is_file(entry) and entry.size <= MAX_COMPARED
        with contextlib.suppress(GitError):
            if not row and is_small_file and self.merge.wrote(path, partial(self._sides.read, path, after=False)):
                return Origin("restorable", entry.content, (entry.content, self.merge.sides(path)[0].id))
        return row or Origin("other", entry.content, ids, started_from=started_from)

    def _is_still_committed(self, row: Origin, committed: Version | None) -> bool:
        if not row.versions or (committed and committed.id in row.versions):  # Version 1 did not always note them.
            return True
        # It may have another name there, or be on a branch that rig has checked out. Line ends can give it two ids.
        own_text = row.versions[:2]
        return not self._baseline_blobs.isdisjoint(own_text) or not self.blobs_on_branches.isdisjoint(own_text)

    @cached_property
    def _baseline_blobs(self) -> set[str]:
        return {version.id for version in self.baseline.values()}

    @cached_property
    def blobs_on_branches(self) -> set[str]:
        """Those in the user's latest commits: below HEAD, in what it is merging, and on their newest branches."""
        git, rigs = self._git, {commit for commit, may_drop in self._ledger.rigs_commits().items() if may_drop}
        newest = ("--sort=-committerdate", f"--count={_MAX_BRANCHES}", "--format=%(objectname)", "refs/heads")
        with contextlib.suppress(GitError):
            commits = {*git.bases(git.head(), rigs, after=False), *git.lines("for-each-ref", *newest, after=False)}
            blobs = {version.id for commit in commits - rigs for version in git.tree(commit, after=False).values()}
            return blobs | {version.id for version in self.merge.incoming.values()}
        return set()

    def staged_by_user(self, entries: Iterable[tuple[str, str]]) -> dict[str, str]:
        """Of the paths and blob ids in an index, those that neither rig staged nor the baseline has."""
        new = self._not_in_baseline(entries)
        rigs = self._ledger.staged_by_rig(new.values())
        return {path: blob for path, blob in new.items() if blob not in rigs}

    def work_in_index(self, entries: Iterable[tuple[str, str]]) -> dict[str, str]:
        """Of the paths and blob ids in an index, those that may hold work of the user's, whoever staged them."""
        new = self._not_in_baseline(entries)
        not_theirs = {path for path, row in self._ledger.origins(new).items() if row.owner != "other"}
        return {path: blob for path, blob in new.items() if path not in not_theirs} | self.staged_by_user(new.items())

    def _not_in_baseline(self, entries: Iterable[tuple[str, str]]) -> dict[str, str]:
        return {path: blob for path, blob in entries if path not in self.baseline or self.baseline[path].id != blob}

    def work_taken_into_index(self, leaving: Mapping[str, str], coming: Mapping[str, str]) -> dict[str, str]:
        """The newly staged files that hold uncommitted work of the user's. Each mapping is from paths to blob ids."""
        staged_earlier, found = self._ledger.staged_by_rig(leaving.values()), {}
        for path, blob in coming.items():
            before, after = (self._sides.entry(path, after=after) for after in (False, True))
            if not (before and after and is_file(before) and is_file(after)):
                continue
            origin = self.of(path, before)
            # Rig may have staged their text before, and only gone on editing it.
            is_new_work = origin.owner == "other" and leaving.get(path) not in staged_earlier & {*origin.versions}
            if is_new_work and blob in plain_ids(self._sides.files(path, after=True), path, after):
                found[path] = blob
        return found

    def original_text(self, path: str) -> bytes | None:
        """A file as it was before rig edited it, if that text can still be had."""
        entry = self._sides.entry(path, after=False)
        if not entry or not is_file(entry):
            return None
        versions = self.of(path, entry).versions if self.remembered(path) else (entry.content,)
        if not versions:
            return None
        if versions[0] == entry.content:
            return self._sides.read(path, MAX_COMPARED, after=False)
        if (text := self._kept.read(versions[0], MAX_COMPARED)) is not None:
            return text
        with contextlib.suppress(GitError):
            return self._git.content(versions[0], after=False)
        return self._committed_text(path) if self.of(path, entry).owner == "restorable" else None

    def start_of_edit(self, origin: Origin) -> bytes | None:
        """The version of rig's that the user last edited, if that text is still kept."""
        return self._kept.read(origin.started_from, MAX_COMPARED) if origin.started_from else None

    def had_no_work_of_theirs(self, path: str, origin: Origin) -> bool:
        """Whether that version was all rig's or committed. This is known only until rig next changes the file."""
        row = self.remembered(path)
        if not row or row.content != origin.started_from or row.owner == "other":
            return False
        return row.owner == "rig" or self._is_still_committed(row, self.baseline.get(path))

    def users_text(self, path: str) -> bytes | None:
        """What the user put at this path. It serves as evidence, so nothing that rig made, moved or added counts."""
        entry = self._sides.entry(path, after=False)
        if not entry or not is_file(entry):
            return None
        is_placed_by_rig = self.remembered(path) and self.of(path, entry).placed_by_rig
        text = None if is_placed_by_rig else self.original_text(path)
        return self._committed_text(path) if text is None else text

    def _committed_text(self, path: str) -> bytes | None:
        with contextlib.suppress(GitError):
            return self._git.content(self.baseline[path].id, after=False) if path in self.baseline else None
        return None
