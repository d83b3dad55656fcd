"""Finds the texts that the rules compare: in files, in rig's store and in git."""

from collections.abc import Collection, Iterable
from functools import cache, cached_property, partial

from rig.advice import rules
from rig.advice.memory import Memory, Source
from rig.core.basics.changes import Entry, below, is_file
from rig.core.facts.advising import Proposed
from rig.core.git.arrivals import Arrival
from rig.core.git.history import Tree, read_tree, versions_of
from rig.core.git.program import Git
from rig.core.git.values import COMMIT, STASHES, Place, Version, tips

# A larger file counts as a whole, as a binary one does.
MAX_COMPARED = 32 << 20
_MAX_REFS = 20


class Texts:
    def __init__(self, proposed: Proposed) -> None:
        self._proposed, self._known, self.sides = proposed, proposed.known, proposed.known.sides
        self.memory = Memory(self._known.ledger)
        self._place_of = cache(self._known.folders.place_of)
        self._baseline = cache(self._known.history.baseline_tree)
        self._blobs: dict[str, bytes] = {}

    def where(self, path: str) -> tuple[Place | None, str]:
        """The repository that a path lies in, and its name there."""
        work_tree = self._known.folders.work_tree_of(path)
        return self._place_of(work_tree), below(path, work_tree)

    def arrival(self, place: Place | None) -> Arrival | None:
        return next((each for each in self._proposed.arrivals if place and each.common == place.common), None)

    def git(self, place: Place) -> Git:
        arrival = self.arrival(place)
        return arrival.objects if arrival else self._known.history.git_at(place.folder)

    def committed(self, path: str) -> Version | None:
        """Its version in the user's own last commit."""
        place, name = self.where(path)
        return self._baseline(place).get(name)

    def blobs(self, git: Git, ids: Iterable[str]) -> dict[str, bytes]:
        wanted = set(ids)
        self._blobs.update(git.contents(wanted - self._blobs.keys()))
        return {each: self._blobs.get(each, b"") for each in wanted}

    def committed_text(self, path: str) -> bytes:
        place, version = self.where(path)[0], self.committed(path)
        return self.blobs(self.git(place), [version.id])[version.id] if place and version else b""

    def fetch_committed(self, paths: Iterable[str]) -> None:
        """One run of git for them all."""
        found = [
            (place, version.id)
            for path in paths
            if (place := self.where(path)[0]) and (version := self.committed(path))
        ]
        for place in {place for place, _ in found}:
            self.blobs(self.git(place), (blob for each, blob in found if each == place))

    def on_disk(self, path: str, *, after: bool) -> bytes:
        entry = self.sides.entry(path, after=after)
        if entry and entry.kind == "link":
            return entry.content.encode(errors="surrogateescape")
        return self.sides.read(path, MAX_COMPARED, after=after)

    def is_version(self, path: str, entry: Entry | None, version: Version | None, *, after: bool = False) -> bool:
        """Whether git has this file as that version, if need be as a pointer to LFS."""
        if not entry or not version:
            return False
        read = partial(self.sides.read, path, after=after)
        if version.id == entry.content or version.id in {each.id for each in versions_of(entry, read)}:
            return True
        if (
            not is_file(entry)
            or not (place := self.where(path)[0])
            or not self.sides.real.is_folder(f"{place.common}/lfs")
        ):
            return False
        digest = self.sides.files(path, after=after).sha256(path)
        return f"oid sha256:{digest}".encode() in self.blobs(self.git(place), [version.id])[version.id][:300]

    def edits(self, sources: Iterable[Source], leaving: Source, text: bytes) -> list[rules.Edit]:
        """If a version of the user's is no longer kept, all of the text that leaves counts as theirs."""
        found = []
        for source in sources:
            theirs = text if source.blob == leaving.blob else self._known.kept.read(source.blob, MAX_COMPARED)
            found.append(rules.Edit(self.committed_text(source.path), text if theirs is None else theirs))
        return found

    @cached_property
    def arriving_lines(self) -> dict[str, rules.Bag]:
        """By file: the lines that it gains."""
        edited = (change.path for change in self._proposed.changes if change.edits and is_file(change.after))
        texts = ((path, self.on_disk(path, after=True)) for path in edited)
        return {
            p: rules.lines(t) - rules.lines(self.on_disk(p, after=False)) for p, t in texts if not rules.is_binary(t)
        }

    @cached_property
    def all_arriving_lines(self) -> rules.Bag:
        return rules.Bag(line for gained in self.arriving_lines.values() for line in gained)

    def head_after(self, place: Place) -> str:
        arrival = self.arrival(place)
        moved = [each for each in arrival.changes if each.place == place and COMMIT in each.moves] if arrival else []
        if arrival and moved:
            return arrival.head_after(moved[0])
        return "".join(
            self._known.history.git_at(place.folder).lines("rev-parse", "-q", "--verify", COMMIT, fine=(0, 1))
        )

    def rigs_commits(self, place: Place) -> set[str]:
        arrival = self.arrival(place)
        return self._known.ledger.rigs_commits(place.common) | {
            each.id for each in (arrival.commits if arrival else ())
        }

    def in_refs(self, place: Place, names: Collection[str], *, without: str = "") -> list[Tree]:
        """These paths as they will be in each stash, and in the newest commits that refs name."""
        real, git, arrival = self._known.history.git_at(place.folder), self.git(place), self.arrival(place)
        if arrival:
            named, stashes = arrival.tips_after, tips({STASHES: arrival.refs_after.get(STASHES, "")})
        else:
            named = set(real.lines("rev-list", "--no-walk", "--all"))
            stashes = set(real.lines("rev-list", "-g", "--ignore-missing", "refs/stash", "--"))
        listing = ("rev-list", "--stdin", "--no-walk", f"--max-count={_MAX_REFS}")
        commits = git.lines(*listing, given=named - stashes) if named - stashes else []
        # A stash has its staged and its untracked files in commits of their own.
        rows = git.lines(*listing, "--parents", given=stashes) if stashes else []
        commits += [commit for row in map(str.split, rows) for commit in (row[0], *row[2:])]
        return [read_tree(git, commit, names) for commit in commits if commit != without]
