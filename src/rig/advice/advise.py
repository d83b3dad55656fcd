"""Puts what the rules find into questions."""

from collections.abc import Iterator

from rig.advice import rules
from rig.advice.commits import GitLosses
from rig.advice.files import DATABASE, REMOVED, REVERTED, WIPED, FileLosses
from rig.advice.memory import Source
from rig.advice.texts import Texts
from rig.core.basics.changes import child, is_file, is_leaf
from rig.core.basics.text import shared_folder, some_files
from rig.core.facts.advising import Proposed
from rig.core.facts.records import Advice, Concern
from rig.core.git.arrivals import Arrival
from rig.core.git.values import HEAD, staged

_STAGED, _MAX_NAMED = "edit.staged", 10
_REASONS = {
    REMOVED: "removes {}, which git cannot restore",
    WIPED: "replaces most of what you wrote in {}, which git cannot restore",
    DATABASE: "removes most of the rows of the database {}, which git cannot restore",
    REVERTED: "throws away your uncommitted edits to {}",
    _STAGED: "throws away your staged edits to {}, which exist only in git's index",
}


def advise(proposed: Proposed) -> Advice:
    texts, concerns, remarks = Texts(proposed), list[Concern](), list[str]()
    files = FileLosses(proposed, texts)
    files.find()
    lost, dropped = files.lost, dict(_in_removed_repositories(proposed))
    for arrival in (each for each in proposed.arrivals if texts.sides.exists(child(each.common, HEAD), after=False)):
        places = [change.place for change in arrival.changes if change.place.work_tree]
        for place in places or [proposed.known.folders.place(arrival.common)]:
            in_git = GitLosses(arrival, place, texts)
            in_git.find()
            dropped[arrival.common] = [*dropped.get(arrival.common, ()), *in_git.commits]
            lost[REVERTED] += in_git.reverted
            lost[_STAGED] += set(in_git.staged).difference(lost[REVERTED], lost[REMOVED])
        remarks += _users_work_taken(arrival, texts)
    for root, commits in ((root, set(commits)) for root, commits in dropped.items() if commits):
        count = "1 commit" if len(commits) == 1 else f"{len(commits)} commits"
        concerns.append(Concern("git.history", f"drops {count} of yours from {root} ({min(commits)[:10]})", (root,)))
    for rule, reason in _REASONS.items():
        if paths := sorted(set(lost[rule])):
            concerns.append(Concern(rule, reason.format(some_files(paths)), tuple(paths), _scope(rule, paths, texts)))
    counted, so_far, limit = sorted(set(files.counted)), proposed.removed_so_far, proposed.removal_limit
    if rules.are_too_many(len(counted), so_far, limit):
        reason = (
            f"removes {some_files(counted)}, making {len(counted) + so_far} removals, and more than {limit} need a yes"
        )
        concerns.append(Concern("remove.many", reason, tuple(counted)))
    return Advice(concerns, len(counted), texts.memory.notes, remarks)


def _scope(rule: str, paths: list[str], texts: Texts) -> str:
    """An answer of "always" covers a folder only if the question named it, and was about all of it."""
    if rule == REMOVED and len(paths) > 2 and (folder := shared_folder(paths)):
        sides = texts.sides
        staying = (path for path in sides.real.walk(folder[:-1]) if sides.exists(path, after=True))
        if all(sides.real.is_folder(path) or path in paths for path in staying):
            return folder
    return "" if rule in (REVERTED, _STAGED) else "\0".join(paths)


def _in_removed_repositories(proposed: Proposed) -> Iterator[tuple[str, list[str]]]:
    """The user may have committed in one that rig made. The gate itself asks about any other."""
    known = proposed.known
    for folder in known.folders.touched:
        if folder.existed and not folder.exists and not folder.is_linked and known.ledger.is_rigs(folder.path):
            rigs = known.ledger.rigs_commits(folder.path)
            yield (
                folder.path,
                [each for each in known.history.git_at(folder.path).lines("rev-list", "--all") if each not in rigs],
            )


def _users_work_taken(arrival: Arrival, texts: Texts) -> Iterator[str]:
    """`git add -A` takes files that did not change, and so are in no diff. The user may not want those pushed."""
    paths = []
    for change in (each for each in arrival.changes if each.place.work_tree and not each.is_new):
        names = [name for name, move in change.index().items() if move.new.endswith(" 0") and staged(move.new)]
        entries = {
            (path := child(change.place.work_tree, name)): texts.sides.entry(path, after=False) for name in names
        }
        versions = {Source(path, entry.content): entry for path, entry in entries.items() if entry and is_leaf(entry)}
        texts.memory.look_up(versions)
        for version, entry in versions.items():
            sources, committed = texts.memory.sources(version), texts.committed(version.path)
            is_uncommitted = any(not (each := texts.committed(s.path)) or each.id != s.blob for s in sources)
            if is_uncommitted and is_file(entry) and not texts.is_version(version.path, entry, committed):
                paths.append(version.path)
    if paths:
        more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
        verb = "commits" if arrival.commits else "stages"
        yield f"it {verb} your own uncommitted work in {', '.join(sorted(paths)[:_MAX_NAMED])}{more}"
