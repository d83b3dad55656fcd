"""Why a change set does not fit what the user has done in git meanwhile, though the values that it changes still do.

These only add conflicts, and git runs read-only for them. No promise rests on them: what a landing replaces is kept.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rig.advice.work_trees import moved_under_others
from rig.core.basics.changes import child, is_within, names_in
from rig.core.basics.errors import GitError, UnderWay
from rig.core.basics.files import Files
from rig.core.git.comparing import RealValues
from rig.core.git.history import read_tree
from rig.core.git.program import Git
from rig.core.git.values import COMMIT, HEAD, GitChange, Move, Place, applied, combined, tips
from rig.core.store.git_part import CLOCK_LAG
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet, State
from rig.core.store.store import Store
from rig.session.under_way import begun_since

if TYPE_CHECKING:
    from rig.core.sandbox.draft import Draft


class GitCautions:
    def __init__(self, store: Store, real: Files) -> None:
        self._store, self._git, self._real = store, store.git, real
        self._now = RealValues(real, store.git.on_real_files)
        # The branches that a person has agreed to move under another work tree.
        self._agreed: set[str] = set()

    def close(self) -> None:
        self._now.close()

    def heads(self, change_set: ChangeSet, draft: "Draft | None") -> list[GitChange]:
        """Work that sets uncommitted edits aside would revert a later commit of them. So it may not land past one.

        With a draft, they are as its call saw them, and there are none unless the user has used git since.
        """
        from rig.core.sandbox.draft import START
        from rig.core.sandbox.private_git import stamp_of_values

        found, places, readers = [], self._places(change_set), self._git
        folders = {folder for place in places for folder in (place.folder, place.common)}
        times = (time for folder in folders for _, _, time, _ in stamp_of_values(self._real, folder))
        if not places or (draft and max(times) < change_set.began - CLOCK_LAG):
            return []
        with (
            contextlib.suppress(GitError),
            draft.reader(readers.readers) if draft else contextlib.closing(readers.on_real_files()) as reader,
        ):
            for place in places:
                commit = _head(Git(reader, f"{START if draft else ''}{readers.repository.absolute(place.folder)}"))
                found.append(GitChange(place, {COMMIT: Move(commit, commit)}))
        return found

    def against(self, state: State | None, change_set: ChangeSet, earlier: Sequence[Plan] = ()) -> list[str]:
        taken = [change for plan in earlier for change in plan.git]
        if state == "landed":
            back = [change.reversed() for change in change_set.git]
            found = self._under_others(change_set, back, taken) or self._stranding(back, taken)
            return found + self._under_way_since(change_set, earlier)
        if state == "undone":
            found = self._under_others(change_set, change_set.git, taken)
            return found + self._committed_since(change_set, taken) + self._bringing_back(change_set, taken)
        self._require_nothing_under_way(change_set)
        return self.against_held(change_set) if state == "held" else self._committed_since(change_set, [])

    def against_held(self, change_set: ChangeSet) -> list[str]:
        going = {change.place.folder for change in change_set.git if change.is_removal}
        moved = [
            head.path_of(HEAD)
            for head in change_set.heads
            if (self._has_moved(head, []) if self._now.exists(head.place.folder) else head.place.folder not in going)
        ]
        return self._under_others(change_set, change_set.git, []) + moved + self._bringing_back(change_set, [])

    def _places(self, change_set: ChangeSet) -> list[Place]:
        return self._git.places_of([change.path for change in change_set.own_work()], self._real)

    def _require_nothing_under_way(self, change_set: ChangeSet) -> None:
        """An abort of the user's merge or rebase would take with it whatever had landed meanwhile."""
        if change_set.began and change_set.is_noticeable():
            folders = (place.folder for place in self._places(change_set))
            if signs := [sign for folder in folders for sign in begun_since(self._real, folder, change_set.began)]:
                raise UnderWay(signs)

    def _under_way_since(self, change_set: ChangeSet, earlier: Sequence[Plan]) -> list[str]:
        """An undo does not move a HEAD under a merge or a rebase that the user has begun since it landed."""
        folders = (each.place.folder for each in change_set.git if COMMIT in each.changed())
        landed = self._store.database.value("SELECT time FROM change_sets WHERE id = ?", change_set.id)
        signs = (sign for folder in folders for sign in begun_since(self._real, folder, int(landed * 1e9)))
        return [sign for sign in signs if not any(is_within(step.path, sign) for p in earlier for step in p.steps)]

    def _has_moved(self, head: GitChange, taken: list[GitChange]) -> bool:
        values = applied(self._now.refs(head.place).values, (c for c in taken if c.place.folder == head.place.folder))
        return values.get(COMMIT, "") != head.moves[COMMIT].old

    def _committed_since(self, change_set: ChangeSet, taken: list[GitChange]) -> list[str]:
        """Those of its files that the user has committed since its `heads` were read."""
        found: list[str] = []
        for head in (each for each in change_set.heads if self._now.exists(each.place.folder)):
            if not self._has_moved(head, taken):
                continue
            git = self._now.git(head.place.folder)
            paths = names_in(head.place.work_tree, (change.path for change in change_set.own_work()))
            try:
                then, now = (read_tree(git, c, paths) if c else {} for c in (head.moves[COMMIT].old, _head(git)))
                found += [path for name, path in paths.items() if then.get(name) != now.get(name)]
            except GitError:  # That commit has been pruned.
                found += paths.values()
        return found

    def _bringing_back(self, change_set: ChangeSet, taken: list[GitChange]) -> list[str]:
        """The repositories in which it stands on a commit that the user has since let go, as by an amend."""
        listing = ("rev-list", "-1", "--ignore-missing", "--stdin", "--not", "--all")
        coming = [f"^{tip}" for each in taken for tip in tips({name: m.new for name, m in each.moves.items()})]
        return [
            child(common, "refs")
            for common, ids in change_set.stands_on.items()
            if ids and self._now.exists(common) and self._now.git(common).lines(*listing, given=ids + coming)
        ]

    def _moving_refs(self, changes: list[GitChange], taken: list[GitChange]) -> Iterator[tuple[str, list[GitChange]]]:
        """By repository, what these changes add up to with those that are taken first. None if they move no ref."""
        return self._now.by_repository(combined([*taken, *changes]) if any(each.refs() for each in changes) else [])

    def _under_others(self, change_set: ChangeSet, changes: list[GitChange], taken: list[GitChange]) -> list[str]:
        """The branches that another work tree has checked out by now."""
        self._agreed.update(change_set.moved_under_others)
        found = []
        for common, together in self._moving_refs(changes, taken):
            checked_out = self._now.refs(Place(common, common)).checked_out
            branches = moved_under_others(self._real, common, together, checked_out)
            found += [child(common, branch) for branch in branches if branch not in self._agreed]
        return found

    def _stranding(self, changes: list[GitChange], taken: list[GitChange]) -> list[str]:
        """An undo lets go only of commits that a landing brought. The user may have deleted the ref that had others."""
        found = []
        for common, together in self._moving_refs(changes, taken):
            with contextlib.suppress(GitError):  # Something that comes back is missing, which stops the undo later.
                stranded = self._now.git(common).lines("rev-list", "--stdin", given=self._now.let_go(common, together))
                if set(stranded) - self._store.ledger.rigs_commits(common):
                    found.append(child(common, "refs"))
        return found


def _head(git: Git) -> str:
    return "".join(git.lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1)))
