"""Reads the texts that the rules compare: in files, in rig's store and in git."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property, partial

from rig.advice import rules
from rig.advice.memory import FileContent, Original
from rig.core.basics.changes import child, is_file
from rig.core.facts.advising import Proposed
from rig.core.git.history import read_tree, versions_of
from rig.core.git.program import Git
from rig.core.git.values import COMMIT, HEAD, STASHES, Place, Version, tips

# A larger file counts as a whole, as a binary one does.
MAX_COMPARED = 32 << 20
_MAX_REFS = 20
# Git names these stashes only in a file.
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")


class TextReader:
    """It keeps what it has read. To ask for many blobs at once, and then for each, costs one run of git."""

    def __init__(self, proposed: Proposed) -> None:
        self._proposed, self._known, self.committed = proposed, proposed.known, proposed.known.committed
        self.sides, self.ledger = proposed.known.sides, proposed.known.ledger
        self.arrivals = {each.common: each for each in proposed.arrivals}
        self._blobs: dict[str, bytes] = {}

    def by_repository(self, paths: Iterable[str]) -> dict[Place, dict[str, str]]:
        """Each path, with its name there. Those that lie in no repository, or in a new one, are left out."""
        found: dict[Place, dict[str, str]] = defaultdict(dict)
        for path in paths:
            place, name = self._known.where(path)
            if place:
                found[place][path] = name
        return {place: found[place] for place in found if self.sides.exists(child(place.folder, HEAD), after=False)}

    def git_before(self, place: Place) -> Git:
        return self._known.history.git_at(place.folder)

    def objects(self, place: Place) -> Git:
        """It has the objects of both sides."""
        return self.arrivals[place.common].objects if place.common in self.arrivals else self.git_before(place)

    def blobs(self, place: Place, versions: Iterable[Version]) -> dict[Version, bytes]:
        wanted = set(versions)
        if missing := {each.id for each in wanted if each.id not in self._blobs}:
            self._blobs |= dict.fromkeys(missing, b"") | dict(self.objects(place).contents(missing))
        return {each: self._blobs[each.id] for each in wanted}

    def committed_ids(self, place: Place) -> set[str]:
        return {version.id for version in self._known.baseline(place).values()}

    def committed_texts(self, paths: Collection[str]) -> dict[str, bytes]:
        found = dict.fromkeys(paths, b"")
        for place, names in self.by_repository(paths).items():
            versions = {path: version for path in names if (version := self.committed(path))}
            blobs = self.blobs(place, versions.values())
            found |= {path: blobs[version] for path, version in versions.items()}
        return found

    def uncommitted(self, sources: Iterable[Original]) -> list[Original]:
        return [each for each in sources if not (version := self.committed(each.path)) or version.id != each.blob]

    def on_disk(self, path: str, *, after: bool) -> bytes:
        entry = self.sides.entry(path, after=after)
        if entry and entry.kind == "link":
            return os.fsencode(entry.content)
        return self.sides.read(path, MAX_COMPARED, after=after)

    def is_version(self, path: str, version: Version | None, *, after: bool) -> bool:
        """Whether git has the file at this path as that version."""
        entry = self.sides.entry(path, after=after)
        if not entry or not version:
            return False
        if version.id == entry.content:
            return True
        # Reading LFS's pointer here would take a run of git for each file, so it counts once it has been read.
        if (pointer := self._blobs.get(version.id, b"")).startswith(b"version https://") and is_file(entry):
            return f"oid sha256:{self.sides.files(path, after=after).sha256(path)}".encode() in pointer
        return any(each.id == version.id for each in versions_of(entry, partial(self.sides.read, path, after=after)))

    def users_edits(self, sources: Iterable[Original], blob: str, text: bytes) -> list[rules.TextEdit]:
        """For a text that leaves, and its id. If one of the user's is no longer kept, all of it counts as theirs."""
        kept, found = self._known.kept, []
        for source in sources:
            theirs = text if source.blob == blob else kept.read(source.blob, MAX_COMPARED) or text
            bases = [self.committed_texts([source.path])[source.path]]
            if source.left and (left := kept.read(source.left, MAX_COMPARED)):
                bases.append(left)
            found.append(rules.TextEdit(rules.nearest(theirs, bases), theirs))
        return found

    @cached_property
    def arriving(self) -> dict[bytes, FileContent]:
        """Each line that a file gains, with one such file."""
        found: dict[bytes, FileContent] = {}
        for change in self._proposed.changes:
            if change.edits and change.after and not rules.is_binary(new := self.on_disk(change.path, after=True)):
                gained = rules.lines(new) - rules.lines(self.on_disk(change.path, after=False))
                found |= dict.fromkeys(gained, FileContent(change.path, change.after.content))
        return found

    def heirs(self, edit: rules.TextEdit) -> list[FileContent]:
        """The files that gain over a quarter of the lines that this edit added."""
        added, shares = rules.lines(edit.text) - rules.lines(edit.base), Counter[FileContent]()
        for line, count in added.items():
            if line in self.arriving:
                shares[self.arriving[line]] += count
        total = added.total()
        return [heir for heir, share in shares.items() if share * 4 > total]

    def head_after(self, place: Place) -> str:
        if arrival := self.arrivals.get(place.common):
            for change in arrival.changes:
                if change.place == place and COMMIT in change.moves:
                    return arrival.head_after(change)
        return "".join(self.git_before(place).lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1)))

    def rigs_commits(self, place: Place) -> set[str]:
        new = self.arrivals[place.common].commits if place.common in self.arrivals else []
        return self.ledger.rigs_commits(place.common) | {commit.id for commit in new}

    def in_refs(self, place: Place, names: Collection[str], *, without: str = "") -> dict[str, set[Version]]:
        """The versions that these paths will have in stashes, and in the newest commits that refs name."""
        if arrival := self.arrivals.get(place.common):
            named, stashes = arrival.tips_after, stashes_in(arrival.refs_after.get(STASHES, ""))
        else:
            named = set(self.git_before(place).lines("rev-list", "--no-walk", "--all"))
            stashes = set(self.git_before(place).lines("rev-list", "-g", "--ignore-missing", "refs/stash", "--"))
        for file in _AUTOSTASHES:
            stashes.update(os.fsdecode(self.sides.read(child(place.folder, file), 64, after=True)).split())
        git = self.objects(place)
        listing = ("rev-list", "--ignore-missing", "--stdin", "--no-walk", f"--max-count={_MAX_REFS}")
        commits = git.lines(*listing, given=named - stashes) if named - stashes else []
        for row in git.lines(*listing, "--parents", given=stashes) if stashes else []:
            # A stash has its staged and its untracked files in commits of their own.
            stash, *parents = row.split()
            commits += [stash, *parents[1:]]
        trees = [read_tree(git, commit, names) for commit in commits if commit != without]
        return {name: {tree[name] for tree in trees if name in tree} for name in names}


def stashes_in(value: str) -> set[str]:
    return tips({STASHES: value})
