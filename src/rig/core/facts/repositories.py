"""The facts about git: each repository that a change set touches, looked at in turn."""

from collections.abc import Callable, Iterable

from rig.core.basics.changes import Origin, child, is_within, name_of, parent
from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository, git_folders
from rig.core.facts import relied_on
from rig.core.facts import work_trees as other_trees
from rig.core.facts.git import Git
from rig.core.facts.gitdirs import GitDirectories, GitDirectory
from rig.core.facts.history import History
from rig.core.facts.only_in_git import OnlyInGit
from rig.core.facts.owners import Owners
from rig.core.facts.plain_commit import plain_work
from rig.core.facts.recorded import IsWatched, Recording, Staged, Unseen, is_link
from rig.core.facts.records import GitFacts, Recorded
from rig.core.facts.shelves import Shelves
from rig.core.facts.sources import Remembered, Sides
from rig.core.facts.watched_checkout import WatchedCheckout
from rig.core.facts.watched_commits import WatchedCommits

_MAX_NAMED = 10


class Repositories:
    """`work_trees` are the folders that have a `.git`."""

    def __init__(
        self,
        repository: Repository,
        sides: Sides,
        ledger: Remembered,
        owners: Owners,
        git: Git,
        is_watched: IsWatched,
        work_trees: Iterable[str],
        may_be_folded: Callable[[str], bool],
    ) -> None:
        self._repository, self._sides, self._ledger, self._owners = repository, sides, ledger, owners
        self._git, self._is_watched, self._work_trees = git, is_watched, work_trees
        self._may_be_folded = may_be_folded
        self.own_folder, self.common_folder = git.folder, repository.relative(repository.common)
        self._histories: dict[str, History] = {}
        # The folders of objects that may have lost some, by git directory. Git has vouched for what is left in them.
        self._repacked: dict[str, str] = {}
        # The watched paths that change in commits, by repository, and then by place and name.
        self._in_commits: dict[str, dict[tuple[str, str], Recorded]] = {}
        directories = GitDirectories(sides, self.common_folder)
        self.facts = GitFacts(directories.names, directories.in_dot_git, doubts=set(directories.nested))
        self.shelves: list[Shelves] = []
        self.missing_from_disk: set[str] = set()
        # For the store and the ledger.
        self.contents: dict[str, bytes] = {}
        self.origins: dict[str, Origin | None] = {}
        self.commits: dict[str, bool] = {}
        self.staged: set[str] = set()
        with_history: dict[str, GitDirectory] = {}
        for directory in directories.touched:
            try:
                if self._look_at_files(directory) and directory.touches_history():
                    # A linked work tree has two git directories, and one history.
                    with_history[git.folder if directory.path == self.common_folder else directory.path] = directory
            except GitError:
                self.facts.doubts.add(directory.path)
        for folder, directory in with_history.items():
            try:
                if self.common_folder not in self.facts.doubts and not self._is_plain(folder, directory):
                    self._look_at_history(folder, directory)
            except GitError:
                self.facts.doubts.add(directory.path)
        self.facts.recorded.extend(each for found in self._in_commits.values() for each in found.values())
        if any(is_within(directory.path, self.common_folder) for directory in directories.touched):
            self._look_at_other_work_trees()

    def _look_at_other_work_trees(self) -> None:
        sides, own = self._sides, self.own_folder
        others = [folder for folder in other_trees.git_directories(sides, self.common_folder) if folder != own]
        in_view = {folder for folder in others if self._work_tree_of(folder) is not None}
        changed = set(other_trees.with_changed_state(sides, [folder for folder in others if folder not in in_view]))
        looked_at = in_view & self._histories.keys()
        if history := self.own_history():
            changed.update(other_trees.with_moved_branch(sides, others, history, looked_at))
        self.facts.other_work_trees.update({folder: other_trees.place_of(sides, folder) for folder in changed})

    def history(self, folder: str) -> History:
        if folder not in self._histories:
            self._histories[folder] = History(self._git.at(folder), self._sides, existed=True, exists=True)
        return self._histories[folder]

    def own_history(self) -> History | None:
        """That of the work tree's own repository, if the change set has touched it."""
        return self._histories.get(self.own_folder)

    def head_stays(self) -> bool:
        """Whether a ref has the commit that was checked out, once the change set has landed."""
        history = self.own_history() or History(self._git, self._sides, existed=True, exists=True)
        return not history.only({history.before.head}, history.after.named, "-1")

    def rigs_commits(self) -> set[str]:
        return {*self._ledger.rigs_commits(), *self.commits}

    def droppable_commits(self) -> set[str]:
        """Those of rig's that stand in for none of the user's."""
        return {commit for commit, may_drop in (self._ledger.rigs_commits() | self.commits).items() if may_drop}

    def _look_at_files(self, directory: GitDirectory) -> bool:
        """Returns whether there is more to know about it."""
        facts, git = self.facts, self._git.at(directory.path)
        if directory.is_rigs_own(self._ledger):
            self.origins |= directory.origins_as_rigs_own()
            if not directory.exists and not any(change.after for change in directory.changes.values()):
                facts.rigs_own.update(change.path for change in directory.changes.values())
                return False
        if directory.is_new:
            facts.new_repositories.add(directory.path)
        facts.newly_active.update(directory.newly_active())
        facts.scripts.update(directory.scripts())
        facts.changed_settings[directory.path] = directory.changed_settings(git)
        directory.verify_objects(git)
        if directory.existed and directory.exists and directory.rewrites_objects():
            self._repacked[directory.path] = child(directory.path, "objects")
        return True

    def _is_plain(self, folder: str, directory: GitDirectory) -> bool:
        def needs_a_look(path: str, as_link: bool) -> bool:
            return self._is_watched(path, as_link) or self._may_be_folded(path)

        if not (folder == self.common_folder == directory.path and directory.existed and directory.exists):
            return False
        trees = other_trees.git_directories(self._sides, folder)
        heads = [self._sides.read(child(each, "HEAD"), after=False) for each in trees]
        if len(set(heads)) < len(heads):
            return False  # Its branch may be another work tree's too.
        work = plain_work(directory, self._sides, self._repository.head_mark(), needs_a_look, self._owners)
        if work:
            self.staged |= work.staged
            self.facts.taken_from_disk.extend(work.taken_from_disk)
            self.facts.events.extend(work.events)
            self._note_users_work(work.users_work, is_committed=bool(work.commit))
            self.facts.given_to_git.update(work.work_from_index)
            if work.commit:
                self.commits[work.commit] = True
        return work is not None

    def _note_users_work(self, work: dict[str, str], *, is_committed: bool) -> None:
        """`git add -A` takes files that did not change, and so are in no diff. The user may not want those pushed."""
        self.facts.given_to_git.update(work)
        if paths := sorted(work):
            more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
            verb = "commits" if is_committed else "stages"
            self.facts.events.append(f"it {verb} your own uncommitted work in {', '.join(paths[:_MAX_NAMED])}{more}")

    def _look_at_history(self, folder: str, directory: GitDirectory) -> None:
        facts, git = self.facts, self._git.at(folder)
        is_linked = is_within(folder, f"{self.common_folder}/worktrees")
        is_own = folder == self.own_folder or is_linked
        if directory.is_new and not is_own and not self._sides.real.is_folder(parent(folder)):
            facts.events.append(f"{folder} is a new repository")
            return  # A clone into a new folder has nothing of the user's in it yet.
        if objects := self._repacked.get(self.common_folder if is_own else folder):
            git.see_pruned(objects)
        history = self._histories[folder] = History(
            git,
            self._sides,
            existed=directory.existed,
            exists=directory.exists,
            shared=self._git.at(self.common_folder) if is_linked else None,
        )
        if directory.exists:
            facts.changed_refs[directory.path] = history.changed_refs()
        if folder == self.own_folder:
            facts.builds_on.update(relied_on.builds_on(history))
            facts.switched_between.update(
                {child(self.common_folder, ref): tip for ref, tip in relied_on.switched_between(history)}
            )
        # In a repository that goes as a whole, even a commit of rig's may be all that holds the user's work.
        rigs, applied_stashes = self._ledger.rigs_commits() if directory.exists else {}, set[str]()
        if directory.exists:
            # A clone's commits may be the user's own, which must not come to count as rig's.
            if is_own:
                self.commits |= history.made_by_rig(rigs)
            recording = Recording(git, history, self._sides, self._work_tree_of(folder), self._is_watched)
            self._look_at_recording(recording)
            shelves = Shelves(recording, self._sides, self._owners, self._ledger)
            applied_stashes = shelves.follow_dropped(rigs)
            shelves.follow_commits()
            shelves.follow_index()
            facts.lost_staged.update(shelves.lost_staged)
            self.staged -= shelves.restaged
            self.shelves.append(shelves)
        # A submodule's HEAD is detached as a matter of course.
        left = history.left_detached() if is_own and directory.exists else []
        lost = {commit for commit in history.lost(applied_stashes).union(left) if not rigs.get(commit)}
        if lost and not directory.exists and is_linked:
            # A linked work tree goes, but the refs that it shared stay.
            shared = self.history(self.common_folder)
            lost &= set(shared.only(lost, shared.after.all))
        if lost:
            facts.lost_commits[directory.path] = sorted(lost)

    def _work_tree_of(self, folder: str) -> str | None:
        if folder == self.own_folder:
            return "."
        if name_of(folder) == ".git":
            return None if folder.startswith("..") else parent(folder)
        place = self._repository.absolute(folder)
        return next(
            (path for path in self._work_trees if git_folders(self._repository.absolute(path)).own == place), None
        )

    def _look_at_recording(self, recording: Recording) -> None:
        facts, git = self.facts, recording.git
        rigs = {*self.rigs_commits(), *recording.history.new}
        checkout = WatchedCheckout(recording, self._sides)
        facts.recorded.extend(_recorded(recording, each) for each in checkout.changes())
        in_commits = {(each.place, each.difference.name): each for each in WatchedCommits(recording, rigs).changes()}
        shares_commits = is_within(git.folder, f"{self.common_folder}/worktrees") or git.folder == self.common_folder
        # Work trees share their commits, and a commit may record a file as the user left it in any one of them.
        earlier = self._in_commits.setdefault(
            self.common_folder if shares_commits else git.folder,
            {key: _recorded(recording, each) for key, each in in_commits.items()},
        )
        for key in earlier.keys() - in_commits.keys():
            del earlier[key]
        # Nobody has accepted the commits that a repository had when rig cloned or made it.
        if git.folder == self.own_folder or not self._ledger.origins([git.folder]):
            facts.follows_head.update(checkout.following_head())
        if git.folder == self.own_folder:
            self.missing_from_disk = checkout.missing_from_disk()
        prefix = "" if git.folder == self.own_folder else f"in {git.folder}, "
        facts.events.extend(prefix + event for event in recording.history.events())
        if git.folder == self.own_folder:
            changes = recording.index_changes.items()
            leaving = {name: old.version.id for name, (old, _) in changes if old.version}
            coming = {
                name: new.version.id for name, (old, new) in changes if new.version and new.version != old.version
            }
            users_work = self._owners.work_taken_into_index(leaving, coming)
            self._note_users_work(users_work, is_committed=recording.history.after.head in recording.history.new)
            committed = {(d.name, d.new) for commit in recording.history.new.values() for d in commit.differences}
            from_index = (
                (name, new.id) for name, new in committed if new and recording.index_before.get(name) == Staged((new,))
            )
            facts.given_to_git.update(self._owners.work_in_index(from_index))
        if arriving := {version.id for _, new in recording.index_changes.values() for version in new.versions}:
            # What the user has staged does not become rig's by being staged under another name too.
            had = ((name, version.id) for name, each in recording.index_before.items() for version in each.versions)
            users = self._owners.staged_by_user((recording.path(name), blob) for name, blob in had if blob in arriving)
            self.staged |= arriving - set(users.values())
        only_in_git = OnlyInGit(recording, self._sides, self._may_be_folded, prefix, rigs)
        self.contents |= only_in_git.contents
        facts.changes.extend(only_in_git.changes)
        facts.taken_from_disk.extend(only_in_git.taken_from_disk)


def _recorded(recording: Recording, unseen: Unseen) -> Recorded:
    return Recorded(recording.path(unseen.difference.name), is_link(unseen.difference), unseen.place)
