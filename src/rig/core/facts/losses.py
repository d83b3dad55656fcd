"""What happens to the user's own files, and whose each file is afterwards."""

import os
from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from rig.core.basics.changes import Change, Origin, Owner, child, is_file, is_leaf, parents
from rig.core.facts import arrivals, databases, texts
from rig.core.facts.edits import Edits
from rig.core.facts.moves import find_moves
from rig.core.facts.owners import Owners
from rig.core.facts.records import Losses
from rig.core.facts.repositories import Repositories
from rig.core.facts.sources import Programs, Remembered, Sides
from rig.core.facts.wiping import Wiping

# How many of rig's versions of a file are remembered, beside the user's own.
_MAX_VERSIONS = 20
_LOG_END = 4096
# The files that name the commits which a merge, pick or rebase is bringing in, when a conflict has stopped it.
_PENDING = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "rebase-merge/orig-head")


class UsersFiles:
    """`changes` are those to ordinary files: not git's own, and none that a tool can rebuild."""

    def __init__(
        self, changes: list[Change], sides: Sides, owners: Owners, repositories: Repositories, ledger: Remembered
    ) -> None:
        self._changes, self._sides, self._owners = changes, sides, owners
        self._repositories, self._ledger = repositories, ledger
        origins = {c.path: owners.of(c.path, c.before) for c in changes if c.before and is_leaf(c.before)}
        self.origins = {path: origin for path, origin in origins.items() if origin.owner != "rig"}
        self.losses = Losses(owners={path: origin.owner for path, origin in self.origins.items()})
        self.shelved: set[str] = set()
        # The paths whose file is no longer a version of the user's text, and those that come from the user's commits.
        self._starts_afresh: set[str] = set()
        self._checked_out: dict[str, str] = {}
        # The files that get text of the user's out of git, each with its blob id there.
        self._returned = {path: blob for shelves in repositories.shelves for path, blob in shelves.returned.items()}
        # Those of them whose text also stays in a stash or on a branch, and those that had other uncommitted edits.
        self._borrowed: set[str] = set()
        self._mixed: set[str] = set()

    def find_losses(self, edits: Edits, wiping: Wiping, programs: Programs) -> None:
        """Raises GitError if some of it stays in doubt. What is taken away is known even then."""
        losses, sides = self.losses, self._sides
        edited = [sides.changes[path] for path in self.origins if sides.changes[path].edits]
        losses.gone.update(change.path for change in edited if self._is_taken_away(change))
        in_databases = self._find_wiped_databases(programs)
        losses.gone.difference_update(path for path, main in in_databases.items() if path != main)
        for change in edited:
            is_side_file = in_databases.get(change.path, change.path) != change.path
            if losses.owners[change.path] == "other" and not is_side_file:
                self._look_at_edit(change, edits, wiping, is_database=change.path in in_databases)
        self._pair_moves(edits, wiping, programs)
        for path in self._taken():
            if losses.owners[path] == "other":
                origin = self.origins[path]
                if kept := edits.kept_by_users_refs(path, origin, self._rigs) or edits.kept_by_stash(path, origin):
                    self._shelve(path, kept, edits)
        self.shelved |= wiping.shelved
        self._follow_switch(edits)
        self._follow_arrivals(edits)
        for shelves in self._repositories.shelves:
            losses.reverted.update(shelves.lost - losses.gone)
            self.shelved |= shelves.shelved
        losses.emptied.update(self._emptied_folders())
        for path in self._repositories.missing_from_disk - sides.changes.keys():
            losses.owners[path] = "restorable"
            losses.gone.add(path)

    @cached_property
    def _rigs(self) -> set[str]:
        return self._repositories.droppable_commits()

    def _taken(self) -> set[str]:
        return self.losses.gone | self.losses.wiped | (self.losses.wiped_databases & self.origins.keys())

    def _is_taken_away(self, change: Change) -> bool:
        if not change.before or not change.after or change.after.kind != change.before.kind:
            return True
        path, sides = change.path, self._sides
        return (
            is_file(change.after)
            and texts.is_blank(sides.files(path, after=True), path)
            and not texts.is_blank(sides.real, path)
        )

    def _find_wiped_databases(self, programs: Programs) -> dict[str, str]:
        """Returns the changed files that are parts of the user's databases, each with the main file."""
        sides, parts = self._sides, {}
        for change in self._changes:
            is_suspect = self.losses.owners.get(change.path) == "other" or change.path.endswith(("-wal", "-journal"))
            if change.edits and is_suspect and (main := databases.database_of(sides, change.path)):
                entry = sides.entry(main, after=False)
                if entry and self._owners.of(main, entry).owner == "other" and is_file(sides.entry(main, after=True)):
                    parts[change.path] = main
        for main in set(parts.values()) - self.losses.gone:
            if databases.loses_most_rows(sides, programs, main, main):
                self.losses.wiped_databases.add(main)
        return parts

    def _look_at_edit(self, change: Change, edits: Edits, wiping: Wiping, *, is_database: bool) -> None:
        path, origin = change.path, self.origins[change.path]
        origin = self.origins[path] = replace(origin, versions=_joined(origin.versions, edits.ids(path, after=False)))
        if change.after and is_leaf(change.after) and edits.gives_way_to_committed(change, origin):
            if kept := edits.kept_by_users_refs(path, origin, self._rigs) or edits.kept_by_refs(path, origin):
                self._shelve(path, kept, edits)
            else:
                self._starts_afresh.add(path)
                self.losses.reverted.add(path)
        elif (
            not is_database and path not in self.losses.gone and is_file(change.after) and wiping.is_wiped(change, path)
        ):
            self.losses.wiped.add(path)

    def _shelve(self, path: str, blobs: set[str], edits: Edits) -> None:
        edits.note_keeper(path)
        self.shelved |= blobs
        self._starts_afresh.add(path)
        self.losses.gone.discard(path)
        self.losses.wiped.discard(path)
        self.losses.wiped_databases.discard(path)

    def _pair_moves(self, edits: Edits, wiping: Wiping, programs: Programs) -> None:
        losses = self.losses
        if taken := self._taken():
            arriving = [change for change in self._changes if is_leaf(change.after) and change.edits]
            for path, to in find_moves(self._sides, taken, arriving).items():
                # Moving committed files onto one name, one after another, must not get round the count of removals.
                if losses.owners[path] != "other":
                    is_move = not is_leaf(self._sides.changes[to].before)
                elif databases.database_of(self._sides, path) == path:
                    is_move = not databases.loses_most_rows(self._sides, programs, path, to)
                else:
                    is_move = self._takes_edits_along(path, to, edits, wiping)
                if is_move:
                    losses.moves[path] = to
            for kind in (losses.gone, losses.wiped, losses.wiped_databases):
                kind.difference_update(losses.moves)

    def _takes_edits_along(self, path: str, to: str, edits: Edits, wiping: Wiping) -> bool:
        """Most of a file can arrive without the user's own part of it, when the rest is committed."""
        leaving, arriving = self._sides.changes[path], self._sides.changes[to]
        if leaving.before and arriving.after and leaving.before.content == arriving.after.content:
            return True
        return not edits.gives_way_to_committed(arriving, self.origins[path]) and not wiping.is_wiped(leaving, to)

    def _follow_arrivals(self, edits: Edits) -> None:
        repositories = self._repositories
        changes = list(filter(self._may_be_new_text, self._changes))
        for found in arrivals.by_work_tree(changes, self._sides, repositories, edits):
            copied = found.from_refs(self._ledger)
            self._borrowed |= copied.keys() - self._returned.keys()
            self._returned = copied | self._returned | found.from_index(self._owners)
        if repositories.shelves:
            arriving = {c.after.content: c.path for c in self._changes if c.after and is_file(c.after) and c.edits}
            self._returned |= {arriving[blob]: blob for blob in self._ledger.shelved(arriving)}
        for path, blob in self._returned.items():
            earlier = None if path in self._starts_afresh else self.origins.get(path)
            if earlier and earlier.owner == "other" and blob not in earlier.versions:
                history = repositories.history(repositories.own_folder)
                committed = history.git.tree(history.before.head, after=False).get(path)
                if committed and committed.id in earlier.versions:
                    self.shelved.add(committed.id)
                else:
                    self._mixed.add(path)  # No one blob in git has all of their text.

    def _may_be_new_text(self, change: Change) -> bool:
        """A file that moves, or goes back to an earlier version of the user's text, is guarded already."""
        origin = None if change.path in self._starts_afresh else self.origins.get(change.path)
        is_known = origin and origin.owner == "other" and change.after and change.after.content in origin.versions
        return change.edits and not is_known and change.path not in self._destinations

    @cached_property
    def _destinations(self) -> set[str]:
        return set(self.losses.moves.values())

    def borrowed(self) -> dict[str, str]:
        """The new content of the files that get text of the user's which stays in a stash or on a branch."""
        entries = {path: self._sides.entry(path, after=True) for path in self._borrowed}
        return {path: entry.content for path, entry in entries.items() if entry}

    def _follow_switch(self, edits: Edits) -> None:
        """Files that go with a checkout of the user's commits are not removed, and those that come are not rig's."""
        if not (history := self._repositories.own_history()):
            return
        losses, rigs = self.losses, self._repositories.rigs_commits()
        if went := set(losses.counted()):
            files = (child(history.git.folder, name) for name in _PENDING)
            named = (self._sides.read(file, 80, after=after).strip() for file in files for after in (False, True))
            losses.gone.difference_update(
                history.removed_by_switch(went, rigs, {x.decode() for x in named if x.isalnum()})
            )
        written = (change.path for change in self._changes if is_leaf(change.after) and change.edits)
        came = {path for path in written if losses.owners.get(path) != "other"} - set(losses.moves.values())
        if came and history.after.head not in ("", history.before.head):
            for base in history.git.bases(history.after.head, rigs, after=True):
                tree = history.git.tree(base, after=True)
                for path in came & tree.keys():
                    is_new = not is_leaf(self._sides.changes[path].before)
                    if is_new or tree[path].id in edits.ids(path, after=True):
                        self._checked_out[path] = tree[path].id

    def _emptied_folders(self) -> set[str]:
        def keeps_a_file(folder: str) -> bool:
            return any(path not in self.losses.gone and not real.is_folder(path) for path in real.walk(folder))

        real = self._sides.real
        folders = {folder for path in self.losses.gone for folder in parents(path)} - {"."}
        return {folder for folder in folders if not keeps_a_file(folder)}

    def only_add_to_logs(self) -> bool:
        def is_added_to(path: str) -> bool:
            before, after = self._sides.changes[path].before, self._sides.changes[path].after
            if not (before and after and is_file(before) and is_file(after) and path not in self._owners.baseline):
                return False
            # Its old end is enough to know it by, however large it is.
            start = max(0, before.size - _LOG_END)
            with self._sides.real.open(path) as old, self._sides.files(path, after=True).open(path) as new:
                ends = [os.pread(file.fileno(), before.size - start, start) for file in (old, new)]
            return before.size < after.size and ends[0] == ends[1]

        return all(change.before for change in self._sides.changes.values()) and all(map(is_added_to, self.origins))

    def replaced_texts(self, owner: Owner) -> dict[str, str]:
        """The blob id of each text that leaves the disk, if the user wrote it and rig has not edited it."""
        found = {}
        for path, origin in self.origins.items():
            is_as_written = origin.owner == owner and origin.versions[:1] == (origin.content,)
            arrived = self._sides.entry(self.losses.moves.get(path, path), after=True)
            stays = arrived is not None and arrived.content == origin.content
            if is_as_written and is_file(self._sides.changes[path].before) and not stays:
                found[path] = origin.content
        return found

    def origins_after(self) -> dict[str, Origin | None]:
        """An edit keeps a file's owner, and a move carries it along."""
        moves, sides = self.losses.moves, self._sides
        carried = {path: origin for path, origin in self.origins.items() if path not in moves}
        carried |= {to: replace(self.origins[path], placed_by_rig=True) for path, to in moves.items()}
        found: dict[str, Origin | None] = {}
        for change in self._changes:
            path, after = change.path, change.after
            if not after or not is_leaf(after):
                if is_leaf(change.before):
                    found[path] = None
            elif path in self._starts_afresh:
                # With no row, whatever the command left here would pass for the user's text.
                if committed := self._owners.baseline.get(path):
                    found[path] = Origin("restorable", after.content, (committed.id,))
                else:
                    found[path] = Origin("rig", after.content, (), True)
            elif path in self._checked_out:
                found[path] = Origin("restorable", after.content, (self._checked_out[path],))
            elif origin := carried.get(path):
                versions = _joined(origin.versions, [after.content] if is_file(after) else [])
                found[path] = replace(origin, content=after.content, versions=versions)
            else:
                found[path] = Origin("rig", after.content, (), True)
        for path, blob in self._returned.items():
            if entry := sides.entry(path, after=True):
                # Whatever came out of the stash or the index is the user's, also where a merge has changed it.
                own_text = entry.content if path in self._mixed else blob
                found[path] = Origin("other", entry.content, (own_text,), placed_by_rig=True)
        return found


def _joined(first: Iterable[str], more: Iterable[str]) -> tuple[str, ...]:
    """The oldest few are the user's own text, under each id that git may give it."""
    versions = tuple(dict.fromkeys((*first, *more)))
    return versions if len(versions) <= _MAX_VERSIONS else versions[:3] + versions[3 - _MAX_VERSIONS :]
