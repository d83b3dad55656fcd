"""Applies rules 1 and 2 to the index, stashes and commits of one repository."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from rig.advice import memory, rules
from rig.advice.memory import Descent, FileContent, Original
from rig.advice.texts import TextReader, stashes_in
from rig.core.basics.changes import child
from rig.core.basics.files import blob_id
from rig.core.git.arrivals import Arrival, Commit, read_commits
from rig.core.git.values import STASHES, SUBMODULE, Place, Version, staged, tips

_SHA1_LENGTH = 40

ByName = dict[str, set[Version]]


class GitLosses(NamedTuple):
    # The user's commits and stashes that go.
    commits: list[str]
    # The paths whose uncommitted text goes: out of the index, and out of a commit or stash of rig's.
    staged: list[str]
    reverted: list[str]
    # The new commits that take the place of the user's.
    stand_ins: list[str]
    descents: list[Descent]


class _Leaving(NamedTuple):
    """A version that git will no longer have where it was."""

    name: str
    base: Version | None
    version: Version
    out_of: Literal["index", "stash", "commit"]
    # That stash or commit, if it is the user's.
    users_id: str = ""

    @property
    def is_rewritten(self) -> bool:
        """Whether it is in a commit of the user's, whose place a new one takes."""
        return self.out_of == "commit" and bool(self.users_id)


class _Outcome(NamedTuple):
    leaving: _Leaving
    edit: rules.TextEdit
    loss: rules.Loss
    descents: list[Descent]


def losses_in_git(arrival: Arrival, place: Place, texts: TextReader) -> GitLosses:
    rigs, dropped = texts.rigs_commits(place), _dropped_commits(arrival)
    standing_in = memory.standing_for_users(texts.ledger, (each.id for each in dropped))
    theirs = {each.id: each.written for each in dropped if each.id not in rigs or each.id in standing_in}
    successors, their_dates = _successors(arrival, dropped, rigs), set(theirs.values())
    missed = set(rules.without_successor(theirs, (each.written for each in successors)))

    leaving = [*_out_of_the_index(arrival, place, texts), *_out_of_stashes(arrival, rigs)]
    for commit in (each for each in dropped if each.id not in missed and len(each.parents) < 2):
        leaving += _out_of(commit, "commit", commit.id if commit.id in theirs else "")
    arriving = _arriving(arrival, successors)
    outcomes = list(_outcomes(_in_doubt(leaving, arriving, place, texts), arriving, place, texts))

    lost = [each.leaving for each in outcomes if each.loss.is_most and not each.leaving.is_rewritten]
    return GitLosses(
        commits=[*missed, *_left_out(outcomes), *(each.users_id for each in lost if each.users_id)],
        staged=[_path(place, each.name) for each in lost if each.out_of == "index"],
        reverted=[_path(place, each.name) for each in lost if each.out_of != "index" and not each.users_id],
        stand_ins=[each.id for each in successors if each.written in their_dates],
        descents=[*_only_in_git(arrival, place, texts), *(descent for each in outcomes for descent in each.descents)],
    )


def _path(place: Place, name: str) -> str:
    return child(place.work_tree or place.folder, name)


def _dropped_stashes(arrival: Arrival) -> set[str]:
    moves = (change.moves[STASHES] for change in arrival.changes if STASHES in change.moves)
    return {stash for move in moves for stash in stashes_in(move.old)} - arrival.tips_after


def _dropped_commits(arrival: Arrival) -> list[Commit]:
    """Those that leave every ref. A stash does not count as keeping the commits that it was made on."""
    let_go = arrival.tips_before - arrival.tips_after - _dropped_stashes(arrival)
    kept = arrival.tips_after - stashes_in(arrival.refs_after.get(STASHES, ""))
    if let_go <= kept.union(*(commit.parents for commit in arrival.commits if commit.id in kept)):
        return []  # This spares a plain commit a run of git.
    return list(read_commits(arrival.objects, [*let_go, *(f"^{tip}" for tip in kept)]))


def _successors(arrival: Arrival, dropped: list[Commit], rigs: set[str]) -> list[Commit]:
    """Rig's commits that the refs move on to. A rebase may have made them in earlier calls."""
    moved_to: set[str] = set()
    for change in arrival.changes:
        moved_to |= tips({name: move.new for name, move in change.changed().items() if name != STASHES})
    if not dropped or not moved_to:
        return []
    revisions = [*moved_to, *(f"^{commit.id}" for commit in dropped)]
    return [each for each in read_commits(arrival.objects, revisions, f"--max-count={len(rigs)}") if each.id in rigs]


def _out_of_the_index(arrival: Arrival, place: Place, texts: TextReader) -> Iterator[_Leaving]:
    for change in (each for each in arrival.changes if each.place == place):
        for name, move in change.index().items():
            was_in_conflict = not move.old.endswith(" 0")
            for version in [] if was_in_conflict else staged(move.old):
                yield _Leaving(name, texts.committed(_path(place, name)), version, "index")


def _out_of_stashes(arrival: Arrival, rigs: set[str]) -> Iterator[_Leaving]:
    if not (ids := _dropped_stashes(arrival)):
        return
    stashes = list(read_commits(arrival.objects, ids, "--no-walk"))
    # A stash has its staged and its untracked files in commits of their own.
    stash_of = {part: stash.id for stash in stashes for part in (stash.id, *stash.parents[1:])}
    for part in read_commits(arrival.objects, stash_of, "--no-walk") if stash_of else ():
        yield from _out_of(part, "stash", "" if stash_of[part.id] in rigs else stash_of[part.id])


def _out_of(commit: Commit, kind: Literal["stash", "commit"], users_id: str) -> list[_Leaving]:
    return [_Leaving(each.name, each.old, each.new, kind, users_id) for each in commit.differences[0] if each.new]


def _arriving(arrival: Arrival, commits: Iterable[Commit]) -> ByName:
    """The versions that come into an index, or into these commits."""
    found = defaultdict(set)
    for change in arrival.changes:
        for name, move in change.index().items():
            found[name].update(staged(move.new))
    for differences in (each for commit in commits for each in commit.differences):
        for difference in differences:
            if difference.new:
                found[difference.name].add(difference.new)
    return found


def _ids(by_name: ByName) -> set[str]:
    return {version.id for versions in by_name.values() for version in versions}


def _in_doubt(leaving: list[_Leaving], arriving: ByName, place: Place, texts: TextReader) -> list[_Leaving]:
    """Without the versions that git plainly keeps. A rewritten commit is judged as a whole, or not at all."""
    arrived, committed = _ids(arriving), texts.committed_ids(place) if leaving else set()
    altered = {each.users_id for each in leaving if each.version.id not in arrived}

    def is_in_doubt(each: _Leaving) -> bool:
        if each.is_rewritten:
            return each.users_id in altered
        # A stash is followed even if it arrives, to note which files take its text.
        return each.version.id not in committed and (each.out_of == "stash" or each.version.id not in arrived)

    return [each for each in leaving if each.version.mode != SUBMODULE and is_in_doubt(each)]


def _outcomes(leaving: list[_Leaving], arriving: ByName, place: Place, texts: TextReader) -> Iterator[_Outcome]:
    """For each version that has text of the user's: what is lost of it, and which files take it."""
    if not (sources_of := _sources(leaving, place, texts)):
        return
    in_refs, arrived = texts.in_refs(place, {each.name for each in sources_of}), _ids(arriving)
    in_git = {name: versions | arriving.get(name, set()) for name, versions in in_refs.items()}
    compared = {version for each in sources_of for version in (each.base, each.version) if version}
    blobs = texts.blobs(place, compared.union(*in_git.values()))
    texts.committed_texts({source.path for sources in sources_of.values() for source in sources})  # In one run.
    for each, sources in sources_of.items():
        path = _path(place, each.name)
        edit = rules.TextEdit(blobs[each.base] if each.base else b"", blobs[each.version])
        blob = blob_id(edit.text)
        users = [edit] if each.users_id else texts.users_edits(sources, blob, edit.text)
        same_path = [texts.on_disk(path, after=True), *(blobs[version] for version in in_git[each.name])]
        if each.version.id in arrived or texts.is_version(path, each.version, after=True):
            same_path = [edit.text]
        loss = _loss(edit, users, same_path, texts, is_as_the_user_left_it=sources[-1].blob == blob)
        heirs = [] if each.is_rewritten else _heirs(path, edit, users, texts)
        # What git makes of the user's own stash is theirs, as if they had popped it.
        yield _Outcome(each, edit, loss, [(heir, [Original(*heir)] if each.users_id else sources) for heir in heirs])


def _left_out(outcomes: list[_Outcome]) -> Iterator[str]:
    """The user's commits whose successors lack their text."""
    by_commit = defaultdict(list)
    for each in outcomes:
        if each.leaving.is_rewritten:
            by_commit[each.leaving.users_id].append(each)
    for commit, files in by_commit.items():
        removed_lines = any(rules.lines(each.edit.base) - rules.lines(each.edit.text) for each in files)
        if rules.is_left_out([each.loss for each in files], only_added_lines=not removed_lines):
            yield commit


def _sources(leaving: list[_Leaving], place: Place, texts: TextReader) -> dict[_Leaving, list[Original]]:
    """Those that are all rig's are left out."""
    # The ledger knows a file by its SHA-1, whatever hash the repository uses.
    others = texts.blobs(place, (each.version for each in leaving if len(each.version.id) != _SHA1_LENGTH))
    contents = {
        each: FileContent(_path(place, each.name), blob_id(others[each.version]) if others else each.version.id)
        for each in leaving
    }
    known = memory.sources_of(texts.ledger, set(contents.values()))
    found = {
        each: [Original(*content)] if each.users_id else texts.uncommitted(known[content])
        for each, content in contents.items()
    }
    return {each: sources for each, sources in found.items() if sources}


def _loss(
    edit: rules.TextEdit,
    users: list[rules.TextEdit],
    same_path: list[bytes],
    texts: TextReader,
    *,
    is_as_the_user_left_it: bool,
) -> rules.Loss:
    is_there = edit.text in same_path
    if rules.is_binary(edit.text):
        return rules.Loss(0 if is_there else len(edit.text), len(edit.text))
    found = rules.loss(edit, users, same_path)
    if found.is_most:
        return rules.loss(edit, users, same_path, texts.arriving)
    if found.total or is_there or not is_as_the_user_left_it:
        return found
    # An edit that adds no word weighs as little as any can.
    return rules.Loss(0 if any(rules.carries(text, edit) for text in same_path) else 1, 1)


def _heirs(path: str, edit: rules.TextEdit, users: list[rules.TextEdit], texts: TextReader) -> list[FileContent]:
    """The files that will have the text."""
    entry = texts.sides.entry(path, after=True)
    if entry and not rules.loss(edit, users, [texts.on_disk(path, after=True)]).is_most:
        return [FileContent(path, entry.content)]
    return texts.heirs(edit)


def _only_in_git(arrival: Arrival, place: Place, texts: TextReader) -> Iterator[Descent]:
    """New content that no file has, before or after. With no note, the ledger would take it for the user's."""
    made_from = {}
    for name, versions in _arriving(arrival, arrival.commits).items():
        path = _path(place, name)
        for version in (each for each in versions if each.id in arrival.brought):
            if not texts.is_version(path, version, after=True) and not texts.is_version(path, version, after=False):
                before = texts.sides.entry(path, after=False)
                made_from[FileContent(path, version.id)] = FileContent(path, before.content) if before else None
    sources = memory.sources_of(texts.ledger, set(filter(None, made_from.values())))
    return ((content, sources[earlier] if earlier else []) for content, earlier in made_from.items())
