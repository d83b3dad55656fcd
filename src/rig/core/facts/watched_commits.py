"""Finds the secret and protected paths that change in a commit, other than as the user had them."""

from collections.abc import Container, Iterator

from rig.core.basics.errors import GitError
from rig.core.facts.git import Commit, Difference
from rig.core.facts.recorded import Recording, Unseen

_MAX_MERGES = 50


class WatchedCommits:
    """`rigs` are the commits that rig has made, in this change set or an earlier one."""

    def __init__(self, recording: Recording, rigs: Container[str]) -> None:
        self._recording, self._history = recording, recording.history
        self._git, self._merges = recording.git, recording.merges
        self._rigs = rigs

    def changes(self) -> list[Unseen]:
        return [*self._in_commits(), *self._rewritten_away()]

    def _in_commits(self) -> Iterator[Unseen]:
        # A commit that the user has thrown away is not one that they have accepted.
        commits = [*self._history.new.values(), *self._history.revived]
        if sum(map(self._recording.is_merge, commits)) > _MAX_MERGES:
            raise GitError("too many new merges to check")
        for commit in commits:
            watched = list(filter(self._recording.watches, commit.differences))
            if self._recording.is_merge(commit):
                suspects = self._not_as_git_merges(commit, watched)
            else:
                suspects = [each for each in watched if not self._is_users_own(each, commit)]
            yield from (Unseen(f"the commit {commit.id[:10]}", each) for each in suspects)

    def _not_as_git_merges(self, commit: Commit, from_first: list[Difference]) -> list[Difference]:
        others = commit.parents[1:]
        from_others = [
            each
            for other in others
            for each in self._git.differences(other, commit.id)
            if self._recording.watches(each)
        ]
        watched = {each.name: each for each in (*from_others, *from_first)}
        return [each for name, each in watched.items() if not self._is_as_merged(name, commit)]

    def _is_as_merged(self, name: str, commit: Commit) -> bool:
        first, *others = commit.parents
        version = self._merges.version(commit.id, name)
        if merged := self._merges.of_commits(name, first, others):
            return version in merged
        # The user has settled the conflict. Keeping the first side cannot be told from leaving out the other.
        is_concluded = first == self._history.before.head and others == [self._recording.being_merged(after=False)]
        return is_concluded and version in self._recording.as_user_left_it(name) - {self._merges.version(first, name)}

    def _is_users_own(self, difference: Difference, commit: Commit) -> bool:
        name, history = difference.name, self._history
        if difference.new in self._recording.as_user_left_it(name) and self._builds_on_head(difference, commit):
            return True
        # A rebase or a cherry-pick repeats what earlier commits did on another branch.
        earlier = history.log(history.before.held, set(commit.parents), [name])
        earlier.sort(key=lambda each: each.subject != commit.subject)  # The original is likeliest to have its subject.
        return self._merges.repeats(difference, [d for each in earlier for d in each.differences if d.name == name])

    def _builds_on_head(self, difference: Difference, commit: Commit) -> bool:
        """An amend or a squash starts from a commit below HEAD."""
        head = self._history.before.head
        if not commit.parents or difference.old == self._recording.in_head(difference.name, after=False):
            return True
        return bool(head) and not self._history.only({commit.parents[0]}, {head}, "-1")

    def _rewritten_away(self) -> Iterator[Unseen]:
        """An amend or a rebase can also change a path by leaving out the user's change to it."""
        history, recording = self._history, self._recording
        for ref, old, new in history.rewritten(self._rigs):
            watched = list(filter(recording.watches, self._git.differences(old, new)))
            # A rebase onto another base leaves out commits that stay on their own branch.
            others = {tip for name, tip in history.after.refs.items() if name.startswith("refs/heads/")} - {old}
            left_out = history.log({old}, others) if watched else []
            names = {each.name for commit in left_out for each in commit.differences}
            suspects = (each for each in watched if each.name in names)
            yield from (Unseen(ref, each) for each in suspects if not self._is_kept(each, old, new))

    def _is_kept(self, difference: Difference, old: str, new: str) -> bool:
        """Whether a branch's new tip has the change that its old tip made to a name, or what the user made of that."""
        name, history = difference.name, self._history
        # The files say what the user wants only for the branch that they had checked out.
        if old == history.before.head and difference.new in self._recording.as_user_left_it(name):
            return True
        merged = self._merges.of_commits(name, new, [old])
        if difference.new in merged:
            return True
        since = [(commit.id, each.new) for commit in history.log({new}, {old}, [name]) for each in commit.differences]
        # The new base may have taken the change and gone on. Or rig has committed a conflict as the user settled it.
        was_taken = any(version == difference.old and commit not in self._rigs for commit, version in since)
        return was_taken or (not merged and any(v == difference.new and commit in self._rigs for commit, v in since))
