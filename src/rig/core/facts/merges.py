"""What a merge or a pick makes of one name.

Renames are not followed, though git follows them. Otherwise an edit to an ordinary file could reach a protected one.
Each answer is a set of versions, which is empty at a conflict.
"""

from collections.abc import Sequence
from functools import cache

from rig.core.facts.git import Difference, Git, Version

# Beyond this many earlier changes to a name, only an exact repeat is looked for.
_MAX_CHANGES = 8


class Merges:
    def __init__(self, git: Git) -> None:
        self._git = git
        self.version, self.bases = cache(git.version), cache(git.merge_bases)

    def of_commits(self, name: str, ours: str, others: Sequence[str]) -> set[Version | None]:
        version, merged = self.version(ours, name), [ours]
        for other in others:
            # Where the two sides have several bases, those are merged first, as git does.
            bases = self.bases(other, *merged)
            at_base = self.of_commits(name, bases[0], bases[1:]) if bases else {None}
            theirs = self.version(other, name)
            results = {theirs} if theirs == version else set()
            results.update(each for base in at_base for each in self._three_way(base, version, theirs))
            if not results:
                return set()
            version = results.pop()
            merged.append(other)
        return {version}

    def of_pick(self, name: str, ours: str, picked: str) -> set[Version | None]:
        parents = self._git.lines("rev-parse", f"{picked}^@", after=True)
        base = self.version(parents[0], name) if parents else None
        return self._three_way(base, self.version(ours, name), self.version(picked, name))

    def repeats(self, change: Difference, earlier: list[Difference]) -> bool:
        """Whether it does what one of these did, or a run of them that is squashed. The likeliest come first."""
        if change in earlier:
            return True
        runs = earlier[:_MAX_CHANGES]
        for _ in earlier[1:_MAX_CHANGES]:
            pairs = ((run, each) for run in runs for each in earlier[:_MAX_CHANGES] if run.new == each.old)
            runs = list(dict.fromkeys([*runs, *(Difference(run.name, run.old, each.new) for run, each in pairs)]))
        return any(change.new in self._three_way(run.old, change.old, run.new) for run in runs)

    def _three_way(self, base: Version | None, ours: Version | None, theirs: Version | None) -> set[Version | None]:
        if theirs in (base, ours):
            return {ours}
        if ours == base:
            return {theirs}
        if not (base and ours and theirs and all(each.mode.startswith("100") for each in (base, ours, theirs))):
            return set()
        blob = self._git.merged_text(base.id, ours.id, theirs.id)
        return {Version(theirs.mode if ours.mode == base.mode else ours.mode, blob)} if blob else set()
