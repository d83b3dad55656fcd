"""Finds what new commits, stashes and index entries change, and the diff of the files does not show.

A change that git records is shown, unless the files have it or it only repeats a commit that was rewritten.
"""

import contextlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import Entry, child, is_file, is_leaf
from rig.core.basics.errors import GitError
from rig.core.git.arrivals import Difference
from rig.core.git.history import versions_of
from rig.core.git.program import Git, Programs, new_repository
from rig.core.git.values import HEAD, LINK, SUBMODULE, GitChange, Version, combined
from rig.core.store.records import MAX_SHOWN
from rig.core.workspace import Workspace
from rig.session.diffing.comparing import Texts, changed_lines, hunks_of
from rig.session.diffing.listing import Listing
from rig.session.diffing.recorded import Record, Recorded, named_by, sizes_of
from rig.session.diffing.sides import Edit, OnlyInGit, Side, Sources, as_text, link_to

# A clone or a fetch can bring any amount of history. Beyond this many changes, git is not asked for their text.
_MAX_READ = 1000
_PROGRAM = "100755"


def only_in_git(
    workspace: Workspace, programs: Programs, listing: Listing, sources: Sources, new_packs: Mapping[str, Path]
) -> OnlyInGit:
    """`new_packs` are those of a change set that is not stored, by repository."""
    found, files = OnlyInGit([], [], []), _WorkTree(listing, sources)
    by_repository = defaultdict(list)
    for change in (change for each in listing.change_sets for change in each.git if change.changed()):
        by_repository[change.place.common].append(change)
    for common, changes in by_repository.items():
        heads = (each.moves.get(HEAD) for each in combined(changes) if each.place.folder == common)
        if any(head and not head.new for head in heads):
            continue  # The repository is gone.
        try:
            git = _objects(workspace, programs, listing, changes, files, new_packs.get(common))
            commits = dict.fromkeys(c for each in listing.change_sets for c in reversed(each.commits.get(common, {})))
            search = _Search(git, listing, files, Recorded(git, changes, commits, _top_of(workspace, changes)))
            edits, unread = search.run()
        except GitError as error:
            found.errors.append(str(error))
            continue
        found.edits.extend(edits)
        found.unread.extend(unread)
    return found


def _top_of(workspace: Workspace, changes: list[GitChange]) -> str:
    """The work tree of the repository that these change. If it has none, its git directory stands in."""
    repository, common = workspace.repository, changes[0].place.common
    if common == repository.relative(repository.common):
        return "."
    return next((each.place.work_tree for each in changes if each.place.folder == common), "") or common


def _objects(
    workspace: Workspace,
    programs: Programs,
    listing: Listing,
    changes: list[GitChange],
    files: "_WorkTree",
    new_pack: Path | None,
) -> Git:
    """A scratch repository with the real one's objects, and the change sets' packs if those are not enough."""
    common, named = changes[0].place.common, named_by(changes)
    lender = workspace.repository.absolute(child(common, "objects"))
    git = new_repository(
        programs,
        is_sha256=any(len(each) == 64 for each in named),
        lenders=[str(lender)] if lender.is_dir() else [],
        shallow=files.last_content(child(common, "shallow")),
    )
    if len(sizes_of(git, named)) == len(named):
        return git
    file = programs.scratch / "shown.pack"
    if new_pack:
        shutil.copyfile(new_pack, file)
        git.run("index-pack", "--stdin", given=file)
    for blob in {pack.blob for each in listing.change_sets for pack in each.packs if pack.common == common}:
        with file.open("wb") as opened:
            opened.writelines(workspace.store.blobs.blocks(blob))
        git.run("index-pack", "--stdin", given=file)
    return git


class _WorkTree:
    """The versions of its files that a reader of the diff knows of."""

    def __init__(self, listing: Listing, sources: Sources) -> None:
        self._sources = sources
        changes = [change for each in listing.change_sets for change in each.changes]
        self._last = {change.path: change.after for change in changes}
        self._shown: dict[str, list[Entry | None]] = defaultdict(list)
        self._replaced: dict[str, list[Entry | None]] = defaultdict(list)
        for change in listing.changes:
            self._shown[change.path].append(change.after)
            self._replaced[change.path].append(change.before)
        # Nobody reads these, so git's copy has to be shown.
        self._folded = {path for each in listing.change_sets for path in each.rebuildable} - self._shown.keys()
        self._versions: dict[tuple[str, Entry], set[Version]] = {}

    def _last_entry(self, path: str) -> Entry | None:
        if path not in self._last:
            self._last[path] = None
            with contextlib.suppress(OSError):
                self._last[path] = self._sources.real.describe(path)
        return self._last[path]

    def last_content(self, path: str) -> bytes:
        entry = self._last_entry(path)
        return self._sources.read(path, entry) or b"" if entry and is_file(entry) else b""

    def _entries(self, record: Record) -> list[Entry | None]:
        """What git took from the work tree may also be the user's own work, which the diff leaves out."""
        path = record.difference.name
        if path in self._shown:
            return self._shown[path] + (self._replaced[path] if record.is_of_work_tree else [])
        return [self._last_entry(path)] if record.is_of_work_tree and path not in self._folded else []

    def has_version(self, record: Record) -> bool:
        path, version = record.difference.name, record.difference.new
        if not version:
            return not all(map(is_leaf, self._entries(record)))
        return any(version in self._versions_of(path, entry) for entry in self._entries(record) if entry)

    def _versions_of(self, path: str, entry: Entry) -> set[Version]:
        if (path, entry) not in self._versions:
            content = self._sources.read(path, entry) if is_file(entry) else b""
            if content is None:
                self._versions[path, entry] = {Version(_PROGRAM if entry.mode & 0o100 else "100644", entry.content)}
            else:
                self._versions[path, entry] = versions_of(entry, lambda: content)
        return self._versions[path, entry]

    def texts_like(self, record: Record, edit: Edit) -> Iterator[bytes]:
        """The texts that may have the edit among others. A mode that it sets must be theirs too."""
        old, new = edit.old, edit.new
        if not record.is_of_work_tree or not new or new.kind != "file" or new.text is None:
            return
        for entry in self._entries(record):
            side = self._sources.side(edit.path, entry)
            if not side or side.kind != "file" or side.text is None:
                continue
            if (old and old.mode == new.mode) or side.mode & 0o100 == new.mode & 0o100:
                yield side.text if b"\r\n" in new.text else side.text.replace(b"\r\n", b"\n")


class _Search:
    """In one repository. It goes by ids as far as it can, and then by lines."""

    def __init__(self, git: Git, listing: Listing, files: _WorkTree, recorded: Recorded) -> None:
        self._git, self._listing, self._files, self._recorded = git, listing, files, recorded
        self._sides: dict[Version, Side] = {}
        self._hunks: dict[Texts, bytes] = {}

    def run(self) -> tuple[list[Edit], list[Edit]]:
        in_commits = self._wanted(self._recorded.in_commits())
        rewrites = list(self._recorded.rewrites())
        dropped = [each for rewrite in rewrites for each in rewrite.dropped]
        if in_commits:
            dropped += self._recorded.left_by_head()
        made = {record.difference for record in in_commits}
        self._read_where_both_change(set(dropped), made)

        repeated = {self._essence(each) for each in dropped}
        records = [record for record in in_commits if self._essence(record.difference) not in repeated]
        kept, versions = set(map(self._essence, made)), {(each.name, each.new) for each in made}
        for rewrite in rewrites:
            left_out = {each.name for each in rewrite.dropped if self._essence(each) not in kept}
            for each in rewrite.differences:
                if each.name in left_out and (each.name, each.new) not in versions:
                    records += self._wanted([Record(each, rewrite.branch)])
        records += self._wanted(self._recorded.in_indexes())

        records = [record for record in _each_once(records) if not self._files.has_version(record)]
        records.sort(key=self._order)
        limit = len(records) if self._listing.paths else _MAX_READ
        return self._not_in_files(records[:limit]), [_unread(record) for record in records[limit:]]

    def _wanted(self, records: Iterable[Record]) -> list[Record]:
        return [record for record in records if self._listing.is_wanted(record.difference.name)]

    def _order(self, record: Record) -> tuple[int, str]:
        path, new = record.difference.name, record.difference.new
        return self._listing.rank(path, is_program=bool(new and new.mode == _PROGRAM)), path

    def _read_where_both_change(self, dropped: set[Difference], made: set[Difference]) -> None:
        """A rebase gives a file a new id if the new base has changed it too, so only the lines can tell."""
        paths = {each.name for each in dropped - made} & {each.name for each in made - dropped}
        differences = sorted((each for each in dropped ^ made if each.name in paths), key=lambda each: each.name)
        edits = self._read(differences[:_MAX_READ])
        self._compare(texts for edit in edits if (texts := edit.texts()))

    def _essence(self, difference: Difference) -> object:
        """It is the same for two changes to a path that remove and add the same lines, wherever those lie."""
        old, new = difference.old, difference.new
        if not (old in self._sides and new in self._sides):
            return difference
        hunks = self._hunks.get(self._edit(difference).texts() or (b"", b""))
        if not hunks or not old or not new:
            return difference
        lines = tuple(line for line in hunks.split(b"\n") if not line.startswith(b"@@"))
        return difference.name, old.mode, new.mode, lines

    def _not_in_files(self, records: list[Record]) -> list[Edit]:
        edits = self._read([record.difference for record in records])
        # For each edit: its old text, its new one, and that of a file which may have it.
        trials: list[list[tuple[bytes, bytes, bytes]]] = []
        for record, edit in zip(records, edits, strict=True):
            texts = edit.texts()
            trials.append([(*texts, other) for other in self._files.texts_like(record, edit)] if texts else [])
        for_git = []
        for old, new, other in (trial for each in trials for trial in each):
            for_git += [(old, new), (old, other), (new, other)]
        self._compare(for_git)
        return [
            replace(edit, place=record.place)
            for record, edit, each in zip(records, edits, trials, strict=True)
            if not any(self._has_edit(*trial) for trial in each)
        ]

    def _has_edit(self, old: bytes, new: bytes, other: bytes) -> bool:
        """Whether `other` has each line that the edit adds, and none that it removes."""
        edit = changed_lines(self._hunks[old, new])
        keeps_added = edit.added.isdisjoint(changed_lines(self._hunks[new, other]).removed)
        return keeps_added and edit.removed <= changed_lines(self._hunks[old, other]).removed

    def _compare(self, pairs: Iterable[Texts]) -> None:
        self._hunks |= hunks_of(self._git.programs, (pair for pair in pairs if pair not in self._hunks), context=0)

    def _read(self, differences: list[Difference]) -> list[Edit]:
        versions = {version for each in differences for version in (each.old, each.new) if version} - self._sides.keys()
        sizes = sizes_of(self._git, {version.id for version in versions if version.mode != SUBMODULE})
        contents = dict(self._git.contents(blob for blob, size in sizes.items() if size <= MAX_SHOWN))
        for version in versions:
            self._sides[version] = _side_of(version, sizes.get(version.id, 0), contents.get(version.id))
        return [self._edit(each) for each in differences]

    def _edit(self, difference: Difference) -> Edit:
        old, new = (self._sides[version] if version else None for version in (difference.old, difference.new))
        return Edit(difference.name, old, new)


def _side_of(version: Version, size: int, content: bytes | None) -> Side:
    if version.mode == SUBMODULE:
        return Side("submodule", 0, version.id, 0, f"commit {version.id}\n".encode())
    if version.mode == LINK and content is not None:
        return link_to(os.fsdecode(content))
    return Side(
        "link" if version.mode == LINK else "file", int(version.mode[-3:], 8), version.id, size, as_text(content)
    )


def _unread(record: Record) -> Edit:
    difference = record.difference
    old, new = (_side_of(version, 0, None) if version else None for version in (difference.old, difference.new))
    return Edit(difference.name, old, new, record.place)


def _each_once(records: list[Record]) -> list[Record]:
    """The same change is often in several places, such as a stash and the commit of its index."""
    of_work_tree = {record.difference for record in records if record.is_of_work_tree}
    first: dict[Difference, Record] = {}
    for record in records:
        first.setdefault(record.difference, replace(record, is_of_work_tree=record.difference in of_work_tree))
    return list(first.values())
