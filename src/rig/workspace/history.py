"""What a change set does to a repository's commits."""

import re
from functools import cached_property

from rig.core.sandbox.layer import Layer
from rig.workspace.git import Git, GitError

_REWRITE = re.compile(r"commit \(amend\)|rebase\b|pull\b.*\(finish\)")
_MAX_NEW = 100_000


class _Tips:
    def __init__(self, git: Git, folder: str, view: Layer | None, exists: bool) -> None:
        def ask(*args: str) -> list[str]:
            return git.ask(folder, view, *args) if exists else []

        rows = ask("for-each-ref", "--format=%(refname) %(objectname)")
        self.refs = {row.split(" ")[0]: row.split(" ")[1] for row in rows}
        # All stashes but the newest live in a reflog. One counts for itself, and not for the commits below it.
        self.stashes = set(ask("rev-list", "-g", "refs/stash", "--") if self.refs.pop("refs/stash", None) else ())
        self.named = set(self.refs.values())
        self.held = self.named | self.stashes
        self.all = {*ask("rev-list", "--no-walk", "--all", "--reflog"), *self.held}


class History:
    """One git directory, before and after."""

    def __init__(self, git: Git, folder: str, draft: Layer, existed: bool, exists: bool) -> None:
        self._git, self._folder, self._draft, self._exists = git, folder, draft, exists
        self._before, self._after = _Tips(git, folder, None, existed), _Tips(git, folder, draft, exists)

    def _ask(self, *args: str, given: list[str] | None = None) -> list[str]:
        return self._git.ask(self._folder, self._draft if self._exists else None, *args, given=given or ())

    def _only(self, wanted: set[str], apart_from: set[str], *options: str) -> list[str]:
        """The commits that `wanted` reaches and `apart_from` does not."""
        given = [*wanted - apart_from, *(f"^{commit}" for commit in apart_from)]
        return self._ask("rev-list", *options, "--stdin", given=given) if wanted - apart_from else []

    @cached_property
    def new(self) -> list[str]:
        commits = self._only(self._after.all, self._before.all, f"--max-count={_MAX_NEW}")
        if len(commits) == _MAX_NEW:
            raise GitError("too many new commits to keep track of")
        return commits

    @cached_property
    def dropped(self) -> list[str]:
        """The commits that left every ref."""
        return [*self._only(self._before.named, self._after.named), *self._before.stashes - self._after.held]

    def newly_named(self) -> list[str]:
        """The commits that came onto a ref. A rebase that stopped at a conflict made some of them earlier."""
        return self._only(self._after.named, self._before.named, f"--max-count={_MAX_NEW}")

    def lost(self) -> set[str]:
        """Commits that nothing reaches any more, and those that left every ref other than by amend or rebase."""
        kept = self._after.named
        moved = {ref: tip for ref, tip in self._before.refs.items() if tip not in kept and self.dropped}
        given_up = {tip for ref, tip in moved.items() if not self._rewritten(ref, tip)}
        stashes = self._before.stashes - self._after.held
        return {*stashes, *self._only(given_up, kept), *self._only(self._before.all, self._after.all)}

    def _rewritten(self, ref: str, tip: str) -> bool:
        if ref.startswith("refs/remotes/"):
            return True
        if ref not in self._after.refs or not ref.startswith("refs/heads/"):
            return False
        for row in self._ask("log", "-g", "--max-count=200", "--format=%H %gs", ref, "--"):
            if row.startswith(tip):
                break
            if _REWRITE.match(row.partition(" ")[2]):
                # Any command can write that in a reflog. A branch that only went back has rewritten nothing.
                return bool(self._only({self._after.refs[ref]}, {tip}, "-1"))
        return False

    def verify(self) -> None:
        """Raises unless every object that is reachable is there, and is what its name says."""
        if self._exists:
            self._ask("fsck", "--no-dangling", "--no-progress")

    def kept_objects(self, baseline: str) -> set[str]:
        """The ids of what the refs hold beyond the baseline."""
        rows = self._only(self._after.held, {baseline} - {""}, "--objects")
        return {row.partition(" ")[0] for row in rows}

    def dropped_paths(self) -> list[str]:
        """The paths, from the top, of content that left every ref."""
        rows = self._only(self._before.held, self._after.held, "--objects") if self.dropped else []
        return [row.partition(" ")[2] for row in rows]

    @cached_property
    def _heads(self) -> tuple[str, str]:
        return self._git.head(), self._git.head(self._draft) if self._exists else ""

    def bases(self, rigs: set[str]) -> list[str]:
        """If HEAD has moved, the latest commits of the user's that it now stands on."""
        old, new = self._heads
        return self._bases_of(new, rigs) if old and new not in (old, "") else []

    def _bases_of(self, tip: str, rigs: set[str]) -> list[str]:
        if tip not in rigs:
            return [tip]
        rows = [row.split() for row in self._ask("rev-list", "--parents", "--max-count=200", tip, "--")]
        found = sorted({commit for row in rows if row[0] in rigs for commit in row} - rigs)
        return self._ask("merge-base", "--independent", *found)[:4] if len(found) > 1 else found

    def removed_by_switch(self, paths: set[str], bases: list[str], rigs: set[str], pending: set[str]) -> set[str]:
        """Those of `paths` that went because a checkout, merge or rebase brought in the user's commits."""
        git, (old, new) = self._git, self._heads
        found: set[str] = set()
        if bases := [base for base in bases if base != old]:
            absent = {path for path in paths if git.blob(old, path) and not git.blob(new, path, self._draft)}
            if bases == [new] or (old in self._after.named and self._only({old}, {new}, "-1")):
                found = {path for path in absent if not any(git.blob(base, path) for base in bases)}
            else:
                found = self._deleted(absent, old, bases)
        for tip in pending if new else ():
            if tip in rigs or not self._only({tip}, self._before.named, "-1"):
                found |= self._deleted(paths, new, self._bases_of(tip, rigs))
        return found

    def _deleted(self, paths: set[str], ours: str, theirs: list[str]) -> set[str]:
        """Those of `paths` that one of `theirs` has deleted since it parted from `ours`."""
        listing = ("diff", "--name-only", "--diff-filter=D", "--no-renames", "--no-relative", "-z")
        names = {
            name
            for commit in theirs
            for name in self._git.ask(self._folder, self._draft, *listing, f"{ours}...{commit}", "--", end="\0")
        }
        return {path for path in paths if self._git.from_top(path) in names}
