"""Applies rules 1, 3 and 4 to the files on disk."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from typing import NamedTuple

from rig.advice import databases, memory, rules
from rig.advice.memory import Descent, FileContent, Original
from rig.advice.side_files import main_file
from rig.advice.texts import MAX_COMPARED, TextReader
from rig.core.basics.changes import Change, Entry, child, is_file, is_leaf, name_of
from rig.core.basics.files import blob_id_of_start
from rig.core.facts.advising import Proposed
from rig.core.git.history import read_tree
from rig.core.git.program import pathspecs
from rig.core.git.values import Place, Version, staged

REMOVED, WIPED, REVERTED, DATABASE = "remove.unrestorable", "wipe.file", "edit.revert", "wipe.database"
_MAX_SEARCHED, _MAX_MERGED = 200, 4
_INDEX_ENTRY = re.compile(r" (\w+) \d\t([^\0]+)\0.*?mtime: (\d+):(\d+).*?size: (\d+)", re.DOTALL)


class FileLosses(NamedTuple):
    # The paths to ask about, each with its rule.
    lost: dict[str, str]
    # The removals that add to the count.
    counted: list[str]
    descents: list[Descent]


class _OldFile(NamedTuple):
    """A file or link that is removed or gets other content."""

    path: str
    before: Entry
    after: Entry | None
    sources: list[Original]

    @property
    def is_gone(self) -> bool:
        """To empty a file is to remove it."""
        return not self.after or self.after.kind != self.before.kind or (self.before.size > 0 and not self.after.size)

    @property
    def is_as_the_user_left_it(self) -> bool:
        return any(source.blob == self.before.content for source in self.sources)


class _Suspect(NamedTuple):
    """An old file that may take uncommitted text with it."""

    file: _OldFile
    # What it is asked about as, if it does.
    rule: str
    # Its committed text. In a conflict, that is the text of every side.
    base: bytes
    is_in_conflict: bool


def losses_in_files(proposed: Proposed, texts: TextReader) -> FileLosses:
    edits = [change for change in proposed.changes if change.edits]
    old_files = _old_files(edits, texts)
    moved_to = _moves(old_files, edits)
    unmoved = [file for file in old_files if file.path not in moved_to]
    live_databases = _live_databases(edits, texts).difference(moved_to)
    # Rule 3 judges a database, unless git puts it back as it was.
    suspects = [
        each
        for each in _suspects(unmoved, texts)
        if main_file(each.file.path) not in live_databases or each.rule == REVERTED
    ]
    suspected = {each.file.path for each in suspects}

    # Their text is looked for in the file itself, then in other files, and then in git.
    missing = [each for each in suspects if _is_lost(each, texts)]
    descents = list(_descents(old_files, moved_to))
    if missing and texts.arriving:
        descents += _into_other_files(missing, texts)
        missing = [each for each in missing if _is_lost(each, texts, elsewhere=texts.arriving)]
    lost = {each.file.path: each.rule for each in _not_in_git(missing, texts)}
    lost |= {main: DATABASE for main in live_databases - suspected if _loses_rows(main, proposed, texts)}

    gone = (file for file in unmoved if file.is_gone and file.path not in lost)
    removed = [
        file.path for file in gone if texts.committed(file.path) or (file.sources and file.path not in suspected)
    ]
    by_checkout = set(_removed_by_a_checkout(removed, texts))
    return FileLosses(lost, [path for path in removed if path not in by_checkout], descents)


def _old_files(edits: list[Change], texts: TextReader) -> list[_OldFile]:
    found = [(each.path, each.before, each.after) for each in edits if each.before and is_leaf(each.before)]
    sources = memory.sources_of(texts.ledger, [FileContent(path, before.content) for path, before, _ in found])
    return [_OldFile(path, before, after, sources[FileContent(path, before.content)]) for path, before, after in found]


def _moves(old_files: list[_OldFile], edits: list[Change]) -> dict[str, str]:
    """Where each file goes whose very content arrives at another path."""
    arriving = defaultdict(list)
    for change in edits:
        if change.after and is_leaf(change.after):
            arriving[change.after.content].append(change.path)
    return {file.path: paths.pop() for file in old_files if (paths := arriving.get(file.before.content))}


def _descents(old_files: list[_OldFile], moved_to: dict[str, str]) -> Iterator[Descent]:
    for file in (each for each in old_files if each.sources):
        if file.path in moved_to:
            yield FileContent(moved_to[file.path], file.before.content), file.sources
        is_in_the_ledger = file.sources == [Original(file.path, file.before.content)]
        if file.after and not file.is_gone and not is_in_the_ledger:
            yield FileContent(file.path, file.after.content), file.sources


def _into_other_files(suspects: list[_Suspect], texts: TextReader) -> Iterator[Descent]:
    for suspect in suspects:
        edit = rules.TextEdit(suspect.base, texts.on_disk(suspect.file.path, after=False))
        yield from ((heir, suspect.file.sources) for heir in texts.heirs(edit))


def _suspects(old_files: list[_OldFile], texts: TextReader) -> list[_Suspect]:
    """The cheap tests come first, so that most edits start no git."""
    files = [file for file in old_files if file.sources and not _plainly_keeps_the_text(file, texts)]
    files = [file for file in files if texts.uncommitted(file.sources)]
    bases = texts.committed_texts({file.path for file in files} | {s.path for file in files for s in file.sources})
    files = [file for file in files if not texts.is_version(file.path, texts.committed(file.path), after=False)]
    unmodified = set(_unmodified([file for file in files if texts.committed(file.path)], texts))
    files = [file for file in files if file.path not in unmodified]
    conflicts = _conflicts([file.path for file in files], texts)
    checked_out = set(_checked_out(texts)) if files else set()
    found = []
    for file in files:
        path = file.path
        is_put_back = path in checked_out or texts.is_version(path, texts.committed(path), after=True)
        is_as_rig_left_it = file.after is not None and file.after.content == file.sources[-1].left
        rule = REMOVED if file.is_gone else REVERTED if is_put_back or is_as_rig_left_it else WIPED
        found.append(_Suspect(file, rule, conflicts.get(path, bases[path]), path in conflicts))
    return found


def _plainly_keeps_the_text(file: _OldFile, texts: TextReader) -> bool:
    if not file.after or file.is_gone:
        return False
    if file.after.content == file.sources[-1].blob or rules.LOCK_FILE.fullmatch(name_of(file.path)):
        return True
    # Git may be putting back lines that the user has removed.
    if texts.arrivals or not is_file(file.after) or file.after.size < file.before.size:
        return False
    if _is_appended_to(file, texts):
        return True
    old, new = texts.on_disk(file.path, after=False), texts.on_disk(file.path, after=True)
    return file.after.size < MAX_COMPARED and not rules.lines(old) - rules.lines(new)


def _is_appended_to(file: _OldFile, texts: TextReader) -> bool:
    blocks = texts.sides.files(file.path, after=True).blocks(file.path)
    return blob_id_of_start(blocks, file.before.size) == file.before.content


def _unmodified(files: list[_OldFile], texts: TextReader) -> Iterator[str]:
    """A filter makes a file differ from its committed version. The index knows it by its time and its size."""
    entries = {file.path: file.before for file in files}
    for place, names in texts.by_repository(entries).items():
        listing = texts.git_before(place).run("ls-files", "-z", "--stage", "--debug", *pathspecs(names.values()))
        indexed = {
            (name, blob, int(seconds) * 10**9 + int(nanoseconds), int(size))
            for blob, name, seconds, nanoseconds, size in _INDEX_ENTRY.findall(os.fsdecode(listing))
        }
        for path, name in names.items():
            committed, entry = texts.committed(path), entries[path]
            if committed and (name, committed.id, entry.mtime, entry.size) in indexed:
                yield path


def _conflicts(paths: list[str], texts: TextReader) -> dict[str, bytes]:
    """For each of these paths that git has left in conflict, the lines of all its sides."""
    found: dict[str, rules.Bag] = defaultdict(rules.Bag)
    for place, names in texts.by_repository(paths).items():
        rows = (row.split(maxsplit=3) for row in texts.git_before(place).fields("ls-files", "-z", "--unmerged"))
        sides = [(child(place.work_tree, name), Version(mode, blob)) for mode, blob, _, name in rows]
        sides = [(path, version) for path, version in sides if path in names]
        blobs = texts.blobs(place, (version for _, version in sides))
        for path, version in sides:
            found[path] |= rules.lines(blobs[version])
    return {path: b"\n".join(lines.elements()) for path, lines in found.items()}


def _checked_out(texts: TextReader) -> Iterator[str]:
    """The paths at which the index takes a version that git had already."""
    for arrival in texts.arrivals.values():
        for change in arrival.changes:
            for name, move in change.index().items():
                if any(version.id not in arrival.brought for version in staged(move.new)):
                    yield child(change.place.work_tree, name)


def _is_lost(
    suspect: _Suspect, texts: TextReader, in_git: Collection[bytes] = (), elsewhere: Container[bytes] = ()
) -> bool:
    """`in_git` are texts that git will have at its path, and `elsewhere` are lines that other files gain."""
    file, is_edited = suspect.file, suspect.rule == WIPED
    old, new = texts.on_disk(file.path, after=False), texts.on_disk(file.path, after=True)
    if not is_file(file.before):
        return file.is_gone
    if rules.is_binary(old) or file.before.size > MAX_COMPARED:
        return not is_edited or (file.is_as_the_user_left_it and not _is_appended_to(file, texts))
    edit, users = rules.TextEdit(suspect.base, old), texts.users_edits(file.sources, file.before.content, old)
    found = rules.loss(edit, users, [new, *in_git], elsewhere)
    if is_edited and new.strip():
        return rules.is_wiped(found, old, new)
    if found.total or suspect.is_in_conflict:
        return found.is_most
    return file.is_as_the_user_left_it and not any(rules.carries(text, users[-1]) for text in in_git)


def _not_in_git(suspects: list[_Suspect], texts: TextReader) -> Iterator[_Suspect]:
    """A stash or another branch is a place to arrive. A commit of rig's that HEAD stays on is none."""
    in_git: dict[str, dict[Version, bytes]] = defaultdict(dict)
    for place, names in texts.by_repository(each.file.path for each in suspects).items():
        head = texts.head_after(place)
        versions = texts.in_refs(place, names.values(), without=head if head in texts.rigs_commits(place) else "")
        blobs = texts.blobs(place, (each for some in versions.values() for each in some))
        in_git |= {path: {each: blobs[each] for each in versions[name]} for path, name in names.items()}
    for suspect in suspects:
        there = in_git[suspect.file.path]
        if any(texts.is_version(suspect.file.path, version, after=False) for version in there):
            continue
        if not there or _is_lost(suspect, texts, there.values(), texts.arriving):
            yield suspect


def _live_databases(edits: list[Change], texts: TextReader) -> set[str]:
    """Those that stay and are written to, be it only in a side file."""
    written = (each.path for each in edits if main_file(each.path) != each.path or (each.before and each.after))
    mains = {main for path in written if (main := databases.database_of(texts.sides, path))}
    return {main for main in mains if is_file(texts.sides.entry(main, after=True))}


def _loses_rows(main: str, proposed: Proposed, texts: TextReader) -> bool:
    entries = {path: texts.sides.entry(path, after=False) for path in (main, f"{main}-wal")}
    parts = [FileContent(path, entry.content) for path, entry in entries.items() if entry and entry.size]
    if not any(map(texts.uncommitted, memory.sources_of(texts.ledger, parts).values())):
        return False
    (before, _), (after, _) = databases.compare(proposed.run_script, main, main)
    return rules.loses_most_rows(before, after)


def _removed_by_a_checkout(removed: list[str], texts: TextReader) -> Iterator[str]:
    """A committed file may go uncounted when HEAD moves to, or merges, a commit of the user's that lacks it."""
    for place, names in texts.by_repository(filter(texts.committed, removed)).items():
        if place.common in texts.arrivals:
            trees = [read_tree(texts.objects(place), each, names.values()) for each in _users_commits(place, texts)]
            yield from (path for path, name in names.items() if any(name not in tree for tree in trees))


def _users_commits(place: Place, texts: TextReader) -> list[str]:
    """The newest ones that HEAD will stand on."""
    git, rigs = texts.objects(place), texts.rigs_commits(place)
    merging = os.fsdecode(texts.sides.read(child(place.folder, "MERGE_HEAD"), 4096, after=True))
    heads = [*texts.head_after(place).split(), *merging.split()]
    if not heads:
        return []
    found = set(heads)
    for row in git.lines("rev-list", "--stdin", "--parents", f"--max-count={len(rigs) + _MAX_SEARCHED}", given=heads):
        commit, *parents = row.split()
        if commit in rigs:
            found.update(parents)
    found -= rigs
    return git.lines("merge-base", "--independent", *found)[:_MAX_MERGED] if len(found) > 1 else list(found)
