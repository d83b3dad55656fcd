"""Applies rules 1, 3 and 4 to the files on disk."""

from collections import defaultdict
from collections.abc import Iterator

from rig.advice import rules
from rig.advice.memory import Source
from rig.advice.texts import MAX_COMPARED, Texts
from rig.core.basics.changes import Change, Entry, child, is_file, is_leaf, name_of
from rig.core.basics.files import blob_id_of_start
from rig.core.basics.side_files import with_side_files
from rig.core.facts import databases
from rig.core.facts.advising import Proposed
from rig.core.git.history import read_tree
from rig.core.git.values import Place

REMOVED, WIPED, REVERTED, DATABASE = "remove.unrestorable", "wipe.file", "edit.revert", "wipe.database"


class FileLosses:
    def __init__(self, proposed: Proposed, texts: Texts) -> None:
        self._proposed, self._texts, self._sides, self._memory = proposed, texts, texts.sides, texts.memory
        # The paths to ask about, by rule, and the removals that add to the count.
        self.lost: dict[str, list[str]] = defaultdict(list)
        self.counted: list[str] = []

    def find(self) -> None:
        changes = [(c, c.before) for c in self._proposed.changes if c.edits and c.before and is_leaf(c.before)]
        self._memory.look_up(Source(change.path, before.content) for change, before in changes)
        arriving = defaultdict(list)
        for change in (each for each in self._proposed.changes if each.edits and each.after and is_leaf(each.after)):
            arriving[change.after and change.after.content].append(change.path)
        suspects, found_databases = [], set()
        for change, before in changes:
            path, sources = change.path, self._memory.sources(Source(change.path, before.content))
            is_gone = self._is_gone(change)
            if (
                not is_gone
                and change.after
                and any(each.path != path or each.blob != before.content for each in sources)
            ):
                self._memory.note(Source(path, change.after.content), sources)
            if arriving.get(before.content):
                self._memory.note(Source(arriving[before.content].pop(), before.content), sources)
            elif (main := before.size and databases.database_of(self._sides, path)) and not self._is_gone_whole(main):
                found_databases.add(main)
            elif sources and not self._only_gains(change, before) and not self._is_committed(change, before, sources):
                suspects.append((change, before))
            elif is_gone and (sources or self._texts.committed(path)):
                self.counted.append(path)
        self._texts.fetch_committed(change.path for change, _ in suspects)
        self._unless_in_git([(change, before) for change, before in suspects if self._is_lost(change, before, [])])
        self.lost[DATABASE] = list(filter(self._loses_rows, sorted(found_databases)))
        self.counted = list(self._not_by_a_checkout(self.counted))

    def _is_gone(self, change: Change) -> bool:
        before, after = change.before, change.after
        return not after or not before or after.kind != before.kind or (before.size > 0 and after.size == 0)

    def _is_gone_whole(self, database: str) -> bool:
        return database in self._sides.changes and self._is_gone(self._sides.changes[database])

    def _only_gains(self, change: Change, before: Entry) -> bool:
        """This spares most edits a run of git. Only git is likely to put back a line that the user has removed."""
        after = change.after
        if (
            not after
            or not is_file(after)
            or not is_file(before)
            or after.size < before.size
            or self._proposed.arrivals
        ):
            return False
        if self._is_appended_to(change, before):
            return True
        old, new = (rules.lines(self._texts.on_disk(change.path, after=side)) for side in (False, True))
        return after.size < MAX_COMPARED and not old - new

    def _is_appended_to(self, change: Change, before: Entry) -> bool:
        blocks = self._sides.files(change.path, after=True).blocks(change.path) if is_file(change.after) else ()
        return blob_id_of_start(blocks, before.size) == before.content

    def _is_committed(self, change: Change, before: Entry, sources: list[Source]) -> bool:
        if all((version := self._texts.committed(each.path)) and version.id == each.blob for each in sources):
            return True
        return self._texts.is_version(change.path, before, self._texts.committed(change.path))

    def _is_lost(self, change: Change, before: Entry, in_git: list[bytes]) -> bool:
        texts, path, leaving = self._texts, change.path, Source(change.path, before.content)
        old, new, sources = (
            texts.on_disk(path, after=False),
            texts.on_disk(path, after=True),
            self._memory.sources(leaving),
        )
        is_gone, is_as_written = (
            self._is_gone(change) or not new.strip(),
            any(each.blob == before.content for each in sources),
        )
        if old in in_git or (not is_gone and rules.LOCK_FILE.fullmatch(name_of(path))):
            return False
        if not is_file(before) or rules.is_binary(old) or before.size > MAX_COMPARED:
            return is_gone or (is_as_written and is_file(before) and not self._is_mostly_there(change, before, old))
        edit, users = rules.Edit(texts.committed_text(path), old), texts.edits(sources, leaving, old)
        found = rules.loss(edit, users, [new, *in_git])
        if (
            found.is_most
            and (found := rules.loss(edit, users, [new, *in_git], texts.all_arriving_lines)).total
            and not found.is_most
        ):
            self._note_arrivals(edit, sources)
        if not is_gone and not self._is_reverted(change):
            return rules.is_wiped(found, old, new)
        if not found.total and is_gone and not is_as_written and not in_git and texts.committed(path):
            self.counted.append(path)
        # An edit may have no words, as when it only takes lines away.
        return found.is_most if found.total else is_as_written and all(text == edit.committed for text in in_git)

    def _is_mostly_there(self, change: Change, before: Entry, start: bytes) -> bool:
        """A text that is too large to compare is judged by its start."""
        if self._is_appended_to(change, before):
            return True
        if rules.is_binary(start) or before.size <= MAX_COMPARED or self._texts.committed(change.path):
            return False
        old = rules.lines(start)
        return (old - rules.lines(self._texts.on_disk(change.path, after=True))).total() * 2 <= old.total()

    def _is_reverted(self, change: Change) -> bool:
        """Whether it gets its committed text, or is rewritten by git."""
        path, (place, name) = change.path, self._texts.where(change.path)
        if self._texts.is_version(path, change.after, self._texts.committed(path), after=True):
            return True
        arrival = self._texts.arrival(place)
        return bool(
            arrival and any(name in each.index() or not each.moves for each in arrival.changes) and not arrival.commits
        )

    def _note_arrivals(self, edit: rules.Edit, sources: list[Source]) -> None:
        uncommitted = rules.lines(edit.text) - rules.lines(edit.committed)
        for path, gained in self._texts.arriving_lines.items():
            if rules.weight(gained & uncommitted) * 4 > rules.weight(uncommitted) and (
                entry := self._sides.entry(path, after=True)
            ):
                self._memory.note(Source(path, entry.content), sources)

    def _unless_in_git(self, lost: list[tuple[Change, Entry]]) -> None:
        """A stash or another branch is a place to arrive. A commit of rig's that HEAD stays on is none."""
        by_place = defaultdict(list)
        for change, before in lost:
            by_place[self._texts.where(change.path)[0]].append((change, before))
        for place, group in by_place.items():
            names, trees = [self._texts.where(change.path)[1] for change, _ in group], []
            if place and self._sides.exists(child(place.folder, "HEAD"), after=False):
                head = self._texts.head_after(place)
                trees = self._texts.in_refs(
                    place, names, without=head if head in self._texts.rigs_commits(place) else ""
                )
                self._texts.blobs(
                    self._texts.git(place), (tree[name].id for tree in trees for name in names if name in tree)
                )
            for (change, before), name in zip(group, names, strict=True):
                versions = {tree[name] for tree in trees if name in tree}
                if any(self._texts.is_version(change.path, before, version) for version in versions):
                    continue
                in_git = (
                    list(self._texts.blobs(self._texts.git(place), (each.id for each in versions)).values())
                    if place and versions
                    else []
                )
                if not in_git or self._is_lost(change, before, in_git):
                    self.lost[
                        REMOVED if self._is_gone(change) else REVERTED if self._is_reverted(change) else WIPED
                    ].append(change.path)

    def _loses_rows(self, main: str) -> bool:
        parts = (
            (path, self._sides.entry(path, after=False)) for path in with_side_files(main) if not path.endswith("-shm")
        )
        sources = [
            each
            for path, entry in parts
            if entry and entry.size
            for each in self._memory.sources(Source(path, entry.content))
        ]
        if all((version := self._texts.committed(each.path)) and version.id == each.blob for each in sources):
            return False
        (before, _), (after, _) = databases.compare(self._proposed.run_script, main, main)
        if (entry := self._sides.entry(main, after=True)) and main in self._sides.changes:
            self._memory.note(Source(main, entry.content), sources)
        return rules.loses_most_rows(before, after)

    def _not_by_a_checkout(self, removed: list[str]) -> Iterator[str]:
        """A file may go uncounted when HEAD moves to, or merges, a commit of the user's that lacks it."""
        by_place = defaultdict(list)
        for path in removed:
            by_place[self._texts.where(path)[0]].append(path)
        for place, paths in by_place.items():
            names = [self._texts.where(path)[1] for path in paths]
            commits = self._users_commits_after(place) if place and self._texts.arrival(place) else []
            trees = [read_tree(self._texts.git(place), commit, names) for commit in commits if place]
            yield from (
                p
                for p, name in zip(paths, names, strict=True)
                if not self._texts.committed(p) or all(name in tree for tree in trees)
            )

    def _users_commits_after(self, place: Place) -> list[str]:
        """The newest ones that HEAD will stand on."""
        merging = self._sides.read(child(place.folder, "MERGE_HEAD"), 4096, after=True).decode().split()
        if not (heads := [each for each in (self._texts.head_after(place), *merging) if each]):
            return []
        git, rigs = self._texts.git(place), self._texts.rigs_commits(place)
        rows = map(
            str.split, git.lines("rev-list", "--stdin", "--parents", f"--max-count={len(rigs) + 200}", given=heads)
        )
        found = {*heads, *(commit for row in rows if row[0] in rigs for commit in row)} - rigs
        return git.lines("merge-base", "--independent", *found)[:4] if len(found) > 1 else list(found)
